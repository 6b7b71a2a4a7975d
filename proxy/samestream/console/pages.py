"""The templates, which the reports of `replay` and `verify` share."""

import bisect
import functools
import math
import time
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2

from samestream.core.repair import MEANINGS, ROUTINE_REPAIRS
from samestream.core.text import json_text, percent, printable, shortened_json
from samestream.diff.comparison import Comparison, changed_best, verdict_counts
from samestream.diff.marks import changed_spans, marked_pieces

STATIC = Path(__file__).with_name("static")


def _shown(value: Any) -> Any:
    """Jinja escapes markup. This also escapes characters that reorder or hide text."""
    return "" if value is None else printable(value) if type(value) is str else value


def _duration(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def _on_log_scale(distance: float) -> str:
    """The position of a distance on a logarithmic axis from 0.00001 to 10."""
    return f"{(math.log10(min(max(distance, 1e-5), 10)) + 5) / 6:.1%}"


def _movements(comparisons: list[Comparison]) -> list[tuple[str, int, int, str]]:
    """The bars of a histogram of how far each prompt's scores moved. Empty if nothing was scored."""
    edges = (0.001, 0.01, 0.1, 0.25, 0.5, 1, 2)
    scored = [(one.verdict, each.moved) for one in comparisons for each in one.difference.scored]
    counts = Counter(bisect.bisect_left(edges, moved) for _, moved in scored)
    agreeing = max((bisect.bisect_left(edges, moved) for verdict, moved in scored if verdict != "scores"), default=-1)
    names = [*(f"up to {edge:g}" for edge in edges), f"over {edges[-1]}"]
    return [
        (name, counts[at], counts[at], "good" if at <= agreeing else "warn") for at, name in enumerate(names) if scored
    ]


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).with_name("templates"), STATIC]),
        autoescape=True,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "json": json_text,
        "pretty": shortened_json,
        "duration": _duration,
        "meaning": lambda name: MEANINGS.get(name, ""),
        "on_log_scale": _on_log_scale,
        "verdicts": verdict_counts,
        "changed_best": changed_best,
        "movements": _movements,
    }
    environment.globals |= {"changed_spans": changed_spans, "marked_pieces": marked_pieces, "percent": percent}
    environment.tests["routine"] = ROUTINE_REPAIRS.__contains__
    environment.filters["when"] = lambda seconds: time.strftime("%b %d %H:%M:%S", time.localtime(seconds))
    return environment


def render(name: str, **values: Any) -> str:
    return _environment().get_template(f"{name}.html").render(values)


def render_report(report: object) -> str:
    """Returns a self-contained HTML file."""
    return render("report", report=report)


def render_verification(result: object) -> str:
    return render("verification", result=result)
