"""A real kube-apiserver, without nodes."""

import contextlib
import json
import subprocess

import pytest
import trustme

from tests.deploy.tools import attempt, program, run
from tests.live.servers import free_port, wait_until

STAND_INS = {
    "PodMonitor": "monitoring.coreos.com",
    "PrometheusRule": "monitoring.coreos.com",
    "HTTPRoute": "gateway.networking.k8s.io",
}


def stand_in(kind, group):
    """A stand-in for a definition of the Prometheus Operator or the Gateway API, which takes any `spec`."""
    schema = {"type": "object", "properties": {"spec": {"x-kubernetes-preserve-unknown-fields": True}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    }


@pytest.fixture(scope="session")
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
        for kind, group in STAND_INS.items():
            run("kubectl", flags, "apply", "-f-", input=json.dumps(stand_in(kind, group)))
        run("kubectl", flags, "wait", "--for=condition=Established", "crd", "--all")
        yield flags
