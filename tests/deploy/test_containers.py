"""The image, started as Docker and as each rendered pod would start it."""

import asyncio
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from samestream.config import units
from samestream.config.schema import JournalConfig, Timeouts
from tests.deploy.image import Image
from tests.deploy.tools import RENDERINGS, ROOT, by_kind, proxy_container, rendered
from tests.live.servers import free_port
from tests.support.backend import says
from tests.support.proxy import eventually


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("building and running the image needs root, with the right to mount")
    folder = tmp_path_factory.mktemp("image")
    yield Image(folder)
    shutil.rmtree(folder)


def new_volume(folder, files):
    folder.mkdir()
    folder.chmod(0o755 if files else 0o777)
    for name, content in files.items():
        (folder / name).write_text(content)
        (folder / name).chmod(0o644)
    return folder


async def test_the_image_as_compose_starts_it(image, spawn, backend, tmp_path):
    service = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["samestream"]
    settings = dict.fromkeys(service["environment"], backend.url)
    settings |= {"SAMESTREAM_PORT": 0, "SAMESTREAM_ADMIN_LISTEN": f"127.0.0.1:{free_port()}"}
    mounts = {service["volumes"][0].partition(":")[2]: new_volume(tmp_path / "volume", {})}
    health_check = image.command(image.config["Healthcheck"]["Test"][1:], settings, {})
    assert subprocess.run(health_check, capture_output=True).returncode == 1
    proxy = await spawn(program=image.command(image.config["Entrypoint"] + image.config["Cmd"], settings, mounts))
    proxy.url = proxy.url.replace("0.0.0.0", "127.0.0.1")
    assert subprocess.run(health_check).returncode == 0
    assert (await proxy.ask(stream=True)).answer.content == "Hello"
    assert (tmp_path / "volume/journal.db").stat().st_uid == 65532
    proxy.process.terminate()
    assert await proxy.process.wait() == 0


class Pod:
    """A rendering, with this test's ports and backend in the place of its own."""

    def __init__(self, name, backend, kind="Deployment", edit=lambda text: text):
        self.port, self.admin_port = free_port(), free_port()
        text = re.sub(r"url: (dns\+)?http://\S+", f"url: {backend.url}", edit(rendered(name)))
        text = re.sub(r"\b726[34]\b", lambda found: str(self.port if found[0] == "7263" else self.admin_port), text)
        self.parts = by_kind(text)
        self.config_maps = {
            one["metadata"]["name"]: one.get("data") for one in yaml.safe_load_all(text) if one and "data" in one
        }
        self.spec = self.parts[kind]["spec"]["template"]["spec"]
        self.container = proxy_container(self.spec)

    def command(self, image, folder, secrets):
        container, mounts, environment = self.container, {}, {}
        for variable in container["env"]:
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            environment[variable["name"]] = secrets[secret["name"]][secret["key"]] if secret else variable["value"]
        files = self.config_maps | secrets
        for mount in container["volumeMounts"]:
            volume = next(one for one in self.spec["volumes"] if one["name"] == mount["name"])
            source = volume.get("configMap", {}).get("name") or volume.get("secret", {}).get("secretName")
            mounts[mount["mountPath"]] = new_volume(folder / mount["name"], files[source] if source else {})
        user = "{runAsUser}:{runAsGroup}".format_map(self.spec["securityContext"] | container["securityContext"])
        return image.command(image.config["Entrypoint"] + container["args"], environment, mounts, user)


@pytest.fixture
def start_pod(image, spawn, backend, tmp_path, postgres):
    async def start(name):
        keys = {"chat-app": "first-key", "evaluations": "second-key"}
        secrets = {"journal": {"url": postgres.new_database()}, "vllm": {"api-key": "own-key"}, "gateway-keys": keys}
        pod = Pod(name, backend)
        proxy = await spawn(program=pod.command(image, tmp_path, secrets))
        pod.host, proxy.url = proxy.url.split("//")[1].partition(":")[0], f"http://127.0.0.1:{pod.port}"
        return pod, proxy

    return start


def get(session, action):
    return session.get(f"http://127.0.0.1:{action['httpGet']['port']}{action['httpGet']['path']}")


@pytest.mark.parametrize("name", RENDERINGS)
async def test_a_pod_passes_its_probes_and_answers(name, start_pod, backend, session):
    pod, proxy = await start_pod(name)
    assert re.search(r"Uid:\s+65532", Path(f"/proc/{proxy.process.pid}/status").read_text())
    assert pod.host == ("127.0.0.1" if name == "app" else "0.0.0.0")
    assert name == "app" or pod.parts["Service"]["spec"]["ports"][0]["targetPort"] == pod.port
    assert (await proxy.ask({"authorization": "Bearer second-key"}, stream=True)).answer.content == "Hello"
    assert (await proxy.ask()).status == (401 if name in ("chart-gateway", "chart-exposed") else 200)
    await backend.stop()
    assert (await proxy.ask({"authorization": "Bearer second-key"}, seed=1)).status == 502
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert pod.container[probe]["httpGet"]["port"] == pod.admin_port
        async with get(session, pod.container[probe]) as answer:
            assert answer.status == 200


@pytest.mark.parametrize(("mode", "status"), [("pin", 0), ("pinned", 2)])
async def test_the_charts_check_refuses_what_the_proxy_would(image, backend, tmp_path, mode, status):
    secrets = {
        "journal": {"url": "postgresql://db/j"},
        "vllm": {"api-key": "k"},
        "gateway-keys": {"chat-app": "a", "evaluations": "b"},
    }
    pod = Pod(
        "chart-gateway",
        backend,
        "Job",
        lambda text: text.replace("\n    backends:\n", f"\n    mode: {mode}\n    backends:\n"),
    )
    done = subprocess.run(pod.command(image, tmp_path, secrets), capture_output=True, text=True)
    assert done.returncode == status and ("mode" in done.stderr) == bool(status), done.stderr


async def test_the_models_checks_and_metrics_pass_through_its_service(start_pod, backend):
    backend.pages |= {"/health": b"", "/version": {"version": "1"}, "/metrics": b"vllm:num_requests_waiting 3.0\n"}
    _, proxy = await start_pod("vllm")
    assert [(await proxy.call("GET", path)).status for path in ("/health", "/version")] == [200, 200]
    assert (
        b"vllm:num_requests_waiting" in (scraped := (await proxy.call("GET", "/metrics")).data)
        and b"samestream_" in scraped
    )


async def test_the_model_stops_only_after_the_last_answer(start_pod, backend, session):
    backend.script = None
    pod, proxy = await start_pod("vllm")
    asking = asyncio.create_task(proxy.ask())
    request = await backend.next()
    hook = asyncio.ensure_future(get(session, pod.spec["containers"][0]["lifecycle"]["preStop"]))
    await eventually(proxy.sheds)
    assert not hook.done()
    await request.stream(*says("Done"))
    assert (await asking).answer.content == "Done"
    assert (await hook).status == 200


@pytest.mark.parametrize("name", RENDERINGS)
def test_time_and_room(name):
    parts = by_kind(rendered(name))
    pod, config = (
        parts["Deployment"]["spec"]["template"]["spec"],
        yaml.safe_load(parts["ConfigMap"]["data"]["config.yaml"]),
    )
    timeouts = Timeouts.model_validate(config.get("timeouts", {}))
    assert pod["terminationGracePeriodSeconds"] > timeouts.drain_delay + timeouts.drain + 10
    sizes = [one["emptyDir"]["sizeLimit"] for one in pod["volumes"] if "journal" in one["name"] and "emptyDir" in one]
    if "PersistentVolumeClaim" in parts:
        sizes.append(parts["PersistentVolumeClaim"]["spec"]["resources"]["requests"]["storage"])
    assert len(sizes) == (name not in ("chart-gateway", "chart-no-journal"))
    assert all(
        JournalConfig.model_validate(config.get("journal", {})).max_size <= 0.75 * units.size(one) for one in sizes
    )
