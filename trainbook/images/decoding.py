"""One image file, in whatever form it was saved, as upright 8-bit RGB."""

import io
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from trainbook.errors import TrainbookError, first_line

# Named, because Pillow would otherwise hand a PostScript file with a .jpg name to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF")
# Enlarging a sliver until its short side fits a model would take gigabytes.
MOST_ELONGATED = 50


class UnreadableImage(TrainbookError):
    """`reason` does not name the file."""

    def __init__(self, reason: str, name: object = "the image") -> None:
        super().__init__(f"Cannot read {name}: {reason}.")
        self.reason = reason


def open_image(path: str | Path) -> Image.Image:
    """The file as training reads it: upright, in 8-bit RGB, and white where it is transparent."""
    try:
        return decode(read_file(Path(path).expanduser()))
    except UnreadableImage as error:
        raise UnreadableImage(error.reason, path) from None


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImage(str(error.strerror).lower()) from None


def decode(content: bytes, at_least: int | None = None) -> Image.Image:
    """With `at_least`, a large image shrinks by a whole factor that leaves both sides that long or longer."""
    if not content:
        raise UnreadableImage("the file is empty")
    Image.init()
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=[n for n in FORMATS if n in Image.OPEN])
        if max(image.size) > MOST_ELONGATED * min(image.size):
            raise ValueError(f"{image.width} x {image.height} pixels is too narrow")
        if at_least:
            image.draft(None, (at_least, at_least))  # a JPEG then skips most of its own decoding
        image.load()
        with suppress(Exception):  # it turns the pixels first, and may then trip over another, malformed tag
            ImageOps.exif_transpose(image, in_place=True)
        image = _to_rgb(image)
    except UnidentifiedImageError:
        raise UnreadableImage(f"it is not {', '.join(FORMATS[:-1])} or {FORMATS[-1]}") from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise UnreadableImage(first_line(error)) from None
    factor = min(image.size) // at_least if at_least else 1
    return image.reduce(factor) if factor > 1 else image


def quiet_decoders() -> None:
    """Pillow warns of odd metadata and of very large photos, and reads both well."""
    warnings.filterwarnings("ignore", module=r"PIL\.")


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow's own conversion turns all but the darkest values white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no agreed white, so save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
