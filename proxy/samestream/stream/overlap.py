"""Joins a resumed attempt to the earlier attempt that broke off.

This runs before the repairs, so they see one unbroken answer and keep the text that they are holding back.
"""

from collections import Counter
from collections.abc import Iterator

from samestream.core.errors import ApiError
from samestream.core.events import Call, Delta
from samestream.core.jsonio import Object
from samestream.repairs.normalizer import Normalizer

DIVERGED = "resume_diverged"
# Where in a choice a text belongs: a field's name, and for a tool call also the backend's index.
OutputPlace = str | tuple[str, int | None]


def _texts(delta: Delta) -> Iterator[tuple[OutputPlace, object]]:
    yield from (("content", delta.content), ("reasoning", delta.reasoning), *(delta.in_delta or {}).items())
    for call in delta.calls or ():
        yield from ((("name", call.index), call.name), (("arguments", call.index), call.arguments))


def _scored_tokens(logprobs: Object) -> int:
    return max((len(values) for values in logprobs.values() if type(values) is list), default=0)


class Received:
    """What the repairs have been given so far."""

    def __init__(self) -> None:
        self.texts: dict[tuple[int, OutputPlace], list[str]] = {}
        self.scored: Counter[int] = Counter()  # the tokens that had log-probabilities, by choice
        self.call_ids: dict[int, dict[str, None]] = {}  # by choice, in their order
        self._plain = True

    def add(self, delta: Delta) -> None:
        for place, text in _texts(delta):
            if text and type(text) is str:
                self.texts.setdefault((delta.index, place), []).append(text)
        if delta.logprobs:
            self.scored[delta.index] += _scored_tokens(delta.logprobs)
        for call in delta.calls or ():
            if call.id:
                self.call_ids.setdefault(delta.index, {})[call.id] = None
        if delta.suspect or delta.logprobs or delta.calls:
            self._plain = False

    def plain_content(self) -> str:
        """Empty if there has been anything but one choice's content."""
        places = [place for _, place in self.texts]
        return "".join(*self.texts.values()) if self._plain and places == ["content"] else ""


class Overlap:
    """Removes already received output from a new attempt, and rejects the attempt if that output differs."""

    def __init__(self, received: Received, normalizer: Normalizer, given: int, for_usage: bool) -> None:
        """`given` characters of content were sent as part of the prompt.

        An attempt that is made only for its usage has to repeat the whole answer, or the usage would be another's.
        """
        ended = set() if for_usage else set(normalizer.ended)
        self._ended = ended
        self._for_usage = for_usage
        self._reason_for = normalizer.reason_for
        self._texts = {key: "".join(parts) for key, parts in received.texts.items() if key[0] not in ended}
        self._reached = {key: given for key, text in self._texts.items() if given < len(text)}  # offsets matched so far
        self._scored = received.scored.copy()
        self._old_ids = {index: iter(list(ids)) for index, ids in received.call_ids.items()}
        self._ids: dict[tuple[int, str], str] = {}

    @property
    def passed(self) -> bool:
        return not self._reached

    def trim(self, delta: Delta) -> bool:
        """Cuts the delta down to what is new, and returns whether it is still needed. Raises ApiError."""
        is_needed = self._trim(delta)
        if is_needed and self._for_usage and any(text for _, text in _texts(delta)):
            raise diverged()
        return is_needed and not self._for_usage

    def _trim(self, delta: Delta) -> bool:
        index = delta.index
        if index in self._ended:
            return False
        for call in delta.calls or ():
            if call.id and (index, call.id) not in self._ids:
                self._ids[index, call.id] = next(self._old_ids.get(index, iter(())), call.id)
            call.id = call.id and self._ids[index, call.id]
        if delta.logprobs and (skipped := min(self._scored[index], count := _scored_tokens(delta.logprobs))):
            self._scored[index] -= skipped
            rest = {key: values[skipped:] if type(values) is list else values for key, values in delta.logprobs.items()}
            delta.logprobs = rest if skipped < count else None
        if not self._behind(index):
            return True
        delta.content = self._beyond(index, "content", delta.content)
        delta.reasoning = self._beyond(index, "reasoning", delta.reasoning)
        for name, text in (fields := delta.in_delta or {}).items():
            fields[name] = self._beyond(index, name, text) if type(text) is str else None
        delta.calls = [call for call in delta.calls or () if self._trim_call(index, call)] or None
        has_text = any(text for _, text in _texts(delta))
        if not (has_text or delta.finish):
            delta.in_choice = None  # such as the ids of tokens that the client has had
        if not self._behind(index):
            return True
        if has_text or (delta.finish and self._reason_for(delta.finish) != "error"):
            raise diverged()
        delta.logprobs = None
        return bool(delta.finish)  # such as `abort`

    def _behind(self, index: int) -> bool:
        return any(choice == index for choice, _ in self._reached)

    def _trim_call(self, index: int, call: Call) -> bool:
        before = call.name, call.arguments
        call.name = self._beyond(index, ("name", call.index), call.name or "") or None
        call.arguments = self._beyond(index, ("arguments", call.index), call.arguments)
        if call.name and call.name != before[0]:  # the client may have the shorter name already
            raise diverged()
        call.whole &= (call.name, call.arguments) == before
        return bool(call.name or call.arguments)

    def _beyond(self, index: int, place: OutputPlace, text: str) -> str:
        if (key := (index, place)) not in self._reached:
            return text
        start = self._reached[key]
        known = self._texts[key][start : start + len(text)]
        if not text.startswith(known):
            raise diverged()
        self._reached[key] += len(known)
        if self._reached[key] == len(self._texts[key]):
            del self._reached[key], self._texts[key]
        return text[len(known) :]


def diverged() -> ApiError:
    return ApiError(502, "the resumed attempt gave a different answer", DIVERGED, fault="proxy")
