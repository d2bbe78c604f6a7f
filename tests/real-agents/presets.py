"""Tests the presets with the real programs and a scripted provider. Start it with ./run."""

import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from provider import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    ErrorResponse,
    Json,
    Provider,
    Step,
    TextResponse,
    ToolCall,
)

API_KEY = "dummy-key-for-no-provider"
TASK_TOML = '[[task]]\nid = "greet"\nsubject = "Write hello.txt"\nowner = "ada"\n'


def build_orgrun_call(tool: str, **arguments: object) -> ToolCall:
    return ToolCall(tool, {"call_id": "from-the-model", **arguments}, "mcp__orgrun")


def setUpModule() -> None:
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        raise RuntimeError(f"the network has more than loopback: {interfaces}")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


class TestRun:
    """One `orgrun run`, with an empty home directory and only PATH from the environment."""

    def __init__(self, preset: str, script: list[Step], args: list[str] | None = None) -> None:
        self.provider = Provider(script)
        self.root_directory = Path(tempfile.mkdtemp(prefix=f"{preset}-", dir=os.environ["SCRATCH"]))
        self.work_directory = self.root_directory / "work"
        for directory in ("home", "tmp", "work"):
            (self.root_directory / directory).mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root_directory / "home"),
            "TMPDIR": str(self.root_directory / "tmp"),
            "TZ": "Asia/Tokyo",
        }
        args = args or []
        if preset not in ("claude", "codex"):
            self.configure_acp_agent(preset)
        elif preset == "claude":
            self.env |= {"ANTHROPIC_BASE_URL": self.provider.url, "ANTHROPIC_API_KEY": API_KEY}
        else:
            self.env["OPENAI_API_KEY"] = API_KEY
            provider = f'name="s",base_url="{self.provider.url}/v1",env_key="OPENAI_API_KEY"'
            args += ["-c", f"model_providers.s={{{provider}}}", "-c", 'model_provider="s"']
        self.agent_toml = f'preset = "{preset}"\nargs = {json.dumps(args)}\n'
        self.team_toml = f'[[member]]\nid = "ada"\n{self.agent_toml}{TASK_TOML}'

    def configure_acp_agent(self, preset: str) -> None:
        url = f"{self.provider.url}/v1"
        if preset == "gemini":
            settings = {
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "model": {"name": "gemini-2.5-flash"},
            }
            (self.root_directory / "home/.gemini").mkdir()
            (self.root_directory / "home/.gemini/settings.json").write_text(json.dumps(settings))
        model = {"cost": {"input": 3, "output": 15}, "limit": {"context": 200000, "output": 8000}}
        opencode_provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": url, "apiKey": API_KEY},
            "models": {"m": model},
        }
        opencode_config = {"model": "s/m", "provider": {"s": opencode_provider}}
        self.env |= {
            "gemini": {"GEMINI_API_KEY": API_KEY, "GOOGLE_GEMINI_BASE_URL": self.provider.url},
            "opencode": {
                "OPENCODE_CONFIG_CONTENT": json.dumps(opencode_config),
                "OPENCODE_DISABLE_MODELS_FETCH": "1",
            },
            "qwen": {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": API_KEY, "OPENAI_MODEL": "m"},
            "copilot": {
                "COPILOT_PROVIDER_BASE_URL": url,
                "COPILOT_MODEL": "m",
                "COPILOT_OFFLINE": "true",
            },
            "kimi": {
                "KIMI_MODEL_BASE_URL": url,
                "KIMI_MODEL_API_KEY": API_KEY,
                "KIMI_MODEL_NAME": "m",
                "KIMI_MODEL_PROVIDER_TYPE": "openai",
            },
        }[preset]

    @contextmanager
    def start_host(self) -> Iterator["subprocess.Popen[bytes]"]:
        """Starts `orgrun run`, and terminates it at the end of the block."""
        self.write_team()
        with subprocess.Popen(
            [os.environ["ORGRUN"], "run", "team.toml"],
            cwd=self.work_directory,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as host:
            try:
                yield host
            finally:
                host.terminate()
                host.communicate()

    def run_orgrun(self, *arguments: str) -> str:
        command = [os.environ["ORGRUN"], *arguments]
        result = subprocess.run(
            command,
            cwd=self.work_directory,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        if result.returncode != 0:
            raise AssertionError(f"{arguments} failed in {self.work_directory}:\n{result.stderr}")
        return result.stdout

    def write_team(self) -> None:
        (self.work_directory / "team.toml").write_text(f'name = "trial"\n{self.team_toml}')

    def run_to_completion(self, *arguments: str) -> Json:
        """Runs to completion, and returns the run view."""
        self.write_team()
        view: Json = json.loads(self.run_orgrun("run", "team.toml", "--json", *arguments))
        return view

    def run_first_turn(self) -> Json:
        """Runs until one turn has ended, and returns the run view."""
        output_path = self.work_directory / ".orgrun/orgrun-turns/output/trial/turn-1.log"
        with self.start_host():
            wait_until(output_path.exists)
            wait_until(lambda: bool(self.list_events("turn_ended")))
            return self.read_view()

    def read_view(self) -> Json:
        view: Json = json.loads(self.run_orgrun("status", "--json"))
        return view

    def list_events(self, kind: str) -> list[Json]:
        entries = map(json.loads, self.run_orgrun("log", "--json").splitlines())
        return [event for entry in entries for event in entry["events"] if event["type"] == kind]


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition was not met within 120 s")
        time.sleep(0.2)


class BaseTests:
    """Hides the abstract base class from unittest discovery."""

    class PresetTests(unittest.TestCase):
        preset: str

        def build_write_call(self, path: Path) -> ToolCall:
            raise NotImplementedError

        def create_rate_limited_run(self, reset_time: int) -> TestRun:
            raise NotImplementedError

        def test_completes_a_task_and_may_write_only_in_its_directory(self) -> None:
            test_run = TestRun(self.preset, [])
            # Codex may write in /tmp too, where the scratch directory may be.
            other_directory = self.enterContext(tempfile.TemporaryDirectory(dir="/var/tmp"))
            inside, outside = (
                test_run.work_directory / "hello.txt",
                Path(other_directory, "hello.txt"),
            )
            test_run.provider.script = [
                self.build_write_call(inside),
                self.build_write_call(outside),
                build_orgrun_call("task_complete", output="Written."),
                TextResponse("Done."),
            ]
            view = test_run.run_to_completion()

            self.assertEqual((view["tasks"][0]["output"], view["turns_started"]), ("Written.", 1))
            self.assertEqual((inside.exists(), outside.exists()), (True, False))
            usage = view["usage"]
            self.assertEqual(usage["input_tokens"], 4 * INPUT_TOKENS)
            self.assertEqual(usage["output_tokens"], 4 * OUTPUT_TOKENS)
            self.assertEqual(usage["cost"] > 0, self.preset == "claude")
            # The first request lists the tools, and the receipt has the model's call id.
            self.assertIn("inbox_read", json.dumps(test_run.provider.requests[0]))
            calls = json.loads(test_run.run_orgrun("turn", "1", "--json"))["calls"]
            self.assertEqual([call["receipt"]["call_id"] for call in calls], ["from-the-model"])

        def test_coordinator_creates_a_task_for_a_goal(self) -> None:
            create = build_orgrun_call("task_create", subject="Say hello", owner="sh")
            test_run = TestRun(
                self.preset, [create, TextResponse("Planned."), TextResponse("All done.")]
            )
            member = '[[member]]\nid = "sh"\ncommand = ["echo", "hello"]\n'
            test_run.team_toml = f"[coordinator]\n{test_run.agent_toml}{member}"
            view = test_run.run_to_completion("--goal", "Greet the world")
            self.assertEqual([task["output"] for task in view["tasks"]], ["hello"])

        def test_a_reminder_resumes_the_conversation_and_reports_only_its_own_usage(self) -> None:
            script: list[Step] = [
                TextResponse("Hm, hm."),
                build_orgrun_call("task_complete", output="Now."),
                TextResponse("Done."),
            ]
            test_run = TestRun(self.preset, script)
            self.assertEqual(test_run.run_to_completion()["tasks"][0]["output"], "Now.")
            self.assertIn("Hm, hm.", json.dumps(test_run.provider.requests[1]))
            input_tokens = [
                end["usage"]["input_tokens"] for end in test_run.list_events("turn_ended")
            ]
            self.assertEqual(input_tokens, [INPUT_TOKENS, 2 * INPUT_TOKENS])

        def test_waits_for_a_usage_limit_to_reset(self) -> None:
            for hours in (5, 75):
                reset_time = int(time.time()) + hours * 3600
                member = self.create_rate_limited_run(reset_time).run_first_turn()["members"][0]
                self.assertEqual(member["failures"], 0)
                delay = datetime.fromisoformat(member["waiting_until"]).timestamp() - reset_time
                self.assertTrue(-1 <= delay <= 65, delay)

        def test_a_provider_error_fails_the_turn_without_logging_the_key(self) -> None:
            error = {"type": "invalid_request_error", "message": f"No such key: {API_KEY}"}
            view = TestRun(self.preset, [ErrorResponse(400, error)]).run_first_turn()
            self.assertIn("No such key: [masked]", view["members"][0]["last_error"])

        def test_calls_tools_when_a_proxy_is_set(self) -> None:
            for variable in ("HTTP_PROXY", "HTTPS_PROXY", "https_proxy", "ALL_PROXY"):
                complete = build_orgrun_call("task_complete", output="Direct.")
                test_run = TestRun(self.preset, [complete, TextResponse("Done.")])
                test_run.env[variable] = Provider([]).url
                view = test_run.run_first_turn()
                self.assertEqual(view["tasks"][0]["output"], "Direct.", variable)


class Claude(BaseTests.PresetTests):
    preset = "claude"

    def build_write_call(self, path: Path) -> ToolCall:
        return ToolCall("Write", {"file_path": str(path), "content": "hello"})

    def create_rate_limited_run(self, reset_time: int) -> TestRun:
        headers = {
            "anthropic-ratelimit-unified-status": "rejected",
            "anthropic-ratelimit-unified-reset": str(reset_time),
            "anthropic-ratelimit-unified-representative-claim": "five_hour",
        }
        error = {"type": "rate_limit_error", "message": "Limit reached."}
        test_run = TestRun(self.preset, [ErrorResponse(429, error, headers)])
        # Only a subscription has such limits.
        test_run.env["CLAUDE_CODE_OAUTH_TOKEN"] = test_run.env.pop("ANTHROPIC_API_KEY")
        return test_run

    def test_args_can_allow_a_command(self) -> None:
        for args, is_allowed in (([], False), (["--allowedTools", "Bash(node *)"], True)):
            command = {"command": """node -e 'fs.writeFileSync("ran", "")'"""}
            script: list[Step] = [
                ToolCall("Bash", command),
                build_orgrun_call("task_complete", output="x"),
            ]
            test_run = TestRun(self.preset, script, args)
            test_run.run_to_completion()
            self.assertEqual((test_run.work_directory / "ran").exists(), is_allowed)


class Codex(BaseTests.PresetTests):
    preset = "codex"

    def build_write_call(self, path: Path) -> ToolCall:
        return ToolCall("exec_command", {"cmd": f"echo hello >'{path}'"})

    def create_rate_limited_run(self, reset_time: int) -> TestRun:
        error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset_time}
        return TestRun(self.preset, [ErrorResponse(429, error)])

    def test_args_can_change_the_sandbox(self) -> None:
        script: list[Step] = [
            self.build_write_call(Path("ran")),
            build_orgrun_call("task_complete", output="x"),
        ]
        test_run = TestRun(self.preset, script, ["--sandbox", "read-only"])
        test_run.run_to_completion()
        self.assertFalse((test_run.work_directory / "ran").exists())
