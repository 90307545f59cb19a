"""A WebSocket echo: `serve ADDRESS CERTIFICATE KEY`, or `whole|fragments TARGET`."""

import ssl
import sys

from websockets.sync import client, server


def echo(socket: server.ServerConnection) -> None:
    for message in socket:
        print(message)
        socket.send(message)


def serve(address: str, certificate: str, key: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with server.serve(echo, address, 8443, ssl=context) as listener:
        print("ready")
        listener.serve_forever()


def talk(mode: str, target: str) -> None:
    with client.connect(f"wss://{target}/") as socket:
        for word in sys.stdin.read().splitlines():
            pieces = [word[at : at + 3] for at in range(0, len(word), 3)]
            socket.send(pieces if mode == "fragments" else word)
            print(socket.recv())


if sys.argv[1] == "serve":
    serve(*sys.argv[2:])
else:
    talk(*sys.argv[1:])
