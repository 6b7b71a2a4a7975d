"""Sends recorded requests to a backend again, or runs today's rules over recorded answers, and compares."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from samestream.config.load import Setup
from samestream.core.errors import ApiError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.request import Kind
from samestream.diff.answers import compare_answers
from samestream.diff.comparison import Comparison, changed_best, compare, verdict_counts
from samestream.exchange.gateway import Gateway
from samestream.exchange.local import ask
from samestream.policy.plan import Policy
from samestream.policy.rulebook import KEY_NAME
from samestream.stream.rerun import Rerun, ruled_body
from samestream.tools.sending import despite_outages, send_all


@dataclass
class ReplayResult:
    """One recorded request, and a comparison for each replay of it."""

    comparisons: list[Comparison] = field(default_factory=list)
    steady: list[bool] = field(default_factory=list)  # whether each later answer equals the first new one

    @property
    def shown(self) -> Comparison:
        return next((one for one in self.comparisons if not one.agrees), self.comparisons[0])


@dataclass
class Report:
    title: str
    run: str | None = None  # the label of the new exchanges in the journal
    results: list[ReplayResult] = field(default_factory=list)
    interrupted: bool = False

    @property
    def finished(self) -> list[ReplayResult]:
        return [result for result in self.results if result.comparisons]

    @property
    def comparisons(self) -> list[Comparison]:
        return [one for result in self.results for one in result.comparisons]

    @property
    def cross_agreement(self) -> tuple[int, int]:
        return sum(one.agrees for one in self.comparisons), len(self.comparisons)

    @property
    def self_agreement(self) -> tuple[int, int]:
        steady = [same for result in self.results for same in result.steady]
        return sum(steady), len(steady)

    def latency(self) -> dict[str, dict[str, Object]]:
        """Latency percentiles in seconds, over complete live answers. Empty if nothing was replayed."""
        sides = {
            "recorded": [result.comparisons[0].a for result in self.finished],
            "replayed": [one.b for one in self.comparisons if one.b.replay_of == one.a.id],
        }
        table: dict[str, dict[str, Object]] = {}
        for side, records in sides.items() if sides["replayed"] else ():
            for name in ("first_output", "total"):
                timed = (one for one in records if one.outcome == "ok" and one.source == "live" and name in one.timings)
                if times := sorted(one.timings[name] for one in timed):
                    table.setdefault(name, {})[side] = {
                        "p50": statistics.median(times),
                        "p95": times[len(times) * 95 // 100],
                    }
        return table

    def to_json(self) -> Object:
        shares = {"cross_agreement": self.cross_agreement, "self_agreement": self.self_agreement}
        return {
            "run": self.run,
            "interrupted": self.interrupted,
            "requests": len(self.finished),
            "verdicts": verdict_counts(self.comparisons),
            **{name: same / count if count else None for name, (same, count) in shares.items()},
            "changed_questions": [one._asdict() for one in changed_best(self.comparisons)],
            "latency": self.latency(),
            "results": [
                {"steady": all(result.steady), "comparisons": [one.to_json() for one in result.comparisons]}
                for result in self.finished
            ],
        }


class Replay(NamedTuple):
    gateway: Gateway
    setup: Setup
    run: str
    model: str | None
    sampling: str | None
    repeat: int
    tolerance: float

    async def all(
        self, records: Iterable[Record], report: Report, concurrency: int, advance: Callable[[], None]
    ) -> None:
        async def send(record: Record) -> None:
            report.results.append(result := ReplayResult())
            await self._one(record, result, advance)

        await send_all(records, send, lambda _: None, concurrency)

    async def record(
        self, prompts: Iterable[Object], model: str, concurrency: int, advance: Callable[[], None]
    ) -> list[Record]:
        """Sends each prompt for the first time. `model` is the default for prompts that name no model."""
        headers = {"x-samestream-run": f"{self.run}-first", "x-samestream-sampling": self.sampling or "deterministic"}

        async def send(prompt: Object) -> Record:
            body = {"model": model} | prompt | ({"model": self.model} if self.model else {})
            record = await self._ask("chat" if "messages" in body else "completion", body, headers)
            advance()
            return record

        records: list[Record] = []
        await send_all(prompts, send, records.append, concurrency)
        return records

    async def _ask(self, kind: Kind, body: Object, headers: dict[str, str], original: Record | None = None) -> Record:
        return await despite_outages(self.gateway, lambda: ask(self.gateway, kind, body, headers, original))

    async def _one(self, recorded: Record, result: ReplayResult, advance: Callable[[], None]) -> None:
        headers = {"x-samestream-run": self.run, "x-samestream-sampling": self.sampling or recorded.sampling}
        if recorded.key_name:
            headers |= {KEY_NAME: recorded.key_name}
        body = ruled_body(recorded)
        first = None
        if self.model or self.gateway.policy.rulebook.settings_for(recorded.model, recorded.path, headers).model:
            body["model"] = self.model or recorded.model
        if recorded.seed and (not self.sampling or self.sampling == recorded.sampling == "deterministic"):
            body["seed"] = recorded.seed
        for _ in range(self.repeat):
            try:
                again = await self._ask(recorded.kind, body, headers, recorded)
            except ApiError as error:
                again = _refused(recorded, error)
            result.comparisons.append(compare(recorded, again, self.setup.packs, self.tolerance))
            if first:
                result.steady.append(compare_answers(first, again, self.tolerance).verdict in ("identical", "logprobs"))
            first = first or again
            advance()


def _refused(recorded: Record, error: ApiError) -> Record:
    return replace(recorded, outcome="error", error=error.to_json(), response=None)


def renormalized(recorded: Record, setup: Setup, policy: Policy) -> ReplayResult | None:
    """None for an exchange without a raw answer."""
    if not recorded.raw:
        return None
    try:
        now = Rerun(recorded, setup, policy, recorded.translated).outcome()
    except ApiError as error:
        now = _refused(recorded, error)
    comparison = compare(recorded, now, setup.packs)
    if comparison.verdict == "error" and now.error == recorded.error and comparison.difference.position is None:
        same = comparison.difference._replace(verdict="identical")
        return ReplayResult(
            [comparison._replace(difference=same, cause="none", explanation="The answer fails in the same way.")]
        )
    if not comparison.agrees:
        gained = set(now.repairs) - set(recorded.repairs)
        lost = set(recorded.repairs) - set(now.repairs)
        changes = [
            f"{verb} {', '.join(sorted(names))}"
            for verb, names in (("now apply", gained), ("no longer apply", lost))
            if names
        ]
        sentence = f"Today's rules {' and '.join(changes) or 'treat it differently'}."
        comparison = comparison._replace(cause="rules", explanation=sentence)
    return ReplayResult([comparison])
