"""What a picture in a request is, and whether two are the same one."""

import contextlib
import hashlib
import io
from typing import NamedTuple

from samestream.core.pictures import FORMATS, inline_bytes
from samestream.core.text import one_line

_THUMBNAIL = (24, 24)
_SAME = 6  # the limit on two thumbnails' mean difference, out of 255; resizing and JPEG stay well below it
_MOST_PIXELS = 64_000_000


class Picture(NamedTuple):
    name: str = ""  # a path or an address, if it is not inline
    digest: str = ""
    length: int = 0
    kind: str = ""
    size: tuple[int, int] | None = None
    thumbnail: bytes = b""

    def __str__(self) -> str:
        if self.name:
            return f"the {'address' if self.name.startswith('http') else 'path'} {one_line(self.name, 80)}"
        pixels = "{}×{} ".format(*self.size) if self.size else ""
        return f"{pixels}{self.kind}, {self.length:,} bytes, sha256 {self.digest[:12]}"

    def looks_like(self, other: "Picture") -> bool:
        if not (self.size and other.size):
            return False
        (width, height) = self.size
        (other_width, other_height) = other.size
        same_shape = abs(width * other_height - height * other_width) <= max(*self.size, *other.size) * 1.5
        distance = sum(abs(x - y) for x, y in zip(self.thumbnail, other.thumbnail, strict=True))
        return same_shape and distance <= _SAME * len(self.thumbnail)


def picture_at(url: str) -> Picture:
    try:
        data = inline_bytes(url)
    except ValueError:
        data = url.encode()
    if data is None:
        return Picture(name=url)
    digest = hashlib.sha256(data).hexdigest()
    with contextlib.suppress(Exception):  # Pillow's decoders raise many exception types
        from PIL import Image, ImageOps

        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            if image.width * image.height <= _MOST_PIXELS:
                upright = ImageOps.exif_transpose(image)
                thumbnail = upright.convert("RGB").resize(_THUMBNAIL, Image.Resampling.BOX).tobytes()
                return Picture("", digest, len(data), str(image.format), upright.size, thumbnail)
    return Picture("", digest, len(data), one_line(url[5:40].partition(";")[0]))
