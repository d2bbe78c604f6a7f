//! The user's controls. Each request body converts into a [`Control`].

use orgrun::{Caller, Control, Json, Member, RunId, TaskId, TurnId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::access::Access;
use crate::request::{JsonBody, OptionalKey, PathParameters};
use crate::response::{ApiResult, encode_reply};

/// Applies the control in `body`. `Output` is the type of the result that the run returns for it.
pub(super) async fn apply_control<Body: DeserializeOwned + Into<Control>, Output>(
    access: Access,
    PathParameters(run): PathParameters<RunId>,
    key: OptionalKey,
    body: JsonBody<Body>,
) -> ApiResult<Output> {
    let run = access.authorize_user(&run).await?;
    let control: Control = body.parse()?.into();
    encode_reply(run.request(Caller::User, key.0, control).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Pause {
    /// Whether to also interrupt the running turns.
    now: Option<bool>,
}

impl From<Pause> for Control {
    fn from(Pause { now }: Pause) -> Self {
        Self::Pause { now: now.unwrap_or_default() }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resume {}

impl From<Resume> for Control {
    fn from(_: Resume) -> Self {
        Self::Resume {}
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Retry {
    /// Limits the retry to this task and to the members that are eligible for it.
    task: Option<TaskId>,
}

impl From<Retry> for Control {
    fn from(Retry { task }: Retry) -> Self {
        Self::Retry { task }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Interrupt {
    /// The turn to stop, such as `turn-7`.
    turn: TurnId,
}

impl From<Interrupt> for Control {
    fn from(Interrupt { turn }: Interrupt) -> Self {
        Self::Interrupt { turn }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Archive {}

impl From<Archive> for Control {
    fn from(_: Archive) -> Self {
        Self::Archive {}
    }
}

/// The policy keys to change. A null value resets a key to its default.
#[derive(Deserialize, JsonSchema)]
pub(super) struct PolicyChanges(Json);

impl From<PolicyChanges> for Control {
    fn from(PolicyChanges(changes): PolicyChanges) -> Self {
        Self::Policy { changes }
    }
}

/// The member to add, which cannot be a Writer.
#[derive(Deserialize, JsonSchema)]
pub(super) struct NewMember(Member);

impl From<NewMember> for Control {
    fn from(NewMember(member): NewMember) -> Self {
        Self::AddMember(member)
    }
}
