import shutil
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pytest
import soundfile
from pyarrow import parquet

from tests.speech.clips import tone, write_clip, write_folder, write_table
from trainbook.errors import TrainbookError
from trainbook.speech import audio, read_recordings, recordings

pytestmark = pytest.mark.offline
SPLITS = {"train": range(12), "validation": range(12, 15), "test": range(15, 18)}


def numbers_in(data, **options):
    """By split. Each clip must sound as the number in its transcript says."""
    found = {}
    for split, clips in read_recordings(str(data), seed=0, **options).splits.items():
        found[split] = [int(text.removeprefix("Číslo ").rstrip(".")) for text in clips.texts]
        for index, number in enumerate(found[split]):
            assert np.allclose(clips[index]["audio"], tone(200 + 7 * number), atol=1e-3)
    return {split: sorted(numbers) for split, numbers in found.items()}


def split_folders():
    for split, numbers in SPLITS.items():
        write_folder(f"data/{split}", numbers)


def one_table_over_split_folders():
    rows = [(f"{split}\\{n}.wav", f"Číslo {n}.") for split, numbers in SPLITS.items() for n in numbers]
    for n, (name, _) in enumerate(rows):
        write_clip("data/" + name.replace("\\", "/"), n)
    write_table("data/Metadata.CSV", [("File Name", "Text"), *rows], delimiter=";")


def common_voice():
    for split, name in {"train": "train", "validation": "dev", "test": "test"}.items():
        rows = [(f"voice{n}", f"{n}.flac", "a1b2", f"Číslo {n}.", 2) for n in SPLITS[split]]
        for table in (name, "validated", "invalidated"):
            header = ("client_id", "path", "sentence_id", "sentence", "up_votes")
            write_table(f"data/cs/{table}.tsv", [header, *rows], delimiter="\t")
    for n in range(18):
        write_clip(f"data/cs/clips/{n}.flac", n)


def transcripts_beside():
    for split, numbers in SPLITS.items():
        for n in numbers:
            write_clip(f"data/{split}/voice {n % 2}/test_{n}.WAV", n)
            Path(f"data/{split}/voice {n % 2}/test_{n}.txt").write_text(f"Číslo\r\n{n}.\n", "utf-8-sig")
    Path("data/notes.txt").write_text("Recorded in the hall.")


def names_without_endings_or_from_another_machine():
    for split, numbers in SPLITS.items():
        for n in numbers:
            write_clip(f"data/wavs/{n}.wav", n)
        rows = [(n if n % 2 else f"C:\\Users\\me\\wavs\\{n}.WAV", f"Číslo {n}.") for n in numbers]
        write_table(f"data/{split}.csv", [("audio", "sentence"), *rows])


def bare_names_over_split_folders():
    split_folders()
    write_table("data/metadata.csv", [("file_name", "text"), *((f"{n}.wav", f"Číslo {n}.") for n in range(18))])


def a_column_of_splits_and_whole_paths():
    write_folder("dev", range(18))
    rows = [(Path(f"dev/{n}.wav").absolute(), f"Číslo {n}.", split) for split in SPLITS for n in SPLITS[split]]
    write_table("data/clips.csv", [("path", "text", "Split"), *rows])


def held_out_tables_beside_the_main_one():
    for split, name in {"validation": "dev", "test": "test", "train": "metadata"}.items():
        Path(write_folder("data", SPLITS[split]), "metadata.csv").rename(f"data/{name}.csv")


def held_in_a_table(numbers):
    for n in numbers:
        write_clip(f"{n}.wav", n)
    clips = [{"bytes": Path(f"{n}.wav").read_bytes(), "path": "gone.wav"} for n in numbers]
    table = pa.table({"path": ["gone.wav"] * len(clips), "audio": clips, "text": [f"Číslo {n}." for n in numbers]})
    text = datasets.Value("string")
    return table.cast(datasets.Features(path=text, audio=datasets.Audio(), text=text).arrow_schema)


def parquet_files():
    Path("data").mkdir()
    for split, numbers in SPLITS.items():
        parquet.write_table(held_in_a_table(numbers), f"data/{split}-00000-of-00001.parquet")


@pytest.mark.parametrize(
    "layout",
    [
        split_folders,
        one_table_over_split_folders,
        common_voice,
        transcripts_beside,
        names_without_endings_or_from_another_machine,
        bare_names_over_split_folders,
        a_column_of_splits_and_whole_paths,
        held_out_tables_beside_the_main_one,
        parquet_files,
    ],
)
def test_every_layout_gives_the_same_clips(layout):
    layout()
    assert numbers_in("data") == {split: list(numbers) for split, numbers in SPLITS.items()}


def test_a_hub_data_set_is_read_without_its_own_decoder(monkeypatch):
    parquet_files()
    Path("mirror/org").mkdir(parents=True)
    Path("data").rename("mirror/org/calls")
    monkeypatch.setenv("TRAINBOOK_MIRROR", "mirror")
    assert numbers_in("org/calls")["test"] == [15, 16, 17]


@pytest.mark.parametrize("data", ["data", "data/metadata.csv"])
def test_one_folder_is_split_with_no_clip_lost_or_shared(data):
    write_folder("data", range(30))
    found = numbers_in(data)
    assert [len(numbers) for numbers in found.values()] == [24, 3, 3]
    assert sorted(n for numbers in found.values() for n in numbers) == list(range(30))


def test_a_test_clip_that_is_a_copy_of_a_training_clip_is_not_scored():
    split_folders()
    shutil.copy("data/train/0.wav", "data/test/15.wav")
    table = Path("data/test/metadata.csv")
    table.write_text(table.read_text().replace("Číslo 15", "Číslo 0"))
    assert numbers_in("data")["test"] == [16, 17]


@pytest.mark.parametrize("speaker_of", [lambda n: n % 8, lambda n: n % 2 if n < 28 else 2 + n % 6])
def test_speakers_stay_apart_where_some_can_be_spared(speaker_of):
    found = numbers_in(write_folder("data", range(40), lambda n: f"voice {speaker_of(n)}"))
    speakers = [speaker for numbers in found.values() for speaker in set(map(speaker_of, numbers))]
    assert len(speakers) == len(set(speakers))
    assert len(found["train"]) >= 28


def test_two_speakers_are_both_trained_on_and_the_report_says_so(capsys):
    found = numbers_in(write_folder("data", range(40), lambda n: f"voice {n % 2}"))
    assert (len(found["train"]), {n % 2 for n in found["train"]}) == (32, {0, 1})
    assert "Test clips whose speaker is in train too: 4" in capsys.readouterr().out


def test_a_few_tiny_speakers_do_not_become_the_whole_test_split():
    found = numbers_in(write_folder("data", range(100), lambda n: f"voice {max(n - 95, 0) or -(n < 19)}"))
    assert (len(found["validation"]), len(found["test"])) == (10, 10)


def test_a_test_folder_is_never_trained_on():
    write_folder("data/test", range(10))
    write_folder("data/first voice", range(10, 20))
    with pytest.raises(TrainbookError, match="has clips for test, and none for train"):
        numbers_in("data")


def test_stretches_of_a_recording_are_not_each_taken_for_the_whole():
    write_folder("data", range(10))
    rows = [(f"{n}.wav", f"Part {part}", part) for n in range(10) for part in range(2)]
    write_table("data/metadata.csv", [("file_name", "text", "start"), *rows])
    with pytest.raises(TrainbookError, match="cut a long recording into a file for each row"):
        numbers_in("data")


def spoil(numbers):
    ways = [
        Path.unlink,
        lambda file: file.write_bytes(b""),
        lambda file: file.write_text("<html>"),
        lambda file: file.write_bytes(file.read_bytes()[:5000]),
        lambda file: soundfile.write(file, np.zeros(8000), 16_000),
        lambda file: soundfile.write(file, np.full(8000, np.nan), 16_000, "FLOAT"),
    ]
    for way, n in zip(ways, numbers, strict=False):
        way(Path(f"data/{n}.wav"))


def test_each_unusable_clip_is_named_and_skipped(capsys):
    write_folder("data", range(100))
    spoil(range(6))
    assert sorted(n for numbers in numbers_in("data").values() for n in numbers) == list(range(6, 100))
    said = capsys.readouterr().out
    for n, problem in enumerate(["missing", "empty", "broken", "cut short", "silent", "broken"]):
        assert f"/{n}.wav is {problem}" in said


def test_too_many_unusable_clips_stop_the_run():
    write_folder("data", range(20))
    spoil(range(4))
    with pytest.raises(TrainbookError, match=r"(?s)4 of the 20.*max_skipped_share.*0\.wav is missing"):
        numbers_in("data")
    assert sum(map(len, numbers_in("data", max_skipped_share=0.2).values())) == 16


def test_only_the_chosen_clips_are_decoded_and_each_once_until_it_changes(monkeypatch):
    decoded = []
    write_folder("data", range(200, 240))
    monkeypatch.setattr(recordings, "version_of_code", lambda code: "")
    monkeypatch.setattr(recordings, "store_audio", lambda *args: decoded.append(1) or audio.store_audio(*args))
    first, again = (read_recordings("data", seed=0, max_train_examples=5) for _ in range(2))
    assert len(decoded) == 5 + 4 + 4
    write_clip(first.splits["train"][0]["file"], 300)
    assert read_recordings("data", seed=0, max_train_examples=5).fingerprint != again.fingerprint
    assert len(decoded) > 13


def test_a_name_that_may_mean_two_files_is_refused():
    write_folder("data/one", range(5))
    write_folder("data/two", range(5))
    write_table("data/metadata.csv", [("file_name", "text"), *((f"{n}.wav", "Ano.") for n in range(5))])
    with pytest.raises(TrainbookError, match=r"line 2.*may be .*one.* or .*two"):
        numbers_in("data")


def test_clips_with_no_transcripts_get_the_layouts_explained():
    write_clip("data/1.wav", 1)
    with pytest.raises(TrainbookError, match=r"has no transcripts.*metadata\.csv"):
        numbers_in("data")
