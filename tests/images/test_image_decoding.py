import io
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, JpegImagePlugin

from trainbook.errors import TrainbookError
from trainbook.images import open_image
from trainbook.images.decoding import decode

pytestmark = pytest.mark.offline
RED, WHITE = (200, 30, 40), (255, 255, 255)


def saved(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def flat(mode, colour, size=(24, 16)):
    return Image.new(mode, size, colour)


def palette():
    image = flat("P", 1)
    image.putpalette([0, 0, 0, *RED])
    return image


FORMS = {
    "JPEG": (saved(flat("RGB", RED), "JPEG"), RED),
    "progressive JPEG": (saved(flat("RGB", RED), "JPEG", progressive=True), RED),
    "a phone's JPEG with a second frame": (
        saved(flat("RGB", RED), "MPO", save_all=True, append_images=[flat("RGB", "blue")]),
        RED,
    ),
    "CMYK": (saved(flat("CMYK", (55, 225, 215, 0)), "JPEG"), RED),
    "grey": (saved(flat("L", 90), "JPEG"), (90, 90, 90)),
    "one bit": (saved(flat("1", 1), "PNG"), WHITE),
    "palette": (saved(palette(), "PNG"), RED),
    "transparent palette": (saved(palette(), "PNG", transparency=1), WHITE),
    "transparent": (saved(flat("RGBA", (0, 0, 0, 0)), "PNG"), WHITE),
    "half transparent grey": (saved(flat("LA", (0, 128)), "PNG"), (127, 127, 127)),
    "16-bit PNG": (saved(flat("I;16", 90 * 257), "PNG"), (90, 90, 90)),
    "16-bit big-endian TIFF": (saved(Image.fromarray(np.full((16, 24), 90 * 256, ">u2")), "TIFF"), (90, 90, 90)),
    "WebP": (saved(flat("RGBA", (*RED, 255)), "WEBP"), RED),
    "BMP": (saved(flat("RGB", RED), "BMP"), RED),
    "GIF": (saved(palette(), "GIF"), RED),
}


@pytest.mark.parametrize(("content", "colour"), FORMS.values(), ids=FORMS)
def test_each_form_gives_the_colour_that_a_viewer_shows(content, colour):
    image = decode(content)
    assert (image.mode, image.size) == ("RGB", (24, 16))
    assert np.abs(np.asarray(image, int) - colour).max() <= 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "corner"), [(1, (0, 0)), (2, (0, 1)), (3, (1, 1)), (6, (0, 1)), (8, (1, 0))]
)
def test_a_photo_is_turned_upright_even_when_reduced(kind, orientation, corner):
    image, exif = flat("RGB", "black", (256, 128)), Image.Exif()
    image.paste("white", (0, 0, 128, 64))
    exif[ExifTags.Base.Orientation] = orientation
    upright = decode(saved(image, kind, exif=exif), at_least=32)
    assert upright.size == ((32, 64) if orientation > 4 else (64, 32))
    assert np.unravel_index(np.asarray(upright.convert("L").resize((2, 2))).argmax(), (2, 2)) == corner


def test_a_malformed_tag_does_not_cost_the_photo():
    turned = struct.pack("<HHIHH", ExifTags.Base.Orientation, 3, 1, 6, 0)
    text_for_a_number = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 4, b"abc\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turned + text_for_a_number + bytes(4)
    assert decode(saved(flat("RGB", RED), "JPEG", exif=exif)).size == (16, 24)


def test_a_large_jpeg_is_never_decoded_whole(monkeypatch):
    sizes, load = set(), JpegImagePlugin.JpegImageFile.load
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load", lambda image: sizes.add(image.size) or load(image))
    assert decode(saved(flat("RGB", RED, (4000, 3000)), "JPEG"), at_least=336).size == (500, 375)
    assert sizes == {(500, 375)}


NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))
BROKEN = {
    "the file is empty": b"",
    "it is not JPEG, PNG": b"<html>404</html>",
    "it is not JPEG": saved(NOISE, "EPS"),
    "truncated": saved(NOISE, "JPEG")[:1500],
    "too narrow": saved(flat("RGB", RED, (1, 600)), "PNG"),
    "32-bit": saved(flat("F", 0.5), "TIFF"),
}


@pytest.mark.parametrize(("reason", "content"), BROKEN.items(), ids=BROKEN)
def test_a_bad_file_is_refused_with_its_path_and_the_reason(reason, content):
    Path("bad.jpg").write_bytes(content)
    with pytest.raises(TrainbookError, match=f"Cannot read bad.jpg: .*{reason}"):
        open_image("bad.jpg")
