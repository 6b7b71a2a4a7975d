"""Adding the sidecar takes nothing away from a workload."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.deploy.tools import ROOT, attempt, run

HOOK = {"httpGet": {"path": "/idle?after=5s", "port": 7264}}


@pytest.fixture
def parts():
    """The model's Deployment, its Service, and another Deployment."""
    return list(yaml.safe_load_all(Path(__file__).with_name("workload.yaml").read_text()))


@pytest.fixture
def build(tmp_path):
    shutil.copytree(ROOT / "k8s/components", tmp_path / "components")

    def built(parts, *components, tool=("kustomize", "build"), also=(), **more):
        (tmp_path / "workload.yaml").write_text(yaml.safe_dump_all(parts))
        listed = [f"components/{name}" for name in components or ["beside-model"]]
        kustomization = {"resources": ["workload.yaml"], "components": listed} | more
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
        done = attempt(*tool, tmp_path)
        found = {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(done.stdout)}
        return [found[one["kind"], one["metadata"]["name"]] for one in (*parts, *also)] if found else done.stderr

    return built


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


@pytest.mark.parametrize("tool", [("kustomize", "build"), ("kubectl", "kustomize")], ids=" ".join)
def test_only_what_must_change_changes(parts, build, tool, kubeconfig):
    model, service, bystander = built = build(parts, "beside-model", "journal-postgresql", tool=tool)
    run("kubectl", kubeconfig, "apply", "--dry-run=server", "--validate=strict", "-f-", input=yaml.safe_dump_all(built))
    pod = pod_of(model)
    assert {
        "name": "SAMESTREAM_JOURNAL",
        "valueFrom": {"secretKeyRef": {"name": "samestream-journal", "key": "url"}},
    } in pod["initContainers"].pop(0)["env"]
    assert pod["containers"][0]["lifecycle"].pop("preStop") == HOOK
    assert pod["containers"][1].pop("lifecycle") == {"preStop": HOOK}
    assert model["metadata"].pop("labels") == {"samestream": "sidecar"}
    del model["spec"]["template"]["metadata"]["annotations"]["samestream/metrics-port"]
    pod["volumes"] = [volume for volume in pod["volumes"] if not volume["name"].startswith("samestream")]
    parts[1]["spec"]["ports"][1]["targetPort"] = 7263
    assert [model, service, bystander] == parts


@pytest.mark.parametrize(("given", "expected"), [(None, 150), (30, 150), (1000, 1000)])
def test_the_grace_period_is_never_lowered(parts, build, given, expected):
    del pod_of(parts[0])["terminationGracePeriodSeconds"]
    pod_of(parts[0]).update({"terminationGracePeriodSeconds": given} if given else {})
    assert pod_of(build(parts, "beside-app")[0])["terminationGracePeriodSeconds"] == expected


def test_a_bare_pod_gets_the_hook_and_the_annotations(parts, build):
    del pod_of(parts[0])["containers"][0]["lifecycle"], parts[0]["spec"]["template"]["metadata"]["annotations"]
    model = build(parts)[0]
    assert pod_of(model)["containers"][0]["lifecycle"] == {"preStop": HOOK}
    assert model["spec"]["template"]["metadata"]["annotations"]["prometheus.io/port"] == "7264"


def test_a_containers_own_hook_stays(parts, build):
    pod_of(parts[0])["containers"][0]["lifecycle"]["preStop"] = {"exec": {"command": ["sleep", "300"]}}
    assert pod_of(build(parts)[0])["containers"][0] == pod_of(parts[0])["containers"][0]


@pytest.mark.parametrize("count", [2, 8, 9])
def test_the_model_waits_wherever_it_is_in_the_list(parts, build, count):
    containers = pod_of(parts[0])["containers"]
    containers[:] = [{"name": f"c{at}", "image": "i", "lifecycle": None} for at in range(count - 1)] + containers[:1]
    if count > 8:
        assert "a pod may have at most eight containers" in build(parts)
    else:
        hooks = [(one["name"], one["lifecycle"]["preStop"]) for one in pod_of(build(parts)[0])["containers"]]
        assert hooks == [(one["name"], HOOK) for one in containers]


@pytest.mark.parametrize("component", ["beside-app", "beside-model"])
@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize(("own", "given"), [("models", None), ("models", "other"), (None, "other"), (None, None)])
def test_the_pod_finds_its_config_map(parts, build, component, renamed, own, given):
    for part in parts:
        part["metadata"] |= {"namespace": own} if own else {}
    rename = {"target": {"kind": "ConfigMap"}, "patch": "- {op: replace, path: /metadata/name, value: mine}"}
    generator = {"name": "samestream", "literals": ["config.yaml={}"], "options": {"disableNameSuffixHash": True}}
    wanted = {"kind": "ConfigMap", "metadata": {"name": "mine" if renamed else "samestream"}}
    model, *_, config = build(
        parts, component, configMapGenerator=[generator], patches=[rename] * renamed, namespace=given, also=[wanted]
    )
    assert config["metadata"] == wanted["metadata"] | ({"namespace": given or own} if given or own else {})
    assert config.keys() == {"apiVersion", "kind", "metadata", "data"}
    assert model["metadata"].get("namespace") == (given or own)
    assert {"name": "samestream-config", "configMap": wanted["metadata"]} in pod_of(model)["volumes"]


@pytest.mark.parametrize("namespace", [{}, {"namespace": "models"}])
def test_the_pod_monitor_looks_in_the_pods_namespace(parts, build, namespace):
    for part in parts:
        part["metadata"] |= namespace
    plain = yaml.safe_load((ROOT / "k8s/components/pod-monitor/pod-monitor.yaml").read_text())
    monitor = build(parts, "pod-monitor", "beside-model", also=[plain])[-1]
    assert monitor == plain | {"metadata": plain["metadata"] | namespace}


def test_the_proxy_is_never_bypassed_without_a_word(parts, build):
    second = parts[1] | {"metadata": parts[1]["metadata"] | {"name": "second"}}
    assert [one["spec"]["ports"][1]["targetPort"] for one in build([*parts, second])[1::2]] == [7263, 7263]
    del parts[1]["metadata"]["labels"]
    assert "label-the-model's-Service-with-samestream=sidecar" in build(parts)
    assert build(parts, "beside-app")[1] == parts[1]
    parts[0]["metadata"]["labels"] = {"samestream/service": "elsewhere"}
    assert build(parts)[1] == parts[1]


def test_a_labelled_service_needs_a_labelled_workload(parts, build):
    assert "label-exactly-one-Deployment-or-StatefulSet-with-samestream=sidecar" in build(parts[1:])


def test_a_workload_that_kustomize_labels_later(parts, build):
    del parts[2]["spec"]["template"]["metadata"], parts[2]["spec"]["selector"]
    bystander = build(parts, labels=[{"pairs": {"part": "all"}, "includeSelectors": True}])[2]
    assert pod_of(bystander) == pod_of(parts[2]) and bystander.keys() == parts[2].keys()


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ([None], 0),
        (["api", "metrics"], 0),
        (["grpc", "metrics", "http"], 2),
        (["metrics", "api"], None),
        (["metrics"], None),
        (["vllm-metrics", "api"], None),
        (["gcs", "a", "b", "c", "http"], None),
        (["vllm"], 0),
    ],
)
def test_which_port_goes_to_the_proxy(parts, build, names, chosen):
    ports = parts[1]["spec"]["ports"] = [
        {"port": 80 + at} | ({"name": name} if name else {}) for at, name in enumerate(names)
    ]
    if chosen is None:
        assert "the Service's first port may not be the model's API; name the API's port http" in build(parts)
    else:
        assert build(parts)[1]["spec"]["ports"] == [
            one | {"targetPort": 7263} if one is ports[chosen] else one for one in ports
        ]
