"""One real server at a time, with a proxy before it that was told only its URL.

LIVE_SERVERS names the servers to run, all by default. `NAME=URL` uses one that is running already.
"""

import contextlib
import os
import subprocess
import time
from dataclasses import dataclass

import openai
import pytest

from tests.live import servers
from tests.support.proxy import COMMAND

CHOSEN = dict(one.partition("=")[::2] for one in os.environ.get("LIVE_SERVERS", "").split() or servers.SERVERS)


@dataclass
class Live:
    name: str
    direct: str
    url: str
    journal: str

    @property
    def client(self):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0)

    def all_but(self, *names):
        self.only(*(name for name in servers.SERVERS if name not in names))

    def only(self, *names):
        if self.name not in names:
            pytest.skip(f"only for {', '.join(names) or 'other servers'}")


@contextlib.contextmanager
def proxied(*words):
    port = servers.free_port()
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*COMMAND, "serve", "--port", str(port), *map(str, words)]) as process:
        try:
            while True:
                assert process.poll() is None, "the proxy did not start"
                with contextlib.suppress(OSError):
                    servers.call(f"{url}/readyz")
                    break
                time.sleep(0.05)
            yield url
        finally:
            process.terminate()


def server_url(name):
    return contextlib.nullcontext(CHOSEN[name]) if CHOSEN[name] else servers.running(name)


@pytest.fixture(scope="session", params=CHOSEN)
def live(request, tmp_path_factory):
    name, journal = request.param, str(tmp_path_factory.mktemp("live") / "journal.db")
    with server_url(name) as direct, proxied("--upstream", direct, "--journal", journal) as url:
        yield Live(name, direct, url, journal)
