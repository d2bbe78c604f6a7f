"""A model provider on loopback that answers from a script.

It implements Anthropic's Messages, OpenAI's Responses and Chat Completions, and the Gemini API.
"""

import json
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

# The usage that every response reports. The cached tokens are part of the input.
INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 30, 7


@dataclass
class TextResponse:
    """The model returns text and ends its response."""

    text: str


@dataclass
class ToolCall:
    """The model calls a tool."""

    tool: str
    arguments: Json
    namespace: str | None = None


@dataclass
class ErrorResponse:
    """The provider returns this error for the request and for all later ones."""

    status: int
    error: Json
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class NoResponse:
    """The provider accepts the request and never answers it."""

    received: threading.Event = field(default_factory=threading.Event)


@dataclass
class AwaitText:
    """The script continues with the first request that contains this text."""

    text: str


Step = TextResponse | ToolCall | ErrorResponse | NoResponse | AwaitText


def find_tool_name(step: ToolCall, offered_names: list[str]) -> str:
    """Returns the agent's own name for a tool. Each agent prefixes MCP tools differently."""
    if step.namespace is None:
        return step.tool
    server = step.namespace.removeprefix("mcp__")
    matches = (name for name in offered_names if server in name and name.endswith(step.tool))
    return next(matches, f"{step.namespace}__{step.tool}")


def generate_anthropic_events(step: TextResponse | ToolCall, request_number: int) -> Iterator[Json]:
    usage = {
        "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
        "cache_read_input_tokens": CACHED_TOKENS,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{request_number}", "role": "assistant", "model": "claude-sonnet-4-5"}
    block: Json
    if isinstance(step, TextResponse):
        block, stop_reason = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": step.text}
    else:
        name = f"{step.namespace}__{step.tool}" if step.namespace else step.tool
        block = {"type": "tool_use", "id": f"call_{request_number}", "name": name, "input": {}}
        stop_reason = "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    final_usage = {"output_tokens": OUTPUT_TOKENS}
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": final_usage}
    yield {"type": "message_stop"}


def generate_openai_events(step: TextResponse | ToolCall, request_number: int) -> Iterator[Json]:
    item: Json
    if isinstance(step, TextResponse):
        content = [{"type": "output_text", "text": step.text}]
        item = {
            "type": "message",
            "role": "assistant",
            "id": f"msg_{request_number}",
            "content": content,
        }
    else:
        item = {
            "type": "function_call",
            "call_id": f"call_{request_number}",
            "namespace": step.namespace,
            "name": step.tool,
            "arguments": json.dumps(step.arguments),
        }
    usage = {
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    yield {"type": "response.created", "response": {"id": f"resp_{request_number}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {
        "type": "response.completed",
        "response": {"id": f"resp_{request_number}", "usage": usage},
    }


def generate_chat_chunks(
    step: TextResponse | ToolCall, request_number: int, request: Json
) -> Iterator[Json]:
    delta: Json
    if isinstance(step, TextResponse):
        delta, finish_reason = {"content": step.text}, "stop"
    else:
        name = find_tool_name(step, [tool["function"]["name"] for tool in request["tools"]])
        function = {"name": name, "arguments": json.dumps(step.arguments)}
        call = {
            "index": 0,
            "id": f"call_{request_number}",
            "type": "function",
            "function": function,
        }
        delta, finish_reason = {"tool_calls": [call]}, "tool_calls"
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    chunk = {"id": f"chat_{request_number}", "created": 0, "model": request["model"]}
    message = {"role": "assistant", **delta}
    if not request.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        yield {**chunk, "object": "chat.completion", "choices": [choice], "usage": usage}
        return
    chunk["object"] = "chat.completion.chunk"
    yield {**chunk, "choices": [{"index": 0, "delta": message}]}
    yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]}
    yield {**chunk, "choices": [], "usage": usage}


def build_gemini_response(step: TextResponse | ToolCall, request: Json) -> Json:
    part: Json
    if isinstance(step, TextResponse):
        part = {"text": step.text}
    else:
        groups = [tool.get("functionDeclarations", []) for tool in request["tools"]]
        name = find_tool_name(step, [function["name"] for group in groups for function in group])
        part = {"functionCall": {"name": name, "args": step.arguments}}
    usage = {
        "promptTokenCount": INPUT_TOKENS,
        "cachedContentTokenCount": CACHED_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS,
        "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage}


class Provider(ThreadingHTTPServer):
    """Answers each model request with the next step of the script, and records the requests."""

    def __init__(self, script: Iterable[Step]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = list(script)
        self.requests: list[Json] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def take_next_step(self, request: Json) -> Step:
        self.requests.append(request)
        while self.script and isinstance(self.script[0], AwaitText):
            if self.script[0].text not in json.dumps(request):
                return TextResponse("The script is waiting for another prompt.")
            self.script.pop(0)
        if not self.script:
            return TextResponse("The script has no more steps.")
        return self.script[0] if isinstance(self.script[0], ErrorResponse) else self.script.pop(0)


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        is_gemini = path.lower().endswith("generatecontent")
        if not is_gemini and path not in ("/v1/messages", "/v1/responses", "/v1/chat/completions"):
            self.send_error(404)
            return
        # Agents make side requests without tools, for example for a conversation's title.
        is_side_request = (is_gemini or "chat" in path) and not request.get("tools")
        step = TextResponse("{}") if is_side_request else self.server.take_next_step(request)
        request_number = len(self.server.requests)
        if isinstance(step, NoResponse):
            step.received.set()
            # This returns when the client disconnects.
            self.rfile.read(1)
        elif isinstance(step, ErrorResponse):
            error = json.dumps({"type": "error", "error": step.error})
            self.send_body(step.status, {"Content-Type": "application/json", **step.headers}, error)
        elif is_gemini:
            self.send_chunks([build_gemini_response(step, request)], ":stream" in path)
        elif "chat" in path:
            chunks = list(generate_chat_chunks(step, request_number, request))
            self.send_chunks(chunks, bool(request.get("stream")), "data: [DONE]\n\n")
        else:
            generate = generate_anthropic_events if "messages" in path else generate_openai_events
            stream = "".join(
                f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
                for event in generate(step, request_number)
            )
            self.send_body(200, {"Content-Type": "text/event-stream"}, stream)

    def send_chunks(self, chunks: list[Json], is_stream: bool, terminator: str = "") -> None:
        if is_stream:
            stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
            self.send_body(200, {"Content-Type": "text/event-stream"}, stream + terminator)
        else:
            self.send_body(200, {"Content-Type": "application/json"}, json.dumps(chunks[0]))

    def send_body(self, status: int, headers: dict[str, str], body: str) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        """Suppresses the access log."""
