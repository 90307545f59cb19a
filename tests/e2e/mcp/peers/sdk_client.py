"""Drives an MCP server with the official SDK, and prints what it sees as JSON lines.

Usage: sdk_client.py CALLS MODE (URL | COMMAND...), where CALLS is a JSON list of
[tool, arguments]. The first line has the tools' names, and each further one a result.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client


async def roots(context: Any) -> types.ListRootsResult:
    return types.ListRootsResult.model_validate(
        {"roots": [{"uri": Path.home().as_uri()}]}
    )


def transport(words: list[str]) -> Any:
    if words[0].endswith("/sse"):
        return sse_client(words[0])
    if words[0].startswith("http"):
        return words[0]
    return StdioServerParameters(command=words[0], args=words[1:], env=dict(os.environ))


async def main() -> None:
    calls, mode, *server = sys.argv[1:]
    async with Client(
        transport(server), mode=mode, list_roots_callback=roots
    ) as client:
        print(json.dumps([tool.name for tool in (await client.list_tools()).tools]))
        for tool, arguments in json.loads(calls):
            result = await client.call_tool(tool, arguments)
            print(result.model_dump_json(by_alias=True), flush=True)


asyncio.run(main())
