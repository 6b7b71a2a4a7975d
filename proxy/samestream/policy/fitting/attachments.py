"""The fitting rules for pictures, sound, video and files. An attachment never ends a conversation, or vanishes."""

import itertools
import math
from collections.abc import Callable, Set

from samestream.config.dialect_pack import DialectPack
from samestream.core.attachments import Attachment, MediaKind, attachment_in, attachments_in
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.messages import MEDIA_FOLLOWS, text_part
from samestream.core.repair import Lesson
from samestream.core.request import Request
from samestream.core.text import one_line
from samestream.policy.fitting.draft import Draft, joined_content

PartPlace = tuple[int, int]  # of a message, and of a part in it

_REFUSED_BY: dict[MediaKind, Lesson] = {"image": Lesson.no_pictures, "audio": Lesson.no_audio, "video": Lesson.no_video}
_NOUNS = {"image": "picture", "audio": "sound recording", "video": "video", "file": "file"}
_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "wave": "wav"}


def to_be_read(request: Request, dialect: DialectPack, lessons: Set[Lesson]) -> list[Attachment]:
    """The attachments that the proxy has to read, because the server cannot."""

    def is_unreadable(one: Attachment) -> bool:
        if one.kind == "file":
            is_refused = Lesson.no_files in lessons or (one.is_misplaced and Lesson.plain_pictures in lessons)
            return is_refused or dialect.parts.get("file") == []
        is_doubtful = Lesson.plain_pictures in lessons or one.media_type in dialect.undecodable
        return one.kind == "image" and bool(one.url) and is_doubtful

    return list(filter(is_unreadable, attachments_in(request.input))) if request.kind == "chat" else []


def move_result_media(draft: Draft) -> bool:
    """Moves the attachments of tool results to a user turn after them, if the server takes only text there."""
    if Lesson.no_result_media not in draft.lessons:
        return False
    messages: list[Object] = []
    for is_result, group in itertools.groupby(draft.messages, lambda message: message["role"] == "tool"):
        moved: list[Object] = []
        for message in group:
            parts = message["content"] if is_result and type(message.get("content")) is list else []
            attached = [part for part in parts if attachment_in(part)]
            texts = joined_content([part for part in parts if not attachment_in(part)])
            messages.append(message | {"content": texts or MEDIA_FOLLOWS} if attached else message)
            moved += attached
        if moved:
            messages.append({"role": "user", "content": moved})
    return draft.replace_messages(messages)


def note_pictures(draft: Draft) -> bool:
    return _note(draft, "image")


def note_attachments(draft: Draft) -> bool:
    return _note(draft, "audio") | _note(draft, "video") | _note(draft, "file")


def read_files(draft: Draft) -> bool:
    def as_text(place: PartPlace, one: Attachment) -> Object | None:
        reading = draft.media.readings.get(one.url)
        if one.kind != "file" or not reading:
            return None
        heading = f"The file {one_line(one.name, 200)}" if one.name else "An attached file"
        return text_part(f"[{heading} begins]\n{reading.text}\n[{heading} ends]")

    return _replace(draft, as_text)


def convert_media(draft: Draft) -> bool:
    """Sends pictures, sound and video in a format and a type of part that this server takes."""

    def converted(place: PartPlace, one: Attachment) -> Object | None:
        reading = draft.media.readings.get(one.url)
        taken = draft.dialect.parts.get(one.kind)
        if reading and reading.picture:
            return None if reading.picture == one.url else _part("image_url", one._replace(url=reading.picture))
        return _part(taken[0], one) if one.url and taken and one.part_type not in taken else None

    return _replace(draft, converted)


def _note(draft: Draft, kind: MediaKind) -> bool:
    """Replaces what the model cannot get with a note, unless the user is asking about it now."""
    own = {place: one for place, one in _placed(draft.messages).items() if one.kind == kind}
    problems = {place: problem for place, one in own.items() if (problem := _problem(draft, one))}
    for (message, part), problem in problems.items():
        if message in draft.newest:
            param = f"messages[{message}].content[{part}]"
            named = _named(own[message, part])
            raise ApiError(400, f"the {named} in {param} {problem}", "unreadable_attachment", param=param)
    notes = {place: f"[A {_named(own[place])} was here, but it {problem}.]" for place, problem in problems.items()}
    earlier = [place for place in own if place[0] not in draft.newest and place not in notes]
    noun = _NOUNS[kind]
    if _REFUSED_BY.get(kind) in draft.lessons:  # one in the newest message gets the server's own refusal
        notes |= dict.fromkeys(
            earlier, f"[A {noun} was here. You cannot {'hear' if kind == 'audio' else 'see'} {noun}s.]"
        )
    elif most := draft.media.most.get(kind):
        oldest = earlier[: _how_many_go(len(own) - len(notes), most)]
        notes |= dict.fromkeys(oldest, f"[A {noun} was here. It was removed to make room for newer ones.]")
    return bool(notes) and _replace(draft, lambda place, _: text_part(notes[place]) if place in notes else None)


def _how_many_go(count: int, most: int) -> int:
    """Several go at a time, so that the cached prefix seldom changes."""
    step = max(most // 2, 1)
    return max(math.ceil((count - most) / step), 0) * step


def _problem(draft: Draft, one: Attachment) -> str:
    if (one.url or one.kind == "file") and (reading := draft.media.readings.get(one.url)):
        return reading.problem
    return "cannot be sent to this server" if one.kind != "file" and draft.dialect.parts.get(one.kind) == [] else ""


def _named(one: Attachment) -> str:
    return f"{_NOUNS[one.kind]} `{one_line(one.name, 200)}`" if one.name else _NOUNS[one.kind]


def _placed(messages: list[Object]) -> dict[PartPlace, Attachment]:
    return {
        (number, position): one
        for number, message in enumerate(messages)
        if type(message.get("content")) is list
        for position, part in enumerate(message["content"])
        if (one := attachment_in(part))
    }


def _replace(draft: Draft, change: Callable[[PartPlace, Attachment], Object | None]) -> bool:
    changed = {place: new for place, one in _placed(draft.messages).items() if (new := change(place, one))}
    messages = list(draft.messages)
    for number in {number for number, _ in changed}:
        parts = [changed.get((number, at), part) for at, part in enumerate(messages[number]["content"])]
        messages[number] = messages[number] | {"content": joined_content(parts)}
    return draft.replace_messages(messages)


def _part(part_type: str, one: Attachment) -> Object:
    data = one.url.partition(",")[2]
    if part_type.endswith("_url"):
        url = one.url if one.url.startswith(f"data:{one.kind}/") else f"data:{one.media_type};base64,{data}"
        return {"type": part_type, part_type: {"url": url}}
    subtype = one.media_type.partition("/")[2]
    return {"type": part_type, part_type: {"data": data, "format": _AUDIO_FORMATS.get(subtype, subtype)}}
