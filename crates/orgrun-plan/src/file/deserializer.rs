//! Deserializes `#[derive(Deserialize)]` types from a [`Node`] or a [`Table`].
//!
//! Unlike the deserializers of `serde_json` and `toml`, this one matches keys in any letter case,
//! reads a number as its source text where a string is expected, and reads a scalar as a list of
//! one item where a list is expected. It ignores unknown keys; [`Table::check_keys`] rejects them.

use std::fmt;

use orgrun_core::Text;
use schemars::JsonSchema;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor,
};
use serde::{Deserialize, forward_to_deserialize_any};

use super::error::{FileError, Result};
use super::node::{Node, Table};

/// A string that counts as absent when it is blank.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(from = "Text")]
#[schemars(inline, description = "")]
pub(crate) struct OptionalText(pub Option<Text>);

impl From<Text> for OptionalText {
    fn from(text: Text) -> Self {
        Self(Some(text).filter(|text| !text.trim().is_empty()))
    }
}

/// Returns the keys that the JSON Schema of the struct `T` defines.
pub(crate) fn list_keys<T: JsonSchema>() -> Vec<String> {
    let schema = schemars::schema_for!(T);
    let properties = schema.get("properties").and_then(|properties| properties.as_object());
    properties.into_iter().flat_map(|properties| properties.keys().cloned()).collect()
}

impl Table<'_> {
    /// Deserializes the struct `T` from the keys that it defines.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(self).map_err(|error| error.locate(self.node))
    }

    /// Deserializes the value of `key`, or returns the default if the key is absent.
    pub fn deserialize_field<T: DeserializeOwned + Default>(&self, key: &str) -> Result<T> {
        let Some(node) = self.get(&[key])? else { return Ok(T::default()) };
        T::deserialize(node).map_err(|error| error.locate(node))
    }
}

#[derive(Debug)]
pub(crate) enum DeserializeError {
    /// An error from a `Deserialize` implementation, which does not have the node.
    Unlocated(String),
    Located(FileError),
}

impl DeserializeError {
    fn locate(self, node: Node) -> FileError {
        match self {
            Self::Unlocated(cause) => {
                node.make_error(format!("Invalid value: {cause}. Correct it."))
            }
            Self::Located(error) => error,
        }
    }
}

impl fmt::Display for DeserializeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unlocated(cause) => cause.fmt(f),
            Self::Located(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for DeserializeError {}

impl de::Error for DeserializeError {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::Unlocated(cause.to_string())
    }
}

impl From<FileError> for DeserializeError {
    fn from(error: FileError) -> Self {
        Self::Located(error)
    }
}

impl<'de> Deserializer<'de> for Node<'_> {
    type Error = DeserializeError;

    forward_to_deserialize_any! {
        i8 i16 i32 u8 u16 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct enum identifier
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_str(&self.to_text()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        let make_error = |_| self.make_error("A boolean is expected here. Give true or false.");
        visitor.visit_bool(self.to_text()?.to_ascii_lowercase().parse().map_err(make_error)?)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        let make_error = |_| self.make_error("An integer is expected here. Give one, such as 2.");
        visitor.visit_i64(self.to_text()?.trim().parse().map_err(make_error)?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        self.deserialize_i64(visitor)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        self.deserialize_i64(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_seq(SeqDeserializer::new(self.to_list()?.into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        let entries = self.to_table()?.entries.into_iter();
        visitor.visit_map(MapDeserializer::new(entries.map(|entry| (entry.key, entry.value))))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        (&self.to_table()?).deserialize_struct(name, fields, visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_unit()
    }
}

impl IntoDeserializer<'_, DeserializeError> for Node<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for &Table<'_> {
    type Error = DeserializeError;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        self.node.deserialize_map(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        visitor.visit_map(FieldAccess { table: self, fields: fields.iter(), value: self.node })
    }
}

/// Yields each of a struct's `fields` that `table` has a value for.
struct FieldAccess<'t, 'a> {
    table: &'t Table<'a>,
    fields: std::slice::Iter<'static, &'static str>,
    /// The value of the key that was yielded last.
    value: Node<'a>,
}

impl<'de> MapAccess<'de> for FieldAccess<'_, '_> {
    type Error = DeserializeError;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Self::Error> {
        for &field in &mut self.fields {
            if let Some(value) = self.table.get(&[field])? {
                self.value = value;
                return seed.deserialize(field.into_deserializer()).map(Some);
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, Self::Error> {
        seed.deserialize(self.value).map_err(|error| error.locate(self.value).into())
    }
}
