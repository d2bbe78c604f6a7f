//! The request headers that the client sets and the server reads.

use http::header::AUTHORIZATION;
use http::request::Parts;

/// Carries the call id.
pub(crate) const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// Carries the client's [`orgrun::CommandContext`] as JSON.
pub(crate) const COMMAND_CONTEXT: &str = "orgrun-command-context";
/// Is `true` if a model made the call, as through MCP. See [`orgrun::Run::for_model`].
pub(crate) const MODEL_CALL: &str = "orgrun-model-call";

pub(crate) fn parse_bearer_token(parts: &Parts) -> Option<&str> {
    let (scheme, token) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
