"""A bidirectional gRPC echo: `serve ADDRESS CERTIFICATE KEY`, or `plain|gzip TARGET`."""

import queue
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def encode(text: str) -> bytes:
    """A protobuf message whose field 1 is a string of less than 128 bytes."""
    return bytes([0x0A, len(text)]) + text.encode()


def decode(message: bytes) -> str:
    assert message[:2] == bytes([0x0A, len(message) - 2])
    return message[2:].decode()


def echo(words: Iterator[str], _context: grpc.ServicerContext) -> Iterator[str]:
    for word in words:
        print(word)
        yield word


def serve(address: str, certificate: str, key: str) -> None:
    handler = grpc.stream_stream_rpc_method_handler(echo, decode, encode)
    service = grpc.method_handlers_generic_handler("test.Echo", {"Talk": handler})
    server = grpc.server(ThreadPoolExecutor(4), [service])
    pair = (Path(key).read_bytes(), Path(certificate).read_bytes())
    server.add_secure_port(f"{address}:8443", grpc.ssl_server_credentials([pair]))
    server.start()
    print("ready")
    server.wait_for_termination()


def talk(mode: str, target: str) -> None:
    compression = grpc.Compression.Gzip if mode == "gzip" else None
    credentials = grpc.ssl_channel_credentials()
    with grpc.secure_channel(target, credentials, compression=compression) as channel:
        outgoing: queue.Queue[str | None] = queue.Queue()
        call = channel.stream_stream("/test.Echo/Talk", encode, decode)
        echoes = call(iter(outgoing.get, None))
        for word in sys.stdin.read().splitlines():
            outgoing.put(word)
            print(next(echoes))
        outgoing.put(None)
        assert not list(echoes)
        assert echoes.code() == grpc.StatusCode.OK


if sys.argv[1] == "serve":
    serve(*sys.argv[2:])
else:
    talk(*sys.argv[1:])
