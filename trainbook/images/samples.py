"""The images of the `sample` presets, which need no download."""

import io
from collections.abc import Sequence

import datasets
import numpy as np
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits

LEAF_CLASSES = ("healthy", "nibbled", "spotted")
LEAVES = {"train": 72, "validation": 18, "test": 45}
# Training rows that are filed under the next class, for the search for wrong labels to find.
MISLABELLED_LEAVES = (9, 41)
_SIDE = 256


def digits() -> dict[str, datasets.Dataset]:
    """Alpaydin and Kaynak's 1,797 handwritten digits of 8 x 8 pixels, as scikit-learn ships them."""
    loaded = load_digits()
    images = [Image.fromarray(np.uint8(np.round(pixels * 255 / 16))) for pixels in loaded.images]
    return {"train": _dataset(images, loaded.target.tolist(), [str(digit) for digit in range(10)])}


def leaves() -> dict[str, datasets.Dataset]:
    random, splits = np.random.default_rng(0), {}
    for split, count in LEAVES.items():
        labels = [row % len(LEAF_CLASSES) for row in range(count)]
        images = [draw_leaf(LEAF_CLASSES[label], random) for label in labels]
        for row in MISLABELLED_LEAVES if split == "train" else ():
            labels[row] = (labels[row] + 1) % len(LEAF_CLASSES)
        splits[split] = _dataset(images, labels, LEAF_CLASSES)
    return splits


def draw_leaf(condition: str, random: np.random.Generator) -> Image.Image:
    """A leaf on soil. Its shape, colour and angle say nothing of its condition."""

    def near(*colour: int) -> tuple[int, ...]:
        return tuple(np.clip(colour + random.integers(-22, 23, 3), 0, 255).tolist())

    leaf = Image.new("RGBA", (_SIDE, _SIDE))
    pen, middle = ImageDraw.Draw(leaf), _SIDE / 2
    along = np.linspace(0, 1, 40)
    xs = middle + (along - 0.5) * random.uniform(160, 215)
    half_widths = np.sin(np.pi * along ** random.uniform(0.65, 1)) * random.uniform(38, 62)
    outline = [
        *zip(xs, middle - half_widths, strict=True),
        *zip(xs[::-1], middle + half_widths[::-1], strict=True),
    ]
    pen.polygon(outline, near(70, 140, 55))
    vein = near(150, 195, 110)
    pen.line([xs[0] - 14, middle, xs[-2], middle], vein, 3)
    for start in range(4, 32, 5):
        reach = 0.85 * half_widths[start + 5]
        pen.line([xs[start + 5], middle - reach, xs[start], middle, xs[start + 5], middle + reach], vein)
    for place in random.integers(8, 30, 0 if condition == "healthy" else random.integers(1, 6)):
        if condition == "nibbled":
            edge = middle + random.choice([-1, 1]) * half_widths[place]
            pen.circle((xs[place], edge), random.uniform(7, 17), (0, 0, 0, 0))
        else:
            within = middle + random.uniform(-0.7, 0.7) * half_widths[place]
            pen.circle((xs[place], within), random.uniform(3, 8), near(140, 85, 30))
    grain = random.normal(0, 9, (32, 32, 1)) + near(105, 85, 65)
    soil = Image.fromarray(grain.clip(0, 255).astype(np.uint8)).resize(leaf.size, Image.Resampling.BICUBIC)
    leaf = leaf.rotate(random.uniform(0, 360), Image.Resampling.BICUBIC)
    soil.paste(leaf, mask=leaf)
    return soil


def _dataset(images: list[Image.Image], labels: list[int], names: Sequence[str]) -> datasets.Dataset:
    def stored(image: Image.Image) -> dict[str, bytes | None]:
        content = io.BytesIO()
        image.save(content, "BMP")  # uncompressed, so that its bytes do not depend on a library's version
        return {"bytes": content.getvalue(), "path": None}

    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=list(names))})
    return datasets.Dataset.from_dict({"image": list(map(stored, images)), "label": labels}, features)


SAMPLES = {"digits": digits, "leaves": leaves}
