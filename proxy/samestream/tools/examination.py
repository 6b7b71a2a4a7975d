"""The checks that `doctor` makes, with some thirty short requests."""

import asyncio
import itertools
import re
from dataclasses import dataclass
from typing import Any

from samestream.apis.openai import CHAT, COMPLETIONS
from samestream.core.errors import UsageError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.repair import Flag
from samestream.core.text import one_line
from samestream.diff.answers import Said, said
from samestream.exchange.gateway import Gateway
from samestream.repairs.loops import NAN_ADVICE
from samestream.tools.local import ask

_OPEN = "Invent a strange story."
# Their answers repeat the question's words, which a hidden penalty changes.
_REPETITIVE = ("Why is the sea salty?", "How do I boil an egg?", "Explain gravity to a child.")
_PENALTIES = {"repetition_penalty": (1.1, 1.05, 1.2), "frequency_penalty": (), "presence_penalty": ()}
_FLOOD = re.compile(r"(?s)(.{1,8}?)\1{9,}")
DIRECT = {"x-doctor": "direct"}


@dataclass(frozen=True)
class Check:
    result: str  # a stable word or number
    detail: str = ""
    fault: bool = False


def _text(record: Record) -> str:
    first = (said(record) or [Said()])[0]
    return first.reasoning + first.content


def _refusal(record: Record) -> Check | None:
    return Check("refused", one_line(record.error["message"], 160), True) if record.error else None


class Examination:
    def __init__(self, gateway: Gateway, model: str) -> None:
        self._gateway = gateway
        self._model = model
        self._seen: list[Record] = []
        self._greedy: dict[str, str] = {}

    async def _ask(self, prompt: str, direct: bool = False, sampling: str | None = None, **fields: Any) -> Record:
        """`direct` is what a client without the proxy would get."""
        api = COMPLETIONS if "echo" in fields else CHAT
        asked = {"prompt": prompt} if "echo" in fields else {"messages": [{"role": "user", "content": prompt}]}
        headers = (DIRECT if direct else {}) | ({"x-samestream-sampling": sampling} if sampling else {})
        record = await ask(self._gateway, api.kind, {"model": self._model, "max_tokens": 16} | asked | fields, headers)
        self._seen.append(record)
        return record

    async def _reference(self, prompt: str) -> str:
        if prompt not in self._greedy:
            self._greedy[prompt] = _text(await self._ask(prompt, temperature=0))
        return self._greedy[prompt]

    async def repairs(self) -> Check:
        usage: Object = {"stream": True, "stream_options": {"include_usage": True}}
        records = [
            await self._ask("What is the capital of France?", temperature=0, max_tokens=most, **usage)
            for most in (3, 16)
        ]
        if failure := next(filter(None, (record.error for record in records)), None):
            raise UsageError(f"the backend could not answer a simple chat: {one_line(failure['message'], 500)}")
        names = sorted({repair for record in records for repair in record.repairs})
        return Check(", ".join(names) or "none", "" if records[0].usage else "its streams carry no usage", bool(names))

    async def seed(self) -> Check:
        records = [
            await self._ask(_OPEN, True, temperature=1.5, top_p=1, seed=seed, max_tokens=10) for seed in (1, 1, 2, 3)
        ]
        texts = list(map(_text, records))
        if refusal := _refusal(records[0]):
            return refusal
        if texts[0] != texts[1]:
            return Check("ignored", "sampled answers cannot be reproduced", True)
        if len(set(texts)) == 1:
            return Check("never samples", "a temperature alone does not switch sampling on", True)
        return Check("works")

    async def stop(self) -> Check:
        plain: Object = {"temperature": 0, "stream": True}
        whole = await self._ask(_REPETITIVE[0], True, **plain)
        text, pieces = _text(whole), [delta.content for delta in whole.deltas or () if delta.content]
        # A stop string across two chunks is the hard case.
        stops = (text[at - 2 : at + 2] for at in itertools.accumulate(map(len, pieces[:-1])) if at > 8)
        if not (stop := next((one for one in stops if text.index(one) > 4 and len(one) == 4), None)):
            return Check("unknown", "the answer was too short to cut")
        record = await self._ask(_REPETITIVE[0], True, stop=[stop], **plain)
        got, wanted = _text(record), text[: text.index(stop)]
        if record.error or got.rstrip() == wanted.rstrip():
            return _refusal(record) or Check("works")
        result = (
            "ignored" if got == text else "kept" if stop in got else "leaks" if got.startswith(wanted) else "unknown"
        )
        details = {"kept": "the stop text stays in the answer", "leaks": "the start of a stop string is streamed"}
        return Check(result, f"{details.get(result, 'the answer did not end there')}; samestream cuts it", True)

    async def template(self) -> Check:
        """Whatever a template refuses, fitting makes up for. So none of it is a fault."""
        known = (await self._ask(_OPEN, max_tokens=1)).template or {}
        details = [f"pack {known['pack']}"] if known else []
        details += [f"the prompt opens {known['opens']}"] if "opens" in known else []
        details += [f"fitted for: {', '.join(known['refuses'])}"] if known.get("refuses") else []
        return Check("learned" if known.get("source") == "backend" else "assumed", "; ".join(details))

    async def n(self) -> Check:
        record = await self._ask(_OPEN, True, n=2, temperature=1, max_tokens=2)
        return _refusal(record) or (Check("works") if len(said(record)) == 2 else Check("ignored", fault=True))

    async def logprobs(self) -> Check:
        record = await self._ask(_OPEN, True, logprobs=True, top_logprobs=2, temperature=0, max_tokens=2)
        return _refusal(record) or (Check("works") if said(record)[0].tokens else Check("ignored", fault=True))

    async def echo(self) -> Check:
        prompt = "The capital of France is"
        record = await self._ask(prompt, True, echo=True, logprobs=1, temperature=0, max_tokens=1)
        if refusal := _refusal(record):
            return refusal
        if not _text(record).startswith(prompt):
            return Check("ignored", "prompts cannot be scored", True)
        if "".join(token.text for token in said(record)[0].tokens).endswith(_text(record)[-len(prompt) :]):
            return Check("works")
        return Check("wrong", "its log-probabilities do not cover the text, so scores would be wrong", True)

    async def hidden_sampling(self) -> Check:
        distinct = len({_text(await self._ask(_OPEN, True, max_tokens=10)) for _ in range(3)})
        detail = f"{distinct} distinct answers of 3 with no parameters"
        return Check("samples", detail, True) if distinct > 1 else Check("none", detail)

    async def hidden_penalty(self) -> Check:
        for prompt in _REPETITIVE:
            hidden = _text(await self._ask(prompt, True, temperature=0))
            if hidden != await self._reference(prompt):
                return await self._name_penalty(prompt, hidden)
        known = self._gateway.backends["own"].dialect
        if known and (stuck := [name for name in known.pack.hidden_defaults if name in known.pack.ignores]):
            return Check("unknown", f"this API cannot switch off {', '.join(stuck)}, so that cannot be measured", True)
        return Check("none", "temperature 0 alone gives the same text as neutral penalties")

    async def _name_penalty(self, prompt: str, hidden: str) -> Check:
        async def answer(name: str, value: float) -> str:
            setting: Object = {name: value}
            return _text(await self._ask(prompt, sampling="untouched", temperature=0, **setting))

        if _text(await self._ask(prompt, True, temperature=0)) != hidden:
            return Check("unknown", "greedy answers vary by themselves")
        for name, usual in _PENALTIES.items():
            if await answer(name, self._gateway.common.neutral[name][0]) == await self._reference(prompt):
                for value in usual:
                    if await answer(name, value) == hidden:
                        return Check(
                            name, f"it answers as with {value}, even at temperature 0; samestream switches it off", True
                        )
                return Check(name, "it applies even at temperature 0; samestream switches it off", True)
        return Check("unknown", "temperature 0 alone gives other text than neutral values do", True)

    async def alone(self) -> Check:
        prompt = _REPETITIVE[0]
        texts = {await self._reference(prompt), *[_text(await self._ask(prompt, temperature=0)) for _ in range(2)]}
        return Check(str(len(texts)), "distinct of 3 greedy answers, one at a time", len(texts) > 1)

    async def together(self) -> Check:
        prompts = [_REPETITIVE[0], _OPEN * 3] * 2 + [_REPETITIVE[0]] * 2
        records = await asyncio.gather(*(self._ask(prompt, temperature=0, stream=True) for prompt in prompts))
        if failed := next(filter(None, map(_refusal, records)), None):
            return failed
        texts = {_text(record) for record, prompt in zip(records, prompts, strict=True) if prompt == prompts[0]}
        texts.add(await self._reference(prompts[0]))
        return Check(str(len(texts)), "distinct of 5 greedy answers, 4 of them in a batch of 6", len(texts) > 1)

    async def degenerate(self) -> Check:
        await self._ask(_OPEN, temperature=0, max_tokens=48)
        answered = [record for record in self._seen if record.outcome == "ok" and record.request["max_tokens"] >= 10]
        floods = [found[1] for record in answered if (found := _FLOOD.search(_text(record))) and found[1].strip()]
        if any("!" in unit for unit in floods):
            return Check("nan_logits", NAN_ADVICE, True)
        if floods or any(Flag.loop in record.flags for record in answered):
            return Check("loop", "the model repeats itself", True)
        if empty := sum(not _text(record).strip() for record in answered):
            return Check("empty", f"{empty} of {len(answered)} answers were empty", True)
        return Check("none", f"in {len(answered)} answers")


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
