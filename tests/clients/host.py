"""Starts a host with a team of remote agents, and runs their turns through an MCP client."""

import json
import os
import subprocess
import tempfile
import unittest
import uuid
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

BINARY = os.environ["ORGRUN_BINARY"]
TEAM = {"name": "docs", "coordinator": {}, "member": [{"id": "ada"}, {"id": "bob"}]}
DRAFT_TASK = {"subject": "Draft the guide", "owner": "ada"}


class HostTestCase(unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        self.data_directory = Path(self.enterContext(tempfile.TemporaryDirectory())) / "data"
        command = [BINARY, "--data", self.data_directory, "--json", "serve"]
        host = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE, env={}))
        self.addCleanup(host.kill)
        self.url = json.loads(host.stdout.readline())["url"]
        self.user_token = json.loads((self.data_directory / "host.json").read_text())["token"]
        self.send_request("", TEAM)

    def send_request(self, path, body=None, token=None):
        headers = {
            "Authorization": f"Bearer {token or self.user_token}",
            "Idempotency-Key": str(uuid.uuid4()),
        }
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"{self.url}/v1/runs{path}", data, headers)
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return json.load(response)["result"] if response.status == 200 else None

    def build_stdio_parameters(self, token):
        """Returns the process parameters of `orgrun mcp`. Without `token`, it acts as the user."""
        env = {"ORGRUN_TOKEN": token, "ORGRUN_URL": self.url} if token else {}
        return {"command": BINARY, "args": ["--data", str(self.data_directory), "mcp"], "env": env}

    async def assert_goal_completes(self, call_tools):
        """Sends a goal, runs four turns, and asserts that the run is idle.

        `call_tools(turn, calls)` makes the calls, which are (call id, tool, arguments) tuples,
        and returns their replies. Each call that creates a task is sent twice.
        """
        self.send_request(
            "/docs/tools/message_send", {"to": "coordinator", "text": "Write a guide"}
        )

        draft_call = ("c1", "task_create", {"id": "draft", **DRAFT_TASK})
        review = {"subject": "Review it", "owner": "bob", "depends_on": ["draft"]}
        review_call = ("c2", "task_create", review)
        calls = [draft_call, draft_call, review_call, review_call]
        replies = await self.run_turn(call_tools, "coordinator", "Write a guide", calls)
        self.assertEqual([reply["replayed"] for reply in replies], [False, True, False, True])

        complete_call = ("c1", "task_complete", {"output": "The draft"})
        await self.run_turn(
            call_tools, "ada", "Draft the guide", [("c0", "team_status", {}), complete_call]
        )
        await self.run_turn(
            call_tools, "bob", "The draft", [("c1", "task_complete", {"output": "Good"})]
        )
        report_call = ("c1", "message_send", {"to": "user", "text": "The guide is written"})
        await self.run_turn(call_tools, "coordinator", "Good", [report_call])

        view = self.send_request("/docs")
        self.assertEqual((view["status"], view["turns_started"]), ("idle", 4))
        self.assertEqual([task["output"] for task in view["tasks"]], ["The draft", "Good"])
        self.assertEqual(view["user_mail"][-1]["text"], "The guide is written")

    async def run_turn(self, call_tools, member, expected_prompt_text, calls):
        turn = self.send_request(f"/docs/members/{member}/turns", {})
        self.assertIn(expected_prompt_text, turn["prompt"])
        replies = await call_tools(turn, calls)
        self.assertEqual([reply["ok"] for reply in replies], [True] * len(calls), replies)
        self.send_request(f"/docs/turns/{turn['turn']}/end", {"outcome": "ok"}, turn["token"])
        return replies
