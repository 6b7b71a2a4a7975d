"""Pictures and other media in messages."""

import base64
from collections.abc import Iterable

from samestream.core.jsonio import Object

# Pillow supports many more formats, but it runs external programs for some of them.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_ADDRESSES = ("http://", "https://", "file://")


def url_of(part: Object) -> str | None:
    """An image part's data URL, web address or path."""
    target = part.get("image_url") if part.get("type") == "image_url" else None
    url = target.get("url") if isinstance(target, dict) else target
    return url if isinstance(url, str) else None


def with_url(part: Object, url: str) -> Object:
    target = part["image_url"]
    return part | {"image_url": (target if isinstance(target, dict) else {}) | {"url": url}}


def inline_bytes(url: str) -> bytes | None:
    """Decodes a data URL, or returns None for any other URL. Raises ValueError for invalid base64."""
    if url[:5].lower() != "data:":
        return None
    text = "".join(url.partition(",")[2].split()).rstrip("=")
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)


def names_outside_media(messages: Iterable[Object]) -> bool:
    """Whether a part points to a file or an address, whose content can change while the request stays the same."""
    for message in messages:
        for part in message["content"] if type(message.get("content")) is list else ():
            for key, value in part.items():
                if key.endswith("_url") or key in ("url", "path", "image", "audio", "video", "file"):
                    inner = value.get("url", value.get("file_id")) if isinstance(value, dict) else value
                    if inner is not None and str(inner)[:5].lower() != "data:":
                        return True
                if isinstance(value, dict) and any(str(one)[:8].startswith(_ADDRESSES) for one in value.values()):
                    return True
    return False
