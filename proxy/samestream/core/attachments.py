"""What a message's part holds besides text. Clients put any file into any type of part, so the data decides."""

import base64
import contextlib
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from samestream.core.jsonio import Object

MediaKind = Literal["image", "audio", "video", "file"]

_KIND_OF_PART: dict[str, MediaKind] = {
    "image_url": "image",
    "audio_url": "audio",
    "input_audio": "audio",
    "video_url": "video",
    "input_video": "video",
    "file": "file",
}
_KIND_OF_MEDIA: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video", "text": "file"}
_DOCUMENTS = ("application/pdf", "application/json", "image/svg+xml")
_SIGNATURES: dict[str, tuple[int, bytes | tuple[bytes, ...]]] = {
    "image/png": (0, b"\x89PNG"),
    "image/jpeg": (0, b"\xff\xd8\xff"),
    "image/gif": (0, (b"GIF87a", b"GIF89a")),
    "image/webp": (8, b"WEBPVP8"),
    "image/tiff": (0, (b"II*\0", b"MM\0*")),
    "application/pdf": (0, b"%PDF-"),
}
_LONGEST_HEADER = 300


class Attachment(NamedTuple):
    part_type: str
    kind: MediaKind
    url: str = ""  # a data URL, or empty if the part only points to its data
    media_type: str = ""
    name: str = ""

    @property
    def is_misplaced(self) -> bool:
        return self.kind != _KIND_OF_PART[self.part_type]


class Reading(NamedTuple):
    """What the proxy made of an attachment that the server cannot read. One field is set."""

    text: str | None = None
    picture: str = ""  # a data URL
    problem: str = ""  # it continues a sentence that begins with the attachment's name


def attachment_in(part: Object) -> Attachment | None:
    part_type = part.get("type")
    if not isinstance(part_type, str) or part_type not in _KIND_OF_PART:
        return None
    inner = part.get(part_type)
    fields = inner if isinstance(inner, dict) else {"url": inner}
    kind = _KIND_OF_PART[part_type]
    name = str(fields.get("filename") or "")
    url = _data_url(fields, kind)
    if not url:
        return Attachment(part_type, kind, name=name)
    media_type = _media_type(url)
    is_document = media_type in _DOCUMENTS
    held = "file" if is_document else _KIND_OF_MEDIA.get(media_type.partition("/")[0], kind)
    is_sound_track = kind == "audio" and held == "video"  # browsers record sound as video/webm
    return Attachment(part_type, kind if is_sound_track else held, url, media_type, name)


def attachments_in(messages: Iterable[Object]) -> Iterator[Attachment]:
    for message in messages:
        if type(content := message.get("content")) is list:
            yield from filter(None, map(attachment_in, content))


def _data_url(fields: Object, kind: MediaKind) -> str:
    given = fields.get("url") or fields.get("file_data") or fields.get("data")
    if not isinstance(given, str):
        return ""
    if given[:5].lower() == "data:":
        return given
    if fields.get("url") or "://" in given[:16]:
        return ""
    media_type = "application/octet-stream" if kind == "file" else f"{kind}/{fields.get('format', 'mp4')}"
    return f"data:{media_type};base64,{given}"


def _media_type(url: str) -> str:
    header, _, start = url[5:_LONGEST_HEADER].partition(",")
    with contextlib.suppress(ValueError):
        data = base64.b64decode(start[:24], altchars="-_")
        for media_type, (offset, signature) in _SIGNATURES.items():
            if data.startswith(signature, offset):
                return media_type
    return header.partition(";")[0].strip().lower()
