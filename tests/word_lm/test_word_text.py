"""From text to words, streams and the n-gram baseline."""

import math
import re
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainbook.errors import TrainbookError
from trainbook.storage.files import checksum, read_json, write_json
from trainbook.word_lm import Streams, Vocabulary, kneser_ney_losses, read_words
from trainbook.word_lm.tokenizing import PATTERNS

pytestmark = pytest.mark.offline
SPLITS = {"train": " a b b , U.S \n\n a b , U.S once \n", "valid": "b new new\n", "test": "a <unk>"}


@pytest.fixture
def folder():
    Path("text").mkdir()
    for split, text in SPLITS.items():
        Path(f"text/wiki.{split}.tokens").write_text(text)
    return "text"


def decoded(text):
    return {split: text.vocabulary.decode(ids[1:]) for split, ids in text.ids.items()}


def test_every_line_ends_in_eos_and_the_vocabulary_is_the_training_texts(folder):
    text = read_words(folder, 100)
    assert text.vocabulary.words == ["<eos>", "<unk>", "b", "a", ",", "U.S"]
    assert decoded(text) == {
        "train": "a b b , U.S <eos> <eos> a b , U.S <unk> <eos>",
        "validation": "b <unk> <unk> <eos>",
        "test": "a <unk> <eos>",
    }
    assert text.unknown_rates == {"train": 1 / 13, "validation": 2 / 4, "test": 1 / 3}
    assert read_words(folder, 3).vocabulary.words == ["<eos>", "<unk>", "b"]


def test_the_hubs_rows_read_as_the_files_that_they_came_from(folder, monkeypatch):
    Path("mirror/some/wiki").mkdir(parents=True)
    for split, text in SPLITS.items():
        rows = [row if row.strip() else "" for row in text.splitlines(keepends=True)]
        pd.DataFrame({"text": rows}).to_parquet(f"mirror/some/wiki/{split}.parquet")
    monkeypatch.setenv("TRAINBOOK_MIRROR", "mirror")
    assert decoded(read_words("some/wiki", 100)) == decoded(read_words(folder, 100))


def test_one_file_of_prose_is_split_at_line_ends_and_loses_nothing():
    lines = [f"A avó, às {hour % 7}h, disse: “sim”." for hour in range(200)]
    Path("prose.txt").write_text(unicodedata.normalize("NFD", "\r\n".join(lines)))
    text = read_words("prose.txt", 100)
    expected = " ".join(f"A avó , às {hour % 7}h , disse : “ sim ” . <eos>" for hour in range(200))
    assert " ".join(decoded(text).values()) == expected
    assert text.tokens == {"train": 180 * 13, "validation": 10 * 13, "test": 10 * 13}


@pytest.mark.parametrize("joint", ["\n", " "], ids=["lines", "one line"])
def test_one_file_is_held_out_from_throughout_and_loses_nothing(joint):
    Path("book.txt").write_text(joint.join(f"part{line // 100} has a line ." for line in range(2000)))
    splits = decoded(read_words("book.txt", 100, hold_out="throughout"))
    expected = Counter(Path("book.txt").read_text().replace("\n", " <eos> ").split()) + Counter(["<eos>"])
    assert Counter(" ".join(splits.values()).split()) == expected
    # Six blocks of about 35 lines lie at the sevenths of the text, and go to each split in turn.
    for split, parts in {"validation": [2, 3, 8, 14], "test": [5, 11, 16, 17]}.items():
        assert sorted(set(map(int, re.findall(r"\d+", splits[split])))) == parts
        assert len(splits[split].split()) == pytest.approx(0.05 * expected.total(), rel=0.02)
        assert joint == " " or re.fullmatch(r"(part\d+ has a line \. <eos> ?)+", splits[split])


@pytest.mark.parametrize(
    ("line", "tokens"),
    [
        (" dr. <unk> sold N\\/N of acme corp. stock ", "dr. <unk> sold N\\/N of acme corp. stock"),
        ("mrs. lee does n't own the u.k. firm 's mill", "mrs. lee does n't own the u.k. firm 's mill"),
        ("Mr. Lee , who 's 3.5 , won @-@ twice .", "Mr. Lee , who 's 3.5 , won @-@ twice ."),
        ("Mr. Lee, who's three, said <unk> twice.", "Mr . Lee , who's three , said <unk> twice ."),
        ("Well . . . perhaps, said she.", "Well . . . perhaps , said she ."),
        ("Quoi ? Il pleut, dit-elle.", "Quoi ? Il pleut , dit-elle ."),
        ("山上有雪。河里有鱼。", "山 上 有 雪 。 河 里 有 鱼 。"),
        ("きょうは雨です。OK", "き ょ う は 雨 で す 。 O K"),
        ("ฝนตกมากมาย ลมแรงมากมาย", "ฝ น ต ก ม า ก ม า ย ล ม แ ร ง ม า ก ม า ย"),
        ("山上 有 积雪 。", "山上 有 积雪 。"),
        ("ฝน ตก มาก", "ฝน ตก มาก"),
        ("오늘은 비가 옵니다.", "오늘은 비가 옵니다 ."),
    ],
)
def test_the_tokens_suit_the_text_and_the_saved_vocabulary_cuts_new_text_alike(line, tokens):
    Path("text.txt").write_text(f"{line}\n" * 200, encoding="utf-8")
    text = read_words("text.txt", 100, tokenizer="auto")
    assert " ".join(decoded(text).values()) == " ".join([f"{tokens} <eos>"] * 200)
    saved = Vocabulary.from_pretrained(text.folder)
    assert saved.decode(saved.encode(line)) == f"<eos> {tokens}"


def test_the_tokenizer_can_be_named():
    Path("text.txt").write_text("dr. li 's <unk>\n" * 200)
    for tokenizer, tokens in {
        "spaces": "dr. li 's <unk>",
        "punctuation": "dr . li ' s <unk>",
        "by_commas": "dr . li ' s <unk>",
        "characters": "d r . l i ' s <unk>",
    }.items():
        assert decoded(read_words("text.txt", 100, tokenizer=tokenizer))["test"].startswith(f"{tokens} <eos>")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["Yes , it rained .", "No, it snowed."], "sometimes apart.*Set tokenizer to spaces"),
        (["Snow lies on the hill", "山上有雪河里有鱼"], "32% of its letters.*Set tokenizer to characters"),
    ],
)
def test_a_text_of_two_kinds_is_asked_about(lines, message):
    Path("text.txt").write_text("\n".join(lines * 100), encoding="utf-8")
    with pytest.raises(TrainbookError, match=f"{message}.*\n  {lines[0]}\n  {lines[1]}"):
        read_words("text.txt", 100, tokenizer="auto")


def test_words_keep_their_apostrophes_numbers_and_vowel_signs():
    words = ["Don't", "pay", "1,000.50", "(", "well-known", ")", "हिन्दी", "<unk>", "."]
    assert re.findall(PATTERNS["punctuation"], "Don't pay 1,000.50 (well-known) हिन्दी <unk>.") == words


def test_the_cache_follows_the_content_and_is_rebuilt_when_damaged_or_asked(folder, capsys):
    first = read_words(folder, 100)
    expected, marker = decoded(first), first.folder / "marker"
    marker.touch()  # and listed, so that the entry is whole, but is not what reading again would give
    listing = read_json(first.folder / "contents.json")
    write_json(first.folder / "contents.json", {"files": listing["files"] | {"marker": checksum(marker)}})
    assert read_words(folder, 100).folder == first.folder and marker.exists()
    assert decoded(read_words(folder, 100, use_cache=False)) == expected and not marker.exists()

    ids = first.folder / "train.npy"
    for damaged in (ids.read_bytes()[:-4], ids.read_bytes()[:-4] + b"\3\0\0\0"):
        ids.write_bytes(damaged)
        assert decoded(read_words(folder, 100)) == expected
        assert "is damaged, so it is made again" in capsys.readouterr().out

    Path("text/wiki.test.tokens").write_text("b <unk>")
    assert read_words(folder, 100).fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n\n", "is empty"),
        ("a b a b\n", "too short to split"),
        ("\n".join(map(str, range(999))), "No word occurs twice"),
    ],
    ids=["blank", "short", "unique"],
)
def test_text_that_cannot_be_modelled_is_refused(content, message):
    Path("text.txt").write_text(content)
    with pytest.raises(TrainbookError, match=message):
        read_words("text.txt", 100)


@given(batch_size=st.integers(1, 6), bptt=st.integers(1, 7), spare=st.integers(0, 200))
def test_each_stream_continues_its_own_text_and_an_epoch_covers_it_all(batch_size, bptt, spare):
    targets = batch_size * bptt + spare
    streams = Streams(np.arange(targets + 1), batch_size, bptt, seed=0)
    for epoch in range(3):
        batches = [streams[epoch * streams.steps_per_epoch + step] for step in range(streams.steps_per_epoch)]
        words, labels = (np.concatenate([batch[name] for batch in batches], 1) for name in ("words", "labels"))
        assert (np.diff(words) == 1).all() and (labels == words + 1).all()
        assert [batch["continues"] for batch in batches] == [False] + [True] * (len(batches) - 1)
        assert set(range(bptt if epoch else 1, targets + 1)) <= set(labels.ravel())
        assert labels.size < targets + batch_size * bptt


def plain_kneser_ney(train, history, word, vocab_size, order):
    """The textbook recursion, with dicts. Each text opens with fillers, and its first token is given."""
    train, history = [-1] * order + train, [-1] * order + history
    chance = 1 / vocab_size
    for n in range(1, order + 1):
        longer = [tuple(train[end - n - 1 : end]) for end in range(order + 2, len(train) + 1)]
        counts = Counter(gram[1:] for gram in (longer if n == order else set(longer)))
        once, twice = (max(list(counts.values()).count(times), 1) for times in (1, 2))
        discount, context = once / (once + 2 * twice), tuple(history[len(history) - n + 1 :])
        if seen := [count for gram, count in counts.items() if gram[:-1] == context]:
            chance = (max(counts[*context, word] - discount, 0) + discount * len(seen) * chance) / sum(seen)
    return chance


@given(
    train=st.lists(st.integers(0, 3), min_size=5, max_size=60),
    history=st.lists(st.integers(0, 4), min_size=1, max_size=6),
    order=st.integers(1, 5),
)
def test_the_ngram_is_the_textbooks_and_its_probabilities_add_up_to_one(train, history, order):
    losses = kneser_ney_losses(np.array(train), [np.array([*history, word]) for word in range(5)], 5, order)
    probabilities = [math.exp(-each[-1]) for each in losses]
    assert sum(probabilities) == pytest.approx(1) and {len(each) for each in losses} == {len(history)}
    assert probabilities == pytest.approx([plain_kneser_ney(train, history, word, 5, order) for word in range(5)])
