"""Normalizes pictures, so the model sees the same pixels from every client. This is slow, so run it on a thread."""

import base64
import io
import warnings
from pathlib import Path
from urllib.parse import unquote

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from samestream.config.schema import Images
from samestream.config.units import show_size
from samestream.core.attachments import Reading
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.pictures import FORMATS, inline_bytes, url_of, with_url

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # `max_pixels` is the limit

_AS_PNG = Images(format="png", max_pixels=25_000_000)  # that many pixels take 100 MB


class _Unusable(Exception):
    pass


def equalize_images(messages: list[Object], rule: Images, most_bytes: int) -> list[Object]:
    """Returns new messages and does not modify the input. `most_bytes` limits the total read from files."""
    reader = _Reader(rule.root, most_bytes)
    result = []
    for number, message in enumerate(messages):
        if not isinstance(message.get("content"), list):
            result.append(message)
            continue
        parts = list(message["content"])
        for position, part in enumerate(parts):
            try:
                if (url := url_of(part)) is not None and (data := reader.read(url)) is not None:
                    kind, data = _conform(data, rule)
                    parts[position] = with_url(part, f"data:image/{kind};base64,{base64.b64encode(data).decode()}")
            except _Unusable as error:
                place = f"messages[{number}].content[{position}]"
                raise ApiError(400, f"the image in {place} {error}", "invalid_image", param=place) from None
        result.append(message | {"content": parts})
    return result


def plain_picture(data: bytes) -> Reading:
    """The picture as JPEG if it is one, and otherwise as PNG. Every server decodes those."""
    try:
        kind, data = _conform(data, Images() if data.startswith(b"\xff\xd8") else _AS_PNG)
    except _Unusable as error:
        return Reading(problem=str(error))
    return Reading(picture=f"data:image/{kind};base64,{base64.b64encode(data).decode()}")


class _Reader:
    def __init__(self, root: Path | None, most_bytes: int) -> None:
        self._root = root and root.resolve()
        self._limit = self._room = most_bytes

    def read(self, url: str) -> bytes | None:
        """Returns None for what the proxy must not open: a web address, or a path outside the root."""
        try:
            if (data := inline_bytes(url)) is not None:
                return data
        except ValueError:
            raise _Unusable("is not valid base64") from None
        name = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
        if not self._root or "://" in name or len(name) > 4096:
            return None
        try:
            path = (self._root / name).resolve()  # resolves symlinks, which could point outside the root
            if not path.is_relative_to(self._root):
                return None
            if not path.is_file():
                raise _Unusable("names no file under images.root")
            self._room -= path.stat().st_size
            if self._room < 0:
                raise _Unusable(f"makes the request larger than limits.request_body ({show_size(self._limit)})")
            return path.read_bytes()
        except (OSError, ValueError, RuntimeError) as error:
            raise _Unusable(f"cannot be read: {getattr(error, 'strerror', 'not a valid path')}") from None


def _conform(data: bytes, rule: Images) -> tuple[str, bytes]:
    """The media subtype and the bytes. A picture that fits the rule keeps its bytes."""
    too_large = _Unusable(f"has more pixels than images.max_pixels ({rule.max_pixels:,})")
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            if image.width * image.height > rule.max_pixels:
                raise too_large
            kind = "jpeg" if image.format == "MPO" else str(image.format).lower()
            upright = image.getexif().get(ExifTags.Base.Orientation) not in range(2, 9)
            if upright and max(image.size) <= (rule.max_side or max(image.size)) and rule.format in (None, kind):
                image.load()
                return kind, data
            return rule.format or "png", _redraw(image if upright else ImageOps.exif_transpose(image), rule)
    except _Unusable:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise _Unusable(f"is not one of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many exception types
        raise _Unusable(f"is broken: {error}") from None


def _redraw(image: Image.Image, rule: Images) -> bytes:
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 256).convert("L")
    if image.mode not in ("RGB", "L", "RGBA") or "transparency" in image.info:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    if rule.max_side:
        # Pillow's own defaults, which is how Xinference's page and most scripts shrink a picture.
        image.thumbnail((rule.max_side, rule.max_side))
    if rule.format == "jpeg" and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image.info.clear()
    output = io.BytesIO()
    image.save(output, rule.format or "png", quality=rule.quality)
    return output.getvalue()
