"""An exchange's attempts as people read them, in the console and in `log show`."""

from typing import Any, NamedTuple

from samestream.config.load import Setup
from samestream.console.messages import ShownMessage, shown_choices, shown_messages
from samestream.core.attempt import RecordedAttempt, by_part
from samestream.core.choices import gather
from samestream.core.events import Delta
from samestream.core.jsonio import Object, listed
from samestream.core.record import Record
from samestream.dialects.decoder import Expected
from samestream.dialects.registry import dialect_named
from samestream.diff.fields import Difference

_REASONS = {
    "first": "This was the first request.",
    "reconnect": "The server had closed an idle connection, so the request went over a new one.",
    "wake": "The model was still starting, so the proxy waited and asked again.",
    "refit": "The server had refused the request, so the proxy changed it.",
    "next_choice": "The server makes one choice at a time, so the proxy asked for the next.",
    "ask_again": "The answer was not usable, so the proxy asked again.",
    "continue": "The answer had ended early, so the proxy asked the model to continue it.",
    "repeat": "The stream had broken, so the proxy repeated the request.",
    "retry": "The request had failed, so the proxy tried again.",
    "fallback": "The backend had failed, so the proxy asked its fallback.",
    "moved": "The model had moved, so the proxy asked its new backend.",
}
_INPUTS = ("messages", "prompt")


class ShownAttempt(NamedTuple):
    attempt: RecordedAttempt
    reason: str
    changes: list[str]  # of parameters, since the request before it
    added: list[ShownMessage]
    answer: list[ShownMessage]  # as the backend wrote it
    discarded: bool  # a later attempt started the answer anew


def shown_attempts(record: Record, setup: Setup) -> list[ShownAttempt]:
    used = {id(one) for part in by_part(record.attempts) for one in part}
    before: Object = {}
    shown = []
    for attempt in record.attempts:
        sent = attempt.sent if isinstance(attempt.sent, dict) else {}
        changes = _changes(before, sent) if before and sent else []
        added = _added(before, sent) if before else []
        answer = shown_choices(_as_written(record, attempt, setup)) if record.is_generation else []
        reason = _REASONS.get(attempt.way, attempt.way)
        shown.append(ShownAttempt(attempt, reason, changes, added, answer, id(attempt) not in used))
        before = sent or before
    return shown


def _changes(before: Object, sent: Object) -> list[str]:
    names = (name for name in before | sent if name not in _INPUTS and before.get(name) != sent.get(name))
    return ["{}: {} → {}".format(name, *Difference(name, before.get(name), sent.get(name)).sides()) for name in names]


def _added(before: Object, sent: Object) -> list[ShownMessage]:
    prompt: Any = sent.get("prompt")
    if isinstance(prompt, str) and prompt != before.get("prompt"):
        return [ShownMessage("prompt", "prompt", [{"text": prompt.removeprefix(str(before.get("prompt")))}])]
    messages = listed(sent.get("messages"), dict)
    earlier = listed(before.get("messages"), dict)
    pairs = zip(messages, shown_messages(messages), strict=True)
    return [shown._replace(number=None) for message, shown in pairs if message not in earlier]


def _as_written(record: Record, attempt: RecordedAttempt, setup: Setup) -> list[Delta]:
    raw = attempt.raw
    if not raw or not attempt.dialect:
        return []
    sent = attempt.sent or {}
    expected = Expected(record.kind == "chat", bool(sent.get("stream")), "", sent.get("n") or 1, sent=sent)
    decoder = dialect_named(attempt.dialect, setup.packs).decoder(expected, set(), setup.config.limits.event)
    decoder.begin(raw.status, {"content-type": raw.content_type})
    deltas = decoder.feed(b"".join(raw.pieces)) + decoder.close(not raw.complete)
    return [choice for choice in gather(deltas) if choice.has_output]
