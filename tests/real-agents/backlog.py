"""Claude Code and Codex take a backlog on minimist to a passing branch. Start it with ./run."""

import json
import os
import shlex
import shutil
import subprocess
import time
import unittest
from pathlib import Path

from presets import TestRun, build_orgrun_call, setUpModule  # noqa: F401
from provider import ErrorResponse, Json, Provider, Step, TextResponse, ToolCall

CHECK = ["node_modules/.bin/tape", "test/*.js"]
MARKER = "backlog-task:"
# In place of a command, this makes the provider answer every later request with a usage limit.
USAGE_LIMIT = "usage limit"


def append_line(path: str, line: str) -> str:
    return f"printf '%s\\n' {shlex.quote(line)} >> {path}"


def add_test(name: str, expression: str, expected: str) -> str:
    body = f"t.deepEqual({expression}, {expected}); t.end();"
    test = f"var parse = require('../'); require('tape')('{name}', function (t) {{ {body} }});"
    return append_line(f"test/{name}.js", test)


def accept_prefixes(*patterns: str) -> str:
    """Adds number formats to the line that recognizes hexadecimal numbers."""
    return f"sed -i 's/0x\\[0-9a-f\\]+\\$/&{''.join(f'|^{p}+$' for p in patterns)}/' index.js"


RESOLVE_CONFLICT = (
    "grep -q '^<<<<<<< orgrun-target' index.js"
    " && sed -i '/^<<<<<<</d; /^=======/,/^>>>>>>>/d' index.js"
    " && sed -i 's/|^0[bo]\\[[-0-7]*\\]+\\$//' index.js"
    f" && {accept_prefixes('0b[01]', '0o[0-7]')}"
)
# Each task's owner, its dependencies, and the commands of each of its attempts.
BACKLOG: dict[str, tuple[str | None, list[str], list[list[str]]]] = {
    "binary": (
        "claude",
        [],
        [
            [accept_prefixes("0b[01]"), add_test("binary", "parse(['-n', '0b11']).n", "3")],
            [RESOLVE_CONFLICT],
        ],
    ),
    "octal": (
        "codex",
        [],
        [
            [accept_prefixes("0o[0-7]"), add_test("octal", "parse(['-n', '0o17']).n", "15")],
            [RESOLVE_CONFLICT],
        ],
    ),
    "line": (
        "codex",
        ["octal"],
        [
            [
                append_line(
                    "index.js",
                    "module.exports.line = function (s) { return module.exports(s.split(' ')); };",
                ),
                add_test("line", "parse.line('a  b')._", "['a', 'b']"),
            ],
            ["""sed -i "s|s.split(' ')|s.split(/ +/)|" index.js"""],
        ],
    ),
    "readme": (
        "claude",
        ["binary", "octal"],
        [[append_line("README.md", "Numbers may be binary, octal or hexadecimal.")]],
    ),
    "is-number": (
        None,
        ["line", "readme"],
        [
            [add_test("is-number", "parse.isNumber('0b1')", "true"), USAGE_LIMIT],
            [append_line("index.js", "module.exports.isNumber = isNumber;")],
        ],
    ),
    "changelog": (
        None,
        ["is-number"],
        [[append_line("CHANGELOG.md", "- Add `line`, `isNumber` and two number formats.")]],
    ),
}


class BacklogProvider(Provider):
    """At the start of each turn, loads the script of the next attempt at the prompt's task."""

    def __init__(self, preset: str, attempts: dict[str, list[list[str]]]) -> None:
        super().__init__([])
        self.preset = preset
        self.attempts = attempts

    def take_next_step(self, request: Json) -> Step:
        if not self.script:
            task = json.dumps(request).rpartition(MARKER)[2].partition(";")[0]
            self.script = [
                *map(self.build_step, self.attempts[task].pop(0)),
                build_orgrun_call("task_complete", output="Done. All tests pass."),
                TextResponse("Done."),
            ]
        return super().take_next_step(request)

    def build_step(self, command: str) -> Step:
        is_claude = self.preset == "claude"
        if command != USAGE_LIMIT:
            tool, argument = ("Bash", "command") if is_claude else ("exec_command", "cmd")
            return ToolCall(tool, {argument: command})
        reset_time = int(time.time()) + 5 * 3600
        if not is_claude:
            error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset_time}
            return ErrorResponse(429, error)
        headers = {
            "anthropic-ratelimit-unified-status": "rejected",
            "anthropic-ratelimit-unified-reset": str(reset_time),
            "anthropic-ratelimit-unified-representative-claim": "five_hour",
        }
        return ErrorResponse(429, {"type": "rate_limit_error", "message": "Limit."}, headers)


class Backlog(unittest.TestCase):
    def run_shell(self, script: str) -> str:
        directory, env = self.test_run.work_directory, self.test_run.env
        return subprocess.check_output(["sh", "-ec", script], cwd=directory, env=env, text=True)

    def setUp(self) -> None:
        self.test_run = test_run = TestRun("claude", [])
        modules = Path(os.environ["SCRATCH"], "project/node_modules")
        shutil.copytree(modules / "minimist", test_run.work_directory, dirs_exist_ok=True)
        shutil.copytree(modules, test_run.work_directory / "node_modules", symlinks=True)
        self.run_shell(
            "git init -q -b main; git config user.name Ada; git config user.email ada@example.com\n"
            "echo node_modules > .gitignore; git add -A; git commit -qm Start"
        )

        attempts = {task: list(scripts) for task, (_, _, scripts) in BACKLOG.items()}
        self.providers = {name: BacklogProvider(name, attempts) for name in ("claude", "codex")}
        key = test_run.env.pop("ANTHROPIC_API_KEY")
        # Only a subscription has usage limits.
        test_run.env |= {"CLAUDE_CODE_OAUTH_TOKEN": key, "OPENAI_API_KEY": key}
        test_run.env["ANTHROPIC_BASE_URL"] = self.providers["claude"].url
        provider = f'name="s",base_url="{self.providers["codex"].url}/v1",env_key="OPENAI_API_KEY"'
        codex_args = ["-c", f"model_providers.s={{{provider}}}", "-c", 'model_provider="s"']
        test_run.team_toml = (
            f'[workspace]\ncopy = ["node_modules"]\n[verify]\ncheck = {json.dumps(CHECK)}\n'
            '[[member]]\nid = "claude"\npreset = "claude"\n'
            f'[[member]]\nid = "codex"\npreset = "codex"\nargs = {json.dumps(codex_args)}\n'
        )
        for task, (owner, dependencies, _) in BACKLOG.items():
            test_run.team_toml += (
                f'[[task]]\nid = "{task}"\nsubject = "Add {task}"\ndescription = "{MARKER}{task};"\n'
                f"depends_on = {json.dumps(dependencies)}\n"
                + (f'owner = "{owner}"\n' if owner else "")
            )

    def test_a_conflict_a_false_claim_and_a_usage_limit_end_in_a_passing_branch(self) -> None:
        view = self.test_run.run_to_completion()
        tasks = {task["id"]: task for task in view["tasks"]}

        def list_verdicts(*task_ids: str) -> list[str]:
            submissions = [each for task in task_ids for each in tasks[task]["submissions"]]
            return [decision["verdict"] for each in submissions for decision in each["decisions"]]

        self.assertEqual(list_verdicts("binary", "octal"), ["conflict"])
        self.assertEqual(list_verdicts("line"), ["check_failed"])
        self.assertIn("# fail  1", json.dumps(self.providers["codex"].requests))
        limited, successor = tasks["is-number"]["attempts"]
        self.assertEqual(limited["end"]["ending"], "rate_limited")
        self.assertNotEqual(limited["member"], successor["member"])
        self.assertEqual(view["turns_started"], len(BACKLOG) + 3)

        trailers = "git log --format='%(trailers:key=Orgrun-Task,valueonly)' main..orgrun/trial"
        self.assertCountEqual(self.run_shell(trailers).split(), BACKLOG)
        self.assertEqual(self.run_shell("git status --porcelain"), "?? team.toml\n")
        output = self.run_shell(f"git merge -q --ff-only orgrun/trial; {shlex.join(CHECK)}")
        for test_name in ("binary", "octal", "line", "is-number"):
            self.assertIn(f"# {test_name}\nok ", output)
