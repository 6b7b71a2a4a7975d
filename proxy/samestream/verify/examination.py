"""The checks that `doctor` makes, with some thirty short requests. `verify` reuses the hidden-default checks."""

import asyncio
import itertools
import re
from dataclasses import replace
from typing import Any, NamedTuple

from samestream.core.errors import UsageError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.repair import Flag
from samestream.core.text import one_line
from samestream.diff.answers import NEAR_TIE, choice_texts, compare_answers, first_choice
from samestream.repairs.text.loops import NAN_ADVICE
from samestream.stream.rerun import Rerun
from samestream.verify.deployment import DIRECT, Deployment

_OPEN = "Invent a strange story."
# Their answers repeat the question's words, which a hidden penalty changes.
_REPETITIVE = ("Why is the sea salty?", "How do I boil an egg?", "Explain gravity to a child.")
_PENALTIES = {"repetition_penalty": (1.1, 1.05, 1.2), "frequency_penalty": (), "presence_penalty": ()}
_FLOOD = re.compile(r"(?s)(.{1,8}?)\1{9,}")
_CREATED = re.compile(rb'"created": ?\d+')


class Check(NamedTuple):
    result: str  # a stable word or number
    detail: str = ""
    fault: bool = False  # a client without the proxy would hit this problem
    action: str = ""  # what the user has to do, if the proxy cannot deal with it alone


def _text(record: Record) -> str:
    first = first_choice(record)
    return first.reasoning + first.content


def _agree(first: Record, other: Record) -> bool:
    """Whether two answers agree.

    A split at a near tie counts as agreement, because rounding causes it and would make verdicts vary between runs.
    """
    return _text(first) == _text(other) or bool((fork := compare_answers(first, other).fork) and fork.near_tie)


def _refusal(record: Record) -> Check | None:
    return Check("refused", one_line(record.error["message"], 160), True) if record.error else None


class Examination:
    def __init__(self, target: Deployment) -> None:
        self._deployment = target
        self._gateway = target.gateway
        self._model = target.model
        self._pack = target.dialect.pack
        self._scores: Object = {"logprobs": True, "top_logprobs": 5}
        self._seen: list[Record] = []
        self._greedy: dict[str, Record] = {}

    async def _ask(self, prompt: str, direct: bool = False, sampling: str | None = None, **fields: Any) -> Record:
        """With `direct`, the answer is what a client without the proxy would get."""
        asked = {"prompt": prompt} if "echo" in fields else {"messages": [{"role": "user", "content": prompt}]}
        headers = (DIRECT if direct else {}) | ({"x-samestream-sampling": sampling} if sampling else {})
        record = await self._deployment.ask({"max_tokens": 16} | asked | fields, headers)
        self._seen.append(record)
        return record

    async def _reference(self, prompt: str) -> Record:
        """The greedy answer with neutral penalties. It has log-probabilities, if the server gives them."""
        if prompt not in self._greedy:
            record = await self._ask(prompt, temperature=0, **self._scores)
            if record.error and self._scores:
                self._scores = {}
                record = await self._ask(prompt, temperature=0)
            self._greedy[prompt] = record
        return self._greedy[prompt]

    def _lasting_repairs(self, record: Record) -> list[str]:
        """The answer's repairs, ignoring `created`, which changes only if the clock ticks during the stream."""
        assert record.raw
        timeless = replace(record.raw, pieces=[_CREATED.sub(b'"created":1', b"".join(record.raw.pieces))])
        return Rerun.as_recorded(replace(record, raw=timeless), self._gateway.setup).outcome().repairs

    async def repairs(self) -> Check:
        usage: Object = {"stream": True, "stream_options": {"include_usage": True}}
        records = [
            await self._ask("What is the capital of France?", temperature=0, max_tokens=most, **usage)
            for most in (3, 16)
        ]
        if failure := next(filter(None, (record.error for record in records)), None):
            raise UsageError(f"the backend could not answer a simple chat: {one_line(failure['message'], 500)}")
        names = sorted({repair for record in records for repair in self._lasting_repairs(record)})
        return Check(", ".join(names) or "none", "" if records[0].usage else "its streams carry no usage", bool(names))

    async def seed(self) -> Check:
        # The two equal seeds come last, so that both find the prompt in the server's cache.
        records = [
            await self._ask(_OPEN, True, temperature=1.5, top_p=1, seed=seed, max_tokens=10) for seed in (3, 2, 1, 1)
        ]
        texts = list(map(_text, records))
        if refusal := _refusal(records[0]):
            return refusal
        if texts[2] != texts[3]:
            return Check("ignored", "sampled answers cannot be reproduced", True)
        if len(set(texts)) == 1:
            return Check("never samples", "a temperature alone does not switch sampling on", True)
        return Check("works")

    async def stop(self) -> Check:
        plain: Object = {"temperature": 0, "stream": True}
        whole = await self._ask(_REPETITIVE[0], True, **plain)
        text = _text(whole)
        pieces = [delta.content for delta in whole.deltas or () if delta.content]
        # A stop string across two chunks is the hard case.
        stops = (text[at - 2 : at + 2] for at in itertools.accumulate(map(len, pieces[:-1])) if at > 8)
        if not (stop := next((one for one in stops if text.index(one) > 4 and len(one) == 4), None)):
            return Check("unknown", "the answer was too short to cut")
        record = await self._ask(_REPETITIVE[0], True, stop=[stop], **plain)
        got = _text(record)
        wanted = text[: text.index(stop)]
        if record.error or got.rstrip() == wanted.rstrip():
            return _refusal(record) or Check("works")
        result = (
            "ignored" if got == text else "kept" if stop in got else "leaks" if got.startswith(wanted) else "unknown"
        )
        details = {"kept": "the stop text stays in the answer", "leaks": "the start of a stop string is streamed"}
        return Check(result, f"{details.get(result, 'the answer did not end there')}; samestream cuts it", True)

    async def template(self) -> Check:
        """Never reports a fault, because fitting works around everything that a template refuses."""
        known = (await self._ask(_OPEN, max_tokens=1)).template or {}
        details = [f"pack {known['pack']}"] if known else []
        if "opens" in known:
            details += [f"the prompt opens {known['opens']}"]
        if known.get("refuses"):
            details += [f"fitted for: {', '.join(known['refuses'])}"]
        if known.get("unknown_markers"):
            details += [f"no pack reads its call markers {' '.join(known['unknown_markers'])}"]
        return Check("learned" if known.get("source") == "backend" else "assumed", "; ".join(details))

    async def n(self) -> Check:
        record = await self._ask(_OPEN, True, n=2, temperature=1, max_tokens=2)
        return _refusal(record) or (Check("works") if len(choice_texts(record)) == 2 else Check("ignored", fault=True))

    async def logprobs(self) -> Check:
        record = await self._ask(_OPEN, True, logprobs=True, top_logprobs=2, temperature=0, max_tokens=2)
        return _refusal(record) or (Check("works") if choice_texts(record)[0].tokens else Check("ignored", fault=True))

    async def echo(self) -> Check:
        prompt = "The capital of France is"
        record = await self._ask(prompt, True, echo=True, logprobs=1, temperature=0, max_tokens=1)
        if refusal := _refusal(record):
            return refusal
        if not _text(record).startswith(prompt):
            return Check("ignored", "prompts cannot be scored", True)
        if "".join(token.text for token in choice_texts(record)[0].tokens).endswith(_text(record)[-len(prompt) :]):
            return Check("works")
        return Check("wrong", "its log-probabilities do not cover the text, so scores would be wrong", True)

    async def hidden_sampling(self) -> Check:
        first = await self._ask(_OPEN, True, **self._scores)
        if first.error:
            first = await self._ask(_OPEN, True)
        for _ in range(4):
            if (other := await self._ask(_OPEN, True)).error or first.error:
                return Check("unknown", "it refused a request without parameters")
            if not _agree(first, other):
                return Check("samples", "with no parameters, its answers differ", True)
        return Check("none", "5 answers with no parameters agree")

    async def hidden_penalty(self) -> Check:
        for prompt in _REPETITIVE:
            neutral = await self._reference(prompt)
            hidden = await self._ask(prompt, True, temperature=0)
            if neutral.error or hidden.error:
                return Check("unknown", "it refused a greedy request")
            if not _agree(neutral, hidden):
                return await self._name_penalty(prompt, hidden)
        tokens = (token for prompt in _REPETITIVE for token in first_choice(self._greedy[prompt]).tokens)
        # Where log-probabilities come before penalties, a penalty shows as a token that was not the most likely.
        passed_over = any(one.top and one.logprob and one.top[0] - one.logprob > NEAR_TIE for one in tokens)
        if passed_over or any(name in self._pack.ignores for name in self._pack.hidden_defaults):
            action = "name the server's own dialect, or switch the penalty off on the server"
            detail = "this dialect cannot switch it off"
            return Check("always" if passed_over else "unknown", detail, True, action)
        return Check("none", "temperature 0 alone gives the same text as neutral penalties")

    async def _name_penalty(self, prompt: str, hidden: Record) -> Check:
        async def answer(name: str, value: float) -> Record:
            setting: Object = {name: value}
            return await self._ask(prompt, sampling="untouched", temperature=0, **setting)

        neutral = await self._reference(prompt)
        repeats = [await self._ask(prompt, direct, temperature=0) for direct in (True, False)]
        if _text(repeats[0]) != _text(hidden) or not _agree(neutral, repeats[1]):
            return Check("unknown", "greedy answers vary by themselves")
        for name, usual in _PENALTIES.items():
            if _agree(neutral, await answer(name, self._gateway.common.neutral[name][0])):
                for value in usual:
                    if _text(await answer(name, value)) == _text(hidden):
                        return Check(
                            name, f"it answers as with {value}, even at temperature 0; samestream switches it off", True
                        )
                return Check(name, "it applies even at temperature 0; samestream switches it off", True)
        return Check("unnamed", "temperature 0 alone gives other text than neutral values do", True)

    async def _distinct(self, records: list[Record]) -> int:
        first = await self._reference(_REPETITIVE[0])
        return 1 + len({_text(record) for record in records if not _agree(first, record)})

    async def alone(self) -> Check:
        count = await self._distinct([await self._ask(_REPETITIVE[0], temperature=0) for _ in range(2)])
        action = "set `mode: pin` if the same request must get the same answer" if count > 1 else ""
        return Check(str(count), "distinct of 3 greedy answers, one at a time", count > 1, action)

    async def together(self) -> Check:
        prompts = [_REPETITIVE[0], _OPEN * 3] * 2 + [_REPETITIVE[0]] * 2
        records = await asyncio.gather(*(self._ask(prompt, temperature=0, stream=True) for prompt in prompts))
        action = "set `max_concurrency: 1` on the backend"
        if failed := next(filter(None, map(_refusal, records)), None):
            return failed._replace(action=f"{action}, because it fails requests that arrive together")
        count = await self._distinct(
            [one for one, prompt in zip(records, prompts, strict=True) if prompt == prompts[0]]
        )
        action = f"{action} if the same request must get the same answer" if count > 1 else ""
        return Check(str(count), "distinct of 5 greedy answers, 4 of them in a batch of 6", count > 1, action)

    async def degenerate(self) -> Check:
        """Only greedy answers count, because a sampled one may be empty by chance."""
        await self._ask(_OPEN, temperature=0, max_tokens=48)
        greedy = (record for record in self._seen if record.outcome == "ok" and record.request.get("temperature") == 0)
        answered = [record for record in greedy if record.request["max_tokens"] >= 10]
        floods = [found[1] for record in answered if (found := _FLOOD.search(_text(record))) and found[1].strip()]
        if any("!" in unit for unit in floods):
            return Check("nan_logits", "it writes floods of `!`", True, NAN_ADVICE)
        if floods or any(Flag.loop in record.flags for record in answered):
            return Check("loop", "the model repeats itself", True, "check its template, and set `on_loop` in a rule")
        if empty := sum(not _text(record).strip() for record in answered):
            return Check("empty", f"{empty} of {len(answered)} answers were empty", True, "check its chat template")
        return Check("none", "in its greedy answers")


CHECKS = (
    "repairs",
    "template",
    "seed",
    "stop",
    "n",
    "logprobs",
    "echo",
    "hidden_sampling",
    "hidden_penalty",
    "alone",
    "together",
    "degenerate",
)
