"""The one comparison behind `diff`, `replay` and the console."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from samestream.config.packs import Packs
from samestream.core.choices import prompt_text
from samestream.core.errors import UsageError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.diff.answers import AnswerDifference, compare_answers
from samestream.diff.causes import Evidence, likely_cause
from samestream.diff.requests import Finding, compare_requests, prompt_keys, text_of
from samestream.diff.scores import TOLERANCE, ChangedBest, changed_options


class Comparison(NamedTuple):
    a: Record  # without their bodies, so that many comparisons fit in memory
    b: Record
    findings: list[Finding]
    difference: AnswerDifference
    cause: str
    explanation: str
    prompt: str  # A's last message

    @property
    def verdict(self) -> str:
        return self.difference.verdict

    @property
    def agrees(self) -> bool:
        """Log-probabilities rarely match to the digit between engines, so the same text is agreement."""
        return self.verdict in ("identical", "logprobs")

    @property
    def has_pin(self) -> bool:
        """Whether the journal gave one of the answers, so that their agreement says nothing about a model."""
        return "journal" in (self.a.source, self.b.source)

    def to_json(self) -> Object:
        difference = self.difference
        return {
            "a": self.a.id,
            "b": self.b.id,
            "verdict": self.verdict,
            "cause": self.cause,
            "explanation": self.explanation,
            "requests": [finding._asdict() for finding in self.findings],
            "answers": {
                "choice": difference.choice,
                "part": difference.part_name,
                "position": difference.position,
                **dict(zip("ab", difference.texts, strict=True)),
                "finish": [difference.a.finish, difference.b.finish],
                "scores_moved": difference.moved if difference.scored else None,
                "fork": difference.fork and difference.fork._asdict(),
            },
        }


def comparable(record: Record) -> bool:
    return bool(record.is_generation and record.request)


def _last_words(record: Record) -> str:
    asked = record.translated
    return (
        text_of(asked["messages"][-1])
        if "messages" in asked
        else prompt_text(asked, record.response) or str(asked["prompt"])
    )


def compare(a: Record, b: Record, packs: Packs, tolerance: float = TOLERANCE) -> Comparison:
    for record in (a, b):
        if not comparable(record):
            reason = "was stored without its bodies" if record.is_generation else "is not a chat or a completion"
            raise UsageError(f"the exchange {record.id} {reason}, so it cannot be compared")
    findings = compare_requests(a, b, packs)
    difference = compare_answers(a, b, tolerance)
    cause = likely_cause(Evidence(a, b, findings, difference, packs))
    return Comparison(a.without_bodies(), b.without_bodies(), findings, difference, *cause, _last_words(a))


class RunComparison(NamedTuple):
    pairs: list[Comparison]
    only_a: list[Record]
    only_b: list[Record]

    def to_json(self) -> Object:
        unpaired = {"only_a": [one.id for one in self.only_a], "only_b": [one.id for one in self.only_b]}
        changed = [one._asdict() for one in changed_best(self.pairs)]
        return {
            "verdicts": verdict_counts(self.pairs),
            "changed_questions": changed,
            "pairs": [pair.to_json() for pair in self.pairs],
        } | unpaired


def changed_best(comparisons: Iterable[Comparison]) -> list[ChangedBest]:
    return changed_options(scored for one in comparisons for scored in one.difference.scored)


def verdict_counts(comparisons: Iterable[Comparison]) -> dict[str, int]:
    return dict(Counter(one.verdict for one in comparisons).most_common())


def compare_runs(a: list[Record], b: list[Record], packs: Packs, tolerance: float = TOLERANCE) -> RunComparison:
    """Pairs each exchange in B with the one that it replayed, or else the next unpaired one with the same prompt."""
    by_id = {record.id: record for record in a}
    partners = {record.id: by_id.pop(record.replay_of) for record in b if record.replay_of in by_id}
    for strictness in range(2):  # equal prompts first, so that a merely similar prompt cannot take a match
        used = {partner.id for partner in partners.values()}
        free = defaultdict[bytes, deque[Record]](deque)
        for record in a:
            if record.id not in used:
                free[prompt_keys(record)[strictness]].append(record)
        for record in b:
            if record.id not in partners and (group := free[prompt_keys(record)[strictness]]):
                partners[record.id] = group.popleft()
    used = {partner.id for partner in partners.values()}
    pairs = [compare(partners[record.id], record, packs, tolerance) for record in b if record.id in partners]
    return RunComparison(pairs, [one for one in a if one.id not in used], [one for one in b if one.id not in partners])
