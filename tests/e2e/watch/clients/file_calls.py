"""Uses the system calls that ordinary programs rely on, in the current folder."""

import fcntl
import mmap
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

LOCK = "import fcntl, sys; getattr(fcntl, sys.argv[1])(open('lock', 'w'), 6)"
INSERT = """
import sqlite3
db = sqlite3.connect('data.db', timeout=50)
for number in range(50):
    with db:
        db.execute('insert into numbers values (?)', (number,))
"""


def shared_mapping() -> None:
    with Path("mapped").open("w+b") as file:
        os.posix_fallocate(file.fileno(), 0, 1 << 20)
        with mmap.mmap(file.fileno(), 0) as pages:
            if os.fork() == 0:
                pages[500_000:500_005] = b"child"
                os._exit(0)
            os.wait()
            assert pages[500_000:500_005] == b"child"
            pages[:6] = b"parent"


def locks() -> None:
    for call in (fcntl.flock, fcntl.lockf):
        other = [sys.executable, "-c", LOCK, call.__name__]
        with Path("lock").open("w") as file:
            call(file, fcntl.LOCK_EX)
            assert (
                subprocess.run(other, capture_output=True, check=False).returncode != 0
            )
        subprocess.run(other, check=True)


def database() -> None:
    db = sqlite3.connect("data.db")
    db.executescript("pragma journal_mode = wal; create table numbers (n)")
    writers = [subprocess.Popen([sys.executable, "-c", INSERT]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert db.execute("select count(*) from numbers").fetchone() == (150,)
    db.close()


def attributes() -> None:
    noted = Path("noted")
    noted.touch()
    os.setxattr(noted, "user.note", b"kept")
    os.setxattr(noted, "user.other", b"")
    os.removexattr(noted, "user.other")
    assert os.listxattr(noted) == ["user.note"]
    assert os.getxattr(noted, "user.note") == b"kept"
    os.utime(noted, ns=(1, -1_500_000_000))
    assert noted.stat().st_mtime_ns == -1_500_000_000


def deleted_files() -> None:
    with tempfile.TemporaryFile(dir=".") as file:
        file.write(b"still here")
        file.flush()
        os.fchmod(file.fileno(), 0o640)
        assert os.fstat(file.fileno()).st_nlink == 0
        assert Path(f"/proc/self/fd/{file.fileno()}").read_bytes() == b"still here"


def sockets() -> None:
    with (
        socket.socket(socket.AF_UNIX) as server,
        socket.socket(socket.AF_UNIX) as client,
    ):
        server.bind("socket")
        server.listen()
        client.connect("socket")
        client.send(b"x")
        assert server.accept()[0].recv(1) == b"x"


for check in (shared_mapping, locks, database, attributes, deleted_files, sockets):
    check()
