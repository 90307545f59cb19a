"""Sends standard input to a model with its official SDK, and prints the streamed reply.

The reply is a text and a call of the tool `write`, whose one argument is `file`.
"""

import asyncio
import json
import os
import sys
import urllib.request


def messages(prompt: str) -> tuple[str, dict[str, str]]:
    import anthropic

    with anthropic.Anthropic().messages.stream(
        model="mock", max_tokens=99, messages=[{"role": "user", "content": prompt}]
    ) as stream:
        text, call = stream.get_final_message().content
    return text.text, call.input


def chat(prompt: str) -> tuple[str, dict[str, str]]:
    import openai

    with openai.OpenAI().chat.completions.stream(
        model="mock", messages=[{"role": "user", "content": prompt}]
    ) as stream:
        message = stream.get_final_completion().choices[0].message
    return message.content, json.loads(message.tool_calls[0].function.arguments)


def responses(prompt: str) -> tuple[str, dict[str, str]]:
    import openai

    stream = openai.OpenAI().responses.create(model="mock", input=prompt, stream=True)
    events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))

    def joined(kind: str) -> str:
        return "".join(e.delta for e in events if e.type == f"response.{kind}.delta")

    text, arguments = joined("output_text"), joined("function_call_arguments")
    final = events[-1].response
    assert (final.output_text, final.output[1].arguments) == (text, arguments)
    return text, json.loads(arguments)


def realtime(prompt: str) -> tuple[str, dict[str, str]]:
    import openai

    texts = {
        "response.output_text.delta": "",
        "response.function_call_arguments.delta": "",
    }
    with openai.OpenAI().realtime.connect(model="mock") as connection:
        connection.response.create(response={"instructions": prompt})
        while (event := connection.recv()).type != "response.done":
            texts[event.type] += event.delta
    text, arguments = texts.values()
    return text, json.loads(arguments)


def bedrock():
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_BEARER_TOKEN_BEDROCK="mock")
    import boto3

    return boto3.client("bedrock-runtime", region_name="us-east-1")


def converse(prompt: str) -> tuple[str, dict[str, str]]:
    reply = bedrock().converse_stream(
        modelId="mock", messages=[{"role": "user", "content": [{"text": prompt}]}]
    )
    deltas = [
        e["contentBlockDelta"]["delta"]
        for e in reply["stream"]
        if "contentBlockDelta" in e
    ]
    arguments = "".join(
        delta["toolUse"]["input"] for delta in deltas if "toolUse" in delta
    )
    return "".join(delta.get("text", "") for delta in deltas), json.loads(arguments)


def join_deltas(deltas: list[dict], arguments_key: str) -> tuple[str, dict[str, str]]:
    text, arguments = (
        "".join(d.get(key, "") for d in deltas) for key in ("text", arguments_key)
    )
    return text, json.loads(arguments)


def invoke(prompt: str) -> tuple[str, dict[str, str]]:
    body = json.dumps({"messages": [{"role": "user", "content": prompt}]})
    reply = bedrock().invoke_model_with_response_stream(modelId="mock", body=body)
    events = [json.loads(event["chunk"]["bytes"]) for event in reply["body"]]
    return join_deltas([event.get("delta", {}) for event in events], "partial_json")


def interactions(prompt: str) -> tuple[str, dict[str, str]]:
    from google import genai

    with genai.Client() as client:
        events = client.interactions.create(model="mock", input=prompt, stream=True)
        deltas = [
            event.delta.model_dump()
            for event in events
            if event.event_type == "step.delta"
        ]
    return join_deltas(deltas, "arguments")


def join_candidates(events: list[dict]) -> tuple[str, dict[str, str]]:
    contents = [
        event["candidates"][0].get("content", {"parts": []}) for event in events
    ]
    parts = [part for content in contents for part in content["parts"]]
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    file = "".join(call["partialArgs"][0]["stringValue"] for call in calls)
    return "".join(part.get("text", "") for part in parts), {"file": file}


def vertex(prompt: str) -> tuple[str, dict[str, str]]:
    from google import genai

    with genai.Client(vertexai=True, api_key="mock") as client:
        events = client.models.generate_content_stream(model="mock", contents=prompt)
        return join_candidates(
            [e.model_dump(by_alias=True, exclude_none=True) for e in events]
        )


def live(prompt: str) -> tuple[str, dict[str, str]]:
    from google import genai

    async def talk() -> tuple[str, dict[str, str]]:
        client, text = genai.Client(), ""
        async with client.aio.live.connect(model="mock") as session:
            await session.send_realtime_input(text=prompt)
            async for message in session.receive():
                if message.tool_call:
                    return text, message.tool_call.function_calls[0].args
                text += message.text or ""

    return asyncio.run(talk())


def post(url: str, body: dict):
    headers = {"content-type": "application/json"}
    return urllib.request.urlopen(
        urllib.request.Request(url, json.dumps(body).encode(), headers)
    )


def code_assist(prompt: str) -> tuple[str, dict[str, str]]:
    """It has no SDK."""
    url = "https://cloudcode-pa.googleapis.com/v1internal:streamGenerateContent?alt=sse"
    lines = post(url, {"request": {"contents": [{"parts": [{"text": prompt}]}]}})
    return join_candidates(
        [json.loads(line[5:])["response"] for line in lines if line.strip()]
    )


def array(prompt: str) -> tuple[str, dict[str, str]]:
    """The SDK always asks for server-sent events."""
    url = "https://generativelanguage.googleapis.com/v1beta/models/mock:streamGenerateContent"
    return join_candidates(
        json.load(post(url, {"contents": [{"parts": [{"text": prompt}]}]}))
    )


ask = globals()[sys.argv[1]]
text, arguments = ask(sys.stdin.read())
with open("reply.json", "w") as reply:
    json.dump([text, arguments["file"]], reply)
