"""Remembers a backend's refusals. One may be a caller's own mistake, so it counts only for what was refused."""

import hashlib
from collections.abc import Set

from cachetools import TTLCache

from samestream.core.clock import monotonic
from samestream.core.jsonio import dumps, listed
from samestream.core.repair import Lesson
from samestream.core.request import Request

_KEPT_SECONDS = 300  # in case the server has been restarted unnoticed
_MOST_EACH = 100  # for one caller and model
_ABOUT_ATTACHMENTS = {
    Lesson.no_pictures,
    Lesson.no_audio,
    Lesson.no_video,
    Lesson.no_files,
    Lesson.no_result_media,
    Lesson.plain_pictures,
}

Refusal = tuple[Lesson, bytes]


class Lessons:
    def __init__(self) -> None:
        self._refusals: TTLCache[tuple[str, str], list[Refusal]] = TTLCache(1000, _KEPT_SECONDS, monotonic)

    def clear(self) -> None:
        self._refusals.clear()

    def of(self, caller: str, model: str) -> list[Refusal]:
        key = (caller, model)
        return self._refusals.get(key, []) if key in self._refusals else []  # a miss is much quicker with `in`

    def remember(self, caller: str, model: str, refusals: list[Refusal]) -> None:
        self._refusals[caller, model] = [*self.of(caller, model), *refusals][-_MOST_EACH:]


def refusals_in(request: Request, lessons: Set[Lesson]) -> list[Refusal]:
    return [(lesson, hashlib.sha256(dumps(_subject(lesson, request))).digest()) for lesson in lessons]


def lessons_for(request: Request, refusals: list[Refusal]) -> frozenset[Lesson]:
    """The lessons of the refusals that this request would get again."""
    own = refusals_in(request, {lesson for lesson, _ in refusals})
    return frozenset(lesson for lesson, subject in own if (lesson, subject) in refusals)


def _subject(lesson: Lesson, request: Request) -> object:
    """All of a request that may have caused this refusal."""
    messages = request.params["messages"] if request.kind == "chat" else []
    if lesson is Lesson.no_prefill:
        return messages[-1:]
    if lesson in _ABOUT_ATTACHMENTS:
        return [part for one in messages for part in listed(one.get("content"), dict) if part.get("type") != "text"]
    tool_turns = [one for one in messages if one["role"] == "tool" or one.get("tool_calls")]
    if lesson is Lesson.no_tool_turns:
        return tool_turns
    if lesson is Lesson.unenforced:  # many parameters can end an answer early, such as `stop`
        return request.params | {"messages": None, "seed": None}
    offered = [request.params.get(name) for name in ("tools", "tool_choice", "parallel_tool_calls", "response_format")]
    return [offered, lesson is Lesson.no_tools and bool(tool_turns)]
