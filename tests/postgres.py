"""A real PostgreSQL server, set up as the official image would be with the compose file."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.processes import free_port

PASSWORD = "never-in-a-log"


@dataclass(frozen=True)
class Postgres:
    port: int
    programs: Path

    def url(self, database):
        return f"postgresql://raamil:{PASSWORD}@127.0.0.1:{self.port}/{database}"


def find_initdb():
    return shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)


@contextmanager
def postgres_server(initdb, script):
    """It has the database ``mlflow``, and whatever ``script`` creates."""
    programs, port = Path(initdb).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as home:
        Path(home, "password").write_text(PASSWORD)
        user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if user:
            shutil.chown(home, user)

        def call(line, *words):
            program, *flags = line.split()
            command = [programs / program, *flags, *words]
            subprocess.run(command, check=True, user=user, cwd=home, stdout=subprocess.DEVNULL)

        call("initdb -D data -U raamil --pwfile password --auth-host scram-sha-256 -E UTF8 -N")
        call("pg_ctl -D data -l log -o", f"-h 127.0.0.1 -p {port} -k {home} -F", "start")
        try:
            call(f"psql -p {port} -U raamil postgres -h", home, "-c", "CREATE DATABASE mlflow", "-c", script)
            yield Postgres(port, programs)
        finally:
            call("pg_ctl -D data -m immediate stop")
