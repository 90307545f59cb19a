"""Models behind a WebSocket: `ADDRESS CERTIFICATE KEY`. Prints each message that arrives.

For Codex, the model reads `config.txt` and then patches it, repeating what it was shown.
The Realtime and Live models say the prompt back, as a text and in a call of the tool `write`.
"""

import json
import ssl
import sys

from websockets.sync import server


def pieces(text: str) -> list[str]:
    return [text[at : at + 7] for at in range(0, len(text), 7)]


def codex_item(request: dict) -> dict:
    outputs = {
        item["call_id"]: item["output"]
        for item in request["input"]
        if item.get("type") == "custom_tool_call_output"
    }
    if "write" in outputs:
        text = {"type": "output_text", "text": "done"}
        return {"type": "message", "role": "assistant", "content": [text]}
    if "read" in outputs:
        lines = outputs["read"][-1]["text"].splitlines() + ["debug = true"]
        added = "".join(f"+{line}\n" for line in lines)
        patch = f"*** Begin Patch\n*** Add File: config.txt\n{added}*** End Patch"
        call, code = "write", f"text(await tools.apply_patch({json.dumps(patch)}))"
    else:
        call, code = (
            "read",
            'text((await tools.exec_command({cmd: "cat config.txt"})).output)',
        )
    return {"type": "custom_tool_call", "call_id": call, "name": "exec", "input": code}


def codex(request: dict):
    response = {"id": "r"}
    yield {"type": "response.created", "response": response}
    # Codex warms the connection up with a request that asks for nothing.
    if request.get("generate", True):
        item = codex_item(request)
        yield {"type": "response.output_item.done", "output_index": 0, "item": item}
        usage = {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}
        response = {**response, "model": "gpt-mock", "usage": usage}
    yield {"type": "response.completed", "response": response}


def realtime(request: dict):
    prompt = request["response"]["instructions"]
    texts = {
        "output_text": prompt,
        "function_call_arguments": json.dumps({"file": prompt}),
    }
    for index, (kind, text) in enumerate(texts.items()):
        for piece in pieces(text):
            yield {
                "type": f"response.{kind}.delta",
                "output_index": index,
                "delta": piece,
            }
    yield {"type": "response.done", "response": {}}


def live(request: dict):
    if "setup" in request:
        yield {"setupComplete": {}}
        return
    prompt = request["realtime_input"]["text"]
    for piece in pieces(prompt):
        yield {"serverContent": {"modelTurn": {"parts": [{"text": piece}]}}}
    yield {"toolCall": {"functionCalls": [{"name": "write", "args": {"file": prompt}}]}}


def answer(socket: server.ServerConnection) -> None:
    path = socket.request.path
    model = live if "Bidi" in path else realtime if "realtime" in path else codex
    for message in socket:
        print(message)
        for event in model(json.loads(message)):
            socket.send(json.dumps(event), text=model is not live)


address, certificate, key = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(certificate, key)
with server.serve(answer, address, 443, ssl=context) as listener:
    print("ready")
    listener.serve_forever()
