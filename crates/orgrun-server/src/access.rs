//! Authenticates a request, and authorizes its access to runs.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::request::Parts;
use orgrun::{AgentId, Caller, CommandContext, RequiredTasks, Run, RunId, State, TurnInfo};

use crate::capacity::Permit;
use crate::error::ApiError;
use crate::headers::{self, parse_bearer_token};
use crate::operation::{Describe, Operation};
use crate::response::{ApiResponse, ApiResult};
use crate::state::AppState;
use crate::token::{AgentClaims, Subject, TokenClaims};

/// A request that has a validly signed token and a capacity permit. Handlers obtain runs only
/// through it.
pub(crate) struct Access {
    pub state: Arc<AppState>,
    pub claims: TokenClaims,
    pub permit: Permit,
    /// Overrides the host's context for suggested commands, if the client sent its own.
    command_context: Option<Arc<CommandContext>>,
    is_for_model: bool,
}

/// The current state of the subject of an agent's token that has not been revoked.
pub(crate) enum TokenStatus {
    Member(AgentId),
    Turn(TurnInfo),
}

impl FromRequestParts<Arc<AppState>> for Access {
    type Rejection = ApiError;

    async fn from_request_parts(
        parts: &mut Parts,
        state: &Arc<AppState>,
    ) -> Result<Self, ApiError> {
        let token = parse_bearer_token(parts).ok_or_else(|| {
            ApiError::unauthorized("Send a token, in the header `Authorization: Bearer TOKEN`.")
        })?;
        let claims = state.tokens.verify(token).ok_or_else(|| {
            ApiError::unauthorized("This token was not issued by this store. Get a new one.")
        })?;
        if let TokenClaims::User { generation } = claims
            && generation != state.engine.read_token_generation().await?
        {
            return Err(ApiError::token_rotated());
        }
        let command_context = parts.headers.get(headers::COMMAND_CONTEXT).map(|value| {
            let context = serde_json::from_slice(value.as_bytes());
            context.map(Arc::new).map_err(ApiError::invalid_arguments)
        });
        Ok(Self {
            state: state.clone(),
            claims,
            is_for_model: parts
                .headers
                .get(headers::MODEL_CALL)
                .is_some_and(|value| value == "true"),
            command_context: command_context.transpose()?,
            permit: state.capacity.requests.try_acquire(1)?,
        })
    }
}

/// The document's top-level `security` field covers every operation.
impl Describe for Access {
    fn describe(_: &mut Operation<'_>) {}
}

impl Access {
    /// Rejects every token except the user's.
    pub async fn require_user(&self) -> Result<(), ApiError> {
        match self.claims {
            TokenClaims::User { .. } => Ok(()),
            TokenClaims::Agent(_) => {
                Err(self.deny_access("Only the user's token may do this.").await)
            }
        }
    }

    /// Returns `run` if the token is the user's.
    pub async fn authorize_user(&self, run: &RunId) -> Result<Run, ApiError> {
        self.require_user().await?;
        self.authorize_run(run).await
    }

    /// Returns `run` and the caller's identity if the token may call tools.
    pub async fn authorize_caller(&self, run: &RunId) -> Result<(Run, Caller), ApiError> {
        let caller = match self.subject() {
            None => Caller::User,
            Some(Subject::Turn(turn)) => Caller::Turn(turn.clone()),
            Some(Subject::Member { .. }) => {
                let message = "A member's token only takes turns. Call tools with the token that came with the turn.";
                return Err(self.deny_access(message).await);
            }
        };
        let run = self.authorize_run(run).await?;
        Ok((if self.is_for_model { run.for_model() } else { run }, caller))
    }

    /// Returns `run` if the token may take the turns of `agent`.
    pub async fn authorize_runner(&self, run: &RunId, agent: &AgentId) -> Result<Run, ApiError> {
        match self.subject() {
            None => self.authorize_run(run).await,
            Some(Subject::Member { member, .. }) if member == agent => {
                self.authorize_run(run).await
            }
            Some(_) => Err(self.deny_access("This token may not take that member's turns.").await),
        }
    }

    /// Returns `run` if the token is in scope for it. The handle checks for revocation on each use.
    pub async fn authorize_run(&self, run: &RunId) -> Result<Run, ApiError> {
        if matches!(&self.claims, TokenClaims::Agent(claims) if claims.run != *run) {
            return Err(self.deny_access("This token is for another run.").await);
        }
        run.check()?;
        Ok(self.get_guarded_run(run))
    }

    /// The member or turn that the token identifies, or `None` for the user.
    pub fn subject(&self) -> Option<&Subject> {
        match &self.claims {
            TokenClaims::User { .. } => None,
            TokenClaims::Agent(claims) => Some(&claims.subject),
        }
    }

    /// Reads an agent token's status from its run, and fails if the token is revoked.
    pub async fn get_token_status(&self) -> Result<Option<(RunId, TokenStatus)>, ApiError> {
        let TokenClaims::Agent(claims) = self.claims.clone() else { return Ok(None) };
        let run = self.get_guarded_run(&claims.run);
        let status = run
            .read_state(RequiredTasks::Current, move |state, _| resolve_claims(&claims, state))
            .await?;
        Ok(Some((run.id().clone(), status.ok_or_else(ApiError::token_revoked)?)))
    }

    /// Makes the views of `run` suggest commands that work for this request's client.
    pub fn apply_command_context(&self, run: Run) -> Run {
        match &self.command_context {
            Some(context) => run.with_command_context(context.clone()),
            None => run,
        }
    }

    /// Replaces a 4xx `result` with 401 if the token is revoked. Such a request may have failed
    /// validation before it reached the run's own revocation check.
    pub async fn reject_if_revoked<T>(&self, result: ApiResult<T>) -> ApiResult<T> {
        let status = result.as_ref().map_or_else(|error| error.status, ApiResponse::status);
        if status.is_client_error() {
            self.get_token_status().await?;
        }
        result
    }

    /// Returns a 403 error with `message`, or a 401 error if the token is revoked.
    pub async fn deny_access(&self, message: &str) -> ApiError {
        self.get_token_status().await.err().unwrap_or_else(|| ApiError::forbidden(message))
    }

    fn get_guarded_run(&self, run: &RunId) -> Run {
        let run = self.apply_command_context(self.state.engine.run(run));
        match self.claims.clone() {
            TokenClaims::User { .. } => run,
            TokenClaims::Agent(claims) => {
                run.guarded(move |state| resolve_claims(&claims, state).is_some())
            }
        }
    }
}

/// Returns `None` if the token is revoked, or was issued for another instance of the run.
fn resolve_claims(claims: &AgentClaims, state: &State) -> Option<TokenStatus> {
    if *state.instance() != claims.instance {
        return None;
    }
    match &claims.subject {
        Subject::Member { member, revocation_count } => {
            let is_current = state.get_revocation_count(member) == Ok(*revocation_count);
            is_current.then(|| TokenStatus::Member(member.clone()))
        }
        Subject::Turn(turn) => {
            state.turn(turn.turn).filter(|info| !info.revoked).map(TokenStatus::Turn)
        }
    }
}
