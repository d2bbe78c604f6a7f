//! Assembles the API, the web page, MCP and the middleware into one router.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use orgrun::Engine;

use crate::client::Client;
use crate::config::Config;
use crate::error::ApiError;
use crate::forward::Forwarder;
use crate::state::AppState;
use crate::token::Tokens;
use crate::{mcp, origin, page, routes};

/// Creates a router with every route, to be served or mounted in another application's router.
pub fn router(engine: Engine, mut config: Config) -> Router {
    let advertised = config.advertised.as_ref().and_then(|url| url.parse::<http::Uri>().ok());
    config.public_hosts.extend(advertised.as_ref().and_then(|url| url.host()).map(String::from));
    let state = Arc::new(AppState::new(engine, config));
    let forwarder = Forwarder::new(&state);
    let add_forwarding = |routes| match &forwarder {
        Some(forwarder) => forwarder.wrap_routes(routes),
        None => routes,
    };
    let api = add_forwarding(routes::create_api_router()).with_state(state.clone());
    let run_routes = routes::create_api_router()
        .merge(page::create_page_router())
        .route("/mcp", mcp::create_route(api));
    add_forwarding(run_routes)
        .route("/metrics", get(routes::export_metrics))
        .method_not_allowed_fallback(async || {
            let message = "This path does not support that method. See the Allow header.";
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", message)
        })
        .fallback(async || {
            let message = "There is no such path. The API is under /v1/runs.";
            ApiError::new(StatusCode::NOT_FOUND, "unknown_path", message)
        })
        .layer(middleware::from_fn_with_state(state.clone(), check_origin_and_record_metrics))
        .with_state(state)
}

/// These two steps share one middleware because each layer allocates on every request.
async fn check_origin_and_record_metrics(
    State(state): State<Arc<AppState>>,
    request: Request,
    next: Next,
) -> Response {
    let (start_time, route) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let response = match origin::check_headers(&request, &state.config.public_hosts) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    let route = route.as_ref().map_or("unknown", MatchedPath::as_str);
    state.metrics.record_request(route, response.status(), start_time.elapsed());
    response
}

// This constructor is here because the router's MCP route and forwarder depend on the client.
impl Client {
    /// Creates a client that calls the routes in process. Without a `token`, it acts as the user.
    pub fn local(engine: Engine, token: Option<String>) -> Self {
        Self::local_with_config(engine, token, Config::default())
    }

    /// Like [`local`](Client::local), for routes with the configuration `config`.
    pub fn local_with_config(engine: Engine, token: Option<String>, config: Config) -> Self {
        let token = token.unwrap_or_else(|| Tokens::new(&engine).issue_user_token());
        Self::from_router(router(engine, config), &token)
    }
}
