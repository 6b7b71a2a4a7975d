"""The pytest plugin. pytest loads it on every run, so it imports the proxy only once a test asks for the fixture."""

import hashlib
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

if TYPE_CHECKING:
    from samestream.testing.proxy import TestProxy

_PROXY = pytest.StashKey["TestProxy"]()
_NOT_PASSED = pytest.StashKey[bool]()
_LONGEST_NAME = 100


class Samestream(NamedTuple):
    base_url: str  # for OpenAI's clients
    url: str  # without /v1, for Anthropic's
    recording: bool


def pytest_addoption(parser: pytest.Parser) -> None:
    meaning = "record the tests that use the `samestream` fixture from the backend at this URL"
    parser.getgroup("samestream").addoption("--samestream-record", metavar="URL", help=meaning)
    parser.addini("samestream_config", "a samestream configuration file, for rules such as `ignore`")


@pytest.fixture(scope="session")
def _samestream_proxy(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> "Iterator[TestProxy]":
    from samestream.core.errors import UsageError
    from samestream.testing.proxy import TestProxy

    folder = pytestconfig.inipath.parent if pytestconfig.inipath else pytestconfig.rootpath
    config = str(folder / named) if (named := pytestconfig.getini("samestream_config")) else None
    try:
        proxy = TestProxy(config, pytestconfig.getoption("samestream_record"), tmp_path_factory.mktemp("samestream"))
    except UsageError as error:
        raise pytest.fail.Exception(f"samestream: {error}", pytrace=False) from None
    yield proxy
    proxy.close()


@pytest.fixture(scope="session")
def samestream_session(_samestream_proxy: "TestProxy") -> Samestream:
    """The same server as `samestream`, for a fixture of a wider scope that makes a client."""
    proxy = _samestream_proxy
    return Samestream(f"{proxy.url}/v1", proxy.url, proxy.recording)


@pytest.fixture
def samestream(
    request: pytest.FixtureRequest, _samestream_proxy: "TestProxy", samestream_session: Samestream
) -> Iterator[Samestream]:
    """A model server that answers from this test's recordings. Point a client at its `base_url`."""
    proxy = request.node.stash[_PROXY] = _samestream_proxy
    if problem := proxy.begin(recording_path(request.node)):
        pytest.fail(f"samestream: {problem}", pytrace=False)
    yield samestream_session
    proxy.end()


@pytest.fixture(autouse=True)
def _samestream_recordings(request: pytest.FixtureRequest) -> None:
    """A test that uses a shared client gets its own recordings too, and never those of the test before it."""
    if "samestream_session" in request.fixturenames:
        request.getfixturevalue("samestream")


def recording_path(item: pytest.Item) -> Path:
    name = ".".join([*(node.name for node in item.listchain() if isinstance(node, pytest.Class)), item.name])
    # Two parameters must not share a file, even on a file system that ignores letter case.
    safe = re.sub(r"[^\w.\[\]=+-]", "_", name, flags=re.ASCII)[:_LONGEST_NAME]
    parameters = name.partition("[")[2]
    if safe != name or parameters != parameters.lower():
        safe += f"-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
    return item.path.parent / "recordings" / item.path.stem / f"{safe}.jsonl"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """A miss fails the test even if the code under test has caught the error."""
    report: pytest.TestReport = (yield).get_result()
    if not (proxy := item.stash.get(_PROXY, None)):
        return
    problems = proxy.take_misses()
    item.stash[_NOT_PASSED] = item.stash.get(_NOT_PASSED, False) or not report.passed
    if report.when == "teardown" and not item.stash[_NOT_PASSED]:
        problems += proxy.save()
    text = "\n".join(f"samestream: {problem}" for problem in dict.fromkeys(problems))
    if text and report.passed:
        report.outcome = "failed"
        report.longrepr = text
    elif text:
        report.sections.append(("samestream", text))
