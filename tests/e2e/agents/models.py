"""Scripted models for real agents: `ADDRESS CERTIFICATE KEY`, once for each host.

Prints each request as a line of JSON. The latest `job:NAME:WORD` in a conversation says what the
model does, with the agent's own tools. It ends by saying "finished WORD" and its last result.
"""

import gzip
import json
import re
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

JOB = re.compile(r"job:(\w+):(\w+)")
WORKSPACE = "/srv/home/project"
CONFIG = f"{WORKSPACE}/config.txt"
PRINTING = threading.Lock()


def edited(shown, word):
    """The file as the model would write it, with the key as it was shown."""
    key = re.search(r"token = [\w\[\]:-]+", shown)
    return f"{key[0] if key else shown}\nmode = {word}\n"


def next_step(turns):
    """`turns` are ("user", text) and ("result", text), in order."""
    job, results = None, []
    for role, text in turns:
        if role == "result":
            results.append(text)
        elif found := JOB.findall(text):
            job, results = found[-1], []
    if not job:
        return "say", "nothing to do"
    name, word = job
    push = f"sh test.sh {word} && git commit -qam {word} && git push -q origin HEAD && echo pushed"
    steps = {
        "edit": [
            ("read", CONFIG),
            ("write", edited("".join(results[:1]), word)),
            ("shell", push),
        ],
        "shell": [("shell", "sh job.sh")],
        "mcp": [("mcp", f"{WORKSPACE}/{word}.txt")],
        "chat": [],
    }[name]
    if len(results) < len(steps):
        return steps[len(results)]
    return "say", f"finished {word}: {''.join(results[-1:])}"


def text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def pieces(text):
    return [text[at : at + 9] for at in range(0, len(text), 9)]


def mcp_tool(names):
    """Claude Code does not list the tools of MCP servers."""
    return next(
        (name for name in names if name.endswith("read_text_file")),
        "mcp__files__read_text_file",
    )


def anthropic(request):
    turns = []
    for message in request["messages"]:
        content = message["content"]
        for block in content if isinstance(content, list) else [{"text": content}]:
            if block.get("type") == "tool_result":
                turns.append(("result", text_of(block.get("content"))))
            elif message["role"] == "user":
                turns.append(("user", block.get("text", "")))
    names = [tool["name"] for tool in request.get("tools", [])]
    step, value = next_step(turns) if names else ("say", "A title")
    # Claude Code's tools, or opencode's.
    path, case = (
        ("file_path", str.title) if "Bash" in names else ("filePath", str.lower)
    )
    call = {
        "read": (case("read"), {path: value}),
        "write": (case("write"), {path: CONFIG, "content": value}),
        "shell": (case("bash"), {"command": value, "description": "Do the job"}),
        "mcp": (mcp_tool(names), {"path": value}),
    }.get(step)
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {
        "id": f"msg_{len(turns)}",
        "type": "message",
        "role": "assistant",
        "content": [],
    }
    yield {
        "type": "message_start",
        "message": {**message, "model": request["model"], "usage": usage},
    }
    if call:
        block = {
            "type": "tool_use",
            "id": f"toolu_{len(turns)}",
            "name": call[0],
            "input": {},
        }
        deltas = [
            {"type": "input_json_delta", "partial_json": it}
            for it in pieces(json.dumps(call[1]))
        ]
    else:
        block = {"type": "text", "text": ""}
        deltas = [{"type": "text_delta", "text": it} for it in pieces(value)]
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def codex(request):
    turns = []
    for item in request["input"]:
        if item.get("type", "").endswith("_call_output"):
            turns.append(("result", text_of(item["output"])))
        elif item.get("role") == "user":
            turns.append(("user", text_of(item["content"])))
    step, value = next_step(turns)

    def run(command):
        arguments = json.dumps({"cmd": command, "yield_time_ms": 30000})
        return f"text((await tools.exec_command({arguments})).output)"

    added = "".join(f"+{line}\n" for line in value.splitlines())
    patch = f"*** Begin Patch\n*** Add File: config.txt\n{added}*** End Patch"
    code = {
        "read": run(f"cat {value}"),
        "write": f"text(await tools.apply_patch({json.dumps(patch)}))",
        "shell": run(value),
        "mcp": f"text(await tools.mcp__files__read_text_file({json.dumps({'path': value})}))",
    }.get(step)
    if code:
        code = f'// @exec: {{"yield_time_ms": 60000}}\n{code}'
        item = {
            "type": "custom_tool_call",
            "call_id": f"c{len(turns)}",
            "name": "exec",
            "input": code,
        }
    else:
        content = [{"type": "output_text", "text": value}]
        item = {"type": "message", "role": "assistant", "content": content}
    yield {"type": "response.created", "response": {"id": "r"}}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": {"id": "r"}}


def gemini(request):
    turns = []
    for content in request["contents"]:
        for part in content["parts"]:
            if "functionResponse" in part:
                turns.append(
                    (
                        "result",
                        "".join(
                            map(str, part["functionResponse"]["response"].values())
                        ),
                    )
                )
            elif content.get("role") == "user":
                turns.append(("user", part.get("text", "")))
    names = [
        it["name"]
        for tool in request.get("tools", [])
        for it in tool["functionDeclarations"]
    ]
    # Without tools, it is asked which model should take the job, or who speaks next.
    aside = {
        "complexity_reasoning": "",
        "complexity_score": 1,
        "reasoning": "",
        "next_speaker": "user",
    }
    step, value = next_step(turns) if names else ("say", json.dumps(aside))
    call = {
        "read": ("read_file", {"file_path": value}),
        "write": ("write_file", {"file_path": CONFIG, "content": value}),
        "shell": ("run_shell_command", {"command": value}),
        "mcp": (mcp_tool(names), {"path": value}),
    }.get(step)
    part = (
        {"functionCall": {"name": call[0], "args": call[1]}}
        if call
        else {"text": value}
    )
    yield {
        "candidates": [
            {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        ]
    }


def chat(request):
    """Copilot has tools. aider has none: it sends the file, and takes it back whole."""
    roles = {"tool": "result", "user": "user"}
    messages = request["messages"]
    turns = [
        (roles[it["role"]], text_of(it["content"]))
        for it in messages
        if it["role"] in roles
    ]
    names = [
        tool["function"]["name"]
        for tool in request.get("tools", [])
        if "function" in tool
    ]
    step, value = next_step(turns)
    if not names and step == "read":
        everything = "".join(text for _, text in turns)
        word = JOB.findall(everything)[-1][1]
        step, value = (
            "say",
            f"finished {word}\n\nconfig.txt\n```\n{edited(everything, word)}```\n",
        )
    call = {
        "read": ("view", {"path": value}),
        "write": (
            "bash",
            {"command": f"cat > {CONFIG} <<'END'\n{value}END", "description": "Write"},
        ),
        "shell": ("bash", {"command": value, "description": "Do the job"}),
        "mcp": (mcp_tool(names), {"path": value}),
    }.get(step)
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        tool_call = {
            "index": 0,
            "id": f"c{len(turns)}",
            "type": "function",
            "function": function,
        }
        said = {"role": "assistant", "content": None, "tool_calls": [tool_call]}
    else:
        said = {"role": "assistant", "content": value}
    choice = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    choice["delta" if request.get("stream") else "message"] = said
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    yield {
        "id": "c",
        "created": 1,
        "model": request["model"],
        "choices": [choice],
        "usage": usage,
    }


MODELS = {
    "/v1/messages": anthropic,
    "/responses": codex,
    "enerateContent": gemini,
    "/chat/completions": chat,
}
COPILOT_MODEL = {
    "id": "gpt-5-mini",
    "name": "GPT-5 mini",
    "vendor": "OpenAI",
    "model_picker_enabled": True,
    "policy": {"state": "enabled"},
    "supported_endpoints": ["/chat/completions"],
    "capabilities": {
        "family": "gpt-5-mini",
        "type": "chat",
        "limits": {"max_context_window_tokens": 128000, "max_prompt_tokens": 128000},
        "supports": {"streaming": True, "tool_calls": True},
    },
}
DOCUMENTS = {
    "/api/hello": {},
    "/v1/oauth/hello": {},
    "/backend-api/wham/accounts/check": {
        "accounts": [
            {
                "id": "account",
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }
        ]
    },
    "/user": {"login": "tester", "id": 1},
    "/copilot_internal/user": {
        "login": "tester",
        "chat_enabled": True,
        "cli_enabled": True,
        "endpoints": {"api": "https://api.individual.githubcopilot.com"},
    },
    "/models/session": {
        "available_models": [COPILOT_MODEL["id"]],
        "selected_model": COPILOT_MODEL["id"],
        "session_token": "session",
        "expires_at": 2**32,
    },
    "/models": {"data": [COPILOT_MODEL]},
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.headers.get("content-encoding") == "gzip":
            body = gzip.decompress(body)
        body = body.decode(errors="replace")
        seen = {
            "method": self.command,
            "path": self.path,
            "headers": str(self.headers),
            "body": body,
        }
        with PRINTING:
            print(json.dumps({"host": self.headers["host"], **seen}))
        path = self.path.partition("?")[0]
        model = next(
            (model for end, model in MODELS.items() if path.endswith(end)), None
        )
        if "upgrade" in self.headers:
            # Codex then speaks HTTP. Its WebSocket has a test of its own.
            self.send(426, {})
        elif not (model and body):
            self.send(200 if path in DOCUMENTS else 404, DOCUMENTS.get(path, {}))
        elif (request := json.loads(body)).get("stream") or "alt=sse" in self.path:
            name = "event: {type}\n".format
            events = [
                (name(**it) if "type" in it else "") + f"data: {json.dumps(it)}\n\n"
                for it in model(request)
            ]
            self.send(
                200, "".join(events) + ("data: [DONE]\n\n" if model is chat else "")
            )
        else:
            self.send(200, next(model(request)))

    do_GET = do_POST = do_HEAD = answer

    def send(self, status, content):
        is_stream = isinstance(content, str)
        body = (content if is_stream else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header(
            "content-type", "text/event-stream" if is_stream else "application/json"
        )
        self.send_header("x-github-request-id", "1")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


for address, certificate, key in zip(*[iter(sys.argv[1:])] * 3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["http/1.1"])
    server = ThreadingHTTPServer((address, 443), Handler)
    server.socket = context.wrap_socket(
        server.socket, server_side=True, do_handshake_on_connect=False
    )
    threading.Thread(target=server.serve_forever).start()
print("{}")
