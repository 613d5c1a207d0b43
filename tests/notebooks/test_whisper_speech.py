import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from transformers import WhisperForConditionalGeneration

from benchmarks.notebook_cells import run_cells, run_until_training
from tests.speech.clips import write_table
from tests.support.edits import scored_rows
from tests.support.forks import without_trainbook
from tests.support.helpers import results_of
from trainbook import speech
from trainbook.errors import TrainbookError
from trainbook.predicting import commands
from trainbook.speech import RATE, read_audio
from trainbook.speech.task import as_srt

pytestmark = pytest.mark.offline
WORDS = {"low": 300, "mid": 900, "high": 2400}  # a language in which each word is a beep of its own pitch
STOCK_TRANSCRIPTS = """
import json, sys, soundfile
from transformers import pipeline
folder, files = json.load(sys.stdin)
transcriber = pipeline("automatic-speech-recognition", model=folder)
print(json.dumps([transcriber(soundfile.read(file)[0])["text"].strip() for file in files]))
"""


def beep(word, random):
    times = np.arange(int(random.uniform(0.3, 0.4) * RATE)) / RATE
    sound = 0.3 * np.sin(2 * np.pi * WORDS[word] * times) * np.hanning(len(times))
    return np.pad(sound, int(random.uniform(0.2, 0.25) * RATE))


@pytest.fixture(scope="module")
def beeps(tmp_path_factory):
    """Clips of one word. One in each split has three, with long pauses, and does not fit in two seconds."""
    folder, random = tmp_path_factory.mktemp("beeps"), np.random.default_rng(0)
    for split, count in {"train": 48, "validation": 6, "test": 6}.items():
        texts = [[list(WORDS)[n % 3]] for n in range(count)] + [["high", "low", "mid"]]
        rows = [(f"{n}.wav", " ".join(words)) for n, words in enumerate(texts)]
        write_table(folder / split / "metadata.csv", [("file_name", "text"), *rows])
        for n, words in enumerate(texts):
            parts = [np.pad(beep(word, random), (0, RATE * (len(words) > 1))) for word in words]
            soundfile.write(folder / split / f"{n}.wav", np.concatenate(parts), RATE)
    return folder


@pytest.fixture(scope="module")
def taught(beeps, tiny_whisper, tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught") / "run"
    parameters = {"data": beeps, "model": tiny_whisper, "language": "Czech", "window": 2, "join_clips": False}
    parameters |= {"learning_rate": 5e-3, "max_steps": 120, "spec_augment": False}
    run_cells("whisper_speech", parameters | {"training_args": {"bf16": False}, "output_dir": folder})
    return folder


@pytest.fixture(scope="module")
def cells(tiny_whisper, tmp_path_factory):
    parameters = {"model": tiny_whisper, "language": "cs", "window": 8, "max_eval_examples": 1}
    return run_until_training("whisper_speech", parameters | {"output_dir": tmp_path_factory.mktemp("cells")})


def test_a_long_clip_is_left_out_of_training_and_is_still_scored_whole(taught):
    rows, results = scored_rows(taught), results_of(taught)
    assert [row["heard"] for row in rows] == [row["text"] for row in rows]
    assert rows[-1]["heard"] == "high low mid"
    assert (results["too_long_to_train_on"], results["metrics"]["word_error_rate"]) == (1, 0)
    assert results["baseline"]["word_error_rate"] >= 1


def test_the_stock_pipeline_gives_the_scored_transcripts_with_no_arguments(taught):
    rows = scored_rows(taught)[:-1]
    found = without_trainbook(STOCK_TRANSCRIPTS, [f"{taught}/model", [row["file"] for row in rows]])
    assert json.loads(found) == [row["heard"] for row in rows]
    saved = json.loads((taught / "model" / "generation_config.json").read_text())
    assert (saved["language"], saved["task"]) == ("cs", "transcribe")


def test_ten_minutes_lose_and_double_no_word_and_each_has_its_time(taught):
    random = np.random.default_rng(1)
    words = random.choice(list(WORDS), 200).tolist()
    parts = [np.pad(sound := beep(word, random), (0, 3 * RATE - len(sound))) for word in words]
    soundfile.write("long.flac", np.concatenate(parts), RATE)
    commands.predict(taught, "long.flac", Path("long.csv"))
    pieces = pd.read_csv("long.csv")
    assert pieces["text"].tolist() == words
    assert np.abs((pieces["start"] + pieces["end"]) / 2 - (3 * np.arange(200) + 0.4)).max() < 0.2


def test_silent_and_broken_recordings_keep_a_row_with_no_text(taught, beeps):
    Path("new").mkdir()
    soundfile.write("new/1.mp3", read_audio(beeps / "test" / "0.wav"), RATE)
    soundfile.write("new/2.wav", np.zeros(40 * RATE), RATE)
    Path("new/3.m4a").write_bytes(b"\0\0\0 ftypM4A " * 9)
    commands.predict(taught, "new", Path("new.csv"))
    rows = pd.read_csv("new.csv", keep_default_na=False)
    assert (rows["text"].tolist(), (rows["problem"] != "").tolist()) == (["low", "", ""], [False, False, True])
    with pytest.raises(TrainbookError, match=r"3\.m4a is broken, or not WAV"):
        commands.predict(taught, "new/3.m4a", Path("one.csv"))
    commands.predict(taught, "new", Path("all.srt"))
    assert {file.name: "low" in file.read_text() for file in Path("all.srt").iterdir()} == {
        "1.srt": True,
        "2.srt": False,
    }


def test_subtitles_have_a_numbered_and_timed_caption_for_each_piece(taught, beeps):
    commands.predict(taught, str(beeps / "test" / "6.wav"), Path("talk.SRT"))
    time = r"00:00:0\d,\d{3}"
    captions = "".join(rf"{n}\n{time} --> {time}\n{word}\n\n" for n, word in enumerate(["high", "low", "mid"], 1))
    assert re.fullmatch(captions, Path("talk.SRT").read_text())


def test_a_caption_stays_text():
    pieces = pd.DataFrame({"start": [3599.9996], "end": [3725.5], "text": ["<b>a</b> --> {\\an8}"]})
    _, times, text = as_srt(pieces).strip().split("\n")
    assert times == "01:00:00,000 --> 01:02:05,500"
    assert not set(text) & set("<>{}\\")


def test_a_second_run_keeps_the_language_and_can_widen_the_window(taught, beeps, tiny_whisper):
    notebook = run_until_training("whisper_speech", {"data": beeps, "model": taught, "window": 6})
    stock = WhisperForConditionalGeneration.from_pretrained(tiny_whisper).model.encoder.embed_positions.weight
    assert notebook["settings"].language == "cs"
    assert torch.allclose(notebook["build_model"]().model.encoder.embed_positions.weight, stock[:300], atol=1e-4)


def test_the_loss_is_the_stock_models_on_the_text_and_its_end(cells):
    clip, model = cells["train_clips"][0], cells["build_model"]().eval()
    batch, tokenizer = cells["collate_plain"]([clip]), cells["tokenizer"]
    text = f"<|cs|><|transcribe|><|notimestamps|> {clip['text']}<|endoftext|>"
    labels = torch.tensor([tokenizer.encode(text, add_special_tokens=False)])
    logits = model(batch["input_features"], labels=labels).logits  # it puts the start token first
    expected = torch.nn.functional.cross_entropy(logits[0, 3:], labels[0, 3:], reduction="sum")
    assert cells["summed_loss"](model, batch).item() == pytest.approx(expected.item(), rel=1e-5)


def test_joined_clips_are_whole_and_in_the_order_of_their_transcripts(cells):
    clips, counts = cells["clips_to_learn"], set()
    sounds = {clips[index]["text"]: clips[index]["audio"] for index in range(len(clips))}
    for index in range(20):
        both = cells["with_other_clips"](clips[index], np.random.default_rng(index))
        parts = [sounds[text] for text in re.split(r"(?<=\.) ", both["text"])]
        expected = np.concatenate(parts)
        assert len(both["audio"]) <= 8 * RATE
        assert np.array_equal(both["audio"][both["audio"] != 0], expected[expected != 0])
        counts.add(len(parts))
    assert max(counts) >= 3


class Voter:
    device = "cpu"

    def __init__(self, votes):
        self.generation_config = type("Config", (), {"lang_to_id": {"<|cs|>": 0, "<|pl|>": 1, "<|sk|>": 2}})
        self._votes = iter(votes * 30)

    def detect_language(self, features):
        return next(self._votes)


def test_the_language_is_asked_for_only_when_none_clearly_leads(cells):
    def language(votes, given=None):
        return speech.choose_language(given, Voter(votes), cells["extractor"], cells["train_clips"])

    assert [language([1, 0, 0, 2, 0, 0]), language([0], "Polish"), language([0], "sk-SK")] == ["cs", "pl", "sk"]
    with pytest.raises(TrainbookError, match=r"for Czech.*for Polish.*Set language"):
        language([0, 1])
    with pytest.raises(TrainbookError, match="Did you mean 'czech'"):
        language([0], "czek")


def test_a_window_that_no_clip_fits_is_refused(tiny_whisper):
    with pytest.raises(TrainbookError, match=r"No train clip fits in 1 seconds.*Set window higher"):
        run_until_training("whisper_speech", {"model": tiny_whisper, "language": "en", "window": 1})
