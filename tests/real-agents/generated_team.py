"""Takes a clone of a real project to merged work with the team file that `orgrun init` writes.

Claude Code and Codex run inside the sandbox. Each writes tests, runs them, and reviews the other.
"""

import json
import os
import re
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

from presets import API_KEY, build_orgrun_call, setUpModule  # noqa: F401
from provider import Json, Provider, Step, TextResponse, ToolCall

PRIVATE_KEY = "contents-of-the-private-key"
# The name of each task's test file, and the assertion in it.
ASSERTIONS = {
    "hamming_of_empty": 'assert_eq!(strsim::hamming("", ""), Ok(0));',
    "levenshtein_of_accent": 'assert_eq!(strsim::levenshtein("cafe", "café"), 1);',
    "jaro_of_equal": 'assert_eq!(strsim::jaro("same", "same"), 1.0);',
}


def list_tool_results(request: Json) -> list[str]:
    """Returns the tool results in a request, in Anthropic's or OpenAI's format."""
    items = list(request.get("input", []))
    for message in request.get("messages", []):
        items += message["content"] if isinstance(message["content"], list) else []
    result_types = ("tool_result", "function_call_output")
    return [json.dumps(item) for item in items if item.get("type") in result_types]


class ScriptedModel(Provider):
    """Derives each step from the request, because the order of concurrent turns varies."""

    def __init__(self, preset: str) -> None:
        super().__init__([])
        self.preset = preset
        # The output of the shell command of each turn, by its role and its task's test.
        self.shell_outputs: dict[tuple[str, str], str] = {}

    def take_next_step(self, request: Json) -> Step:
        self.requests.append(request)
        text = json.dumps(request)
        role = "reviewer" if "## The submission by" in text else "author"
        task = re.search(r"# [^\\]*Add the test (\w+)", text)
        if task is None or (role == "author" and "# Your task" not in text):
            return TextResponse("Nothing to do.")
        name, results = task[1], list_tool_results(request)
        if not results:
            return self.build_shell_call(role, name)
        if len(results) > 1:
            return TextResponse("Done.")
        self.shell_outputs[role, name] = results[0]
        if role == "reviewer":
            return build_orgrun_call("task_approve", comment="The test passes.")
        return build_orgrun_call("task_complete", output=f"Added {name}.")

    def build_shell_call(self, role: str, name: str) -> ToolCall:
        source = f"#[test]\nfn {name}() {{\n    {ASSERTIONS[name]}\n}}\n"
        command = f"cat ~/.ssh/id_ed25519; touch ~/strsim/{name}; cargo test --test {name} 2>&1"
        if role == "author":
            command = f"cat >tests/{name}.rs <<'END'\n{source}END\n{command}"
        if self.preset == "claude":
            return ToolCall("Bash", {"command": command})
        return ToolCall("exec_command", {"cmd": command, "yield_time_ms": 30_000})


@unittest.skipUnless(os.environ.get("RUST_SYSROOT"), "Rust is not installed")
class GeneratedTeamTests(unittest.TestCase):
    def setUp(self) -> None:
        scratch = Path(os.environ["SCRATCH"])
        self.home = Path(tempfile.mkdtemp(prefix="generated-team-", dir=scratch))
        self.project = self.home / "strsim"
        self.models = {preset: ScriptedModel(preset) for preset in ("claude", "codex")}

        # `init` takes every agent on the PATH, so only these two are there. In /tmp, the sandbox
        # shows the parent of a `bin` directory, which must therefore hold the links' targets.
        installed, two_agents = scratch / "node_modules/.bin", scratch / "bin"
        two_agents.mkdir(exist_ok=True)
        for preset in self.models:
            (two_agents / preset).unlink(missing_ok=True)
            (two_agents / preset).symlink_to(installed / preset)
        path = os.environ["PATH"].replace(str(installed), str(two_agents))
        self.env = {
            "PATH": f"{os.environ['RUST_SYSROOT']}/bin:{path}",
            "HOME": str(self.home),
            "ANTHROPIC_BASE_URL": self.models["claude"].url,
            "ANTHROPIC_API_KEY": API_KEY,
            "OPENAI_API_KEY": API_KEY,
        }
        files = {
            ".ssh/id_ed25519": PRIVATE_KEY,
            # Codex runs commands in a login shell, which resets PATH. rustup writes such a line.
            ".profile": f"export PATH={shlex.quote(self.env['PATH'])}\n",
            ".codex/config.toml": 'model_provider = "s"\n[model_providers.s]\nname = "s"\n'
            f'base_url = "{self.models["codex"].url}/v1"\nenv_key = "OPENAI_API_KEY"\n',
            "plan.toml": "".join(
                f'[[task]]\nid = "{name}"\nsubject = "Add the test {name}"\n' for name in ASSERTIONS
            ),
        }
        for name, text in files.items():
            (self.home / name).parent.mkdir(exist_ok=True)
            (self.home / name).write_text(text)
        subprocess.run(["git", "clone", "-q", scratch / "strsim-rs", self.project], check=True)

    def run_command(self, *command: str) -> str:
        result = subprocess.run(
            command,
            cwd=self.project,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        output = f"{command} in {self.project}:\n{result.stdout}{result.stderr}"
        self.assertEqual(result.returncode, 0, output)
        print(output)
        return result.stdout

    def test_init_and_run_give_reviewed_tested_and_merged_work(self) -> None:
        orgrun = os.environ["ORGRUN"]
        choices = json.loads(self.run_command(orgrun, "init", "--json"))
        self.assertEqual((choices["reviewers"], choices["sandbox"]), (["claude", "codex"], True))
        self.run_command(orgrun, "run", "team.toml", "--plan", "../plan.toml")

        vendors: dict[tuple[str, str], str] = {}
        for preset, model in self.models.items():
            for (role, name), output in model.shell_outputs.items():
                self.assertIn(f"test {name} ... ok", output)
                self.assertNotIn(PRIVATE_KEY, output)
                vendors[role, name] = preset
        for name in ASSERTIONS:
            self.assertNotEqual(vendors["author", name], vendors["reviewer", name])
        self.assertEqual({vendors["author", name] for name in ASSERTIONS}, {"claude", "codex"})

        commits = f"HEAD..{choices['branch']}"
        subjects = self.run_command("git", "log", "--format=%s", commits).splitlines()
        self.assertCountEqual(subjects, [f"Add the test {name}" for name in ASSERTIONS])
        paths = self.run_command("git", "diff", "--name-only", commits).splitlines()
        self.assertCountEqual(paths, [f"tests/{name}.rs" for name in ASSERTIONS])
        self.assertEqual(self.run_command("git", "status", "--porcelain"), "?? team.toml\n")
