"""Running a recorded request, or a recorded raw answer, again."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from samestream.apis import openai
from samestream.config.load import Setup
from samestream.config.schema import Rule
from samestream.core.answer import gather
from samestream.core.errors import ApiError
from samestream.core.events import Delta, Ending, as_deltas
from samestream.core.jsonio import Object
from samestream.core.record import Raw, Record
from samestream.dialects.decoder import Expected
from samestream.dialects.registry import dialect_named
from samestream.policy.fitting import fit
from samestream.policy.fitting.reading import read_with
from samestream.policy.plan import Policy
from samestream.policy.rulebook import KEY_NAME
from samestream.stream.pipeline import Pipeline
from samestream.stream.prepare import joined_ending
from samestream.stream.tries import ending_of_tries

_EVENT = re.compile(rb".*?(?:\n\n|\r\n\r\n|\n(?=\{)|\Z)", re.DOTALL)


def ruled_body(record: Record) -> Object:
    """The client's request with the recorded rule changes applied, so that it can be replayed without the rules."""
    body = {name: value for name, value in (record.asked | record.ruled).items() if value is not None}
    if "max_tokens" in record.ruled:
        body.pop("max_completion_tokens", None)  # it would override `max_tokens`
    return body


@dataclass(frozen=True)
class EventStep:
    """One event of the backend, and the output that it produced. An attempt's last step has no event."""

    at: int
    raw: bytes
    deltas: list[Delta]
    repairs: list[str]
    ending: Ending | None = None
    flags: frozenset[str] = frozenset()


def events_of(raw: Raw) -> Iterator[tuple[int, bytes]]:
    """Yields each event with the time of the read that completed it."""
    reads = zip(raw.times, raw.pieces, strict=False)
    received = 0
    at = 0
    for event in _EVENT.finditer(b"".join(raw.pieces)):
        while received < event.end() and (read := next(reads, None)):
            at = read[0]
            received = received + len(read[1])
        if event[0]:
            yield at, event[0]


class Rerun:
    """Raises ApiError if the rules refuse the request."""

    def __init__(self, record: Record, raw: Raw, setup: Setup, policy: Policy, body: Object) -> None:
        self._record = record
        self._raw = raw
        sent = record.sent or {}
        asked = openai.parse(body, record.kind, record.thinking)
        headers = {"x-samestream-sampling": record.sampling or "deterministic"}
        if record.key_name:
            headers[KEY_NAME] = record.key_name
        plan = policy.plan(asked, record.path, headers)
        if record.fallback_from and isinstance(sent.get("model"), str):
            plan = policy.for_model(plan, sent["model"])
        dialect = dialect_named(record.dialect, setup.packs)
        text = fit(plan, dialect.pack, setup.packs).plan.text
        known = record.template or {}
        if known.get("source") == "backend" and not plan.settings.pack:
            pack = setup.packs.models.get(str(known.get("pack")), text.pack)
            text = read_with(text, pack, str(known.get("opens", "")), dialect.pack.renders_itself, setup.packs)
        chat = asked.kind == "chat"
        was_split = len(raw.starts) > len(raw.resumes) + len(raw.tries)
        choices = 1 if was_split else asked.n * (1 if chat else len(asked.prompts))
        usages_per_prompt = asked.n if dialect.pack.usage_per_choice and choices > 1 else 0
        self._expected = Expected(
            chat,
            bool(sent.get("stream")),
            sent.get("model", ""),
            choices,
            dialect.pack.done_needs_finish,
            sent,
            usages_per_prompt,
        )
        if raw.tries:  # the proxy asks again only for what it has held back
            text = replace(text, promise=text.promise._replace(holds_content=True, holds_calls=True))
        self._text = text
        self._dialect = dialect
        self._longest_event = setup.config.limits.event
        self._n = asked.n
        api = openai.BY_KIND[record.kind]
        self.encoder = api.encoder(asked._replace(model=record.model), record.id, int(record.started), body)

    @classmethod
    def as_recorded(cls, record: Record, raw: Raw, setup: Setup) -> "Rerun":
        known = {
            name: value for name, value in record.text_rules.items() if name != "pack" or value in setup.packs.models
        }
        then = replace(setup, config=setup.config.model_copy(update={"rules": [Rule.model_validate(known)]}))
        return cls(record, raw, then, Policy(then), ruled_body(record))

    def steps(self) -> Iterator[EventStep]:
        raws = self._raw.split()
        endings: list[Ending] = []
        for raw, following in itertools.zip_longest(raws, raws[1:]):
            if not raw.resumes:
                pipeline = self._new_pipeline(raw, endings)
            else:
                pipeline.resume(self._expected, *raw.resumes[0][1:])
            *steps, last = self._steps(pipeline, raw)
            yield from steps
            assert last.ending
            if following and following.resumes and not pipeline.closed:
                yield replace(last, ending=None)
                continue
            held, whole = ([], None) if pipeline.closed else pipeline.abandon(0)
            endings.append(whole or last.ending)
            is_last = (
                not following or following.resumes or endings[-1].error or (following.tries and not endings[-1].defect)
            )
            ending = self._joined(endings) if is_last else None
            flags = frozenset(pipeline.notes.flags if is_last or not following.tries else ())
            yield replace(last, deltas=last.deltas + as_deltas(held), ending=ending, flags=flags)
            if is_last:
                return

    def _new_pipeline(self, raw: Raw, earlier: list[Ending]) -> Pipeline:
        text = self._text
        first_index = len(earlier)
        if raw.tries and (defect := earlier[-1].defect):
            text = replace(text, starts_in_reasoning=bool(raw.tries[0][1]), after_defect=defect.kind)
            first_index = 0
        return Pipeline(self._dialect, self._expected, text, self._longest_event, first_index, bool(self._raw.resumes))

    def _joined(self, endings: list[Ending]) -> Ending:
        if not (self._raw.tries or endings[-1].defect):
            return joined_ending(endings, self._n)
        failed_to_finish = endings[-1].error and self._record.outcome == "ok" and len(endings) > 1
        return ending_of_tries(endings[:-1] if failed_to_finish else endings)

    def _steps(self, pipeline: Pipeline, raw: Raw) -> Iterator[EventStep]:
        repairs = pipeline.notes.repairs
        pipeline.begin(raw.status, {"content-type": raw.content_type})
        at = 0
        for at, event in events_of(raw):
            repairs.clear()
            # Splitting the event avoids the token short cut, which reports a repair only the first time.
            yield EventStep(at, event, as_deltas(pipeline.feed(event[:1]) + pipeline.feed(event[1:])), sorted(repairs))
        repairs.clear()
        failure = self._record.error or {"status": 502, "message": "the answer was not read to its end"}
        deltas, ending = pipeline.close(None if raw.complete else ApiError.from_json(failure))
        yield EventStep(at, b"", as_deltas(deltas), sorted(repairs), ending)

    def outcome(self) -> Record:
        """The record that the current code and rules would produce."""
        steps = list(self.steps())
        ending = steps[-1].ending or Ending()
        choices = gather([delta for step in steps for delta in step.deltas] + ending.finishes)
        return replace(
            self._record,
            outcome="error" if ending.error else "ok",
            error=ending.error.to_json() if ending.error else None,
            response=self.encoder.whole(choices, ending.usage) if choices else None,
            repairs=sorted({repair for step in steps for repair in step.repairs}),
            flags=sorted({flag for step in steps for flag in step.flags}),
        )
