"""Starts each proxy in front of the synthetic backend, on loopback and with telemetry off, and reads its cost."""

import asyncio
import contextlib
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import traffic
from tests.live.servers import free_port, python_environment

_NGINX = """daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 20000; }}
http {{
  access_log off; client_max_body_size 0; client_body_buffer_size 32m; keepalive_requests 10000000;
  {folders}
  upstream model {{ server {authority}; keepalive 200; keepalive_requests 10000000; }}
  server {{
    listen 127.0.0.1:{port} backlog=4096;
    location / {{
      proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    }}
  }}
}}"""
_ENVIRONMENT = {
    "LITELLM_RUST": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "DO_NOT_TRACK": "1",
}


def _nginx(upstream: str, port: int, folder: Path) -> list:
    if not (program := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        raise SystemExit("nginx is not installed; on Debian: apt-get install nginx-light")
    folders = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(_NGINX.format(folders=folders, authority=upstream[7:], port=port))
    return [program, "-e", "stderr", "-p", folder, "-c", "nginx.conf"]


def samestream(upstream: str, port: int, folder: Path, python: str = sys.executable, workers: int = 1) -> list:
    flags = ["--upstream", upstream, "--port", port, "--journal", folder / "journal.db"]
    flags += ["--workers", workers] if workers > 1 else []
    return [python, "-m", "samestream", "serve", *flags]


def _vllm_router(upstream: str, port: int, folder: Path) -> list:
    program = python_environment("vllm-router", "vllm-router") / "bin/vllm-router"
    metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    return [program, "--worker-urls", upstream, "--host", "127.0.0.1", "--port", port, "--log-level", "error", *metrics]


def _litellm(upstream: str, port: int, folder: Path) -> list:
    program = python_environment("litellm", "litellm[proxy]") / "bin/litellm"
    model = {"model_name": "m", "litellm_params": {"model": "hosted_vllm/m", "api_base": f"{upstream}/v1"}}
    settings = {"litellm_settings": {"telemetry": False}, "general_settings": {"master_key": traffic.KEY}}
    (folder / "config.yaml").write_text(json.dumps({"model_list": [model]} | settings))
    return [program, "--config", folder / "config.yaml", "--host", "127.0.0.1", "--port", port]


Command = Callable[[str, int, Path], list]  # from the backend's URL, a port and a scratch folder
COMMANDS = {"nginx": _nginx, "vllm-router": _vllm_router, "samestream": samestream, "LiteLLM": _litellm}


@dataclass
class Started:
    port: int
    pid: int
    folder: Path
    ready_after: float = 0  # seconds until its first answer

    def cpu_seconds(self) -> float:
        threads = (thread for process in self._processes() for thread in process.glob("task/*/schedstat"))
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def megabytes(self) -> float:
        pages = sum(int((process / "statm").read_text().split()[1]) for process in self._processes())
        return pages * resource.getpagesize() / 1e6

    def _processes(self) -> list[Path]:
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        return [Path(f"/proc/{pid}") for pid in (self.pid, *children)]


async def answers(port: int) -> bool:
    return not (await traffic.run(traffic.Workload(1, 1), port)).failed


async def listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@contextlib.asynccontextmanager
async def started(
    command_for: Command, upstream: str, probe: Callable[[int], Awaitable[bool]] = answers, flags: Sequence[object] = ()
) -> AsyncIterator[Started]:
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        folder, port = Path(scratch), free_port()
        command = list(map(str, [*command_for(upstream, port, folder), *flags]))
        began = time.monotonic()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | _ENVIRONMENT)
        try:
            while not await probe(port):
                if process.poll() is not None or time.monotonic() > began + 180:
                    raise SystemExit(f"{(folder / 'log').read_text()[-2000:]}\n{command[0]} did not start")
                await asyncio.sleep(0.02)
            yield Started(port, process.pid, folder, time.monotonic() - began)
        finally:
            process.kill()
            process.wait()
