"""Run the exported model in this folder. It needs neither torch nor trainbook, and README.md has an example."""

import json
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime

Array = np.ndarray
Answer = dict[str, Any]
TOKENS_AT_ONCE, IMAGES_AT_ONCE = 512, 8


def load(folder: str | Path = Path(__file__).parent, file: str | None = None, threads: int = 0) -> Any:
    """`file` is by default the int8 model, if there is one. With `threads` at 0, each core gets one."""
    settings = json.loads(Path(folder, "settings.json").read_text(encoding="utf-8"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(Path(folder, file or settings["file"]), options)
    return KINDS[settings["kind"]](session, SimpleNamespace(**settings), Path(folder))


def ranked(logits: Array, settings: SimpleNamespace) -> Answer:
    """One row's likeliest class."""
    probabilities = np.exp(logits - np.logaddexp.reduce(logits))
    answer = {"label": settings.labels[probabilities.argmax()], "confidence": float(probabilities.max())}
    if hasattr(settings, "review_below"):  # which is None if no confidence was high enough to trust
        answer["needs_review"] = settings.review_below is None or answer["confidence"] < settings.review_below
    return answer


class TextModel:
    def __init__(self, session: Any, settings: SimpleNamespace, folder: Path) -> None:
        from tokenizers import Tokenizer

        self.session, self.settings = session, settings
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(settings.max_length)

    def outputs(self, texts: Sequence[Any], prompt: str = "") -> Array:
        """A row for each text. A model of pairs takes a list of two texts in the place of each."""
        rows = [[each] if isinstance(each, str) else each for each in as_list(texts)]
        if any(len(row) != self.settings.texts_in_a_row for row in rows):
            raise ValueError(f"This model reads {self.settings.texts_in_a_row} text(s) at a time.")
        cleaned = [tuple(prompt + clean(text) for text in row) for row in rows]
        encoded = self.tokenizer.encode_batch([row if len(row) > 1 else row[0] for row in cleaned])
        return np.array(self.run([each.ids for each in encoded], [each.type_ids for each in encoded]))

    def run(self, ids: Sequence[list[int]], type_ids: Sequence[list[int]] = ()) -> list[Array]:
        """The model's output for each sequence of tokens. Those of like length go together, to save padding."""
        outputs: dict[int, Array] = {}
        for group in by_length(ids):
            inputs = {
                "input_ids": padded([ids[place] for place in group], self.settings.padding_id),
                "attention_mask": padded([[1] * len(ids[place]) for place in group], 0),
            }
            if "token_type_ids" in [each.name for each in self.session.get_inputs()]:
                inputs["token_type_ids"] = padded([type_ids[place] for place in group], 0)
            outputs.update(zip(group, self.session.run(None, inputs)[0], strict=True))
        return [outputs[place] for place in range(len(ids))]


class Classes(TextModel):
    def predict(self, texts: Sequence[Any]) -> list[Answer]:
        return [ranked(logits, self.settings) for logits in self.outputs(texts)]


class Tags(TextModel):
    def predict(self, texts: Sequence[Any]) -> list[Answer]:
        answers = []
        for logits in self.outputs(texts):
            scores = dict(zip(self.settings.labels, np.exp(-np.logaddexp(0, -logits)).tolist(), strict=True))
            tags = [tag for tag, score in scores.items() if score >= self.settings.threshold]
            answers.append({"tags": tags, "scores": scores})
        return answers


class Scores(TextModel):
    def predict(self, texts: Sequence[Any]) -> list[Answer]:
        return [{"score": float(output[0])} for output in self.outputs(texts)]


class Embeddings(TextModel):
    def embed(self, texts: Sequence[str], kind: str) -> Array:
        """(texts, width), each of length 1. `kind` is query or passage."""
        return self.outputs(texts, self.settings.prompts[kind])

    def predict(self, queries: Sequence[str]) -> list[Answer]:
        return [{"embedding": vector.tolist()} for vector in self.embed(queries, "query")]


class Entities(TextModel):
    def __init__(self, session: Any, settings: SimpleNamespace, folder: Path) -> None:
        super().__init__(session, settings, folder)
        self.decoding = run_path(str(folder / "decoding.py"))
        self.tokenizer.no_truncation()  # a long text is read in windows
        self.tokenizer.encode_special_tokens = True

    def token_logits(self, texts: Sequence[str]) -> Iterator[tuple[Any, Array]]:
        """For each text, where its tokens lie, and their logits as (tokens, tags)."""
        encoded = self.tokenizer.encode_batch(as_list(texts))
        cut = [self.decoding["windows_of"](each, self.settings.max_length) for each in encoded]
        logits = iter(self.run([window.input_ids for _, windows in cut for window in windows]))
        for offsets, windows in cut:
            own = [next(logits)[window.own] for window in windows]
            yield offsets, np.concatenate([np.zeros((0, len(self.settings.labels)), np.float32), *own])

    def predict(self, texts: Sequence[str]) -> list[list[Answer]]:
        config = SimpleNamespace(id2label=self.settings.labels, whole_words=self.settings.whole_words)
        return [
            self.decoding["decode"](text, offsets, logits, config) if offsets else []
            for text, (offsets, logits) in zip(texts, self.token_logits(texts), strict=True)
        ]


class Images:
    def __init__(self, session: Any, settings: SimpleNamespace, folder: Path) -> None:
        self.session, self.settings = session, settings

    def open(self, file: Any) -> Any:
        """Upright, in 8-bit RGB, and white where it is transparent. A large photo shrinks as it is read."""
        from PIL import Image, ImageOps

        side = self.settings.decode_at_least
        with Image.open(file, formats=self.settings.formats) as opened:
            opened.draft(None, (side, side))
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB").reduce(max(min(image.size) // side, 1))

    def pixels(self, image: Any) -> Array:
        """(channels, height, width), from 0 to 255. The model normalizes them itself."""
        height, width = self.settings.size
        resized = (width, height)
        if short := self.settings.shortest_edge:  # then the middle is cut out
            resized = tuple(int(short * side / min(image.size)) for side in image.size)  # type: ignore[assignment]
        image = image.convert(self.settings.mode).resize(resized, self.settings.resample)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        return np.atleast_3d(image.crop((left, top, left + width, top + height))).transpose(2, 0, 1)

    def outputs(self, images: Sequence[Any]) -> Array:
        return self.session.run(None, {"pixels": np.stack([self.pixels(image) for image in images])})[0]

    def predict(self, files: Sequence[Any]) -> list[Answer]:
        answers, files = [], as_list(files)
        for start in range(0, len(files), IMAGES_AT_ONCE):
            images = [self.open(file) for file in files[start : start + IMAGES_AT_ONCE]]
            answers += [ranked(logits, self.settings) for logits in self.outputs(images)]
        return answers


def as_list(inputs: Sequence[Any]) -> list[Any]:
    if isinstance(inputs, str | Path):
        raise TypeError("Give a list, even of one input.")
    return list(inputs)


def clean(text: str) -> str:
    """As training read it."""
    return unicodedata.normalize("NFC", text.strip().replace("\r\n", "\n")).encode(errors="replace").decode()


def by_length(ids: Sequence[list[int]]) -> list[list[int]]:
    groups: list[list[int]] = []
    for place in sorted(range(len(ids)), key=lambda place: -len(ids[place])):
        if not groups or (len(groups[-1]) + 1) * len(ids[groups[-1][0]]) > TOKENS_AT_ONCE:
            groups.append([])
        groups[-1].append(place)
    return groups


def padded(rows: Sequence[list[int]], filler: int) -> Array:
    longest = max(map(len, rows))
    return np.array([row + [filler] * (longest - len(row)) for row in rows], np.int64)


KINDS: dict[str, Any] = {
    "classes": Classes,
    "tags": Tags,
    "scores": Scores,
    "embeddings": Embeddings,
    "entities": Entities,
    "images": Images,
}

if __name__ == "__main__":
    model, given = load(), sys.argv[1:]
    is_pair = getattr(model.settings, "texts_in_a_row", 1) == 2
    for answer in model.predict([given] if is_pair else given):
        print(json.dumps(answer, ensure_ascii=False))
