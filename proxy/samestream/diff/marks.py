"""Which words of two texts differ, so that a page can mark them."""

import difflib
import itertools
import operator
import re
from typing import NamedTuple

# A word, a character of any other kind, or a single Chinese or Japanese character, which has no spaces around it.
_WORD = re.compile(r"[^\W\u2e80-\u9fff]+|.", re.DOTALL)
_MOST_WORDS = 3000  # difflib's time grows with the square of the length
_SHORTEST_MATCH = 4  # characters; shorter matches between two changes are mostly chance


class Span(NamedTuple):
    start: int
    end: int


def changed_spans(a: str, b: str) -> tuple[list[Span], list[Span]]:
    """For each text, the stretches that the other one lacks."""
    first, second, start = _differing_middles(_WORD.findall(a), _WORD.findall(b))
    middles = ["".join(words) for words in (first, second)]
    if max(len(first), len(second)) > _MOST_WORDS:
        first, second = (text.splitlines(keepends=True) for text in middles)
    if max(len(first), len(second)) > _MOST_WORDS:
        first, second = ([text] for text in middles)
    return _spans(first, second, start)


def _differing_middles(first: list[str], second: list[str]) -> tuple[list[str], list[str], int]:
    """The words between those that both texts begin and end with, and the position of the first of them."""
    head = _shared(first, second)
    tail = _shared(first[head:][::-1], second[head:][::-1])
    return first[head : len(first) - tail], second[head : len(second) - tail], sum(map(len, first[:head]))


def _shared(first: list[str], second: list[str]) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, first, second)))


def _spans(first: list[str], second: list[str], start: int) -> tuple[list[Span], list[Span]]:
    at_a, at_b = (list(itertools.accumulate(map(len, words), initial=start)) for words in (first, second))
    blocks = difflib.SequenceMatcher(None, first, second).get_matching_blocks()
    kept = [one for one in blocks if at_a[one.a + one.size] - at_a[one.a] >= _SHORTEST_MATCH or not one.size]
    gaps = list(itertools.pairwise([difflib.Match(0, 0, 0), *kept]))
    return (
        [Span(at_a[before.a + before.size], at_a[after.a]) for before, after in gaps],
        [Span(at_b[before.b + before.size], at_b[after.b]) for before, after in gaps],
    )


def marked_pieces(text: str, spans: list[Span], start: int, end: int) -> list[tuple[str, bool]]:
    """`text[start:end]` in pieces, each with whether it differs."""
    edges = [min(max(edge, start), end) for span in spans for edge in span]
    cuts = itertools.pairwise([start, *edges, end])
    return [(text[first:last], number % 2 == 1) for number, (first, last) in enumerate(cuts) if text[first:last]]
