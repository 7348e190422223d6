"""Checks a picture, and brings it within the size that every provider takes."""

import io
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_FILE_BYTES = 20 << 20
MAX_PIXELS = 50_000_000
MAX_SIDE = 2000
MAX_SENT_BYTES = 1 << 20
ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".webp")
MEDIA_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg", "GIF": "image/gif", "WEBP": "image/webp"}
_ORIENTATION = 0x0112  # in Exif


class BadPicture(Exception):
    """A picture can't be used. The message follows its name, as in `a.png is damaged`."""


@dataclass(frozen=True)
class Picture:
    """A picture as a model gets it."""

    media_type: str
    data: bytes
    summary: str  # such as `800x600 pixels`


def fit_picture(data: bytes) -> Picture:
    """Returns the picture as it is, or a smaller copy if it is too large. Raises `BadPicture`."""
    from PIL import Image, ImageOps

    if len(data) > MAX_FILE_BYTES:
        raise BadPicture(f"is over {MAX_FILE_BYTES >> 20} MiB; make it smaller")
    too_many = BadPicture(f"has over {MAX_PIXELS:,} pixels; scale it down or crop it")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=[*MEDIA_TYPES]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_many
            image.load()
            is_small = max(image.size) <= MAX_SIDE and len(data) <= MAX_SENT_BYTES
            is_animated = getattr(image, "is_animated", False)
            if is_small and not is_animated and image.getexif().get(_ORIENTATION, 1) == 1:
                return Picture(MEDIA_TYPES[str(image.format)], data, f"{_size(image)} pixels")
            return _reduced(ImageOps.exif_transpose(image), ", the first frame" if is_animated else "")
    except Image.DecompressionBombError:
        raise too_many from None
    except BadPicture:
        raise
    except Exception:  # a damaged file makes Pillow fail in many ways
        raise BadPicture("is damaged, or is no PNG, JPEG, GIF or WebP; make it again") from None


def _reduced(original: "Image", remark: str) -> Picture:
    from PIL import Image

    if original.mode.startswith("I"):  # 16 bits of grey, which a conversion would clip
        original = original.convert("I").point(lambda value: value / 256).convert("L")
    image = Image.alpha_composite(Image.new("RGBA", original.size, "white"), original.convert("RGBA")).convert("RGB")
    side = MAX_SIDE
    while True:
        image.thumbnail((side, side))
        for form in ("PNG", "JPEG"):  # text is sharper in the first
            encoded = io.BytesIO()
            image.save(encoded, form, quality=85)
            if encoded.tell() <= MAX_SENT_BYTES:
                scaled = "" if image.size == original.size else f", scaled down from {_size(original)}"
                return Picture(MEDIA_TYPES[form], encoded.getvalue(), f"{_size(image)} pixels{scaled}{remark}")
        side = max(image.size) * 3 // 4


def _size(image: "Image") -> str:
    return f"{image.width}x{image.height}"
