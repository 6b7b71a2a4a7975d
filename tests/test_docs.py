"""The docs name everything that exists, and their examples are valid."""

import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from samestream.config import schema
from samestream.config.load import load_setup
from samestream.core.record import Record
from samestream.core.repair import Repair

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in (*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")))}


def page(name):
    return PAGES[ROOT / f"docs/{name}.md"]


def test_every_repair():
    table = page("grammar").partition("## Repairs")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == set(Repair)


async def test_every_metric(proxy):
    exposed = re.findall(r"# TYPE (samestream_(?!process)\w+)", (await proxy.call("GET", "/metrics")).data.decode())
    listed = re.findall(r"^\| `(\w+)`", page("metrics"), re.MULTILINE)
    assert set(exposed) == set(listed)


def test_every_configuration_key():
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", "".join(PAGES.values())))))
    sections = [one for one in vars(schema).values() if isinstance(one, type) and issubclass(one, BaseModel)]
    assert {key for section in sections for key in section.model_fields} - quoted == set()


def test_every_exported_field():
    assert [name for name in Record("id").to_json() if f"`{name}`" not in page("formats")] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_and_configurations(path, tmp_path):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", re.sub(r"`[^`\n]*`", "", PAGES[path]))
    assert [link for link in links if not (path.parent / link).exists()] == []
    for example in re.findall(r"```yaml\n(.*?)```", PAGES[path], re.DOTALL):
        (tmp_path / "example.yaml").write_text(example)
        load_setup({"config": str(tmp_path / "example.yaml")})


def test_every_alert():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/rules.yaml").read_text())
    assert set(re.findall(r"^\| `(\w+)`", page("monitoring"), re.MULTILINE)) == set(alerts)
