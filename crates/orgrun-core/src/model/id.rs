//! One type for each kind of identifier.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Code, Refusal, Text, limits};

/// The sequence number of an entry in a run's log, starting at 1.
pub type Seq = u64;

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident, $check:ident, $label:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(Text);

        impl $name {
            /// Returns the identifier as a string slice.
            pub fn as_str(&self) -> &str {
                &self.0
            }

            /// Refuses an identifier that is empty, too long or has a forbidden character.
            pub fn check(&self) -> Result<(), Refusal> {
                $check($label, &self.0)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl From<&$name> for $name {
            fn from(id: &$name) -> Self {
                id.clone()
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

text_id!(
    /// The name of a run.
    RunId,
    check_name,
    "run name"
);
text_id!(
    /// The id of a member or of the coordinator.
    AgentId,
    check_name,
    "member id"
);
text_id!(
    /// The id of a task, unique within its run.
    TaskId,
    check_id,
    "task id"
);
text_id!(
    /// The id of the conversation that an agent's turns belong to.
    SessionId,
    check_id,
    "session id"
);
text_id!(
    /// The idempotency key of a call. A request with the same id is a retry of that call.
    CallId,
    check_id,
    "call id"
);

impl AgentId {
    /// The reserved id of the coordinator.
    pub const COORDINATOR: Self = Self(Text::new_static("coordinator"));
}

fn check_id(label: &str, id: &str) -> Result<(), Refusal> {
    limits::check(label, id.len(), limits::ID_BYTES, "bytes")?;
    check_id_syntax(label, id)
}

/// Checks the characters of an id, and not its length.
pub(crate) fn check_id_syntax(label: &str, id: &str) -> Result<(), Refusal> {
    if id.trim().is_empty() {
        return Err(Code::InvalidArguments.with_message(format!("The {label} is empty. Give one.")));
    }
    if id.chars().any(char::is_control) {
        let message = format!("The {label} {id:?} has a control character. Remove it.");
        return Err(Code::InvalidArguments.with_message(message));
    }
    Ok(())
}

pub(super) fn check_name(label: &str, name: &str) -> Result<(), Refusal> {
    check_id(label, name)?;
    check_name_syntax(label, name)
}

/// Checks the characters of a name, and not its length.
pub(crate) fn check_name_syntax(label: &str, name: &str) -> Result<(), Refusal> {
    check_id_syntax(label, name)?;
    if name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-') {
        return Ok(());
    }
    let message = format!("The {label} {name:?} may hold only ASCII letters, digits, `_` and `-`.");
    Err(Code::InvalidArguments.with_message(message))
}

/// Serializes a type through `Display` and `FromStr` in JSON, and as its inner value in binary
/// records.
macro_rules! impl_text_serde {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    serializer.collect_str(self)
                } else {
                    self.0.serialize(serializer)
                }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
                } else {
                    serde::Deserialize::deserialize(deserializer).map(Self)
                }
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    };
}
pub(super) use impl_text_serde;

macro_rules! sequence_id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($prefix, "-{}"), self.0)
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let number = text.trim_prefix(concat!($prefix, "-"));
                number.parse().map(Self).map_err(|_| {
                    format!("{text:?} is not a {0} id, which looks like {0}-7", $prefix)
                })
            }
        }

        impl_text_serde!($name);
    };
}

sequence_id!(
    /// The id of a turn within its run, starting at 1.
    TurnId,
    "turn"
);
sequence_id!(
    /// The id of a message within its run, starting at 1.
    MailId,
    "mail"
);
sequence_id!(
    /// The id of a job within its run, starting at 1.
    JobId,
    "job"
);
sequence_id!(
    /// The id of a problem within its run, starting at 1.
    ProblemId,
    "problem"
);

/// The author of an action, or the sender or recipient of mail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Principal {
    /// The human operator, or the program that embeds the engine.
    User,
    /// The run's own automatic decisions.
    Watchdog,
    /// A member or the coordinator.
    Agent(AgentId),
}

impl Principal {
    /// Returns `user`, `watchdog` or the agent's id. The first two are reserved member ids.
    pub fn as_str(&self) -> &str {
        match self {
            Self::User => "user",
            Self::Watchdog => "watchdog",
            Self::Agent(id) => id.as_str(),
        }
    }
}

impl From<&str> for Principal {
    fn from(name: &str) -> Self {
        match name {
            "user" => Self::User,
            "watchdog" => Self::Watchdog,
            id => Self::Agent(id.into()),
        }
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for Principal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Principal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <Text as de::Deserialize>::deserialize(deserializer).map(|name| name.as_str().into())
    }
}

impl JsonSchema for Principal {
    fn schema_name() -> Cow<'static, str> {
        "Party".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}
