"""A real PostgreSQL on loopback, from conda-forge."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from unittest.mock import patch

import psycopg

from lahar.sandbox.binaries import conda_package
from lahar.sandbox.process import LOOPBACK, Child, free_port

PACKAGE = "postgresql==18.6"
_AS_USER = (
    "import os, sys; os.setgroups([]); os.setgid(int(sys.argv[1])); os.setuid(int(sys.argv[2])); "
    "os.execv(sys.argv[3], sys.argv[3:])"
)


class Postgres:
    def __init__(self, *, durable=False):
        self.port, self.password = free_port(), secrets.token_hex(8)
        self._durable = durable
        self._names = (f"history{number}" for number in count())
        self._server = None

    def __enter__(self):
        # PostgreSQL refuses to run as root, and no other user can read root's own cache.
        is_root, self._as_user = os.geteuid() == 0, []
        with patch.dict(os.environ, {"XDG_CACHE_HOME": "/var/cache"} if is_root else {}):
            self._prefix = conda_package(PACKAGE)
        self._folder = Path(tempfile.mkdtemp(prefix="lahar-postgres-"))
        try:
            if is_root:
                self._leave_root()
            (self._folder / "password").write_text(self.password)
            (self._folder / "password").chmod(0o644)
            flags = ["-Ulahar", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
            command = self._command("initdb", *flags, "--encoding=UTF8", "--locale=C")
            done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def new_database(self):
        """The URL of an empty one."""
        name = next(self._names)
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def start(self):
        flags = [f"--listen_addresses={LOOPBACK}", f"--port={self.port}"]
        flags += ["--unix_socket_directories=", f"--fsync={self._durable}"]
        command = self._command("postgres", *flags)
        self._server = Child(command, self._folder / "log", self._folder)
        deadline = time.monotonic() + 60
        while True:
            try:
                return psycopg.connect(self._url("postgres")).close()
            except psycopg.OperationalError:
                assert self._server.running, self._server.log_tail()
                assert time.monotonic() < deadline, self._server.log_tail()
                time.sleep(0.05)

    def crash(self):
        """End it with no checkpoint, so that it must recover when it starts again."""
        if self._server and self._server.running:
            self._server.process.send_signal(signal.SIGQUIT)
            self._server.process.wait(30)
            self._server.stop()

    def _url(self, name):
        return f"postgresql://lahar:{self.password}@{LOOPBACK}:{self.port}/{name}"

    def _command(self, program, *flags):
        return [*self._as_user, self._prefix / "bin" / program, "-D", self._folder / "data", *flags]

    def _leave_root(self):
        nobody = pwd.getpwnam("nobody")
        os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
        self._as_user = [sys.executable, "-c", _AS_USER, str(nobody.pw_gid), str(nobody.pw_uid)]
