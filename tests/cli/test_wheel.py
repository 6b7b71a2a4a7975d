import os
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support.proxy import fresh_command


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    assert (tmp_path / "site/samestream/rules/dialects/vllm.yaml").exists()
    result = fresh_command("demo", "--once", cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert "finish=tool_calls" in result.stdout, result.stderr
