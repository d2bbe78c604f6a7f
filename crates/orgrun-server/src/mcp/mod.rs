//! The MCP server. Both transports use a [`Bridge`] to the HTTP routes, which verify the token.

mod bridge;
mod stdio;
mod tools;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::response::Response;
use axum::routing::{MethodRouter, any};
use http::header::AUTHORIZATION;
use orgrun::RunId;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;

use self::bridge::Bridge;
use crate::access::Access;
use crate::client::Client;
use crate::error::ApiError;
use crate::headers::parse_bearer_token;
use crate::request::{BufferedBody, QueryParameters, estimate_parsed_size};
use crate::state::AppState;
use crate::token::TokenClaims;

/// The approximate number of copies of a message that rmcp and the bridge make.
const MESSAGE_COPY_COUNT: usize = 4;

/// Serves MCP on standard input and output until the input ends and every request is answered.
///
/// A turn's token identifies its run. The user's token requires `run`, unless the store has only
/// one run.
pub async fn serve_mcp_stdio(client: Client, run: Option<RunId>) -> io::Result<()> {
    match Bridge::new(client, run).serve(stdio::create_transport()).await {
        Ok(service) => service.waiting().await.map(drop).map_err(io::Error::other),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(io::Error::other(error.to_string())),
    }
}

#[derive(Deserialize)]
struct McpQuery {
    run: Option<RunId>,
}

/// Creates the Streamable HTTP endpoint, which calls the routes in `api`.
pub(crate) fn create_route(api: Router) -> MethodRouter<Arc<AppState>> {
    any(move |access, query, request| handle_request(api, access, query, request))
}

async fn handle_request(
    api: Router,
    access: Access,
    QueryParameters(McpQuery { run }): QueryParameters<McpQuery>,
    request: Request,
) -> Result<Response, ApiError> {
    let run = match &access.claims {
        TokenClaims::User { .. } => run,
        TokenClaims::Agent(claims) => {
            let run = run.unwrap_or_else(|| claims.run.clone());
            access.authorize_caller(&run).await?;
            access.get_token_status().await?;
            Some(run)
        }
    };
    let (mut parts, body) = request.into_parts();
    let client = Client::from_router(api, parse_bearer_token(&parts).unwrap_or_default());
    parts.headers.remove(AUTHORIZATION);
    let body = BufferedBody::from_request(Request::new(body), &access.state).await?;
    estimate_parsed_size(&body.to_bytes(), MESSAGE_COPY_COUNT)?;

    // Clients of the older revisions get no session id, which those revisions allow. The endpoint
    // is therefore stateless, and a restart does not affect them.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        // The router has checked `Host` and `Origin`, as it does for every path.
        .disable_allowed_hosts();
    let bridge = Bridge::new(client, run);
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(bridge.clone()), sessions, config);
    Ok(service.handle(Request::from_parts(parts, Body::from(body.to_bytes()))).await.map(Body::new))
}
