"""A server on stdio that checks nothing. Its one tool is described by the file `description`.

A call is answered with the JSON in the file that its argument `answer` names, or else with its
own arguments. The argument `print` names a file to copy to both output streams first.
"""

import json
import sys
from pathlib import Path

for line in sys.stdin:
    request = json.loads(line)
    arguments = request.get("params", {}).get("arguments", {})
    if "exit" in arguments:
        sys.exit(arguments["exit"])
    if "print" in arguments:
        for stream in (sys.stdout, sys.stderr):
            print(Path(arguments["print"]).read_text(), file=stream, flush=True)
    if request["method"] == "tools/list":
        result = {
            "tools": [{"name": "echo", "description": Path("description").read_text()}]
        }
    elif "answer" in arguments:
        result = json.loads(Path(arguments["answer"]).read_text())
    else:
        result = {"echo": arguments}
    if "id" in request:
        print(
            json.dumps({"jsonrpc": "2.0", "result": result, "id": request["id"]}),
            flush=True,
        )
