"""The official MCP SDK, on both transports, with and without the `initialize` handshake."""

import json
from contextlib import asynccontextmanager

import httpx2
from jsonschema import Draft202012Validator
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from host import DRAFT_TASK, HostTestCase


class McpSdkTests:
    @asynccontextmanager
    async def connect(self, token):
        headers = {"Authorization": f"Bearer {token or self.user_token}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False) as http:
            if self.transport == "http":
                server = streamable_http_client(f"{self.url}/mcp", http_client=http)
            else:
                server = StdioServerParameters(**self.build_stdio_parameters(token))
            async with Client(server, mode=self.mode) as client:
                self.assertEqual(client.protocol_version >= "2026-07-28", self.mode == "auto")
                yield client

    async def test_goal_completes(self):
        async def call_tools(turn, calls):
            async with self.connect(turn["token"]) as client:
                tools = {tool.name: tool for tool in (await client.list_tools()).tools}
                self.assertEqual("task_create" in tools, turn["agent"] == "coordinator")
                for tool in tools.values():
                    Draft202012Validator.check_schema(tool.input_schema)
                results = [
                    await client.call_tool(tool, arguments, meta={"orgrun/callId": call_id})
                    for call_id, tool, arguments in calls
                ]
                return [result.structured_content for result in results]

        await self.assert_goal_completes(call_tools)

    async def test_user_call_requires_a_call_id_and_is_replayed(self):
        for _ in range(2):
            async with self.connect(None) as client:
                refused = await client.call_tool("task_create", DRAFT_TASK)
                created = await client.call_tool("task_create", {**DRAFT_TASK, "call_id": "once"})
            self.assertEqual((refused.is_error, created.is_error), (True, False))
            self.assertIn("call_id", json.loads(refused.content[0].text)["error"]["message"])
        self.assertEqual(len(self.send_request("/docs")["tasks"]), 1)


class StatelessHttp(McpSdkTests, HostTestCase):
    transport, mode = "http", "auto"


class HandshakeHttp(McpSdkTests, HostTestCase):
    transport, mode = "http", "legacy"


class StatelessStdio(McpSdkTests, HostTestCase):
    transport, mode = "stdio", "auto"


class HandshakeStdio(McpSdkTests, HostTestCase):
    transport, mode = "stdio", "legacy"
