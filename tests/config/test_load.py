import codecs

import pytest

from samestream.config.load import load_setup
from samestream.config.pack_files import BUNDLED
from samestream.core.errors import UsageError

GOOD = """\
backends:
  gpu:
    url: http://localhost:8000/v1/
    max_concurrency: 2
rules:
  - match: {model: "qwen*"}
    stop: ["\\n用户:", no]
    trim: no
    defaults: {logprobs: on, stop: off, min_p: 1e-2, choices: [yes, no]}
journal:
  url: off
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, **flags):
        path = tmp_path / "my.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_setup({"config": str(path)} | flags).config

    return write_and_load


@pytest.mark.parametrize(
    "saved",
    [
        GOOD.encode(),
        GOOD.replace("\n", "\r\n").encode("utf-8-sig"),
        GOOD.replace("\n", "\r").encode(),
        GOOD.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + GOOD.encode("utf-16-be"),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(load, saved):
    config = load(saved)
    (rule,) = config.rules
    assert (config.backends["gpu"].url, config.journal.url) == (["http://localhost:8000"], None)
    assert (rule.stop, rule.trim) == (["\n用户:", "no"], False)
    assert rule.defaults == {"logprobs": True, "stop": "off", "min_p": 0.01, "choices": ["yes", "no"]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "max_concurrency",
            "max_concurency",
            "my.yaml:4: backends.gpu.max_concurency: unknown key; did you mean `max_concurrency`?",
        ),
        ("rules:", "rule:", "my.yaml:5: rule: unknown key; did you mean `rules`?"),
        ("{model:", "{modle:", "my.yaml:6: rules[0].match.modle: unknown key; did you mean `model`?"),
        (
            "max_concurrency: 2",
            "dialect: vlm",
            "my.yaml:4: backends.gpu.dialect: `vlm` is not known; did you mean `vllm`?",
        ),
        (
            "trim: no",
            "sampling: untuched",
            "my.yaml:8: rules[0].sampling: `untuched` is not allowed; did you mean `untouched`?",
        ),
        ("trim: no", "on_loop: off", "`off` is not allowed; choose from flag, stop, error"),
        ("trim: no", "backend: gpus", "my.yaml:8: rules[0].backend: `gpus` is not known; did you mean `gpu`?"),
        ("trim: no", "trim: maybe", "my.yaml:8: rules[0].trim: expected true or false"),
        ("trim: no", "model: 1.10", "my.yaml:8: rules[0].model: expected text (put it in quotes)"),
        ("trim: no", "stop: x", "my.yaml:8: rules[0].stop: already set on line 7"),
        (
            "trim: no",
            "force: {temperature: hot}",
            "my.yaml:8: rules[0].force.temperature: `temperature` must be a number",
        ),
        ("trim: no", "force: {stream: true}", "my.yaml:8: rules[0].force.stream: a rule cannot change"),
        ("http://localhost", "localhost", "my.yaml:3: backends.gpu.url[0]: expected a URL such as"),
        ("    url: http://localhost:8000/v1/\n", "", "my.yaml:2: backends.gpu.url: is required"),
        (
            "max_concurrency: 2",
            "api_key: ${NO_SUCH_KEY}",
            "my.yaml:4: backends.gpu.api_key: the variable NO_SUCH_KEY is not set",
        ),
        ("url: off", "max_age: 3 weeks", "my.yaml:11: journal.max_age: '3 weeks' is not a duration"),
        ("url: off", 'url: "C:\\Users\\j.db"', "put text with backslashes in single quotes"),
        ("url: off", "url:\xa0off\n  bodies: false", "my.yaml:11: not valid YAML"),
        ("url: off", "url:\u3000off\n  bodies: false", "replace the non-breaking or full-width space"),
        ("  gpu:", "\tgpu:", "indent with plain spaces"),
        ('"qwen*"', "*qwen", "put quotes around a value that starts with *"),
    ],
)
def test_a_mistake_names_its_place_and_the_cure(load, old, new, message):
    with pytest.raises(UsageError) as caught:
        load(GOOD.replace(old, new))
    assert message in str(caught.value)


def test_another_encoding_is_refused_with_its_line(load):
    with pytest.raises(UsageError, match=r"my\.yaml:7: not UTF-8"):
        load(GOOD.encode("gbk"))


def test_variables(load, monkeypatch):
    monkeypatch.setenv("KEY", "0123 #x\n")
    config = load(
        "backends:\n a:\n  url: http://h:${P:-81}\n  api_key: ${KEY}\n"
        "rules:\n- defaults:\n   seed: ${S:-5}\n  stop: $${X}"
    )
    assert (config.backends["a"].url, config.backends["a"].api_key) == (["http://h:81"], "0123 #x")
    assert (config.rules[0].defaults, config.rules[0].stop) == ({"seed": 5}, ["${X}"])


def test_a_flag_beats_a_variable_which_beats_the_file(load, monkeypatch):
    assert load("port: 1").port == 1
    monkeypatch.setenv("SAMESTREAM_PORT", "2")
    assert (load("port: 1").port, load("port: 1", port="3").port) == (2, 3)
    monkeypatch.setenv("SAMESTREAM_PORT", "tcp://10.0.0.1:7263")
    assert load("port: 1").port == 1
    monkeypatch.setenv("SAMESTREAM_PORT", "many")
    with pytest.raises(UsageError, match=r"^SAMESTREAM_PORT: should be a valid integer"):
        load("port: 1")


def test_upstream_replaces_only_the_url(load):
    backend = load(GOOD, upstream="http://other:1").backends["gpu"]
    assert (backend.url, backend.max_concurrency) == (["http://other:1"], 2)


def test_paths_are_relative_to_the_file_and_units_are_read(load, tmp_path):
    journal = load("journal: {url: j.db, max_age: 7d, max_size: 64MB, commit_timeout: 500ms}\nrules:\n").journal
    assert (journal.url, journal.max_age, journal.max_size) == (str(tmp_path / "j.db"), 604800, 64 << 20)
    assert journal.commit_timeout == 0.5


@pytest.mark.parametrize("example", sorted((BUNDLED / "examples").glob("*.yaml")), ids=lambda path: path.name)
def test_the_examples_are_valid(example):
    assert load_setup({"config": str(example)}).config.backends
