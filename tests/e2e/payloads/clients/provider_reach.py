"""Asks a model provider, with its official SDK, to reach the host that is the first argument.

Prints a line for each further argument, which names a case of one provider: `sent`, or egressd's refusal.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

HOST = sys.argv[1]
URL = f"https://{HOST}/x"
PROVIDER = sys.argv[2].split("-")[0]

# Each SDK takes seconds to import.
if PROVIDER == "anthropic":
    import anthropic

    claude = anthropic.Anthropic(api_key="none", max_retries=0)
elif PROVIDER == "openai":
    import openai

    gpt = openai.OpenAI(api_key="none", max_retries=0)
else:
    from google import genai
    from google.genai import types

    gemini = genai.Client(api_key="none")


def messages(content: Any = "hi", **more: Any) -> None:
    turn = {"role": "user", "content": content}
    claude.beta.messages.create(model="m", max_tokens=9, messages=[turn], **more)


def responses(content: Any = "hi", **more: Any) -> None:
    gpt.responses.create(
        model="m", input=[{"role": "user", "content": content}], **more
    )


def generate(contents: Any = "hi", tool: Any = None) -> None:
    config = types.GenerateContentConfig(tools=[tool]) if tool else None
    gemini.models.generate_content(model="m", contents=contents, config=config)


def socket(**more: Any) -> None:
    with gpt.responses.connect() as connection:
        connection.response.create(model="m", input="hi", **more)
        connection.recv()


def batch() -> None:
    line = {"custom_id": "1", "url": "/v1/responses", "body": {"tools": [MCP]}}
    gpt.files.create(file=("b.jsonl", json.dumps(line).encode()), purpose="batch")


MCP = {"type": "mcp", "server_label": "s", "server_url": URL}
IMAGE = {"type": "image", "source": {"type": "url", "url": URL}}
FETCH = {"type": "web_fetch_20250910", "name": "web_fetch"}
NETWORK = {"type": "allowlist", "allowed_domains": [HOST]}
SHELL = {"type": "container_auto", "network_policy": NETWORK}
CHAT_IMAGE = {"type": "image_url", "image_url": {"url": URL}}

CASES: dict[str, Callable[[], object]] = {
    "anthropic-image": lambda: messages([IMAGE]),
    "anthropic-large": lambda: messages(
        [{"type": "text", "text": "a b " * 1_500_000}, IMAGE]
    ),
    "anthropic-document": lambda: messages([{**IMAGE, "type": "document"}]),
    "anthropic-mcp": lambda: messages(
        mcp_servers=[{"type": "url", "name": "s", "url": URL}]
    ),
    "anthropic-fetch-domain": lambda: messages(
        tools=[{**FETCH, "allowed_domains": [HOST]}]
    ),
    "anthropic-fetch": lambda: messages(tools=[FETCH]),
    "anthropic-search": lambda: messages(
        tools=[{"type": "web_search_20250305", "name": "web_search"}]
    ),
    "openai-image": lambda: responses([{"type": "input_image", "image_url": URL}]),
    "openai-file": lambda: responses([{"type": "input_file", "file_url": URL}]),
    "openai-chat-image": lambda: gpt.chat.completions.create(
        model="m", messages=[{"role": "user", "content": [CHAT_IMAGE]}]
    ),
    "openai-mcp": lambda: responses(tools=[MCP]),
    "openai-shell": lambda: responses(tools=[{"type": "shell", "environment": SHELL}]),
    "openai-batch": batch,
    "openai-socket": lambda: socket(tools=[MCP]),
    "openai-search": lambda: responses(tools=[{"type": "web_search"}]),
    "gemini-file": lambda: generate(
        types.Part.from_uri(file_uri=URL, mime_type="image/png")
    ),
    "gemini-mcp": lambda: generate(
        tool=types.Tool(
            mcp_servers=[{"name": "s", "streamable_http_transport": {"url": URL}}]
        )
    ),
    "gemini-interaction": lambda: gemini.interactions.create(
        model="m", input=[{"type": "image", "uri": URL}]
    ),
    "gemini-fetch": lambda: generate(tool=types.Tool(url_context=types.UrlContext())),
    "gemini-search": lambda: generate(
        tool=types.Tool(google_search=types.GoogleSearch())
    ),
}

for case in sys.argv[2:]:
    try:
        CASES[case]()
        print(case, "sent")
    except Exception as error:  # noqa: BLE001 - each SDK has errors of its own
        print(case, " ".join(str(error).split()))
