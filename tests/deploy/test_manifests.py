"""What is rendered, as a real kube-apiserver judges it."""

import contextlib
import functools
import json
import shutil
import subprocess

import pytest
import trustme
import yaml

from tests.deploy.tools import EXAMPLES, RENDERINGS, ROOT, attempt, by_kind, program, proxy_container, rendered, run
from tests.live.servers import free_port, wait_until


def operator_kind(kind):
    """A stand-in for one of the Prometheus Operator's definitions, which takes any `spec`."""
    schema = {"type": "object", "properties": {"spec": {"x-kubernetes-preserve-unknown-fields": True}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.monitoring.coreos.com"},
        "spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": names, "versions": [version]},
    }


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    trustme.CA().private_key_pem.write_to_path(folder / "key.pem")
    (folder / "tokens.csv").write_text("test,admin,1,system:masters\n")
    config = {
        "clusters": [
            {"name": "c", "cluster": {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}}
        ],
        "users": [{"name": "u", "user": {"token": "test"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    (folder / "config").write_text(json.dumps(config))
    flags = f"--kubeconfig={folder}/config"
    commands = {
        "etcd": f"--listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}",
        "kube-apiserver": f"--etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {port} --cert-dir . "
        "--advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 "
        "--token-auth-file tokens.csv --service-account-issuer test --service-account-key-file key.pem "
        "--service-account-signing-key-file key.pem --disable-admission-plugins ServiceAccount",
    }
    with contextlib.ExitStack() as stack, (folder / "log").open("w") as log:
        for name, words in commands.items():
            process = stack.enter_context(subprocess.Popen([program(name), *words.split()], cwd=folder, stderr=log))
            stack.callback(process.kill)
        wait_until(lambda: not attempt("kubectl", flags, "get", "--raw", "/readyz").returncode, process, folder / "log")
        for kind in ("PodMonitor", "PrometheusRule"):
            run("kubectl", flags, "apply", "-f-", input=json.dumps(operator_kind(kind)))
        run("kubectl", flags, "wait", "--for=condition=Established", "crd", "--all")
        yield flags


def restricted(kubeconfig, namespace):
    """A kubectl for a new namespace that enforces the restricted profile."""
    run("kubectl", kubeconfig, "create", "namespace", namespace)
    run("kubectl", kubeconfig, "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    return functools.partial(attempt, "kubectl", kubeconfig, "-n", namespace, "--warnings-as-errors")


@pytest.mark.parametrize("name", RENDERINGS)
def test_accepted_under_the_restricted_profile(kubeconfig, name):
    kubectl = restricted(kubeconfig, name)
    applied = kubectl("apply", "--validate=strict", "-f-", input=rendered(name))
    assert applied.returncode == 0, applied.stderr
    pod = {"apiVersion": "v1", "kind": "Pod"} | by_kind(rendered(name))["Deployment"]["spec"]["template"]
    pod["metadata"]["name"] = "pod"
    created = kubectl("create", "--dry-run=server", "-f-", input=json.dumps(pod))
    assert created.returncode == 0, created.stderr
    pod["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
    assert "violates PodSecurity" in kubectl("create", "-f-", input=json.dumps(pod)).stderr


def test_helm_installs_and_upgrades(kubeconfig):
    restricted(kubeconfig, "release")
    words = (
        kubeconfig,
        "-n",
        "release",
        "gateway",
        ROOT / "k8s/chart",
        "-f",
        ROOT / "k8s/examples/gateway-values.yaml",
    )
    assert "http://gateway-samestream.release:7263/v1" in run("helm", "install", *words)
    assert "REVISION: 2" in run("helm", "upgrade", *words, "--set", "config.mode=live")


def test_the_chart_has_every_part():
    parts = by_kind(rendered("chart-gateway"))
    assert {"HorizontalPodAutoscaler", "PodDisruptionBudget", "NetworkPolicy", "PodMonitor"} < parts.keys()
    assert parts["PrometheusRule"]["spec"] == yaml.safe_load((ROOT / "deploy/prometheus/rules.yaml").read_text())


def test_the_chart_finds_models_through_a_headless_service():
    parts = list(yaml.safe_load_all(rendered("chart-gateway")))
    (service,) = (one for one in parts if one["kind"] == "Service" and one["spec"].get("clusterIP") == "None")
    backend = yaml.safe_load(by_kind(rendered("chart-gateway"))["ConfigMap"]["data"]["config.yaml"])["backends"]["gpu"]
    assert backend == {
        "url": f"dns+http://{service['metadata']['name']}.default.svc:8000",
        "api_key": "${VLLM_API_KEY}",
    }
    assert service["spec"]["selector"] == {"app": "vllm"}


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ("replicas=2", "cannot share a SQLite journal"),
        ("autoscaling.enabled=true", "cannot share a SQLite journal"),
        ("journal.type=postgresql", "needs journal.postgresql.secretName"),
        ("upstream=", "there is no backend"),
        ("auth.secretName=keys", "go together"),
        ("replicaCount=2", "replicaCount"),
        ("config.journal.url=elsewhere.db", "config/journal/url"),
    ],
)
def test_the_chart_refuses(values, reason):
    done = attempt("helm", "template", ROOT / "k8s/chart", "--set", "upstream=http://vllm:8000", "--set", values)
    assert done.returncode != 0
    assert reason in done.stderr


def test_the_examples_can_share_a_namespace():
    assert len({by_kind(rendered(name))["ConfigMap"]["metadata"]["name"] for name in EXAMPLES}) == len(EXAMPLES)


def test_compose_names_files_that_exist():
    services = json.loads(run("docker-compose", "-f", ROOT / "deploy/compose.yaml", "config", "--format", "json"))
    volumes = [volume for service in services["services"].values() for volume in service.get("volumes", ())]
    assert [(ROOT / one["source"]).exists() for one in volumes if one["type"] == "bind"] == [True] * 3


def test_the_workflow():
    assert run("actionlint", *ROOT.glob(".github/workflows/*")) == ""


def test_the_systemd_unit(tmp_path):
    unit = tmp_path / "samestream.service"
    text = (ROOT / "deploy/systemd/samestream.service").read_text()
    unit.write_text(text.replace("/opt/samestream/bin/samestream", "/bin/true"))
    assert "samestream" not in attempt("systemd-analyze", "verify", unit).stderr
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


@pytest.mark.parametrize("component", ["beside-app", "beside-model"])
def test_the_lines_in_the_docs(component, tmp_path):
    lines = (ROOT / "docs/kubernetes.md").read_text().partition("```kustomization\n")[2].partition("```")[0]
    shutil.copytree(ROOT / "k8s/components", tmp_path / "samestream/k8s/components")
    folder = shutil.copytree(ROOT / "k8s/examples/vllm", tmp_path / "mine")
    (folder / "model.yaml").write_text((folder / "model.yaml").read_text().replace("Deployment", "StatefulSet"))
    (folder / "kustomization.yaml").write_text("resources: [model.yaml]\n" + lines.replace("beside-app", component))
    pod = by_kind(run("kustomize", "build", folder))["StatefulSet"]["spec"]["template"]["spec"]
    assert proxy_container(pod)["image"] == "registry.example.com/samestream:0.1.0"
