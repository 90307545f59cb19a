"""Uses sockets of its own in each way that the socket guard has a hand in, and prints the results."""

import array
import ctypes
import errno
import os
import signal
import socket
import struct
import sys
import threading
from socket import AF_INET, AF_NETLINK, AF_UNIX, SOCK_DGRAM, SOCK_RAW


def show(name, action):
    try:
        print(name, action())
    except OSError as error:
        print(name, errno.errorcode[error.errno])


def bound(address, family=AF_UNIX):
    new = socket.socket(family, SOCK_DGRAM)
    new.bind(address)
    return new


def stream(path):
    with socket.create_server(path, family=AF_UNIX) as server:
        client = socket.socket(AF_UNIX)
        client.connect(path)
        reader, writer = os.pipe()
        socket.send_fds(client, [b"x"], [writer])
        os.write(socket.recv_fds(server.accept()[0], 1, 1)[1][0], b"through")
        return client.getpeername(), os.read(reader, 9)


def datagrams(path):
    server, client = bound(path + "-server"), bound(path + "-client")
    client.sendto(b"one", path + "-server")
    client.sendmsg([b"t", b"", b"wo"], [], 0, path + "-server")
    first, second = server.recvfrom(9), server.recvfrom(9)
    server.sendto(b"back", first[1])
    client.connect(path + "-server")
    client.send(b"three")
    return first, second, client.recv(9), server.recv(9)


def more_than_fits():
    data, got = os.urandom(3 << 20), []
    ours, theirs = socket.socketpair()
    reader = threading.Thread(target=lambda: got.append(theirs.makefile("rb").read()))
    reader.start()
    sent = ours.sendmsg([data[:7], data[7:]])
    ours.close()
    reader.join()
    return sent, got == [data]


def full(flags, seconds=0):
    ours, _theirs = socket.socketpair(type=SOCK_DGRAM)
    ours.setsockopt(
        socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, int(seconds * 1e6))
    )
    while True:
        ours.sendmsg([b"x" * 9000], [], flags)


def interrupted():
    def stop(*_):
        raise OSError(errno.EINTR, "")

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    full(0)


def several():
    server, client = (
        bound(("127.0.0.1", 0), AF_INET),
        socket.socket(AF_INET, SOCK_DGRAM),
    )
    client.connect(server.getsockname())
    data = array.array("B", b"abcde")
    parts = array.array("Q", [data.buffer_info()[0], 2, data.buffer_info()[0] + 2, 3])
    at = parts.buffer_info()[0]
    headers = array.array(
        "Q", [word for i in (0, 16) for word in (0, 0, at + i, 1, 0, 0, 0, 0)]
    )
    pointer = ctypes.c_void_p(headers.buffer_info()[0])
    count = ctypes.CDLL(None).sendmmsg(client.fileno(), pointer, 2, 0)
    return count, headers[7], headers[15], server.recv(9), server.recv(9)


def tcp():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        client.sendmsg([b"hello"])
        return server.accept()[0].recv(9)


def add_address():
    """It takes a capability that the command lacks, and the supervisor has."""
    route = socket.socket(AF_NETLINK, SOCK_RAW)
    body = struct.pack("BBBBIHH4B", AF_INET, 32, 0, 0, 1, 8, 2, 127, 0, 0, 9)
    route.sendto(struct.pack("IHHII", 16 + len(body), 20, 0x405, 1, 0) + body, (0, 0))
    return struct.unpack_from("i", route.recv(999), 16)[0]


def closed():
    ours = socket.socketpair()[0]
    ours.sendmsg([b"x"])


if sys.argv[1] == "threads":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
for path in "/tmp/own", "own", "\0own":
    show("stream", lambda path=path: stream(path))
    show("datagrams", lambda path=path: datagrams(path))
for path in "own", "missing", sys.argv[0]:
    show("no server", lambda path=path: socket.socket(AF_UNIX).connect(path))
show("more than fits", more_than_fits)
show("full", lambda: full(socket.MSG_DONTWAIT))
show("timeout", lambda: full(0, 0.05))
show("interrupted", interrupted)
show("several", several)
show("tcp", tcp)
show("netlink", add_address)
show("closed", closed)
show("bad descriptor", lambda: socket.send_fds(socket.socketpair()[0], [b"x"], [999]))
