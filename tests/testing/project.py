"""A copy of the sample project, and pytest run on it."""

import shutil
import subprocess
import sys
from pathlib import Path


class Project:
    def __init__(self, folder):
        self.folder = shutil.copytree(Path(__file__).with_name("sample"), folder / "project")

    def run(self, *words):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *words]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=300)

    def passes(self, *words):
        result = self.run(*words)
        assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-2000:]
        return result.stdout

    def recordings(self):
        return {path.name: path.read_bytes() for path in self.folder.glob("recordings/*/*")}
