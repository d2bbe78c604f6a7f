//! libpq's environment variables, password file and service file select the store and its role.

use super::database::{PASSWORD, Server};
use super::{Host, HttpClient};
use crate::harness::TestDirectory;

const EXPORT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1/export.jsonl");

#[test]
fn environment_supplies_the_parameters_that_the_url_omits() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (directory, port, name) = (TestDirectory::new(), database.server.port, &database.schema);
    database.run_sql(&format!("CREATE ROLE {name} LOGIN PASSWORD 'role-password'"));
    database.run_sql(&format!("CREATE DATABASE {name}_db OWNER {name}"));
    let environment = format!(
        "export PGHOST=127.0.0.1 PGPORT={port} PGDATABASE={name}_db PGUSER={name} \
         PGPASSWORD=role-password PGOPTIONS=-csearch_path=staging"
    );
    let run_psql =
        |sql: &str| database.server.run_script(&format!("{environment}; psql -XAtq -c \"{sql}\""));
    run_psql("CREATE SCHEMA staging");
    let url = format!("postgres://127.0.0.1:{port}");
    directory.expect_success(&format!("{environment}; orgrun restore '{EXPORT}' --store {url}"));
    let tables = "SELECT schemaname, tableowner FROM pg_tables WHERE tablename = 'orgrun_runs'";
    assert_eq!(run_psql(tables), format!("staging|{name}"));

    let list_runs = |url: &str| {
        directory.expect_json(&format!("{environment}; orgrun list --json --store '{url}'"))["runs"]
            .take()
    };
    assert_eq!(list_runs("postgres://")[0]["run"], "demo");
    assert_eq!(list_runs(&database.url()), serde_json::json!([]));
}

#[test]
fn password_file_supplies_the_first_matching_password() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (directory, port, role) = (TestDirectory::new(), database.server.port, &database.schema);
    database.run_sql(&format!(r"CREATE ROLE {role} LOGIN PASSWORD 'a:b\c'"));
    let lines = [
        "#*:*:*:*:incorrect".into(),
        "other-host:*:*:*:incorrect".into(),
        "*:1:*:*:incorrect".into(),
        "*:*:other_database:*:incorrect".into(),
        "*:*:*:other_role:incorrect".into(),
        format!(r"127.0.0.1:{port}:*:{role}:a\:b\\c"),
        "*:*:*:*:incorrect".into(),
    ];
    directory.write(".pgpass", lines.join("\r\n"));
    let format_command = |environment: &str, query: &str| {
        let url = format!("postgres://{role}@127.0.0.1:{port}/postgres?{query}");
        format!("HOME=$PWD {environment} orgrun list --store '{url}'")
    };
    directory.expect_success("chmod 644 .pgpass");
    let output = directory.expect_exit(1, &format_command("", ""));
    assert!(output.stderr.contains("chmod 600"), "{output:?}");

    directory.expect_success("chmod 600 .pgpass");
    directory.expect_success(&format_command("", ""));
    directory.expect_exit(1, &format_command("PGPASSWORD=incorrect", ""));
    directory.expect_success("mv .pgpass passwords");
    directory.expect_success(&format_command("PGPASSFILE=passwords", ""));
    directory.expect_success(&format_command("PGPASSFILE=missing", "passfile=passwords"));
}

#[test]
fn service_overrides_the_environment_and_the_url_overrides_the_service() {
    let Some(server) = Server::get_shared() else { return };
    let (directory, database, other) =
        (TestDirectory::new(), server.create_database(), server.create_database());
    directory.write(
        ".pg_service.conf",
        format!(
            "[other]\nuser=nobody\n\n[store]\n# A comment.\nuser=orgrun\npassword={PASSWORD}\n\
             dbname=postgres\noptions=-csearch_path={}\n[last]\nport=0",
            database.schema
        ),
    );
    let orgrun = format!("HOME=$PWD PGHOST=127.0.0.1 PGPORT={} PGUSER=nobody orgrun", server.port);
    directory.expect_success(&format!(
        "PGSERVICE=store {orgrun} restore '{EXPORT}' --store postgres://"
    ));
    assert_eq!(database.run_sql("SELECT name FROM orgrun_runs"), "demo");
    let store = format!("service=store options=-csearch_path={}", other.schema);
    directory.expect_success(&format!("{orgrun} restore '{EXPORT}' --store '{store}'"));
    assert_eq!(other.run_sql("SELECT name FROM orgrun_runs"), "demo");

    let output = directory.expect_exit(1, &format!("{orgrun} list --store service=missing"));
    assert!(output.stderr.contains("`missing` is not defined"), "{output:?}");
}

#[test]
fn local_host_is_not_used_when_the_environment_selects_another_store() {
    let Some(server) = Server::get_shared() else { return };
    let (directory, served, other) =
        (TestDirectory::new(), server.create_database(), server.create_database());
    let url = format!("postgres://orgrun:{PASSWORD}@127.0.0.1:{}/postgres", server.port);
    let format_command = |schema: &str, arguments: &str| {
        format!("env PGOPTIONS=-csearch_path={schema} orgrun {arguments} --json --store {url}")
    };
    let mut process = directory.spawn(&format_command(&served.schema, "serve"));
    process.wait_for_line("url");
    let host = Host { process, client: HttpClient::from_host_file(&directory, ".orgrun") };
    host.client.launch_run("docs", &[]);

    let list_runs = |schema| directory.expect_json(&format_command(schema, "list"))["runs"].take();
    assert_eq!(list_runs(&served.schema)[0]["run"], "docs");
    assert_eq!(list_runs(&other.schema), serde_json::json!([]));
}
