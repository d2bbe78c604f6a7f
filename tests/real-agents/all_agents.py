"""Tests rework, interruption, resumption and limits with every preset. Start it with ./run."""

import json
import subprocess
import unittest

from presets import TestRun, build_orgrun_call, wait_until
from presets import setUpModule as setUpModule  # noqa: PLC0414 - unittest calls it by this name
from provider import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    AwaitText,
    Json,
    NoResponse,
    Step,
    TextResponse,
    ToolCall,
)

RESPONSE_TOKENS = INPUT_TOKENS + OUTPUT_TOKENS
CHECK_TOML = """
[workspace]
[verify]
check = ["sh", "-c", "! grep -n draft result.txt"]
"""


def build_task_get_call(task_id: str) -> ToolCall:
    return ToolCall("task_get", {"id": task_id}, "mcp__orgrun")


def count_tokens(view: Json) -> int:
    return int(view["usage"]["input_tokens"] + view["usage"]["output_tokens"])


def run_git(test_run: TestRun, *arguments: str) -> str:
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, *arguments]
    return subprocess.check_output(
        command, cwd=test_run.work_directory, env=test_run.env, text=True
    )


class BaseTests:
    """Hides the abstract base classes from unittest discovery."""

    class AgentTests(unittest.TestCase):
        preset: str
        shell_tool: str
        streams_tokens = True

        def build_shell_call(self, command: str) -> ToolCall:
            return ToolCall(self.shell_tool, {"command": command, "description": "A command"})

        def build_completion(self, output: str) -> list[Step]:
            return [build_orgrun_call("task_complete", output=output), TextResponse("Done.")]

        def test_takes_a_task_through_check_rework_and_merge_in_the_sandbox(self) -> None:
            script = [
                self.build_shell_call("echo draft >result.txt # first-turn-marker"),
                *self.build_completion("First."),
                # The check's output. Qwen Code makes a further request after its turn's last one.
                AwaitText("1:draft"),
                self.build_shell_call("echo final >result.txt"),
                *self.build_completion("Second."),
            ]
            test_run = TestRun(self.preset, script)
            test_run.team_toml += CHECK_TOML
            (test_run.work_directory / "result.txt").write_text("empty\n")
            run_git(test_run, "init", "--quiet")
            run_git(test_run, "add", ".")
            run_git(test_run, "commit", "--quiet", "--message", "Start")
            view = test_run.run_to_completion()

            self.assertEqual((view["tasks"][0]["output"], view["turns_started"]), ("Second.", 2))
            self.assertEqual(run_git(test_run, "show", "orgrun/trial:result.txt"), "final\n")
            self.assertTrue("first-turn-marker" in json.dumps(test_run.provider.requests[-1]))
            self.assertIn("echo final", test_run.run_orgrun("tail", "--turn", "2"))

        def test_resumes_its_conversation_after_an_interrupt_and_after_sigkill(self) -> None:
            first_request, second_request = NoResponse(), NoResponse()
            script = [
                build_task_get_call("first-turn-marker"),
                first_request,
                build_task_get_call("second-turn-marker"),
                second_request,
                *self.build_completion("Resumed."),
            ]
            test_run = TestRun(self.preset, script)
            with test_run.start_host() as host:
                wait_until(first_request.received.is_set)
                test_run.run_orgrun("interrupt")
                wait_until(second_request.received.is_set)
                if self.streams_tokens:
                    expected_tokens = 2 * INPUT_TOKENS
                    wait_until(
                        lambda: test_run.read_view()["usage"]["input_tokens"] >= expected_tokens
                    )
                host.kill()
            view = test_run.run_to_completion()

            self.assertEqual((view["tasks"][0]["output"], view["turns_started"]), ("Resumed.", 3))
            endings = [end["ending"] for end in test_run.list_events("turn_ended")]
            self.assertEqual(endings, ["interrupted", "crashed", "ok"])
            for marker in ("first-turn-marker", "second-turn-marker"):
                self.assertTrue(marker in json.dumps(test_run.provider.requests[-1]), marker)
            if self.streams_tokens:
                self.assertEqual(count_tokens(view), (len(script) - 2) * RESPONSE_TOKENS)

        def test_is_interrupted_at_max_tokens(self) -> None:
            if not self.streams_tokens:
                self.skipTest("it reports no tokens while it runs")
            calls = [build_task_get_call(name) for name in ("a", "b")]
            test_run = TestRun(self.preset, [*calls, NoResponse()])
            test_run.team_toml += f"[policy]\nmax_tokens = {RESPONSE_TOKENS + 1}\n"
            with test_run.start_host() as host:
                self.assertEqual(host.wait(120), 3)
            self.assertEqual(test_run.read_view()["pause_cause"], "max_tokens")

    class AcpTests(AgentTests):
        write_tool: str
        path_argument = "file_path"
        content_argument = "content"
        # The tokens that it reports in the test below.
        reported_tokens = 4 * RESPONSE_TOKENS

        def test_outside_the_sandbox_it_may_edit_but_not_run_a_command(self) -> None:
            test_run = TestRun(self.preset, [])
            edited, created = (test_run.work_directory / name for name in ("edited", "created"))
            arguments = {self.path_argument: str(edited), self.content_argument: "hello"}
            test_run.provider.script = [
                ToolCall(self.write_tool, arguments),
                self.build_shell_call("touch created"),
                *self.build_completion("Edited."),
            ]
            view = test_run.run_to_completion()

            self.assertEqual((view["tasks"][0]["output"], view["turns_started"]), ("Edited.", 1))
            self.assertEqual((edited.exists(), created.exists()), (True, False))
            [denied] = test_run.list_events("turn_ended")[0]["denied_permissions"]
            self.assertIn("touch created", denied)
            self.assertEqual(count_tokens(view), self.reported_tokens)
            self.assertEqual(view["usage"]["cost"] > 0, self.preset == "opencode")

        def test_without_a_login_the_error_says_so(self) -> None:
            if self.preset == "opencode":
                self.skipTest("it needs no login for its free models")
            test_run = TestRun(self.preset, [])
            test_run.env = {name: test_run.env[name] for name in ("PATH", "HOME", "TMPDIR")}
            error = test_run.run_first_turn()["members"][0]["last_error"]
            self.assertIn("is not logged in", error)


class Claude(BaseTests.AgentTests):
    preset = "claude"
    shell_tool = "Bash"

    def test_stops_at_the_remaining_budget_and_reports_denied_commands(self) -> None:
        test_run = TestRun(self.preset, [self.build_shell_call("node -e 1")] * 20)
        test_run.team_toml += "[policy]\nmax_cost = 0.001\n"
        with test_run.start_host() as host:
            self.assertEqual(host.wait(120), 3)
        view = test_run.read_view()
        self.assertEqual((view["pause_cause"], view["members"][0]["failures"]), ("max_cost", 0))
        response_cost = view["usage"]["cost"] / len(test_run.provider.requests)
        self.assertLess(view["usage"]["cost"] - response_cost, 0.001)

        test_run = TestRun(self.preset, [self.build_shell_call("node -e 1")])
        test_run.provider.script += self.build_completion("Denied.")
        test_run.run_to_completion()
        denied = test_run.list_events("turn_ended")[0]["denied_permissions"]
        self.assertEqual(denied, ["Bash node -e 1"])


class Codex(BaseTests.AgentTests):
    preset = "codex"

    def build_shell_call(self, command: str) -> ToolCall:
        return ToolCall("exec_command", {"cmd": command})


class Gemini(BaseTests.AcpTests):
    preset = "gemini"
    shell_tool = "run_shell_command"
    write_tool = "write_file"


class OpenCode(BaseTests.AcpTests):
    preset = "opencode"
    shell_tool = "bash"
    write_tool = "write"
    path_argument = "filePath"
    streams_tokens = False
    # It reports the last response of each prompt, and the denial ends the first prompt.
    reported_tokens = 2 * RESPONSE_TOKENS


class Qwen(BaseTests.AcpTests):
    preset = "qwen"
    shell_tool = "run_shell_command"
    write_tool = "write_file"
    reported_tokens = 5 * RESPONSE_TOKENS

    def build_completion(self, output: str) -> list[Step]:
        """It does not list MCP tools. The model searches for one, and calls it through another."""
        name = "mcp__orgrun__task_complete"
        arguments = {"call_id": "complete", "output": output}
        return [
            ToolCall("tool_search", {"query": f"select:{name}"}),
            ToolCall("tool_call", {"name": name, "arguments": arguments}),
            TextResponse("Done."),
        ]


class Copilot(BaseTests.AcpTests):
    preset = "copilot"
    shell_tool = "bash"
    write_tool = "create"
    path_argument = "path"
    content_argument = "file_text"
    streams_tokens = False


class Kimi(BaseTests.AcpTests):
    preset = "kimi"
    shell_tool = "Bash"
    write_tool = "Write"
    path_argument = "path"
    streams_tokens = False
    reported_tokens = 0

    def build_shell_call(self, command: str) -> ToolCall:
        return ToolCall(self.shell_tool, {"command": command})
