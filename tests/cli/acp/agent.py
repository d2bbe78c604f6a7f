"""A scripted Agent Client Protocol agent. Its argument names the behaviour of its prompts."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

BEHAVIOUR = sys.argv[1]
OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind}
    for kind in ("allow_always", "allow_once", "reject_always", "reject_once")
]
mcp_server = {}
is_cancelled = False


def record(line):
    with open(f"{os.environ['ORGRUN_MEMBER']}.calls", "a") as file:
        print(line, file=file)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def send_update(update_type, **fields):
    update = {"sessionUpdate": update_type, **fields}
    send(method="session/update", params={"sessionId": "s", "update": update})


def send_text(text, **fields):
    send_update("agent_message_chunk", content={"type": "text", "text": text}, **fields)


def send_usage():
    send_text("", _meta={"usage": {"inputTokens": 900, "outputTokens": 100, "totalTokens": 1000}})


def read_message():
    global is_cancelled
    message = json.loads(sys.stdin.readline() or sys.exit())
    if message.get("method") == "session/cancel":
        is_cancelled = True
        record("session/cancel")
    return message


def send_request(method, **params):
    send(id="r", method=method, params={"sessionId": "s", **params})
    while (message := read_message()).get("id") != "r":
        pass
    return message


def request_permission(**call):
    response = send_request("session/request_permission", toolCall=call, options=OPTIONS)
    return response["result"]["outcome"].get("optionId", "cancelled")


def call_tool(name, **arguments):
    """Calls one of orgrun's tools through the MCP server of the session."""
    params = {"name": name, "arguments": {"call_id": name, **arguments}}
    call = json.dumps({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params})
    if "url" in mcp_server:
        headers = {header["name"]: header["value"] for header in mcp_server["headers"]}
        headers |= {"Content-Type": "application/json"}
        headers |= {"Accept": "application/json, text/event-stream"}
        request = urllib.request.Request(mcp_server["url"], call.encode(), headers)
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
        return
    environment = {variable["name"]: variable["value"] for variable in mcp_server["env"]}
    client = {"name": "test", "version": "1"}
    params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    initialize = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    initialized = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    command = [mcp_server["command"], *mcp_server["args"]]
    environment["PATH"] = os.environ["PATH"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as server:
        for lines in ([json.dumps(initialize)], [json.dumps(initialized), call]):
            print(*lines, sep="\n", file=server.stdin, flush=True)
            server.stdout.readline()


def complete_task():
    send_text("The key is sk-1234")
    send_text("567890, and I will\ncomplete the task.")
    send_update("tool_call", toolCallId="1", title="orgrun_task_complete", rawInput={"output": "x"})
    call_tool("task_complete", output="Done.")
    content = [{"type": "content", "content": {"type": "text", "text": "completed"}}]
    send_update("tool_call_update", toolCallId="1", status="completed", content=content)
    send_update("usage_update", used=5, size=10, cost={"amount": 0.25, "currency": "USD"})
    send_update("an_update_from_a_later_version")
    usage = {"inputTokens": 70, "outputTokens": 7, "totalTokens": 107}
    return {"stopReason": "end_turn", "usage": usage}


def request_permissions():
    def request_edit(path):
        return request_permission(toolCallId=path, kind="edit", locations=[{"path": path}])

    os.symlink("..", "parent")
    # Only this earlier update names the tool.
    send_update("tool_call", toolCallId="own", title="orgrun-task_note", kind="execute")
    send_update("tool_call", toolCallId="fake", title="orgrun-task_note", rawInput={"command": "x"})
    decisions = {
        "inside": request_edit(f"{os.getcwd()}/new/file.txt"),
        "own tool": request_permission(toolCallId="own", kind="other", title="task_note"),
        "outside": request_edit("../file.txt"),
        "through a link": request_edit("parent/file.txt"),
        "through a missing directory": request_edit("new/../../file.txt"),
        "git hook": request_edit(".git/hooks/pre-commit"),
        "data directory": request_edit(".orgrun/host.json"),
        "command": request_permission(
            toolCallId="sh", title="Shell", kind="execute", rawInput={"command": "make test"}
        ),
        "command with a tool's title": request_permission(toolCallId="fake", kind="other"),
        "other server": request_permission(toolCallId="o", title="mcp__github__task_note"),
        "file method": send_request("fs/read_text_file", path="x")["error"]["code"],
    }
    call_tool("task_complete", output=json.dumps(decisions))


def wait_for_cancellation():
    send_usage()
    send_update("tool_call", toolCallId="1", title="Shell", rawInput={"command": "make test"})
    while not is_cancelled:
        read_message()
    return {"stopReason": "cancelled", "usage": {"inputTokens": 1800, "outputTokens": 200}}


def spend_tokens():
    """Each model response is followed by a tool call, which needs permission."""
    while not is_cancelled:
        record("response")
        send_usage()
        if request_permission(toolCallId="1", title="orgrun_task_note") == "cancelled":
            break
    return {"stopReason": "cancelled"}


def flood_output():
    """Prints MEGABYTES of updates, and records the host's peak memory around that."""
    status = Path(f"/proc/{os.getppid()}/status")
    record(next(line for line in status.read_text().splitlines() if "VmHWM" in line))
    for _ in range(int(os.environ["MEGABYTES"]) * 16):
        send_text("x" * 65535 + "\n")
    record(next(line for line in status.read_text().splitlines() if "VmHWM" in line))
    return complete_task()


def answer_prompt(is_resumed):
    match BEHAVIOUR:
        case "permissions":
            return request_permissions()
        case "waits" | "forgets" if not is_resumed and os.environ["ORGRUN_TURN"] == "turn-1":
            return wait_for_cancellation()
        case "ignores_cancel":
            send_text("Working.\n")
            time.sleep(600)
        case "spends":
            return spend_tokens()
        case "floods":
            return flood_output()
        case "reviews":
            if request_permission(toolCallId="1", title="orgrun_task_approve") == "allow_once":
                call_tool("task_approve", comment="Reviewed.")
        case "asks":
            return send_text("Which database should I use?")
        case "crashes":
            send_usage()
            sys.exit("out of memory")
        case "corrupts":
            print('{"jsonrpc": "2.0", "id": ', flush=True)
            time.sleep(600)
        case _:
            return complete_task()


def main():
    is_resumed = False
    if BEHAVIOUR == "banner":
        print("Loaded cached credentials.", flush=True)
    while True:
        message = read_message()
        method, params, result, error = message["method"], message["params"], {}, None
        record(" ".join([method, params.get("sessionId", ""), params.get("modeId", "")]).strip())
        if method == "initialize":
            capabilities = {"loadSession": True, "mcpCapabilities": {"http": BEHAVIOUR != "stdio"}}
            result = {"protocolVersion": 1, "agentCapabilities": capabilities}
        elif method == "session/new" and BEHAVIOUR == "logged_out":
            error = {"code": -32000, "message": "Authentication required"}
        elif method == "session/load" and BEHAVIOUR == "forgets":
            error = {"code": -32002, "message": "No such session"}
        elif method in ("session/new", "session/load"):
            mcp_server.update(params["mcpServers"][0])
            is_resumed = method == "session/load"
            send_text("This is replayed history.\n")
            modes = [{"id": mode, "name": mode} for mode in ("auto", "default")]
            result = {"sessionId": os.environ["ORGRUN_TURN"]}
            if BEHAVIOUR == "permissions":
                result["modes"] = {"currentModeId": "auto", "availableModes": modes}
        elif method == "session/prompt" and BEHAVIOUR == "limited":
            error = {"code": -32603, "message": "Failed", "data": {"errorKind": "rate_limit"}}
        elif method == "session/prompt":
            result = answer_prompt(is_resumed) or {"stopReason": "end_turn"}
        send(id=message["id"], **({"error": error} if error else {"result": result}))


main()
