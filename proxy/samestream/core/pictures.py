"""Pictures in messages."""

import base64

from samestream.core.jsonio import Object


def url_of(part: Object) -> str | None:
    """An image part's data URL, web address or path."""
    target = part.get("image_url") if part.get("type") == "image_url" else None
    url = target.get("url") if isinstance(target, dict) else target
    return url if isinstance(url, str) else None


def with_url(part: Object, url: str) -> Object:
    target = part["image_url"]
    return part | {"image_url": (target if isinstance(target, dict) else {}) | {"url": url}}


def inline_bytes(url: str) -> bytes | None:
    """None unless it is a data URL. Raises ValueError if that is not base64."""
    if url[:5].lower() != "data:":
        return None
    text = "".join(url.partition(",")[2].split()).rstrip("=")
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)
