"""What is rendered, as a real kube-apiserver judges it."""

import functools
import json
import shutil
import subprocess

import pytest
import yaml

from samestream.config.load import load_setup
from tests.deploy.tools import EXAMPLES, RENDERINGS, ROOT, attempt, by_kind, program, proxy_container, rendered, run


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


def test_a_failed_check_stops_an_upgrade_before_anything_changes(kubeconfig):
    kubectl = restricted(kubeconfig, "release")
    words = (
        kubeconfig,
        "-n",
        "release",
        "gateway",
        ROOT / "k8s/chart",
        "-f",
        ROOT / "k8s/examples/gateway-values.yaml",
    )

    def helm(verb, outcome, *more):
        """There is no node to run the check, so the test reports its outcome."""
        command, job = [program("helm"), verb, *words, *more, "--timeout", "60s"], "job/gateway-samestream-check"
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            assert kubectl("wait", "--for=create", job, "--timeout=60s").returncode == 0
            now, steps = "2026-01-01T00:00:00Z", {"Complete": "SuccessCriteriaMet", "Failed": "FailureTarget"}
            status = {"startTime": now} | ({"completionTime": now} if outcome == "Complete" else {})
            status["conditions"] = [{"type": one, "status": "True"} for one in (steps[outcome], outcome)]
            patched = kubectl(
                "patch", job, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
            )
            assert patched.returncode == 0, patched.stderr
            return process.stdout.read()

    def state():
        return kubectl("get", "deployment,configmap", "gateway-samestream", "-o", "yaml").stdout

    assert "http://gateway-samestream.release:7263/v1" in helm("install", "Complete")
    assert "REVISION: 2" in helm("upgrade", "Complete", "--set", "config.mode=live")
    before = state()
    assert "pre-upgrade hooks failed" in helm("upgrade", "Failed", "--set", "config.mode=wrong")
    assert state() == before and "mode: live" in before


def test_the_usual_values():
    parts = by_kind(rendered("chart-exposed"))
    pod = parts["Deployment"]["spec"]["template"]
    assert pod["metadata"]["labels"] == parts["Service"]["spec"]["selector"] | {"team": "platform"}
    assert pod["spec"]["serviceAccountName"] == parts["ServiceAccount"]["metadata"]["name"]
    assert parts["Service"]["metadata"]["annotations"] == {"owner": "platform"}
    assert parts["Ingress"]["metadata"]["annotations"]["nginx.ingress.kubernetes.io/proxy-buffering"] == "off"
    assert parts["HTTPRoute"]["spec"]["rules"][0]["timeouts"] == {"request": "0s"}
    for spec in (pod["spec"], parts["Job"]["spec"]["template"]["spec"]):
        assert "/etc/extra" in [mount["mountPath"] for mount in proxy_container(spec)["volumeMounts"]]
    assert "metadata" not in parts["Job"]["spec"]["template"]  # so the Service does not select the check's pod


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
        ("ingress.enabled=true,ingress.host=a", "anyone could use the model"),
        ("httpRoute.enabled=true,httpRoute.parentRefs[0].name=a,config.auth.open=true,config.tls.cert=a", "plain HTTP"),
        ("config.mode=offline,journal.type=none", "offline mode needs"),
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
    lines = (ROOT / "docs/guides/sidecar.md").read_text().partition("```kustomization\n")[2].partition("```")[0]
    shutil.copytree(ROOT / "k8s/components", tmp_path / "samestream/k8s/components")
    folder = shutil.copytree(ROOT / "k8s/examples/vllm", tmp_path / "mine")
    (folder / "model.yaml").write_text((folder / "model.yaml").read_text().replace("Deployment", "StatefulSet"))
    (folder / "kustomization.yaml").write_text("resources: [model.yaml]\n" + lines.replace("beside-app", component))
    pod = by_kind(run("kustomize", "build", folder))["StatefulSet"]["spec"]["template"]["spec"]
    assert proxy_container(pod)["image"] == "registry.example.com/samestream:0.1.0"


def test_a_callers_limits_join_its_key(tmp_path, monkeypatch):
    text = by_kind(rendered("chart-gateway"))["ConfigMap"]["data"]["config.yaml"]
    (tmp_path / "config.yaml").write_text(text.replace("/etc/samestream-keys", str(tmp_path)))
    for name in ("chat-app", "evaluations"):
        (tmp_path / name).write_text(f"{name}-key\n")
    monkeypatch.setenv("VLLM_API_KEY", "a")
    keys = load_setup({"config": str(tmp_path / "config.yaml")}).config.auth.keys
    assert {name: (team.key, team.max_concurrency, team.tokens_per_minute) for name, team in keys.items()} == {
        "chat-app": (["chat-app-key"], None, None),
        "evaluations": (["evaluations-key"], 4, 2000000),
    }
