//! JSON and digests in the forms that the log stores.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::Text;
use super::id::impl_text_serde;

/// A JSON value held as compact text with sorted keys, so that equal values have equal bytes.
///
/// Binary records are not self-describing, so they cannot hold a `serde_json::Value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json(Text);

impl Json {
    /// Parses the value. Stored text that is not valid JSON is returned as null.
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    /// Returns the value as compact JSON text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn as_text(&self) -> &Text {
        &self.0
    }

    /// Whether this is `{}`.
    pub fn is_empty(&self) -> bool {
        self.0 == "{}"
    }

    /// Replaces each occurrence of `from` with `to` in every string value.
    pub(crate) fn replace_text(&mut self, from: &str, to: &str) {
        fn replace_in_value(value: &mut Value, from: &str, to: &str) {
            match value {
                Value::String(text) => *text = text.replace(from, to),
                Value::Array(items) => {
                    items.iter_mut().for_each(|item| replace_in_value(item, from, to))
                }
                Value::Object(fields) => {
                    fields.values_mut().for_each(|field| replace_in_value(field, from, to))
                }
                Value::Null | Value::Bool(_) | Value::Number(_) => {}
            }
        }
        if !self.is_empty() {
            let mut value = self.value();
            replace_in_value(&mut value, from, to);
            *self = value.into();
        }
    }

    /// Returns this value with the RFC 7396 merge patch `patch` applied.
    pub fn with_merge_patch(&self, patch: &Json) -> Json {
        let mut value = self.value();
        json_patch::merge(&mut value, &patch.value());
        value.into()
    }
}

impl Default for Json {
    fn default() -> Self {
        Self(Text::new_static("{}"))
    }
}

impl From<Value> for Json {
    fn from(mut value: Value) -> Self {
        value.sort_all_objects();
        Self(serde_json::to_string(&value).unwrap_or_default().into())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            self.value().serialize(serializer)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            Value::deserialize(deserializer).map(Self::from)
        } else {
            Text::deserialize(deserializer).map(Self)
        }
    }
}

impl JsonSchema for Json {
    fn schema_name() -> Cow<'static, str> {
        "Json".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({"type": "object"})
    }
}

/// A SHA-256 digest. In JSON it is hexadecimal text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl_text_serde!(Digest);

impl Digest {
    /// Computes the SHA-256 digest of `bytes`.
    pub fn compute(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}
