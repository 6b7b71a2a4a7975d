"""A copy of the sample project, and pytest run on it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.proxy import command


class Project:
    def __init__(self, folder):
        self.folder = shutil.copytree(Path(__file__).with_name("sample"), folder / "project")

    def run(self, *words, fresh=False):
        words = ["-q", "-p", "no:cacheprovider", *words]
        if not fresh:
            plugins = ("-p", "samestream", "-p", "asyncio", "-p", "xdist")
            variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
            return command(*plugins, *words, program="pytest", cwd=self.folder, env=variables, timeout=300)
        program = [sys.executable, "-m", "pytest"]
        return subprocess.run([*program, *words], cwd=self.folder, capture_output=True, text=True, timeout=300)

    def passes(self, *words, fresh=False):
        result = self.run(*words, fresh=fresh)
        assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-2000:]
        return result.stdout

    def recordings(self):
        return {path.name: path.read_bytes() for path in self.folder.glob("recordings/*/*")}
