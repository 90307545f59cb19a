"""Sends standard input to a model with its official SDK, and prints the streamed reply.

The reply is a text and a call of the tool `write`, whose one argument is `file`.
"""

import json
import sys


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


ask = {"messages": messages, "chat": chat, "responses": responses}[sys.argv[1]]
text, arguments = ask(sys.stdin.read())
with open("reply.json", "w") as reply:
    json.dump([text, arguments["file"]], reply)
