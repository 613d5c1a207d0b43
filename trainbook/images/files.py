"""Which files count as images."""

from trainbook.readers.class_folders import FileKind

_READABLE = ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .avif"
# These count as images too, so that each is listed as unreadable and none goes missing unnoticed.
_UNSUPPORTED = ".heic .heif .jxl .jp2 .svg .psd .dng .cr2 .cr3 .nef .arw .orf .raf .rw2 .dcm .ppm .pgm"
ENDINGS = (*_READABLE.split(), *_UNSUPPORTED.split())
IMAGES = FileKind("images", {"", *ENDINGS})
