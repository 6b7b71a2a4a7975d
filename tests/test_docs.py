"""The docs name everything that exists, and their examples are valid."""

import itertools
import re
import shlex
import shutil
from pathlib import Path

import pytest
from pydantic import BaseModel

from samestream.config import schema
from samestream.config.load import load_setup
from samestream.config.pack_files import load_packs
from samestream.core.record import Record
from samestream.core.repair import Fit, Repair
from samestream.repairs import chain
from tests.support import offline
from tests.support.model import Model
from tests.support.proxy import command_beside, eventually

ROOT = Path(__file__).parent.parent
BASELINE = ROOT / "tests/formats/baseline-1.json"
PAGES = {path: path.read_text() for path in (*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md")))}


def page(name):
    return PAGES[ROOT / f"docs/{name}.md"]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", PAGES[path], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_repair():
    table = page("grammar").partition("## Repairs")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == set(Repair)


def test_every_fitting_rule():
    table = page("agents").partition("## What fitting changes")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == set(Fit)


async def test_every_metric(proxy):
    exposed = re.findall(r"# TYPE (samestream_(?!process)\w+)", (await proxy.call("GET", "/metrics")).data.decode())
    listed = re.findall(r"^\| `(samestream_\w+)`", page("monitoring"), re.MULTILINE)
    assert set(exposed) == set(listed)


def test_every_configuration_key():
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", "".join(PAGES.values())))))
    sections = [one for one in vars(schema).values() if isinstance(one, type) and issubclass(one, BaseModel)]
    assert {key for section in sections for key in section.model_fields} - quoted == set()


def test_every_exported_field():
    assert [name for name in Record("id").to_json() if f"`{name}`" not in page("formats")] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_and_configurations(path, tmp_path):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", re.sub(r"`[^`\n]*`", "", PAGES[path]))
    targets = [((path.parent / file).resolve() if file else path, anchor) for file, anchor in links]
    assert [(to, anchor) for to, anchor in targets if not to.exists() or (anchor and anchor not in anchors(to))] == []
    shutil.copy(BASELINE, tmp_path / "baseline.json")
    for example in re.findall(r"```yaml\n(.*?)```", PAGES[path], re.DOTALL):
        (tmp_path / "example.yaml").write_text(example)
        load_setup({"config": str(tmp_path / "example.yaml")})


def test_every_alert():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/rules.yaml").read_text())
    assert set(re.findall(r"^\| `(Samestream\w+)`", page("monitoring"), re.MULTILINE)) == set(alerts)


def blocks(kind, *names):
    texts = [PAGES[ROOT / name] for name in names] or PAGES.values()
    return [block for text in texts for block in re.findall(rf"```{kind}\n(.*?)```", text, re.DOTALL)]


def documented_commands():
    """Those in code blocks, and those in running text that have no placeholder."""
    lines = [line for block in blocks("sh") + blocks("text") for line in block.splitlines()]
    lines += re.findall(r"`(samestream [a-z]+ [^`A-Z]+)`", "".join(PAGES.values()))
    commands = (line.removeprefix("$ ") for line in lines if line.startswith(("samestream ", "$ samestream ")))
    return list(dict.fromkeys(tuple(shlex.split(line, comments=True)[1:]) for line in commands))


@pytest.mark.parametrize("words", documented_commands(), ids=" ".join)
async def test_commands(words, start, backend, spawn, journal, tmp_path, monkeypatch):
    proxy = await start(mode="pin")
    ids = [(await proxy.ask({"x-samestream-run": "nightly"}, seed=seed)).id for seed in (1, 2)]
    (tmp_path / "samestream.yaml").write_text(blocks("yaml", "docs/configuration.md")[0])
    (tmp_path / "new.yaml").write_text("rules: [{trim: true}]")
    (tmp_path / "exchanges.jsonl").write_bytes((ROOT / "tests/formats/export-1.jsonl").read_bytes())
    if "shadow-next" in words:
        shadowing = await start(rules=[{"shadow": {"backend": "main"}}])
        await shadowing.ask()
        await eventually(lambda: shadowing.records()[-1].replay_of)
        words = [word.replace("shadow-next", "shadow-main") for word in words]
    (tmp_path / "prompts.txt").write_text("Why is the sea salty?")
    shutil.copy(BASELINE, tmp_path / "baseline.json")
    if words[0] == "launch":  # no agent is installed
        words = [*words, "--print", "--context", "65536", *(() if "--upstream" in words else ("--url", "http://x"))]
    if words[0] == "run":  # no evaluation is installed
        words = [*words[: words.index("--") + 1], "true"]
    if words[0] == "batch":
        (tmp_path / "requests.jsonl").write_text(blocks("json", "docs/runs.md")[0])
    for label in ("old", "new") if words[-2:] == ("old", "new") else ():
        await proxy.ask({"x-samestream-run": label})
    if words[0] == "verify":
        Model().serve(backend)
    monkeypatch.setenv("SAMESTREAM_JOURNAL", journal)
    monkeypatch.chdir(tmp_path)
    real = dict(zip(("3f9a1c", "77b0e2"), ids, strict=True))
    words = [backend.url if word.startswith("http://") else real.get(word, word) for word in words]
    words = list(itertools.takewhile(lambda word: word != ">", words))
    if "--config" in words:  # the example's backend is not there, and must not be looked for
        example = tmp_path / "samestream.yaml"
        example.write_text(re.sub(r"http://\S+", backend.url, example.read_text()))
    if words[0] in ("serve", "console"):
        running = await spawn(*words, "--port", "0", ready=r"(http://[\d.:]+)(?:/v1|/\?token)")
        assert (await running.call("GET", "/healthz" if words[0] == "serve" else "/console.css")).status == 200
    elif "--follow" in words:
        await spawn(*words, ready=f"({ids[1][:12]})")
    else:
        result = await command_beside(*words)
        assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr


@pytest.mark.parametrize("example", blocks("yml"), ids=lambda example: example.split()[1])
def test_example_packs(example, tmp_path):
    (tmp_path / "pack.yaml").write_text(example)
    packs = load_packs([tmp_path])
    assert example.split()[1] in (packs.models if example.startswith("pack") else packs.dialects)


def test_the_example_repair(monkeypatch):
    exec(blocks("python", "CONTRIBUTING.md")[0], example := {})

    def with_example(rules, index, output, progress):
        return example["LeadingMark"](chain.build_chain(rules, index, output, progress), progress)

    monkeypatch.setattr("samestream.repairs.choice.build_chain", with_example)
    assert offline.however_cut("\ufeffa\ufeff") == offline.normalize_text(["a\ufeff"]).answer
    assert offline.normalize_text(["\ufeffa"]).repairs - offline.normalize_text(["a"]).repairs == {Repair.trim}
