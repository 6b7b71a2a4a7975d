"""Measures the loop guard: false alarms on ordinary text, and its catch of a real model's loops.

python bench/loops.py                      # Python's standard library, as answers of up to 1 MB
python bench/loops.py http://host:port     # also greedy completions of the model `smol` on that server
"""

import json
import re
import sys
import sysconfig
import urllib.request
from collections import Counter
from pathlib import Path

from samestream.config.packs import ModelPack
from samestream.config.schema import Settings
from samestream.core.events import Delta
from samestream.core.repair import Flag
from samestream.repairs.normalizer import Normalizer
from samestream.repairs.rules import TextRules
from samestream.repairs.stage import Notes

SUFFIXES = {".py", ".txt", ".rst", ".md", ".json", ".csv", ".html", ".toml", ".xml"}
OPENINGS = ["The", "Once upon a time", "I think that", "def main():", "Q: Why?\nA:", "1.", "She said", "In 1850,"]
OPENINGS += ["Dear Sir,", "The best way to", "import os", "It was", "We are", "Chapter 1", "# Notes", "My name is"]
OPENINGS += ["A list of fruit:", "Yesterday", "<html>", "The cat"]


def flagged(text: str, finish: str) -> bool:
    notes = Notes()
    normalizer = Normalizer(TextRules(Settings(), ModelPack(pack="none")), notes, {finish: finish}, 1)
    normalizer.feed([Delta(content=text, finish=finish)])
    normalizer.close(True, None, None)
    return Flag.loop in notes.flags


def false_alarms() -> None:
    root = Path(sysconfig.get_path("stdlib"))
    sizes: Counter[str] = Counter()
    alarms = []
    for path in sorted(root.rglob("*")):
        # The test suite is left out: it repeats things on purpose.
        if path.suffix in SUFFIXES and not {"site-packages", "test"} & set(path.relative_to(root).parts):
            text = path.read_text(errors="replace")[:1_000_000]
            sizes[path.suffix] += len(text)
            if flagged(text, "stop"):
                alarms.append(str(path.relative_to(root)))
    print(f"{sizes.total() / 1e6:.1f} MB of text {dict(sizes)}; {len(alarms)} false alarms {alarms}")


def real_loops(url: str) -> None:
    verdicts: Counter[tuple[bool, bool]] = Counter()
    for opening in OPENINGS:
        body = {"model": "smol", "prompt": opening, "temperature": 0, "max_tokens": 700}
        request = urllib.request.Request(
            f"{url}/v1/completions", json.dumps(body).encode(), {"content-type": "application/json"}
        )
        with urllib.request.urlopen(request) as response:
            choice = json.load(response)["choices"][0]
        # An independent judge: the text ran into the limit, and ends in three copies of anything.
        loops = choice["finish_reason"] == "length" and bool(re.match(r"(?s)(.{12,}?)\1\1", choice["text"][::-1]))
        verdicts[loops, flagged(choice["text"], choice["finish_reason"])] += 1
    caught, missed = verdicts[True, True], verdicts[True, False]
    others = len(OPENINGS) - caught - missed
    print(f"{caught} of {caught + missed} real loops flagged; {verdicts[False, True]} of {others} others")


if __name__ == "__main__":
    false_alarms()
    if sys.argv[1:]:
        real_loops(sys.argv[1])
