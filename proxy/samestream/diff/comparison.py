"""The one comparison behind `diff`, `replay` and the console."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from samestream.config.packs import Packs
from samestream.core.errors import UsageError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.diff.answers import Parting, compare_answers
from samestream.diff.causes import Evidence, likely_cause
from samestream.diff.requests import Finding, compare_requests, prompt_keys


@dataclass(frozen=True)
class Comparison:
    a: Record  # without their bodies, so that many comparisons fit in memory
    b: Record
    findings: list[Finding]
    parting: Parting
    cause: str
    explanation: str

    @property
    def verdict(self) -> str:
        return self.parting.verdict

    @property
    def agrees(self) -> bool:
        """Log-probabilities rarely match to the digit between engines, so the same text is agreement."""
        return self.verdict in ("identical", "logprobs")

    def to_json(self) -> Object:
        parting = self.parting
        return {
            "a": self.a.id,
            "b": self.b.id,
            "verdict": self.verdict,
            "cause": self.cause,
            "explanation": self.explanation,
            "requests": [asdict(finding) for finding in self.findings],
            "answers": {
                "choice": parting.choice,
                "part": parting.part_name,
                "position": parting.position,
                **dict(zip("ab", parting.texts, strict=True)),
                "finish": [parting.a.finish, parting.b.finish],
                "fork": parting.fork and asdict(parting.fork),
            },
        }


def comparable(record: Record) -> bool:
    return bool(record.sampling and record.request)


def compare(a: Record, b: Record, packs: Packs) -> Comparison:
    for record in (a, b):
        if not comparable(record):
            reason = "was stored without its bodies" if record.sampling else "is not a chat or a completion"
            raise UsageError(f"the exchange {record.id} {reason}, so it cannot be compared")
    findings, parting = compare_requests(a, b, packs), compare_answers(a, b)
    cause = likely_cause(Evidence(a, b, findings, parting, packs))
    return Comparison(a.without_bodies(), b.without_bodies(), findings, parting, *cause)


@dataclass(frozen=True)
class RunComparison:
    pairs: list[Comparison]
    only_a: list[Record]
    only_b: list[Record]

    def to_json(self) -> Object:
        unpaired = {"only_a": [one.id for one in self.only_a], "only_b": [one.id for one in self.only_b]}
        return {"verdicts": verdict_counts(self.pairs), "pairs": [pair.to_json() for pair in self.pairs]} | unpaired


def verdict_counts(comparisons: Iterable[Comparison]) -> dict[str, int]:
    return dict(Counter(one.verdict for one in comparisons).most_common())


def compare_runs(a: list[Record], b: list[Record], packs: Packs) -> RunComparison:
    """Pairs each of B with the exchange that it replayed, or with one of the same prompt, in their order."""
    candidates: dict[object, list[Record]] = {}
    for record in a:
        for key in (record.id, *enumerate(prompt_keys(record))):
            candidates.setdefault(key, []).append(record)
    pairs, only_b, used = [], [], set[str]()
    for record in b:
        keys = (record.replay_of, *enumerate(prompt_keys(record)))
        if group := next((candidates[key] for key in keys if key in candidates), None):
            partner = next((one for one in group if one.id not in used), group[-1])
            used.add(partner.id)
            pairs.append(compare(partner, record, packs))
        else:
            only_b.append(record)
    return RunComparison(pairs, [record for record in a if record.id not in used], only_b)
