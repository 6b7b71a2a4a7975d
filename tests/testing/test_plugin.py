import asyncio
import base64
import json
import random
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live.servers import free_port
from tests.support.backend import USAGE, says
from tests.testing.project import Project

OWN = """
import contextlib, json, os, urllib.request
import pytest

def post(samestream, path, **body):
    with urllib.request.urlopen(samestream.base_url + path, json.dumps({"model": "m"} | body).encode()) as answer:
        return json.load(answer)

def ask(samestream, text="Hi"):
    answer = post(samestream, "/chat/completions", messages=[{"role": "user", "content": text}])
    return answer["choices"][0]["message"]["content"]

def test_twice(samestream):
    assert ask(samestream) != ask(samestream) and not os.environ.get("BREAK")

@pytest.mark.parametrize("text", ["a/b", "a b", "A"])
def test_each(samestream, text):
    print("got", ask(samestream, os.environ.get("ASK", text)))

class TestCaught:
    def test_error(self, samestream):
        with contextlib.suppress(OSError):
            ask(samestream, os.environ.get("ASK", "refuse"))

def test_embedding(samestream):
    assert post(samestream, "/embeddings", input="a")["data"][0]["embedding"] == pytest.approx([0.5], abs=0.01)
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
async def own(project, backend):
    """The tests above, recorded."""

    def script(request):
        if "input" in request.json:
            vector = [0.5 + len(backend.posts) / 1e6]
            return request.reply({"id": f"embd-{len(backend.posts)}", "data": [{"embedding": vector}]})
        if b"refuse" in request.body:
            return request.reply({"detail": "No"}, 400)
        asked = request.json["messages"][0]["content"]
        return request.stream(*says(f"{asked} {backend.word}", str(len(backend.posts) % 2) * (asked == "Hi")))

    backend.script, backend.word = script, "first"
    (project.folder / "test_app.py").unlink()
    (project.folder / "recordings").rename(project.folder / "other")
    (project.folder / "test_own.py").write_text(OWN)
    await asyncio.to_thread(project.passes, "--samestream-record", backend.url)
    backend.posts.clear()
    return project


def test_the_sample_passes_with_no_backend_in_any_order(project):
    names = [line for line in project.passes("--collect-only").splitlines() if "::" in line]
    assert f"{len(names)} passed" in project.passes(*random.Random(1).sample(names, len(names)))
    assert f"{len(names)} passed" in project.passes("-n", "2", fresh=True)


async def test_recording_again_changes_only_what_ran_passed_and_differs(own, backend, monkeypatch):
    async def changed(*words, url=backend.url):
        before, result = own.recordings(), await asyncio.to_thread(own.run, "--samestream-record", url, *words)
        return [name for name, data in own.recordings().items() if before[name] != data], result

    assert len(own.recordings()) == 6 and (await changed())[0] == []
    backend.word = "second"
    names, result = await changed(url=f"http://127.0.0.1:{free_port()}")
    assert names == [] and "no recording was changed" in result.stdout
    monkeypatch.setenv("BREAK", "1")
    names, _ = await changed("-k", "twice or each", "-n", "2")
    assert [name[:9] for name in names] == ["test_each"] * 3
    for status in (500, 401):
        backend.script = lambda request, status=status: request.reply({"detail": "No"}, status)
        names, result = await changed("-k", "caught")
        assert names == [] and f"was left as it is: the backend failed with {status}" in result.stdout


def test_a_miss_fails_even_a_test_that_catches_it_and_names_the_field(own, monkeypatch):
    own.passes()
    monkeypatch.setenv("ASK", "other")
    result = own.run("-k", "caught")
    assert result.returncode == 1 and "TestCaught.test_error.jsonl:1, differs in" in result.stdout
    assert 'messages[0].content: recorded "refuse", now "other"' in result.stdout


def test_a_recording_can_be_edited(own, monkeypatch):
    (file,) = own.folder.glob("recordings/test_own/test_each[[]A*")
    line = json.loads(file.read_text())
    assert line.keys() == {"format", "path", "request", "response"} and line["response"].keys() == {"choices", "usage"}
    line["request"]["messages"][0]["content"], line["response"]["choices"][0]["message"]["content"] = "New", "Édité"
    file.write_text(json.dumps(line, ensure_ascii=False) + "\r\n\r\n", "utf-16")
    monkeypatch.setenv("ASK", "New")
    assert "got Édité" in own.passes("-s", "test_own.py::test_each[A]")
    for text, problem in (
        ("{", ":1: not JSON"),
        (json.dumps({"request": line["request"]}), ":1: `response` is missing"),
        (json.dumps(line | {"response": {"choices": [{"content": "New"}]}}), ":1: `message` is missing"),
        (json.dumps(line | {"response": {"choices": [{"message": {"contnet": "New"}}]}}), "no other fields than"),
        (json.dumps(line | {"error": {"status": 200, "message": "No"}}), "`error.status` must be from 400 to 599"),
        ("", "has no recording for"),
    ):
        file.write_text(text)
        assert problem in own.run("test_own.py::test_each[A]").stdout
    file.unlink()
    assert "does not exist. Record" in own.run("test_own.py::test_each[A]").stdout


def test_a_run_that_does_not_use_it_imports_nothing_heavy():
    code = (
        "import sys, pytest; known = {*sys.modules}; import samestream.testing; print(*sorted({*sys.modules} - known))"
    )
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in imported if name.lstrip("_") not in sys.stdlib_module_names | {"hashlib", "blake2"}] == [
        "samestream",
        "samestream.testing",
    ]


AWKWARD = """
import os, uuid
import openai, pytest

@pytest.fixture
def client(samestream):
    return openai.OpenAI(base_url=samestream.base_url, api_key="none", max_retries=0)

def ask(client, text, **more):
    return client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}], **more)

def test_parameter(client):
    assert ask(client, "Hi", top_p=float(os.environ["TOP_P"])).usage.completion_tokens_details.reasoning_tokens == 1

def test_noise(client):
    ask(client, "Write to bob@example.org", user=uuid.uuid4().hex)
    client.embeddings.create(model="m", input="a")
    client.responses.delete(client.responses.create(model="m", input="Hi").id)

def test_timeout(client):
    with pytest.raises(openai.APITimeoutError):
        ask(client, "slow", timeout=0.5)

def test_ids(client):
    tool = {"name": "f", "parameters": {"examples": [{"id": "abc", "function": "sum"}]}}
    call = ask(client, "Hi", tools=[{"type": "function", "function": tool}]).choices[0].message.tool_calls[0]
    ask(client, f"The result of {call.id}")
"""


async def test_what_passed_when_recorded_passes_in_playback(project, backend, monkeypatch):
    def script(request):
        if "input" in request.json:
            vector = base64.b64encode(struct.pack("f", 0.5 + len(backend.posts) / 1e6)).decode()
            return request.reply({"data": [{"embedding": vector}]})
        message = {"content": '<tool_call>{"name": "f", "arguments": {}}</tool_call>'}
        usage = USAGE | {"completion_tokens_details": {"reasoning_tokens": 1}}
        answer = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        return request.closed.wait() if b"slow" in request.body else request.reply(answer)

    backend.script = script
    (project.folder / "test_awkward.py").write_text(AWKWARD)
    (project.folder / "own.yaml").write_text(r"journal: {redact: '\S+@example.org'}")

    async def run(*words):
        await asyncio.to_thread(project.passes, "test_awkward.py", "-o", "samestream_config=own.yaml", *words)
        return project.recordings()

    monkeypatch.setenv("TOP_P", "0.95")
    first = await run("--samestream-record", backend.url)
    monkeypatch.setenv("TOP_P", "0.96")
    second = await run("--samestream-record", backend.url)
    assert [name for name in first if first[name] != second[name]] == ["test_parameter.jsonl"]
    assert b"bob" not in (await run())["test_noise.jsonl"]


def test_the_example_in_the_guide(project):
    guide = (Path(__file__).parents[2] / "docs/guides/testing.md").read_text()
    code, line = (guide.partition(f"```{kind}\n")[2].partition("```")[0] for kind in ("python", "json"))
    (project.folder / "test_capital.py").write_text(code)
    (folder := project.folder / "recordings/test_capital").mkdir()
    (folder / "test_capital.jsonl").write_text(line.replace("Hi", "What is the capital of France?"))
    assert "Error code: 503" in project.run("test_capital.py").stdout


STOPPED_CLOCK = """
import freezegun, pytest, time_machine
from test_own import ask

@pytest.fixture(params=[freezegun.freeze_time, time_machine.travel], ids=["frozen", "moved"])
def clock(request):
    with request.param("2001-01-01"):
        yield

def test_then(samestream, clock):
    assert "first" in ask(samestream, "When")
"""


async def test_a_stopped_clock_loses_no_recording(own, backend):
    (own.folder / "test_clock.py").write_text(STOPPED_CLOCK)
    await asyncio.to_thread(own.passes, "test_clock.py", "--samestream-record", backend.url)
    assert {"test_then[frozen].jsonl", "test_then[moved].jsonl"} <= own.recordings().keys()
    assert "2 passed" in own.passes("test_clock.py")


SHARED = """
import json, urllib.request
import pytest

@pytest.fixture(scope="module")
def ask(samestream_session):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}).encode()
    url = samestream_session.base_url + "/chat/completions"
    return lambda: json.load(urllib.request.urlopen(url, body))["choices"][0]["message"]["content"]

@pytest.mark.parametrize("number", ["1", "2"])
def test_shared(ask, number):
    assert ask() == number
"""


async def test_a_client_of_a_wider_scope_gets_each_tests_own_recordings(project, backend):
    backend.script = lambda request: request.stream(*says(str(len(backend.posts))))
    (project.folder / "test_shared.py").write_text(SHARED)
    await asyncio.to_thread(project.passes, "test_shared.py", "--samestream-record", backend.url)
    assert "2 passed" in await asyncio.to_thread(project.passes, "test_shared.py")
    assert len(backend.posts) == 2
