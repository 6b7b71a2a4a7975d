"""Joins the attempts of an exchange into one answer, both live and when recorded bytes are run again."""

import itertools
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from samestream.core.attempt import Purpose, by_part
from samestream.core.errors import ApiError
from samestream.core.events import Ending, usage_of
from samestream.core.jsonio import Object
from samestream.core.repair import Flag, Repair


class AttemptOutcome(NamedTuple):
    """How one attempt ended."""

    purpose: Purpose
    ending: Ending
    repairs: Set[str] = frozenset()
    flags: Set[str] = frozenset()
    gave_output: bool = False  # it or an attempt that it resumes


class Joined(NamedTuple):
    ending: Ending
    repairs: list[str]
    flags: list[str]
    spent: Object | None = None  # the tokens of all attempts, if the answer's usage leaves some out


def join(outcomes: Sequence[AttemptOutcome], n: int) -> Joined:
    """`n` is the number of choices for each prompt."""
    last = outcomes[-1]
    if len(outcomes) == 1 and not last.ending.defect:
        return Joined(last.ending, sorted(last.repairs), sorted(last.flags))
    parts = by_part(outcomes)
    used = list(itertools.chain.from_iterable(parts))
    endings = list(map(_ending_of, parts))
    defects = [ending.defect for ending in endings[:-1] if ending.defect]
    discarded = [one.ending for one in outcomes if one.ending.usage and not any(one is other for other in used)]
    spent = _spent_in(discarded + endings) if defects or discarded else None
    repairs = {repair for one in used for repair in one.repairs}
    repairs |= {Repair.finish_thought if defect.kind == "dead" else Repair.ask_again for defect in defects}
    flagged = parts[-1] if defects else used
    if defects and defects[-1].kind == "dead" and _failed_without_output(last):
        # The client gets the dead turn as it was.
        endings.pop()
        flagged = used
    flags = {flag for one in flagged for flag in one.flags}
    if any(one.purpose.resumes for one in used):
        flags.add(Flag.resumed)
    ending = _of_tries(endings) if defects or endings[-1].defect else _of_choices(endings, n)
    return Joined(ending, sorted(repairs), sorted(flags), spent)


def _failed_without_output(outcome: AttemptOutcome) -> bool:
    error = outcome.ending.error
    return bool(error and not error.cancelled and not outcome.gave_output)


def _ending_of(part: list[AttemptOutcome]) -> Ending:
    """If resuming fails, the client gets the error that broke the stream."""
    first = part[0].ending.error
    ending = part[-1].ending
    if len(part) == 1 or not first or not ending.error or ending.error.cancelled:
        return ending
    message = f"{first.message}; it could not be resumed: {ending.error.message}"
    return Ending(usage=ending.usage, error=first.replace(message=message))


def _of_choices(endings: Sequence[Ending], n: int) -> Ending:
    """One ending for the requests that each gave one choice. As with `n`, each prompt's tokens count once."""
    if len(endings) == 1 or endings[-1].error:
        return endings[-1]
    finishes = [finish for ending in endings for finish in ending.finishes]
    usages = [ending.usage for ending in endings if ending.usage]
    if len(usages) < len(endings):
        return Ending(finishes)
    prompt = sum(usage["prompt_tokens"] for usage in usages[::n])
    completion = sum(usage["completion_tokens"] for usage in usages)
    return Ending(finishes, usage_of(prompt, completion))


def _of_tries(endings: Sequence[Ending]) -> Ending:
    """The last try's ending, with the first try's prompt tokens and every try's completion tokens."""
    last = endings[-1]
    usage = last.usage
    if len(endings) > 1:
        spent = _spent_in(endings)
        first = endings[0].usage
        usage = first | usage_of(first["prompt_tokens"], spent["completion_tokens"]) if first and spent else None
        if usage and not all(ending.usage for ending in endings):
            usage = None
    if last.defect and last.defect.breaks_promise:
        message = f"the model's output is not what the request asked for: {last.defect.reason}"
        return Ending(usage=usage, error=ApiError(502, message, "invalid_output", fault="client"))
    return last if usage is last.usage else replace(last, usage=usage)


def _spent_in(endings: Sequence[Ending]) -> Object | None:
    """Every token that the backend counted."""
    usages = [ending.usage for ending in endings if ending.usage]
    if not usages:
        return None
    return usage_of(sum(one["prompt_tokens"] for one in usages), sum(one["completion_tokens"] for one in usages))
