"""Asks a model again and again with its official SDK: `API...`, each perhaps with `-stream`.

With `--once`, it asks each once. Otherwise it goes on until the SDK raises an error, and prints that.
"""

import json
import os
import sys

MESSAGES = [{"role": "user", "content": "hello"}]


def messages(stream: bool):
    import anthropic

    return anthropic.Anthropic(api_key="mock").messages.create(
        model="mock", max_tokens=99, messages=MESSAGES, stream=stream
    )


def chat(stream: bool):
    import openai

    options = {"stream_options": {"include_usage": True}} if stream else {}
    return openai.OpenAI(api_key="mock").chat.completions.create(
        model="mock", messages=MESSAGES, stream=stream, **options
    )


def silent(stream: bool):
    import openai

    return openai.OpenAI(api_key="mock").chat.completions.create(
        model="mock", messages=MESSAGES, stream=stream
    )


def responses(stream: bool):
    import openai

    client = openai.OpenAI(api_key="mock")
    return client.responses.create(model="mock", input="hello", stream=stream)


def gemini(stream: bool):
    from google import genai

    with genai.Client(api_key="mock") as client:
        if stream:
            return list(client.models.generate_content_stream(model="m", contents="hi"))
        return client.models.generate_content(model="m", contents="hi")


def bedrock():
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_BEARER_TOKEN_BEDROCK="mock")
    import boto3

    return boto3.client("bedrock-runtime", region_name="us-east-1")


def converse(stream: bool):
    request = {
        "modelId": "converse.mock-v1:0",
        "messages": [{"role": "user", "content": [{"text": "hello"}]}],
    }
    if stream:
        return bedrock().converse_stream(**request)["stream"]
    return bedrock().converse(**request)


def invoke(stream: bool):
    request = {"modelId": "invoke.mock", "body": json.dumps({"prompt": "hello"})}
    if stream:
        return bedrock().invoke_model_with_response_stream(**request)["body"]
    return bedrock().invoke_model(**request)["body"].read()


def ask(name: str) -> None:
    api, _, stream = name.partition("-")
    reply = globals()[api](bool(stream))
    if stream:
        assert list(reply)


for name in (name for name in sys.argv[1:] if name != "--once"):
    if "--once" in sys.argv:
        ask(name)
        continue
    for answered in range(100):
        try:
            ask(name)
        except Exception as error:  # noqa: BLE001 - each SDK has errors of its own
            print(f"{name} after {answered}: {error!s}".replace("\n", " "))
            break
