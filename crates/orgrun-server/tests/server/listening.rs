//! `host.json`, ports and host discovery.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use orgrun::Engine;
use orgrun_server::{
    Client, ClientError, DiscoveryError, Identity, Listen, Server, StartError, Tokens,
};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::host::{Host, with_timeout};

fn read_host_file(directory: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(directory.join("host.json")).unwrap()).unwrap()
}

#[tokio::test]
async fn host_file_has_mode_0600_and_its_port_is_reused_if_free() {
    let host = Host::new().await;
    let (directory, url) = (host.directory.path(), host.server.url().to_owned());
    assert_eq!(read_host_file(directory), json!({"url": url, "token": host.user_token}));
    let mode = directory.join("host.json").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    let second = Server::start(host.engine.clone(), directory, Listen::default()).await.unwrap();
    let second_url = second.url().to_owned();
    assert_ne!(second_url, url);
    second.stop().await;
    let third = Server::start(host.engine.clone(), directory, Listen::default()).await.unwrap();
    assert_eq!(third.url(), second_url);
}

#[tokio::test]
async fn start_rejects_plain_http_on_a_non_loopback_address_and_invalid_tls_files() {
    let (engine, directory) = (Engine::in_memory().await.unwrap(), tempfile::tempdir().unwrap());
    let start = async |listen| Server::start(engine.clone(), directory.path(), listen).await.err();
    let unencrypted = Listen { address: "0.0.0.0:0".parse().ok(), ..Listen::default() };
    std::assert_matches!(start(unencrypted).await, Some(StartError::Unencrypted(_)));

    let file = directory.path().join("cert.pem");
    std::fs::write(&file, "not a certificate").unwrap();
    let error = start(Listen { tls: Some((file.clone(), file)), ..Listen::default() }).await;
    assert!(
        error
            .unwrap()
            .to_string()
            .ends_with("cert.pem for TLS: it contains no certificate in PEM format")
    );
    assert!(!directory.path().join("host.json").exists());
}

#[tokio::test]
async fn client_sends_no_token_to_another_program_on_the_port_of_a_stopped_host() {
    let Host { server, directory, user_token, .. } = Host::new().await;
    let client = Client::discover(directory.path(), None).await.unwrap();
    client.get::<Identity>("/v1/whoami").await.unwrap();
    let address = server.url().strip_prefix("http://").unwrap().to_owned();
    server.stop().await;

    let other_program = TcpListener::bind(address).await.unwrap();
    let received_requests = tokio::spawn(async move {
        let mut bytes = Vec::new();
        for _ in 0..2 {
            let (mut stream, _) = other_program.accept().await.unwrap();
            stream.read_buf(&mut bytes).await.unwrap();
            let forged_proof =
                format!("HTTP/1.1 200 OK\r\ncontent-length: 64\r\n\r\n{}", "0".repeat(64));
            stream.write_all(forged_proof.as_bytes()).await.unwrap();
            stream.read_to_end(&mut bytes).await.unwrap();
        }
        String::from_utf8(bytes).unwrap()
    });
    assert!(Client::discover(directory.path(), Some(user_token)).await.is_none());
    let error = client.get::<Identity>("/v1/whoami").await.unwrap_err();
    std::assert_matches!(&error, ClientError::Unreachable(message) if message.contains("another program"));
    let received_requests = received_requests.await.unwrap();
    assert_eq!(received_requests.matches("GET /v1/proof").count(), 2);
    assert!(!received_requests.contains(Tokens::PREFIX), "{received_requests}");
}

#[tokio::test]
async fn client_reconnects_after_its_host_restarts() {
    let host = Host::new().await;
    let client = Client::discover(host.directory.path(), None).await.unwrap();
    let _host = host.restart().await;
    client.get::<Identity>("/v1/whoami").await.unwrap();
}

#[tokio::test]
async fn router_can_be_mounted_under_a_path_prefix() {
    let host = Host::new().await;
    let routes = orgrun_server::router(host.engine.clone(), Default::default());
    let app = axum::Router::new().nest("/team", routes);
    let request = http::Request::get("/team/v1/runs/docs/summary")
        .header("host", "localhost")
        .header("authorization", format!("Bearer {}", host.user_token));
    let request = request.body(axum::body::Body::empty()).unwrap();
    assert_eq!(tower_service::Service::call(&mut { app }, request).await.unwrap().status(), 200);
}

#[tokio::test]
async fn deleted_host_file_is_recreated() {
    let host = Host::new().await;
    let (directory, expected) = (host.directory.path(), read_host_file(host.directory.path()));
    std::fs::remove_file(directory.join("host.json")).unwrap();
    with_timeout(async {
        while Client::discover(directory, None).await.is_none() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
    assert_eq!(read_host_file(directory), expected);
    assert_eq!(directory.join("host.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn discovery_distinguishes_an_unresponsive_host_from_no_host() {
    let Host { server, directory, .. } = Host::new().await;
    let url = server.url().to_owned();
    server.stop().await;
    let discover =
        async |timeout| Client::try_discover(directory.path(), None, timeout).await.err();
    assert_eq!(discover(Duration::from_secs(120)).await, Some(DiscoveryError::NoHost));

    // The kernel completes the handshake for a suspended process, which accepts nothing.
    let _listener = TcpListener::bind(url.trim_prefix("http://")).await.unwrap();
    let error = discover(Duration::from_millis(50)).await;
    assert_eq!(error, Some(DiscoveryError::Unresponsive { url }));
}
