//! Issuing, revoking and identifying tokens.

use orgrun::results::RevokeResult;
use orgrun::{AgentId, Caller, Control, RequiredTasks, RunId, TurnId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::{Access, TokenStatus};
use crate::request::{OptionalKey, PathParameters};
use crate::response::{ApiResult, encode_reply, encode_result};

/// The identity that a token authenticates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    /// Whether the token belongs to the user, a member or a turn.
    pub kind: TokenKind,
    /// The run that the token is limited to. It is null for the user's token.
    pub run: Option<RunId>,
    /// The agent that the token acts for. It is null for the user's token.
    pub member: Option<AgentId>,
    /// The turn that the token acts as. It is null for other kinds of token.
    pub turn: Option<TurnId>,
}

/// The scope of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TokenKind {
    /// Has full access to every run in the store.
    User,
    /// Polls for one member's turns, renews their leases and ends them.
    Member,
    /// Calls tools as one turn, renews its lease and ends it.
    Turn,
}

/// A member's token, or the user's new token.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    /// The bearer token, which stays the same until it is revoked or rotated.
    pub token: String,
}

pub(super) async fn get_identity(access: Access) -> ApiResult<Identity> {
    let (run, status) = access.get_token_status().await?.unzip();
    let (kind, member, turn) = match status {
        None => (TokenKind::User, None, None),
        Some(TokenStatus::Member(member)) => (TokenKind::Member, Some(member), None),
        Some(TokenStatus::Turn(info)) => (TokenKind::Turn, Some(info.agent), Some(info.turn.turn)),
    };
    encode_result(&Identity { kind, run, member, turn })
}

pub(super) async fn issue_member_token(
    access: Access,
    PathParameters((run, member)): PathParameters<(RunId, AgentId)>,
) -> ApiResult<IssuedToken> {
    let (run, tokens) = (access.authorize_user(&run).await?, access.state.tokens.clone());
    let token = run.read_state(RequiredTasks::Current, move |state, _| {
        state.get_revocation_count(&member).map(|revocation_count| {
            tokens.issue_member_token(state.run(), state.instance(), &member, revocation_count)
        })
    });
    encode_result(&IssuedToken { token: token.await?? })
}

pub(super) async fn rotate_user_token(access: Access) -> ApiResult<IssuedToken> {
    access.require_user().await?;
    access.state.engine.rotate_user_token().await?;
    encode_result(&IssuedToken { token: access.state.tokens.issue_user_token() })
}

pub(super) async fn revoke_member_token(
    access: Access,
    PathParameters((run, agent)): PathParameters<(RunId, AgentId)>,
    key: OptionalKey,
) -> ApiResult<RevokeResult> {
    let run = access.authorize_user(&run).await?;
    encode_reply(run.request(Caller::User, key.0, Control::Revoke { agent }).await?)
}
