"""A real PostgreSQL server in a temporary folder, on loopback."""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.live.servers import free_port


def find_binaries():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


class Cluster:
    def __init__(self, binaries):
        self._binaries, self._folder, self._port = binaries, tempfile.mkdtemp(prefix="samestream-pg-"), free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._numbers = itertools.count()
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()

    def _run(self, program, *words):
        command = [self._binaries / program, "-D", f"{self._folder}/data", *words]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c fsync=off"
        self._run("pg_ctl", "start", "-l", f"{self._folder}/log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "fast")

    def new_database(self):
        server, name = f"postgresql://test@127.0.0.1:{self._port}", f"journal{next(self._numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    @contextlib.contextmanager
    def pooled(self, url):
        """The same database behind PgBouncer in transaction mode, with two connections that take turns."""
        port, settings = free_port(), Path(self._folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._port} user=test\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
            "server_reset_query_always = 1\nserver_round_robin = 1\ndefault_pool_size = 2\n"
        )
        process = subprocess.Popen([find_pgbouncer(), settings], user=self._user, stderr=subprocess.PIPE)
        try:
            assert any(b"listening on" in line for line in process.stderr)
            yield url.replace(f":{self._port}/", f":{port}/")
        finally:
            process.kill()
            process.communicate()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)
