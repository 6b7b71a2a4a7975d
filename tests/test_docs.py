"""The docs name everything that exists, and their examples are valid."""

import ast
import collections
import itertools
import re
import shlex
import shutil
from pathlib import Path
from typing import get_args, get_origin

import pytest
import yaml
from pydantic import BaseModel, TypeAdapter

from docs import generate
from samestream.config import schema
from samestream.config.load import load_setup
from samestream.config.pack_files import load_packs
from samestream.core.record import Record
from samestream.core.repair import MEANINGS, Repair
from samestream.dialects import errors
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


def table(name, heading=""):
    """The first table after a heading, as each row's name and its other cells."""
    text = page(name).partition(f"\n## {heading}\n")[2] if heading else page(name)
    lines = re.search(r"(^\|.*\n)+", text, re.MULTILINE)[0].splitlines()[2:]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    named = {row[0].strip("`"): row[1:] for row in rows}
    assert len(named) == len(rows), "a name has two rows"
    assert all(row[-1] for row in rows), "a row has no explanation"
    return named


def test_every_repair_fitting_rule_and_flag():
    assert page("reference/repairs") == generate.text(), "run `make docs`"
    assert [name for name, meaning in MEANINGS.items() if not meaning.endswith(".") or "|" in meaning] == []


async def test_every_metric(proxy):
    exposed = re.findall(r"# TYPE (samestream_(?!process)\w+)", (await proxy.call("GET", "/metrics")).data.decode())
    assert set(table("reference/metrics", "Metrics")) == set(exposed)


def section_in(annotation):
    """The section that a key holds, and what a list or a mapping of them adds to the path."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, ""
    for inner in get_args(annotation):
        if found := section_in(inner):
            return found[0], {list: "[]", dict: ".NAME"}.get(get_origin(annotation), "") + found[1]
    return None


def configuration_keys(section=schema.Config, prefix=""):
    for name, field in section.model_fields.items():
        if found := section_in(field.annotation):
            yield from configuration_keys(found[0], f"{prefix}{name}{found[1]}.")
        else:
            yield prefix + name, field


def test_every_configuration_key():
    assert set(table("reference/keys", "Keys")) == set(dict(configuration_keys()))


def test_every_configuration_default():
    """A default in backticks must be the real one. Words or an empty cell stand for a key that is not set."""
    rows = table("reference/keys", "Keys")
    for path, field in configuration_keys():
        stated = rows[path][0]
        assert (stated == "required") == field.is_required(), path
        if field.is_required() or path in ("journal.url", "limits.memory"):  # those two depend on the machine
            continue
        default = field.get_default(call_default_factory=True)
        if stated.startswith("`"):
            value = TypeAdapter(field.rebuild_annotation()).validate_python(yaml.safe_load(stated.strip("`")))
            assert value == default, path
        else:
            assert default in (None, "", [], {}, frozenset()), path


def texts_of(node, module):
    """The strings that an expression can be, as far as the module's own assignments show."""
    match node:
        case ast.Constant(value=str(text)):
            return {text}
        case ast.Name(id=name):
            assignments = (one for one in ast.walk(module) if isinstance(one, ast.Assign))
            values = (one.value for one in assignments if ast.unparse(one.targets[0]) == name)
            return {text for value in values if isinstance(value, ast.Constant) for text in texts_of(value, module)}
        case ast.FormattedValue(value=value):
            return texts_of(value, module)
        case ast.JoinedStr(values=parts):
            return set(map("".join, itertools.product(*(texts_of(part, module) for part in parts))))
    return set()


def errors_in_source():
    """Each code that the proxy can give, with its statuses."""
    statuses = collections.defaultdict(set, {code: {status} for code, status in errors._STATUS_OF.items()})
    statuses["server_error"] = set()  # Responses' stand-in for a missing code
    helpers = {"unavailable": (503, 1), "_missing": (400, 2)}  # each one's status, and the position of its code
    unread = set()
    for path in ROOT.glob("proxy/samestream/**/*.py"):
        module = ast.parse(path.read_text())
        for call in (node for node in ast.walk(module) if isinstance(node, ast.Call)):
            name = getattr(call.func, "id", "")
            if name in helpers:
                status, position = helpers[name]
            elif name in ("ApiError", "StaleConnection", "kind") and call.args:  # `kind` is one of the other two
                status, position = getattr(call.args[0], "value", 499), 2  # only 499 has a named constant
            else:
                continue
            for given in (
                *call.args[position : position + 1],
                *(one.value for one in call.keywords if one.arg == "code"),
            ):
                for code in (codes := texts_of(given, module)):
                    statuses[code].add(status)
                if not codes:
                    unread.add(f"{path.parent.name}/{path.name}: {ast.unparse(given)}")
    # These only pass on a code from a helper's caller, a backend or a record. Teach this function any new way.
    assert unread == {
        *("core/errors.py: code", "responses/history.py: code", "core/attempt.py: code"),
        *("dialects/errors.py: code", "dialects/errors.py: meaning"),
    }
    return dict(statuses)


def test_every_error_code():
    listed = {code: set(map(int, re.findall(r"\d+", row[0]))) for code, row in table("reference/errors").items()}
    assert listed == errors_in_source()


def test_every_exported_field():
    assert [name for name in Record("id").to_json() if f"`{name}`" not in page("reference/formats")] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_and_configurations(path, tmp_path):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", re.sub(r"`[^`\n]*`", "", PAGES[path]))
    targets = [((path.parent / file).resolve() if file else path, anchor) for file, anchor in links]
    assert [(to, anchor) for to, anchor in targets if not to.exists() or (anchor and anchor not in anchors(to))] == []
    shutil.copy(BASELINE, tmp_path / "baseline.json")
    for example in re.findall(r"```yaml\n(.*?)```", PAGES[path], re.DOTALL):
        (tmp_path / "example.yaml").write_text(example)
        load_setup({"config": str(tmp_path / "example.yaml")})


def test_the_readme_lists_every_page():
    readme = PAGES[ROOT / "README.md"]
    assert [path for path in PAGES if path.name != "README.md" and f"({path.relative_to(ROOT)})" not in readme] == []


def test_every_alert():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/rules.yaml").read_text())
    assert set(table("reference/metrics", "Alerts")) == set(alerts)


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
    (tmp_path / "samestream.yaml").write_text(blocks("yaml", "docs/reference/keys.md")[0])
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
        (tmp_path / "requests.jsonl").write_text(blocks("json", "docs/repeatable.md")[0])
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
