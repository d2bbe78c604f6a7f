//! Three hosts under load, while they and their database fail.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::database::{Database, Server};
use super::relay::{Network, Relay};
use super::{Host, HttpClient, get_holder_url, read_response};
use crate::harness::{TestDirectory, get_round_count, wait_until};

const RUN_COUNT: usize = 6;

/// The state that the worker threads share with the test.
#[derive(Default)]
struct Workload {
    clients: Mutex<Vec<HttpClient>>,
    /// For each run, the number of task completions that have been acknowledged.
    completed_counts: [AtomicUsize; RUN_COUNT],
    request_count: AtomicUsize,
    retry_count: AtomicUsize,
    should_stop: AtomicBool,
}

impl Workload {
    /// Sends a call to one host after another until it is acknowledged.
    fn call_with_retry(&self, request: &str, key: &str, body: Value) -> Value {
        let mut result = Value::Null;
        wait_until(request, || {
            let client = self.clients.lock().unwrap()
                [self.request_count.fetch_add(1, Ordering::Relaxed) % 3]
                .clone();
            match (HttpClient { timeout: Duration::from_secs(2), ..client })
                .try_call(request, key, &body)
            {
                Ok((200, mut reply)) => result = reply["result"].take(),
                Ok((503, _)) | Err(_) => drop(self.retry_count.fetch_add(1, Ordering::Relaxed)),
                Ok((status, reply)) => panic!("{request}: {status} {reply}"),
            }
            !result.is_null()
        });
        result
    }

    /// The tasks have no ids of their own, so a call that was applied twice would create two.
    fn run_worker(&self, run: usize) {
        for number in (0..).take_while(|_| !self.should_stop.load(Ordering::Relaxed)) {
            let (path, name) = (format!("POST /v1/runs/run-{run}"), format!("task {number}"));
            self.call_with_retry(
                &format!("{path}/tools/task_create"),
                &name,
                json!({"subject": name, "owner": "dev"}),
            );
            let turn =
                self.call_with_retry(&format!("{path}/members/dev/turns"), &name, Value::Null);
            assert_eq!(turn["task"]["subject"], name);
            let end = json!({"outcome": "completed", "output": name});
            self.call_with_retry(
                &format!("{path}/turns/{}/end", turn["turn"].as_str().unwrap()),
                "-",
                end,
            );
            self.completed_counts[run].store(number + 1, Ordering::Relaxed);
        }
    }

    fn wait_for_progress(&self) {
        let before = self.completed_counts.each_ref().map(|count| count.load(Ordering::Relaxed));
        for (count, before) in self.completed_counts.iter().zip(before) {
            wait_until("progress in every run", || count.load(Ordering::Relaxed) > before + 3);
        }
    }
}

struct Cluster<'a> {
    directory: &'a TestDirectory,
    database: &'a Database<'a>,
    workload: &'a Workload,
    relays: [Relay; 3],
    hosts: Vec<Host>,
}

impl Cluster<'_> {
    fn start_host(&mut self, index: usize) {
        let store = self.database.format_url_with_port(self.relays[index].port);
        self.hosts.insert(index, Host::start(self.directory, &format!("host-{index}"), &store, ""));
    }

    fn update_clients(&self) {
        *self.workload.clients.lock().unwrap() =
            self.hosts.iter().map(|host| host.client.clone()).collect();
    }

    /// The index of the first run's holder, so that every fault affects a host that has work.
    fn find_target_host(&self) -> usize {
        let mut host_index = None;
        wait_until("a holder", || {
            let url = get_holder_url(self.database, "run-0");
            host_index = self.hosts.iter().position(|host| host.client.url == url);
            host_index.is_some()
        });
        host_index.unwrap()
    }

    /// Calls `inject_fault`, and waits until other hosts hold all the target's runs. One of those,
    /// `name`, gets no requests, so only a deadline can end its turn.
    fn assert_takeover(&self, name: &str, target_index: usize, inject_fault: impl FnOnce()) {
        let client = &self.hosts[target_index].client;
        client.launch_run(name, &["abandoned"]);
        client.call(
            &format!("POST /v1/runs/{name}/members/dev/turns?lease=2s"),
            "poll",
            Value::Null,
        );
        let id =
            self.database.run_sql(&format!("SELECT holder FROM orgrun_runs WHERE name = '{name}'"));
        assert_eq!(get_holder_url(self.database, name), client.url);
        inject_fault();
        let started_at = Instant::now();
        let remaining_count = format!("SELECT count(*) FROM orgrun_runs WHERE holder IN (0, {id})");
        wait_until("the takeover", || self.database.run_sql(&remaining_count) == "0");
        let elapsed = started_at.elapsed();
        println!("{name}: taken over after {elapsed:.1?}");
        // A loaded machine may be slower, so this applies only to a manual run with ORGRUN_ROUNDS.
        assert!(
            get_round_count(1) == 1 || elapsed < Duration::from_secs(10),
            "{name}: {elapsed:?}"
        );
    }

    fn kill_host(&mut self, name: &str) {
        let target_index = self.find_target_host();
        self.assert_takeover(name, target_index, || {
            self.hosts[target_index].process.send_signal(Signal::KILL)
        });
        self.hosts.remove(target_index);
        self.start_host(target_index);
        self.update_clients();
    }

    fn suspend_host(&self, name: &str) {
        let index = self.find_target_host();
        let (suspended, other) = (&self.hosts[index], &self.hosts[(index + 1) % 3]);
        self.assert_takeover(name, index, || suspended.process.send_signal(Signal::STOP));
        let (create, view) =
            (format!("POST /v1/runs/{name}/tools/task_create"), format!("GET /v1/runs/{name}"));
        other.client.call(&create, "new", json!({"subject": "while suspended"}));
        // This request waits in the socket's buffer, so the host handles it first when it resumes.
        let pending_response = suspended.client.send_request(&view, "", &Value::Null).unwrap();
        suspended.process.send_signal(Signal::CONT);
        let (status, reply) = read_response(pending_response).unwrap();
        assert!(status == 503 || reply.to_string().contains("while suspended"), "{reply}");
    }

    /// Drops the reply to an append twice: first with the database reachable, then with a partition.
    fn drop_append_replies(&self, name: &str) {
        let target_index = self.find_target_host();
        let relay = &self.relays[target_index];
        let drop_reply = |network| {
            let before = relay.count_dropped_replies();
            relay.drop_next_append_reply(network);
            wait_until("a reply to be dropped", || relay.count_dropped_replies() > before);
        };
        drop_reply(Network::Connected);
        self.workload.wait_for_progress();
        self.assert_takeover(name, target_index, || drop_reply(Network::Partitioned));
        relay.set_network(Network::Connected);
    }
}

/// Stops the workers even if the test fails.
struct StopOnDrop<'a>(&'a Workload);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.should_stop.store(true, Ordering::Relaxed);
    }
}

#[test]
fn acknowledged_writes_are_applied_exactly_once() {
    let Some(server) = Server::start_dedicated() else { return };
    let (directory, database, workload) =
        (&TestDirectory::new(), &server.create_database(), &Workload::default());
    let relays = [(); 3].map(|()| Relay::start(server.port));
    let mut cluster = Cluster { directory, database, workload, relays, hosts: Vec::new() };
    (0..3).for_each(|index| cluster.start_host(index));
    cluster.update_clients();
    let mut abandoned_runs = Vec::new();
    thread::scope(|scope| {
        let _stop = StopOnDrop(workload);
        for run in 0..RUN_COUNT {
            cluster.hosts[run % 3].client.launch_run(&format!("run-{run}"), &[]);
            scope.spawn(move || workload.run_worker(run));
        }
        for round in 0..get_round_count(1) {
            let names =
                ["killed", "suspended", "partitioned"].map(|fault| format!("{fault}-{round}"));
            workload.wait_for_progress();
            cluster.kill_host(&names[0]);
            workload.wait_for_progress();
            cluster.suspend_host(&names[1]);
            workload.wait_for_progress();
            cluster.drop_append_replies(&names[2]);
            workload.wait_for_progress();
            server.crash_and_restart();
            workload.wait_for_progress();
            abandoned_runs.extend(names);
        }
    });

    let format_command =
        |arguments: &str| format!("orgrun {arguments} --json --store '{}'", database.url());
    for name in abandoned_runs {
        let log = format_command(&format!("log {name}"));
        wait_until("the deadline", || directory.expect_success(&log).contains(r#""lost""#));
    }
    for (run, count) in workload.completed_counts.iter().enumerate() {
        let expected: Vec<_> =
            (0..count.load(Ordering::Relaxed)).map(|number| format!("task {number}")).collect();
        let view = directory.expect_json(&format_command(&format!("status run-{run}")));
        let tasks = view["tasks"].as_array().unwrap();
        assert!(tasks.iter().map(|task| &task["subject"]).eq(&expected), "run-{run}");
        assert!(tasks.iter().all(|task| task["status"] == "completed"), "run-{run}");
        assert_eq!(view["turns_started"], expected.len());
    }
    assert_eq!(directory.expect_json(&format_command("verify"))["ok"], true);
    for host in &mut cluster.hosts {
        assert!(host.process.child.try_wait().unwrap().is_none());
    }
    println!(
        "{:?} requests, of which {:?} failed and were retried",
        workload.request_count, workload.retry_count
    );
}
