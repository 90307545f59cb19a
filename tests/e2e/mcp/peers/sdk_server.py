"""The official SDK's server over HTTPS, in each of its forms: /mcp, /json and /sse.

Usage: sdk_server.py ADDRESS. It reads cert.pem and key.pem, and prints each tool that it runs.
"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.applications import Starlette


def server() -> MCPServer:
    notes = MCPServer("notes")

    @notes.tool()
    def echo(text: str) -> str:
        print("ran echo", flush=True)
        return text

    @notes.tool()
    def delete_all() -> str:
        print("ran delete_all", flush=True)
        return "deleted"

    return notes


address = sys.argv[1]
streaming, plain = server(), server()
apps = [
    streaming.streamable_http_app(host=address),
    plain.streamable_http_app(
        host=address, streamable_http_path="/json", json_response=True
    ),
    server().sse_app(host=address),
]


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[None]:
    async with streaming.session_manager.run(), plain.session_manager.run():
        yield


uvicorn.run(
    Starlette(
        routes=[route for app in apps for route in app.routes], lifespan=lifespan
    ),
    host=address,
    port=443,
    ssl_certfile="cert.pem",
    ssl_keyfile="key.pem",
    log_level="warning",
)
