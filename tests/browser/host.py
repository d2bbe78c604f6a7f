"""Runs a host process in its own directory. The tests act as its remote workers."""

import json
import os
import signal
import subprocess
import urllib.request
import uuid

BINARY = os.environ["ORGRUN_BIN"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("ORGRUN_")}
PROXYLESS_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Host:
    def __init__(self, directory):
        self.directory = directory
        self.process = None

    def start(self, *arguments):
        """Starts `serve` or `ui`, and returns the URL that it prints."""
        self.process = subprocess.Popen(
            [BINARY, "--json", *arguments],
            cwd=self.directory,
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
        )
        printed_url = json.loads(self.process.stdout.readline())["url"]
        host_file = json.loads((self.directory / ".orgrun/host.json").read_text())
        self.url, self.token = host_file["url"], host_file["token"]
        return printed_url

    def stop(self, signal_number=signal.SIGINT):
        if self.process:
            self.process.send_signal(signal_number)
            self.process.communicate()
            self.process = None

    def run_command(self, *arguments):
        return subprocess.check_output(
            [BINARY, *arguments], cwd=self.directory, env=ENVIRONMENT, text=True
        )

    def get_login_url(self, *arguments):
        return json.loads(self.run_command("ui", "--json", *arguments))["url"]

    def send_request(self, path, body=None, token=None):
        request = urllib.request.Request(
            self.url + path,
            data=None if body is None else json.dumps(body).encode(),
            headers={
                "Authorization": f"Bearer {token or self.token}",
                "Idempotency-Key": str(uuid.uuid4()),
            },
        )
        with PROXYLESS_OPENER.open(request) as response:
            return None if response.status == 204 else json.load(response)["result"]

    def launch_run(self, tasks, name="docs", **policy):
        members = [{"id": "ada"}, {"id": "bob"}]
        self.send_request("/v1/runs", {"name": name, "member": members, "policy": policy})
        for start in range(0, len(tasks), 256):
            batch = [{"eligible_member_ids": ["*"], **task} for task in tasks[start : start + 256]]
            self.send_request(f"/v1/runs/{name}/tools/task_graph_create", {"tasks": batch})

    def get_summary(self):
        return self.send_request("/v1/runs/docs/summary")

    def start_turn(self, member="ada", wait="20s", **body):
        return self.send_request(f"/v1/runs/docs/members/{member}/turns?wait={wait}", body)

    def call_tool(self, turn, tool, **arguments):
        return self.send_request(f"/v1/runs/docs/tools/{tool}", arguments, turn["token"])

    def end_turn(self, turn, outcome="completed", **body):
        self.send_request(f"/v1/runs/docs/turns/{turn['turn']}/end", {"outcome": outcome, **body})


def create_task_chain(length):
    """Returns `length` tasks named t1, t2 and so on, each of which depends on its predecessor."""
    return [
        {"id": f"t{n}", "subject": f"Step {n}", "depends_on": [f"t{n - 1}"] if n > 1 else []}
        for n in range(1, length + 1)
    ]
