//! The reply to a call, and its JSON form.

use serde::ser::{Error as _, SerializeMap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Json, Refusal};

/// The reply to a call. In JSON it is `{"ok", "replayed"}` with a `result` or an `error`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the call may have been refused"]
pub struct Reply {
    /// Whether this is the stored reply of an earlier call, which was not executed again.
    pub replayed: bool,
    /// The result or the refusal. [`Json::parse`] converts a result to its type in
    /// [`results`](crate::results).
    pub result: Result<Json, Refusal>,
}

impl From<Result<Json, Refusal>> for Reply {
    fn from(result: Result<Json, Refusal>) -> Self {
        Self { replayed: false, result }
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Err(refusal).into()
    }
}

impl Serialize for Reply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut reply = serializer.serialize_map(Some(3))?;
        reply.serialize_entry("ok", &self.result.is_ok())?;
        reply.serialize_entry("replayed", &self.replayed)?;
        match &self.result {
            Ok(result) => {
                let raw: &RawValue =
                    serde_json::from_str(result.as_str()).map_err(S::Error::custom)?;
                reply.serialize_entry("result", raw)?;
            }
            Err(refusal) => reply.serialize_entry("error", refusal)?,
        }
        reply.end()
    }
}

impl<'de> Deserialize<'de> for Reply {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields {
            replayed: bool,
            #[serde(default)]
            result: Json,
            error: Option<Refusal>,
        }
        let Fields { replayed, result, error } = Fields::deserialize(deserializer)?;
        Ok(Self { replayed, result: error.map_or(Ok(result), Err) })
    }
}
