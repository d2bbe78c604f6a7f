//! Connection strings, TLS, server selection and the creation of a store in PostgreSQL.

use std::assert_matches;

use orgrun_store::{Log, PostgresLog, StoreError};

use crate::database::{PASSWORD, Server};
use crate::fixtures::*;

async fn get_connect_error(url: &str) -> String {
    let message = PostgresLog::connect(url).await.err().expect(url).to_string();
    assert!(!message.contains("hunter") && !message.contains("secret"), "{message}");
    message
}

#[tokio::test]
async fn concurrent_hosts_create_one_store() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let read_secret =
        |url: String| async move { PostgresLog::connect(&url).await.unwrap().secret() };
    let hosts: tokio::task::JoinSet<_> = (0..8).map(|_| read_secret(database.url())).collect();
    let secrets = hosts.join_all().await;
    assert_eq!(secrets, [secrets[0]; 8]);
    assert_eq!(database.run_sql("SELECT version, schema_version FROM orgrun_store"), "1|2");
}

#[tokio::test]
async fn store_of_a_newer_release_is_refused() {
    let Some(server) = Server::get_shared() else { return };
    for column in ["version", "schema_version", "record_version"] {
        let database = server.create_database();
        PostgresLog::connect(&database.url()).await.unwrap();
        database.run_sql(&format!("UPDATE orgrun_store SET {column} = 99"));
        let before = database.run_sql("TABLE orgrun_store");
        let message = get_connect_error(&database.url()).await;
        assert!(message.contains("written by a newer release"), "{message}");
        assert!(message.contains("version 99") && message.contains("upgrade"), "{message}");
        let error = PostgresLog::connect_existing(&database.url()).await.err();
        assert_matches!(error, Some(StoreError::TooNew(_)));
        assert_eq!(database.run_sql("TABLE orgrun_store"), before);
    }
}

#[tokio::test]
async fn read_only_session_can_read_but_not_append() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let read_only = database.url() + "%20-cdefault_transaction_read_only%3Don";
    assert!(PostgresLog::connect_existing(&read_only).await.unwrap().is_none());
    let writer = PostgresLog::connect(&database.url()).await.unwrap();
    append_and_wait(&writer, "a", 1, &generate_records(3, 9)).await.unwrap();

    let reader = PostgresLog::connect_existing(&read_only).await.unwrap().unwrap();
    assert_eq!(read_all_runs(&reader).await.unwrap()["a"], generate_records(3, 9));
    let error = append_and_wait(&reader, "a", 4, &generate_records(1, 9)).await.unwrap_err();
    assert!(error.to_string().contains("read-only"), "{error}");
}

#[tokio::test]
async fn missing_last_record_is_reported_as_damage() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let log = PostgresLog::connect(&database.url()).await.unwrap();
    append_and_wait(&log, "a", 1, &generate_records(3, 9)).await.unwrap();
    database.run_sql("DELETE FROM orgrun_records WHERE seq = 3");
    let read = read_all_records(&log, "a").await;
    assert_matches!(read, Err(StoreError::Damaged(message)) if message.contains("log entry 3"));
}

#[tokio::test]
async fn invalid_url_error_names_the_cause_but_not_the_password() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let url = database.url();
    for (invalid_url, cause) in [
        (url.replace("postgres://", "mysql://"), "must look like postgres://"),
        (url.replace(PASSWORD, "hunter@secret"), "%40"),
        (url.replace(PASSWORD, "hunter?secret"), "%3F"),
        (url.replace(PASSWORD, "hunter3-secret"), "password authentication failed"),
        (url.replace("/postgres?", "/nowhere?"), "\"nowhere\" does not exist"),
        (url.clone() + "&colour=red", "colour"),
        (url.clone() + "&password=hunter&secret=3", "after `password`"),
        (url.clone() + "&port=1,2", "2 values for 1 servers"),
        (url.clone() + "&port=secret", "`port` must be"),
        (url.clone() + "&gssencmode=require", "`gssencmode`: disable, prefer"),
        (url.clone() + "&require_auth=md5", "require_auth"),
        (url.clone() + "&target_session_attrs=standby", "it is a writable primary"),
        ("password='hunter secret".into(), "closing"),
        ("password=hunter secret".into(), "must look like"),
        (url.clone() + "&lease=5ms", "from 1s to 1h"),
        (url.clone() + "&sslmode=yes", "sslmode"),
        (url.clone() + "&sslmode=require", "server does not support TLS"),
    ] {
        let message = get_connect_error(&invalid_url).await;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn tls_parameters_behave_as_in_libpq() {
    let Some(server) = Server::start_dedicated() else { return };
    let database = server.create_database();
    server.run_script(
        "make='openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1'
         signed='-CA trusted.crt -CAkey trusted.key -addext basicConstraints=CA:FALSE'
         for ca in trusted untrusted; do $make -subj /CN=$ca -keyout $ca.key -out $ca.crt; done
         $make $signed -subj /CN=db -addext subjectAltName=DNS:localhost -keyout data/server.key -out data/server.crt
         $make $signed -subj /CN=orgrun -keyout client.key -out client.crt
         printf '%s\\n' [ca] default_ca=trusted [trusted] database=index crlnumber=number default_md=sha256 default_crl_days=2 > ca.conf
         ca='openssl ca -config ca.conf -cert trusted.crt -keyfile trusted.key'; : > index; echo 01 > number; mkdir lists
         $ca -gencrl -out empty.crl; $ca -revoke data/server.crt; $ca -gencrl -out lists/revoked.crl; openssl rehash lists
         printf '%s\\n' ssl=on \"ssl_ca_file='../trusted.crt'\" >> data/postgresql.conf
         printf '%s\\n' 'hostssl template1 all all cert' 'hostssl all all all scram-sha-256' > data/pg_hba.conf",
    );
    server.crash_and_restart();
    let (by_address, directory) = (database.url(), server.directory.display());
    let by_name = by_address.replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1";
    let by_certificate = by_address.replace("/postgres?", "/template1?");
    for (url, parameters, expected_error) in [
        (&by_address, "sslmode=disable", Some("no encryption")),
        (&by_address, "sslmode=allow", None),
        (&by_address, "sslmode=prefer", None),
        (&by_address, "sslmode=require&channel_binding=require", None),
        (&by_address, "sslmode=require&sslrootcert=~/untrusted.crt", Some("UnknownIssuer")),
        (&by_address, "sslmode=verify-ca&sslrootcert=~/trusted.crt", None),
        (&by_address, "sslmode=verify-ca&sslrootcert=~/untrusted.crt", Some("UnknownIssuer")),
        (&by_address, "sslmode=verify-full&sslrootcert=~/trusted.crt", Some("not valid for name")),
        (&by_name, "sslmode=verify-full&sslrootcert=~/trusted.crt", None),
        (&by_name, "sslmode=verify-full&sslrootcert=~/missing.crt", Some("missing.crt")),
        (&by_address, "sslmode=verify-ca&sslrootcert=~/trusted.crt&sslcrl=~/empty.crl", None),
        (
            &by_address,
            "sslmode=verify-ca&sslrootcert=~/trusted.crt&sslcrl=~/lists/revoked.crl",
            Some("Revoked"),
        ),
        (
            &by_address,
            "sslmode=verify-ca&sslrootcert=~/trusted.crt&sslcrldir=~/lists",
            Some("Revoked"),
        ),
        (&by_address, "ssl=true&sslsni=0&ssl_max_protocol_version=TLSv1.2", None),
        (&by_address, "ssl_max_protocol_version=TLSv1.1", Some("must include")),
        (&by_address, "channel_binding=require&require_auth=scram-sha-256", None),
        (&by_address, "host=&hostaddr=127.0.0.1&sslmode=require", None),
        (
            &by_certificate,
            "sslcert=~/client.crt&sslkey=~/client.key&sslcertmode=disable",
            Some("client certificate"),
        ),
        (&by_name, "sslrootcert=system", Some("UnknownIssuer")),
        (&by_certificate, "sslmode=require", Some("client certificate")),
        (&by_certificate, "sslmode=require&sslcert=~/client.crt&sslkey=~/client.key", None),
    ] {
        let url = format!("{url}&{}", parameters.replace('~', &directory.to_string()));
        match (PostgresLog::connect_existing(&url).await, expected_error) {
            (Ok(_), None) => {}
            (Err(error), Some(cause)) if error.to_string().contains(cause) => {}
            (outcome, _) => panic!("{parameters}: {:?}", outcome.err()),
        }
    }
}

#[tokio::test]
async fn connection_strings_that_psql_accepts_reach_the_same_store() {
    let Some(database) = Server::get_shared().map(Server::create_database) else { return };
    let (url, server, schema) = (database.url(), database.server, &database.schema);
    let expected_secret = PostgresLog::connect(&url).await.unwrap().secret();
    let (port, socket_directory) = (server.port, server.directory.display());
    for connection_string in [
        format!("{url}&target_session_attrs=primary&gssencmode=disable&client_encoding=LATIN1"),
        format!("{url}&target_session_attrs=prefer-standby&sslcompression=0&krbsrvname=postgres"),
        format!("{url}&keepalives=1&keepalives_idle=9&keepalives_interval=2&keepalives_count=3"),
        format!("{url}&tcp_user_timeout=9000&connect_timeout=0&fallback_application_name=a@b"),
        format!("{url}&host={socket_directory}&sslmode=verify-full"),
        url.replace("/postgres?", "/overridden?dbname=postgres&"),
        url.replace("postgres://", "postgresql://").replace("hunter2", "hunter%32"),
        format!(
            r"host = 127.0.0.1 port={port} user=orgrun password='{PASSWORD}' dbname=postgres
              options=-c\ search_path={schema}"
        ),
    ] {
        server.run_script(&format!("psql -Xq -c 'TABLE orgrun_store' \"{connection_string}\""));
        let log = PostgresLog::connect_existing(&connection_string).await;
        assert_eq!(log.unwrap().unwrap().secret(), expected_secret, "{connection_string}");
    }
}

#[tokio::test]
async fn writable_server_is_selected_by_default_and_after_a_failover() {
    let Some(primary) = Server::start_dedicated() else { return };
    let (database, all_records) = (primary.create_database(), generate_records(2, 9));
    let (standby, other_standby) = (primary.start_copy("-R"), primary.start_copy("-R"));
    let format_url = |servers: [&Server; 2]| {
        let authority = servers.map(|server| format!("127.0.0.1:{}", server.port)).join(",");
        database.url().replace(&format!("127.0.0.1:{}", primary.port), &authority) + "&lease=1h"
    };
    let url = format_url([&standby, &primary]);
    let log = PostgresLog::connect(&url).await.unwrap();
    append_and_wait(&log, "a", 1, &all_records[..1]).await.unwrap();
    let replayed_lsn = database.run_sql("SELECT pg_current_wal_flush_lsn()");
    for server in [&standby, &other_standby] {
        let url = database.format_url_with_port(server.port);
        let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{replayed_lsn}'");
        while server.run_script(&format!("psql -XAt '{url}' -c \"{has_replayed}\"")) != "t" {}
    }

    for (servers, attributes, expected_server) in [
        ([&standby, &primary], "read-write", Some(&primary)),
        ([&standby, &primary], "primary", Some(&primary)),
        ([&primary, &standby], "standby", Some(&standby)),
        ([&primary, &standby], "read-only", Some(&standby)),
        ([&primary, &standby], "prefer-standby", Some(&standby)),
        ([&standby, &other_standby], "any", Some(&standby)),
        ([&standby, &other_standby], "primary", None),
    ] {
        let url = format_url(servers) + "&target_session_attrs=" + attributes;
        let result = PostgresLog::connect_existing(&url).await;
        let Some(expected_server) = expected_server else {
            assert_matches!(result.err(), Some(StoreError::Unavailable(_)));
            continue;
        };
        let write_error =
            append_and_wait(&result.unwrap().unwrap(), attributes, 1, &all_records).await.err();
        match write_error.map(|error| error.to_string()) {
            None => assert_eq!(expected_server.port, primary.port, "{attributes}"),
            Some(message) => {
                assert!(message.contains(&format!(":{}:", expected_server.port)), "{message}");
                assert!(message.contains("read-only transaction"), "{message}");
            }
        }
    }

    primary.run_script("pg_ctl -D data -w -m fast stop");
    standby.run_script("pg_ctl -D data -w promote");
    append_and_wait(&log, "a", 2, &all_records[1..]).await.unwrap();
    assert_eq!(read_all_records(&log, "a").await.unwrap(), all_records);
}

#[test]
fn remove_password_keeps_every_other_parameter() {
    for (connection_string, expected) in [
        ("postgres://me:hunter%402@a:1,b:2/db?lease=9s", "postgres://me@a:1,b:2/db?lease=9s"),
        ("postgresql://:hunter@[::1]/db", "postgresql://[::1]/db"),
        ("postgres://a?pass%77ord=x@y&user=me&sslpassword=x&port=1", "postgres://a?user=me&port=1"),
        ("postgres://me@a/db", "postgres://me@a/db"),
        (r"host=a password = 'x\' y' dbname='it\'s' user=''", r"host=a dbname='it\'s' user=''"),
        ("password=hunter", "postgres://"),
    ] {
        assert_eq!(PostgresLog::remove_password(connection_string).as_deref(), Ok(expected));
    }
    for malformed in [
        "postgres://me:hunter/2@a/db",
        "postgres://me:hunter?2@a",
        "postgres://me:hunter/db",
        "mysql://u:p@a",
    ] {
        assert_matches!(PostgresLog::remove_password(malformed), Err(_));
    }
}

#[test]
fn identity_depends_only_on_the_parameters_that_select_the_store() {
    let resolve_identity = |suffix: &str| {
        PostgresLog::resolve_identity(&format!("postgres://me:hunter@a:1/db?{suffix}")).unwrap()
    };
    let identity = resolve_identity("");
    assert!(!identity.contains("hunter"), "{identity}");
    assert_eq!(resolve_identity("password=other&lease=1h&sslmode=require"), identity);
    assert_eq!(PostgresLog::resolve_identity("host=a port=1 user=me dbname=db").unwrap(), identity);
    for suffix in
        ["host=b", "hostaddr=127.0.0.1", "port=2", "dbname=b", "user=b", "options=-ca%3Db"]
    {
        assert_ne!(resolve_identity(suffix), identity, "{suffix}");
    }
}
