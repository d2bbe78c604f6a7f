//! Leases, claims and fencing between the hosts of one PostgreSQL store.

use std::sync::Arc;

use orgrun_core::RunId;
use orgrun_store::{Lease, Leases, Log, PostgresLog, StoreError, record};

use crate::database::{Database, Server};
use crate::fixtures::*;
use crate::relay::{Network, Relay};

/// This lease never expires during a test, so a run changes its holder only by being released.
const LONG_LEASE: &str = "&lease=1h";

async fn connect_host(url: String, address: &str) -> PostgresLog {
    let log = PostgresLog::connect(&url).await.unwrap();
    log.advertise_address(address);
    log
}

fn create_held_elsewhere_error(run: &str, address: Option<&str>) -> Option<StoreError> {
    Some(StoreError::Elsewhere { run: run.into(), address: address.map(String::from) })
}

async fn acquire_with_retry(log: &PostgresLog, run: &RunId) -> Arc<dyn Lease> {
    loop {
        match log.acquire(run).await {
            Ok(lease) => return lease,
            Err(StoreError::Elsewhere { .. } | StoreError::Unavailable(_)) => {}
            Err(error) => panic!("{error}"),
        }
    }
}

#[tokio::test]
async fn run_has_one_holder_until_its_lease_is_released() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let url = database.url() + LONG_LEASE;
    let (a, b) = (connect_host(url.clone(), "http://a").await, connect_host(url, "http://b").await);
    let [busy, idle, reserved] = ["busy", "idle", "reserved"].map(RunId::from);
    let mut leases = Vec::new();
    for run in [&busy, &idle, &reserved] {
        leases.push(a.acquire(run).await.unwrap());
        assert_eq!(
            b.acquire(run).await.err(),
            create_held_elsewhere_error(run.as_str(), Some("http://a"))
        );
    }
    append_and_wait(&a, "busy", 1, &generate_records(2, 9)).await.unwrap();
    queue_append(&a, "idle", 1, generate_records(1, 9), IDLE).await.unwrap().unwrap();
    assert_eq!(
        append_and_wait(&b, "busy", 3, &generate_records(1, 9)).await.err(),
        create_held_elsewhere_error("busy", Some("http://a"))
    );
    assert_eq!(b.delete(&busy).await.err(), create_held_elsewhere_error("busy", Some("http://a")));
    assert_eq!(b.list_unheld_runs(false).await.unwrap(), []);

    drop(leases.remove(0));
    let second_lease = acquire_with_retry(&b, &busy).await;
    append_and_wait(&b, "busy", 3, &generate_records(1, 9)).await.unwrap();
    b.close().await;
    assert!(!second_lease.is_valid());
    assert_eq!(a.list_unheld_runs(false).await.unwrap(), [busy]);
    assert_eq!(a.list_unheld_runs(true).await.unwrap(), []);
    assert_eq!(a.list_addresses().await.unwrap(), ["http://a"]);
    a.close().await;
    assert_eq!(
        database.run_sql("SELECT name, holder FROM orgrun_runs ORDER BY 1"),
        "busy|0\nidle|"
    );
}

#[tokio::test]
async fn database_rejects_appends_under_a_stale_lease() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let log = connect_host(database.url() + LONG_LEASE, "http://a").await;
    let changes = [
        "UPDATE orgrun_runs SET epoch = epoch + 1 WHERE name = 'run-0'",
        "UPDATE orgrun_runs SET seq = 7 WHERE name = 'run-1'",
        "UPDATE orgrun_hosts SET expires_at = now()",
    ];
    let _unrelated = log.acquire(&"unrelated".into()).await.unwrap();
    for (index, change) in changes.into_iter().enumerate() {
        let run = format!("run-{index}");
        let lease = log.acquire(&run.as_str().into()).await.unwrap();
        database.run_sql(change);
        assert!(lease.is_valid());
        let fenced = queue_append(&log, &run, 1, generate_records(1, 9), WORKING);
        let unrelated_result =
            append_and_wait(&log, "unrelated", index as u64 + 1, &generate_records(1, 9)).await;
        assert!(matches!(fenced.await.unwrap(), Err(StoreError::Unavailable(_))), "{change}");
        assert_eq!(unrelated_result.is_ok(), index < 2, "{change}");
        assert!(!lease.is_valid());
    }
    assert_eq!(database.run_sql("SELECT count(*) FROM orgrun_records"), "2");
}

#[tokio::test]
async fn partitioned_host_invalidates_its_lease_before_another_acquires_it() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (relay, run) = (Relay::start(database.server.port), RunId::from("a"));
    let a = connect_host(database.format_url_with_port(relay.port) + "&lease=3s", "http://a").await;
    let b = connect_host(database.url() + LONG_LEASE, "http://b").await;
    let lease = a.acquire(&run).await.unwrap();
    append_and_wait(&a, "a", 1, &generate_records(1, 9)).await.unwrap();

    relay.set_network(Network::Partitioned);
    let delayed = queue_append(&a, "a", 2, generate_records(1, 30), WORKING);
    let _second_lease = acquire_with_retry(&b, &run).await;
    assert!(!lease.is_valid());
    lease.wait_until_lost().await;
    std::assert_matches!(delayed.await.unwrap(), Err(StoreError::Unavailable(_)));

    // The delayed append now reaches the database, and the host rejoins.
    relay.set_network(Network::Connected);
    acquire_with_retry(&a, &"other".into()).await;
    assert!(append_and_wait(&a, "a", 2, &generate_records(1, 30)).await.is_err());
    append_and_wait(&b, "a", 2, &generate_records(1, 9)).await.unwrap();
    assert_eq!(
        read_all_records(&b, "a").await.unwrap(),
        [generate_bytes(0, 9), generate_bytes(0, 9)]
    );
}

#[tokio::test]
async fn append_with_a_dropped_reply_is_stored_once_and_keeps_its_lease() {
    let Some(server) = Server::start_dedicated() else { return };
    let (database, relay, expected) =
        (server.create_database(), Relay::start(server.port), generate_records(3, 9));
    let log =
        connect_host(database.format_url_with_port(relay.port) + LONG_LEASE, "http://a").await;
    let lease = log.acquire(&"a".into()).await.unwrap();
    relay.drop_next_append_reply(Network::Connected);
    append_and_wait(&log, "a", 1, &expected[..2]).await.unwrap();
    assert_eq!(relay.count_dropped_replies(), 1);

    server.crash_and_restart();
    append_and_wait(&log, "a", 3, &expected[2..]).await.unwrap();
    assert!(lease.is_valid());
    assert_eq!(read_all_records(&log, "a").await.unwrap(), expected);
}

#[tokio::test]
async fn first_claimant_has_priority_for_a_run() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (url, run) = (database.url(), RunId::from("a"));
    let agentless = connect_host(url.clone(), "http://agentless").await;
    let first = connect_host(url.clone() + LONG_LEASE, "http://first").await;
    let second = connect_host(url + LONG_LEASE, "http://second").await;
    let lease = agentless.acquire(&run).await.unwrap();
    append_and_wait(&agentless, "a", 1, &generate_records(1, 9)).await.unwrap();

    first.claim(&run).await.unwrap();
    second.claim(&run).await.unwrap();
    assert_eq!(first.acquire(&run).await.err(), create_held_elsewhere_error("a", None));
    lease.wait_until_lost().await;
    drop(lease);
    assert_eq!(
        agentless.acquire(&run).await.err(),
        create_held_elsewhere_error("a", Some("http://first"))
    );
    assert_eq!(
        second.acquire(&run).await.err(),
        create_held_elsewhere_error("a", Some("http://first"))
    );
    assert_eq!(agentless.list_unheld_runs(false).await.unwrap(), []);
    assert_eq!(first.list_unheld_runs(true).await.unwrap(), std::slice::from_ref(&run));

    first.close().await;
    assert_eq!(
        agentless.acquire(&run).await.err(),
        create_held_elsewhere_error("a", Some("http://second"))
    );
    second.withdraw_claim(&run);
    acquire_with_retry(&agentless, &run).await;
}

#[tokio::test]
async fn wait_for_name_waits_for_a_dead_hosts_reservation_but_not_a_live_hosts() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let waiter = connect_host(database.url() + LONG_LEASE, "http://waiter").await;
    let owner = connect_host(database.url() + "&lease=3s", "http://owner").await;
    let [held, claimed] = ["held", "claimed"].map(RunId::from);
    let lease = owner.acquire(&held).await.unwrap();
    owner.claim(&claimed).await.unwrap();
    waiter.wait_for_name(&held).await.unwrap();
    let error = waiter.acquire(&held).await.err();
    assert_eq!(error, create_held_elsewhere_error("held", Some("http://owner")));

    // Dropping the log releases nothing, as in a crash.
    std::mem::forget(lease);
    drop(owner);
    for run in [&claimed, &held] {
        waiter.wait_for_name(run).await.unwrap();
        waiter.acquire(run).await.unwrap();
    }
}

#[tokio::test]
async fn physical_copy_never_returns_the_address_of_the_original_host() {
    let Some(server) = Server::start_dedicated() else { return };
    let (database, run) = (server.create_database(), RunId::from("a"));
    let original_host = connect_host(database.url() + LONG_LEASE, "http://original").await;
    let lease = original_host.acquire(&run).await.unwrap();
    append_and_wait(&original_host, "a", 1, &generate_records(1, 9)).await.unwrap();

    let copy = server.start_copy("");
    let copy_url = database.format_url_with_port(copy.port);
    let copy_host = connect_host(copy_url.clone(), "http://copy").await;
    assert_eq!(copy_host.acquire(&run).await.err(), create_held_elsewhere_error("a", None));
    let expire = "UPDATE orgrun_hosts SET expires_at = now() WHERE address = 'http://original'";
    copy.run_script(&format!("psql -Xq '{copy_url}' -c \"{expire}\""));
    append_and_wait(&copy_host, "a", 2, &generate_records(1, 9)).await.unwrap();
    assert_eq!(read_all_records(&original_host, "a").await.unwrap().len(), 1);

    // A restarted server gives the address out again once the host has renewed its session.
    server.crash_and_restart();
    original_host.advertise_address("http://original");
    let other_host = connect_host(database.url() + LONG_LEASE, "http://other").await;
    let mut error = other_host.acquire(&run).await.err();
    while error == create_held_elsewhere_error("a", None) {
        error = other_host.acquire(&run).await.err();
    }
    assert_eq!(error, create_held_elsewhere_error("a", Some("http://original")));
    assert!(lease.is_valid());
}

/// The statement with which a host of release 0.1.0 joins.
const JOIN_AS_VERSION_1: &str = "SELECT orgrun_join(1, 1, NULL, 3600, NULL)";

fn assert_version_1_is_excluded(database: &Database) {
    assert_eq!(database.run_sql("SELECT version FROM orgrun_store"), "2");
    let psql = format!("psql -Xq '{}' -c '{JOIN_AS_VERSION_1}' 2>&1 || true", database.url());
    let output = database.server.run_script(&psql);
    assert!(output.contains("written by a newer release"), "{output}");
}

#[tokio::test]
async fn newest_record_version_is_stored_only_when_every_live_host_can_read_it() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (old_record, new_record) = ([vec![1, 0]], [vec![record::VERSION, 0]]);
    let log = connect_host(database.url() + LONG_LEASE, "http://a").await;
    database.run_sql("SELECT orgrun_join(2, 1, NULL, 3600, NULL, 99::smallint, 99::smallint)");
    database.run_sql(JOIN_AS_VERSION_1);
    append_and_wait(&log, "a", 1, &old_record).await.unwrap();
    assert_eq!(log.get_common_record_version(), 1);
    let message = append_and_wait(&log, "a", 2, &new_record).await.unwrap_err().to_string();
    assert!(message.contains("earlier release"), "{message}");
    assert_eq!(database.run_sql("SELECT version, record_version FROM orgrun_store"), "1|1");

    database.run_sql("DELETE FROM orgrun_hosts WHERE process = 1");
    while log.get_common_record_version() != record::VERSION {
        // A new address triggers a renewal, which refreshes the cached version.
        log.advertise_address("http://a");
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    append_and_wait(&log, "a", 2, &new_record).await.unwrap();
    let stored_version = database.run_sql("SELECT record_version FROM orgrun_store");
    assert_eq!(stored_version, record::VERSION.to_string());
    assert_version_1_is_excluded(&database);
}

#[tokio::test]
async fn token_rotation_reaches_every_host_and_survives_reopening() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let a = connect_host(database.url() + LONG_LEASE, "http://a").await;
    let b = connect_host(database.url() + LONG_LEASE, "http://b").await;
    // A host of release 0.1.0 ignores the generation.
    database.run_sql(JOIN_AS_VERSION_1);
    let message = a.increment_token_generation().await.unwrap_err().to_string();
    assert!(message.contains("earlier release"), "{message}");
    database.run_sql("DELETE FROM orgrun_hosts WHERE process = 1");

    for log in [&a, &b] {
        assert_eq!(log.get_token_generation().await, Ok(0));
    }
    assert_eq!(a.increment_token_generation().await, Ok(1));
    let reopened = connect_host(database.url(), "http://c").await;
    for log in [&a, &b, &reopened] {
        assert_eq!(log.get_token_generation().await, Ok(1));
    }
    assert_version_1_is_excluded(&database);
}
