//! A run with command agents is held by the host that has those agents.

use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::json;

use super::database::Server;
use super::relay::{Network, Relay};
use super::{Host, get_holder_url};
use crate::harness::{TestDirectory, wait_until};

/// The agent appends its process id to `started`, and runs until the file `go` exists.
const TEAM: &str = r#"
name = "docs"
[[member]]
id = "dev"
command = ["sh", "-c", "echo $$ >> started; until [ -e go ]; do sleep 0.05; done; echo $ORGRUN_URL"]
[policy]
backoff = ["50ms", "50ms", "50ms"]
[[task]]
id = "api"
subject = "Document the API"
"#;

fn wait_for_agent_start(directory: &TestDirectory, count: usize) -> Pid {
    wait_until("an agent to start", || directory.read("started").lines().count() >= count);
    let line = directory.read("started").lines().nth(count - 1).unwrap().parse();
    Pid::from_raw(line.unwrap()).unwrap()
}

#[test]
fn run_command_takes_over_from_an_agentless_host_and_survives_a_partition() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (directory, relay) = (TestDirectory::new(), Relay::start(database.server.port));
    directory.write("team.toml", TEAM);
    let agentless = Host::start(&directory, "agentless", &database.url(), "");
    agentless.client.launch_run("docs", &["api"]);

    let run = directory.spawn(&format!(
        "orgrun run team.toml --store '{}&lease=3s'",
        database.format_url_with_port(relay.port)
    ));
    let agent = wait_for_agent_start(&directory, 1);
    let runner_url = get_holder_url(&database, "docs");
    assert_ne!(runner_url, agentless.client.url);
    let competitor =
        format!("orgrun run team.toml --data competitor --store '{}&lease=2s'", database.url());
    let competitor = directory.expect_exit(1, &competitor);
    assert!(competitor.stderr.contains(&runner_url), "{competitor:?}");

    relay.set_network(Network::Partitioned);
    wait_until("the agent to be stopped", || test_kill_process(agent).is_err());
    wait_until("the takeover", || get_holder_url(&database, "docs") == agentless.client.url);
    relay.set_network(Network::Connected);
    wait_for_agent_start(&directory, 2);
    directory.write("go", "");
    assert_eq!(run.wait_for_exit().0, Some(0));
    assert_eq!(agentless.client.get("/v1/runs/docs")["turns_started"], 2);
}

#[test]
fn second_host_of_a_team_is_a_standby() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let directory = TestDirectory::new();
    directory.write("team.toml", TEAM);
    directory.write("go", "");
    let [agentless, first, second] =
        [("agentless", ""), ("first", "team.toml"), ("second", "team.toml")]
            .map(|(name, team)| Host::start(&directory, name, &database.url(), team));
    let assert_completed_by = |index: usize, host: &str| {
        let get_task = || agentless.client.get("/v1/runs/docs")["tasks"][index].clone();
        wait_until("the task", || get_task()["status"] == "completed");
        assert!(get_task().to_string().contains(host), "{}", get_task());
    };
    let create_task = |key| {
        agentless.client.call(
            "POST /v1/runs/docs/tools/task_create",
            key,
            json!({"subject": key, "owner": "dev"}),
        )
    };
    assert_completed_by(0, &first.client.url);

    // The claim keeps the run on the first host while it is unloaded.
    wait_until("the run to unload", || get_holder_url(&database, "docs").is_empty());
    create_task("while unloaded");
    assert_completed_by(1, &first.client.url);

    first.process.send_signal(Signal::TERM);
    first.process.wait_for_exit();
    create_task("after the first host stopped");
    assert_completed_by(2, &second.client.url);
}
