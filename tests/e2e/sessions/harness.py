"""Drives a session as a harness would. Usage: harness.py work|resume ADDRESS TOKEN SECRET"""

import hashlib
import io
import json
import os
import sys
from contextlib import contextmanager

import httpx
from client import AuthenticatedClient
from client.api.files import get_file, put_file, session_diff, session_undo
from client.api.sessions import create_session, exec_, get_session, publish_port
from client.models import ExecRequest, NewSession, PortRequest, UndoRequest
from client.types import File
from websockets.sync.client import connect

phase, address, token, secret = sys.argv[1:]
api = AuthenticatedClient(f"http://{address}", token, timeout=httpx.Timeout(120))
ID = "job"


def run(script):
    done = exec_.sync(
        ID, client=api, body=ExecRequest(command="sh", args=["-c", script])
    )
    assert done.result.exit_code == 0, done
    return done


def upload(path, payload):
    assert (
        put_file.sync_detailed(ID, path, client=api, body=File(payload)).status_code
        == 204
    )


def download(path):
    return get_file.sync(ID, path, client=api).payload.read()


@contextmanager
def terminal(**start):
    url = f"ws://{address}/api/v1/sessions/{ID}/pty"
    with connect(url, additional_headers={"X-API-Key": token}) as socket:
        socket.send(json.dumps({"type": "start", **start}))
        yield socket


def read_until(socket, wanted):
    seen = b""
    while wanted not in seen:
        seen += socket.recv(timeout=60)
    return seen


def last_message(socket):
    return next(json.loads(message) for message in socket if isinstance(message, str))


def serve_and_call():
    upload("site/index.html", io.BytesIO(b"first\n"))
    run("cd site; python3 -m http.server 8000 &")
    call = "curl -s --retry 20 --retry-all-errors --retry-delay 1 localhost:8000"
    assert run(call).result.stdout == "first\n"
    port = publish_port.sync(ID, client=api, body=PortRequest(port=8000)).host_port
    assert httpx.get(f"http://127.0.0.1:{port}").text == "first\n"


def use_the_terminal():
    with terminal(command="vi", args=["site/index.html"], rows=20, cols=60) as vim:
        read_until(vim, b"first")
        vim.send(b"osecond\x1b")
        vim.send(b":wq\r")
        assert last_message(vim)["exit_code"] == 0
    assert run("curl -s localhost:8000").result.stdout == "first\nsecond\n"

    upload("key", io.BytesIO(secret.encode()))
    script = "cat key; echo; stty size; read line; stty size; sleep 600"
    with terminal(command="sh", args=["-c", script], rows=20, cols=60) as shell:
        seen = read_until(shell, b"20 60")
        assert b"[REDACTED:" in seen and secret.encode() not in seen, seen
        shell.send(json.dumps({"type": "resize", "rows": 30, "cols": 90}))
        shell.send(b"\r")
        read_until(shell, b"30 90")
        shell.send(json.dumps({"type": "signal", "name": "SIGTERM"}))
        assert last_message(shell)["exit_code"] == 143
    with terminal(command="bash", args=["--norc"]) as shell:
        shell.send(b"sh -c 'echo sleep$((1+1)); exec sleep 600'\r")
        read_until(shell, b"sleep2")
        shell.send(json.dumps({"type": "signal", "name": "SIGINT"}))
        shell.send(b"exit\r")
        assert last_message(shell)["exit_code"] == 130
    with terminal(command="no-such-program") as missing:
        assert last_message(missing)["type"] == "error"


def move_a_gigabyte():
    block, sent, received = os.urandom(1 << 20), hashlib.sha1(), hashlib.sha1()

    def blocks():
        for number in range(1024):
            piece = number.to_bytes(4, "big") + block[4:]
            sent.update(piece)
            yield piece

    upload("node_modules/large", blocks())
    url = f"/api/v1/sessions/{ID}/files/node_modules/large"
    with api.get_httpx_client().stream("GET", url) as response:
        for piece in response.iter_raw():
            received.update(piece)
    assert sent.digest() == received.digest()
    run("rm -r node_modules")


def undo_a_change():
    mistake = run("rm -r site").command_id
    changed = session_diff.sync(ID, client=api, from_command=mistake)
    assert [(file.path, file.change) for file in changed] == [
        ("site/index.html", "deleted")
    ]
    session_undo.sync(ID, client=api, body=UndoRequest(from_command=mistake))
    assert download("site/index.html") == b"first\nsecond\n"


if phase == "work":
    create_session.sync(
        client=api, body=NewSession(id=ID, workspace="job", create=True)
    )
    serve_and_call()
    use_the_terminal()
    move_a_gigabyte()
    undo_a_change()
else:
    assert "restarted" in get_session.sync(ID, client=api).processes_ended.reason
    assert run("cat /workspace/site/index.html").result.stdout == "first\nsecond\n"
    run("! curl -s localhost:8000")
print("done")
