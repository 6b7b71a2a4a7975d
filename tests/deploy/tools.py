"""The real programs that these tests drive."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.live.servers import conda_environment

ROOT = Path(__file__).parent.parent.parent
FROM_CONDA = (
    *("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "kubernetes-helm", "kustomize"),
    *("actionlint", "docker-compose"),
)
EXAMPLES = ["app", "vllm", "xinference", "tgi"]
CHART_VALUES = {
    "chart-default": ["--set", "upstream=http://vllm:8000"],
    "chart-gateway": ["-f", ROOT / "k8s/examples/gateway-values.yaml"],
    "chart-exposed": ["-f", ROOT / "tests/deploy/exposed-values.yaml"],
    "chart-scratch": ["--set", "upstream=http://vllm:8000,journal.persistent=false,drainSeconds=600"],
    "chart-no-journal": ["--set", "upstream=http://vllm:8000,journal.type=none,replicas=3"],
}
RENDERINGS = [*EXAMPLES, *CHART_VALUES]


def program(name):
    if name in ("prometheus", "promtool", "buildah", "debootstrap", "systemd-analyze"):
        if not (found := shutil.which(name)):
            assert not os.environ.get("CI"), f"CI has to install {name}"
            pytest.skip(f"{name} is not on PATH")
        return found
    return conda_environment("kubernetes", *FROM_CONDA) / "bin" / name


def attempt(name, *words, **options):
    return subprocess.run([program(name), *map(str, words)], capture_output=True, text=True, **options)


def run(name, *words, **options):
    done = attempt(name, *words, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@functools.cache
def rendered(name):
    if name in EXAMPLES:
        return run("kustomize", "build", ROOT / "k8s/examples" / name)
    return run("helm", "template", "gateway", ROOT / "k8s/chart", *CHART_VALUES[name])


def by_kind(text):
    """Of several Services or ConfigMaps, the proxy's own."""
    parts = sorted(filter(None, yaml.safe_load_all(text)), key=lambda one: -len(one["metadata"]["name"]))
    return {one["kind"]: one for one in parts}


def proxy_container(pod):
    return next(one for one in pod.get("initContainers", []) + pod["containers"] if one["name"] == "samestream")
