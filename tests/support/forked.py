"""Runs samestream's commands, or pytest, in forks of a process that has imported them.

Importing takes most of a short command's time. Each command still has its own process, files, variables and signals.
"""

import asyncio
import multiprocessing
import os
import signal
import sys

import pytest

from samestream.cli import main

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.support.preloaded"])


def _run(program, words, files, folder, variables):
    for descriptor, path in enumerate(files):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if descriptor else os.O_RDONLY), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    with open(0, closefd=False) as sys.stdin:
        if program == "pytest":
            sys.exit(pytest.main(words))
        main(words, prog_name=program)


class Forked:
    """As much of asyncio's `Process` as the tests use."""

    def __init__(self, words, stdin, stdout, stderr, cwd=None, env=None, program="samestream"):
        files = [str(path) for path in (stdin, stdout, stderr)]
        arguments = (program, list(map(str, words)), files, cwd or os.getcwd(), dict(env or os.environ))
        self._process = _forks.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def join(self, timeout):
        self._process.join(timeout)
        if self.returncode is None:
            self.kill()
            raise TimeoutError(f"the command did not end within {timeout} s")

    async def wait(self):
        while self.returncode is None:
            await asyncio.sleep(0.01)
        return self.returncode
