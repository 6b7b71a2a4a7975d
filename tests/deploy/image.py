"""The image, built with buildah on a debootstrap base, and run without a container engine."""

import json
import os
import shlex
import shutil
import ssl
from pathlib import Path

from tests.deploy.tools import ROOT, run
from tests.live.servers import once


def _debian(folder):
    run("debootstrap", "--variant=minbase", "--include=python3,python3-venv,ca-certificates", "bookworm", folder)
    # So that pip in the build reaches the same index as pip here.
    trusted, index = "/etc/ssl/certs/ca-certificates.crt", os.environ.get("PIP_INDEX_URL")
    shutil.copy(ssl.get_default_verify_paths().cafile or trusted, folder / trusted[1:])
    (folder / "etc/pip.conf").write_text(f"[global]\ncert={trusted}\n" + f"index-url={index}\n" * bool(index))


class Image:
    def __init__(self, folder):
        def buildah(*words):
            places = ("--root", folder / "root", "--runroot", folder / "run", "--storage-driver", "vfs")
            return run("buildah", *places, *words).strip()

        base = buildah("from", "scratch")
        buildah("add", base, once("debian", _debian), "/")
        buildah("commit", "--rm", base, "base")
        options = "--isolation chroot --format docker --pull-never --build-arg BASE=localhost/base -t samestream"
        buildah("build", *options.split(), "-f", ROOT / "deploy/Dockerfile", ROOT)
        self.config = json.loads(buildah("inspect", "--type", "image", "samestream"))["Docker"]["config"]
        self.root = Path(buildah("mount", buildah("from", "--pull-never", "samestream")))

    def command(self, words, environment, mounts, user=None):
        """What runs `words` on a read-only root with no capabilities. `mounts` maps paths inside to folders."""
        steps = [["mount", "--bind", "-o", "ro", self.root, self.root]]
        for inside, outside in ({"/dev": "/dev", "/proc": "/proc"} | mounts).items():
            (self.root / inside[1:]).mkdir(parents=True, exist_ok=True)
            steps.append(["mount", "--rbind", outside, self.root / inside[1:]])
        variables = [*self.config["Env"], *(f"{name}={value}" for name, value in environment.items())]
        as_user = f"--userspec={user or self.config['User']}"
        steps.append(["exec", "chroot", as_user, self.root, "env", "-i", *variables, *words])
        return "unshare", "--mount", "sh", "-ec", "\n".join(shlex.join(map(str, step)) for step in steps)
