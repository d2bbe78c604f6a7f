//! A store that release 0.1.0 created is migrated in place.
//!
//! The files in `fixtures/postgres-schema-1` are `pg_dump`'s and `orgrun export`'s output for one
//! such store. They are never regenerated.

use std::io::Write;
use std::process::{Command, Stdio};

use super::database::{Database, Server};
use super::{Host, LONG_LEASE};
use crate::harness::{TestDirectory, wait_until};

const DUMP: &str = include_str!("../../fixtures/postgres-schema-1/dump.sql");
const EXPORT: &str = include_str!("../../fixtures/postgres-schema-1/export.jsonl");
const SCHEMA_VERSION: &str =
    "SELECT coalesce(to_jsonb(s) ->> 'schema_version', '1') FROM orgrun_store s";

/// The columns, indexes and functions of the current schema, without comments or the schema's name.
const SCHEMA_DEFINITION: &str = r"
    SELECT replace(definition, current_schema || '.', '') FROM (
        SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
        FROM information_schema.columns WHERE table_schema = current_schema
        UNION SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema
        UNION SELECT regexp_replace(pg_get_functiondef(oid), '\s*--[^\n]*', '', 'g')
        FROM pg_proc WHERE pronamespace = current_schema::regnamespace
    ) AS objects (definition) ORDER BY 1";

fn load_version_1_store(server: &Server) -> Database<'_> {
    let database = server.create_database();
    let path = server.directory.join(format!("{}.sql", database.schema));
    std::fs::write(&path, DUMP.replace("fixture.", &format!("{}.", database.schema))).unwrap();
    database.run_sql(&format!(r"\i {}", path.display()));
    assert_eq!(database.run_sql(SCHEMA_VERSION), "1");
    database
}

#[test]
fn version_1_store_is_read_unchanged_and_migrated_by_the_first_write() {
    let Some(database) = Server::get_shared().map(load_version_1_store) else { return };
    let directory = TestDirectory::new();
    let run_orgrun = |arguments: &str| {
        directory.expect_success(&format!("orgrun {arguments} --store '{}'", database.url()))
    };
    assert_eq!(run_orgrun("export"), EXPORT);
    assert_eq!(database.run_sql(SCHEMA_VERSION), "1");

    let task = r#"{"id":"before","subject":"Created before the upgrade","owner":"ada"}"#;
    let reply = run_orgrun(&format!("call task_create '{task}' --key before-upgrade"));
    assert!(reply.contains(r#""replayed":true"#), "{reply}");
    assert_eq!(database.run_sql(SCHEMA_VERSION), "2");
    assert_eq!(run_orgrun("export"), EXPORT);
    run_orgrun(r#"call task_create '{"subject": "Created after the upgrade"}'"#);
    assert!(run_orgrun("status").contains("Created after the upgrade"));
    run_orgrun("verify");
}

#[test]
fn migrated_schema_equals_a_new_one_and_stays_in_its_namespace() {
    let Some(server) = Server::get_shared() else { return };
    let (migrated, created) = (load_version_1_store(server), server.create_database());
    let (directory, empty) = (TestDirectory::new(), server.create_database());
    // The first schema of the search path is not the one that has the store.
    let url = format!("{},{}", empty.url(), migrated.schema);
    std::thread::scope(|scope| {
        for (name, url) in [("a", &url), ("b", &url), ("c", &url), ("d", &created.url())] {
            let (directory, url) = (&directory, url.clone());
            scope.spawn(move || drop(Host::start(directory, name, &url, "")));
        }
    });
    assert_eq!(migrated.run_sql(SCHEMA_VERSION), "2");
    assert_eq!(migrated.run_sql(SCHEMA_DEFINITION), created.run_sql(SCHEMA_DEFINITION));
    assert_eq!(empty.run_sql(SCHEMA_DEFINITION), "");
}

#[test]
fn version_1_host_keeps_its_lease_during_and_after_a_blocked_migration() {
    let Some(database) = Server::get_shared().map(load_version_1_store) else { return };
    let directory = TestDirectory::new();
    // These are the statements that a host of release 0.1.0 sends.
    let host_id = database.run_sql("SELECT orgrun_join(1, 1, 'http://old', 3600, '{}')");
    let renew = format!("SELECT orgrun_renew({host_id}, 'http://old', 3600)");
    let acquire = format!("SELECT _run, _epoch FROM orgrun_acquire({host_id}, '{{old}}')");
    let run_and_epoch = database.run_sql(&acquire).replace('|', "}', '{");

    // `pg_dump` holds this lock for as long as it runs.
    let mut psql = Command::new(database.server.bin_directory.join("psql"));
    let mut dump = psql.args(["-Xq", &database.url()]).stdin(Stdio::piped()).spawn().unwrap();
    let lock = b"BEGIN; LOCK orgrun_hosts IN ACCESS SHARE MODE;\n";
    dump.stdin.as_ref().unwrap().write_all(lock).unwrap();
    let wait_for_lock = |condition: &str| {
        let sql = format!(
            "SELECT count(*) FROM pg_locks WHERE relation = 'orgrun_hosts'::regclass AND {condition}"
        );
        wait_until(condition, || database.run_sql(&sql) != "0");
    };
    wait_for_lock("mode = 'AccessShareLock'");
    let store = database.url() + LONG_LEASE;
    let mut new_host = directory.spawn(&format!("orgrun serve --json --store '{store}'"));
    wait_for_lock("NOT granted");
    assert_eq!(database.run_sql(&renew), "{}");
    assert_eq!(database.run_sql(SCHEMA_VERSION), "1");
    dump.wait().unwrap();
    new_host.wait_for_line("url");

    assert_eq!(database.run_sql(SCHEMA_VERSION), "2");
    assert_eq!(database.run_sql(&renew), "{}");
    let append = format!(
        "SELECT orgrun_append({host_id}, '{{{run_and_epoch}}}', '{{0}}', '{{1}}', '{{idle}}',
            '{{false}}', ARRAY[id], '{{1}}', '{{record}}') FROM orgrun_runs WHERE name = 'old'"
    );
    assert_eq!(database.run_sql(&append), "{}");
    let version = format!("SELECT max_record_version FROM orgrun_hosts WHERE id = {host_id}");
    assert_eq!(database.run_sql(&version), "1");
    // Release 0.1.0 starts only if this is 1.
    assert_eq!(database.run_sql("SELECT version FROM orgrun_store"), "1");
}
