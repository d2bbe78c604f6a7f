//! `target_session_attrs`: which of several servers a connection uses.

use super::parameters::Parameters;

/// What a server reports about a new session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ServerRole {
    Writable,
    /// A primary with `default_transaction_read_only` on.
    ReadOnlyPrimary,
    Standby,
}

impl ServerRole {
    /// A query whose one value is the argument of [`from_name`](Self::from_name).
    pub const QUERY: &str = "
        SELECT CASE WHEN pg_is_in_recovery() THEN 'standby'
            WHEN current_setting('transaction_read_only') = 'on' THEN 'read-only' END";

    pub fn from_name(name: Option<&str>) -> Self {
        match name {
            None => Self::Writable,
            Some("standby") => Self::Standby,
            Some(_) => Self::ReadOnlyPrimary,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Writable => "a writable primary",
            Self::ReadOnlyPrimary => "a read-only primary",
            Self::Standby => "a read-only standby",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RoleRequirement {
    /// Prefers a writable server, and accepts any other for a process that has found none.
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl RoleRequirement {
    pub fn new(parameters: &Parameters) -> Result<Self, String> {
        let choices = [
            ("any", Self::Any),
            ("read-write", Self::ReadWrite),
            ("read-only", Self::ReadOnly),
            ("primary", Self::Primary),
            ("standby", Self::Standby),
            ("prefer-standby", Self::PreferStandby),
        ];
        Ok(parameters.get_choice("target_session_attrs", &choices)?.unwrap_or(Self::Any))
    }

    /// `None` if `role` is unacceptable. Otherwise a lower rank is better, and 0 ends the search.
    pub fn rank_role(self, role: ServerRole) -> Option<u8> {
        let (is_writable, is_standby) = (role == ServerRole::Writable, role == ServerRole::Standby);
        match self {
            Self::Any => Some(u8::from(!is_writable) + u8::from(is_standby)),
            Self::ReadWrite => is_writable.then_some(0),
            Self::ReadOnly => (!is_writable).then_some(0),
            Self::Primary => (!is_standby).then_some(0),
            Self::Standby => is_standby.then_some(0),
            Self::PreferStandby => Some(u8::from(!is_standby)),
        }
    }
}
