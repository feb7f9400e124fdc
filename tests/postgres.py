"""A PostgreSQL server of its own, on loopback, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

PASSWORD = "quince-7-marmalade"
PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))


@contextmanager
def server():
    """Gives the URI. The server will not run as root, so root starts it as `nobody`."""
    user = "nobody" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [Path(PROGRAMS).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)
        run("initdb", "-NU", "ada", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8")
        run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"postgresql://ada:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-w", "-m", "immediate")
