"""Uses what asyncio and multiprocessing need: sockets, semaphores and shared memory."""

import asyncio
import multiprocessing
import sys
import tempfile
import urllib.request
from multiprocessing import shared_memory


def fetch(host: str) -> str:
    with urllib.request.urlopen(f"https://{host}/pool") as response:
        return response.read().decode()


async def fetch_directly(host: str) -> str:
    reader, writer = await asyncio.open_connection(host, 443, ssl=True)
    writer.write(f"GET /asyncio HTTP/1.1\r\nHost: {host}\r\n".encode())
    writer.write(b"Connection: close\r\n\r\n")
    return (await reader.read()).decode().partition("\r\n\r\n")[2]


async def through_own_unix_socket() -> str:
    def greet(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(b"own socket")
        writer.close()

    with tempfile.TemporaryDirectory() as folder:
        async with await asyncio.start_unix_server(greet, f"{folder}/socket"):
            reader, _writer = await asyncio.open_unix_connection(f"{folder}/socket")
            return (await reader.read()).decode()


async def with_asyncio(host: str) -> list[str]:
    return list(await asyncio.gather(fetch_directly(host), through_own_unix_socket()))


def main(host: str) -> None:
    print(*asyncio.run(with_asyncio(host)), sep="\n")
    for method in ("fork", "forkserver", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(pool.apply(fetch, [host]))
    with multiprocessing.Manager() as manager:
        print(manager.list(["own manager"])[0])
    memory = shared_memory.SharedMemory(create=True, size=4096)
    print(memory.size)
    memory.close()
    memory.unlink()


if __name__ == "__main__":
    main(sys.argv[1])
