"""The sample project is recorded from a real server, and then runs without one."""

import shutil

from tests.testing.project import Project


def test_the_sample_project(live, tmp_path):
    live.only("llama-server")
    shutil.rmtree((project := Project(tmp_path)).folder / "recordings")
    project.passes("--samestream-record", live.direct)
    recorded = project.recordings()
    for words in ([], ["-k", "tool_loop or together"], ["-n", "2"]):
        project.passes(*words)
        project.passes(*words, "--samestream-record", live.direct)
    assert project.recordings() == recorded and len(recorded) == 7
