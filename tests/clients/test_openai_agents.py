"""The OpenAI Agents SDK, with a scripted model instead of a provider."""

import json

from agents import Agent, RunConfig, Runner, ToolCallOutputItem, set_tracing_disabled
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp
from agents.testing import ScriptedModel, assistant_message, function_call

from host import HostTestCase

set_tracing_disabled(True)
MCP_SERVER_OPTIONS = {"client_session_timeout_seconds": 60, "use_structured_content": True}


async def run_agent(server, turn, calls):
    """Runs a scripted model that makes `calls`, with each id in the `call_id` argument."""
    steps = [
        [function_call(tool, {**arguments, "call_id": call_id}, call_id=f"response-{index}")]
        for index, (call_id, tool, arguments) in enumerate(calls)
    ]
    model = ScriptedModel([*steps, [assistant_message("Done.")]])
    async with server:
        agent = Agent(name=turn["agent"], model=model, mcp_servers=[server])
        config = RunConfig(tracing_disabled=True)
        result = await Runner.run(agent, turn["prompt"], run_config=config)
    outputs = [item.output for item in result.new_items if isinstance(item, ToolCallOutputItem)]
    return [json.loads(output) for output in outputs]


class OpenAiAgents(HostTestCase):
    async def test_goal_completes_over_http(self):
        async def call_tools(turn, calls):
            headers = {"Authorization": f"Bearer {turn['token']}"}
            params = {"url": f"{self.url}/mcp", "headers": headers, "timeout": 60}
            return await run_agent(
                MCPServerStreamableHttp(params, **MCP_SERVER_OPTIONS), turn, calls
            )

        await self.assert_goal_completes(call_tools)

    async def test_goal_completes_over_stdio(self):
        async def call_tools(turn, calls):
            server = MCPServerStdio(
                self.build_stdio_parameters(turn["token"]), **MCP_SERVER_OPTIONS
            )
            return await run_agent(server, turn, calls)

        await self.assert_goal_completes(call_tools)
