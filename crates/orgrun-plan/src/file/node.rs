//! A common view of the values that `serde_json` and `toml` parse, with their byte offsets.

use std::borrow::Cow;
use std::fmt;

use orgrun_core::{Code, Refusal, limits};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Number, Value};
use toml::Spanned;
use toml::de::DeValue;

use super::error::{FileError, Result};
use super::source::Source;
use super::text::is_same_keyword;

/// A value and its location. JSON is parsed one level at a time, so a value that is never read
/// allocates nothing.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    source: &'a Source,
    raw: RawNode<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum RawNode<'a> {
    Json(&'a RawValue),
    Toml(&'a Spanned<DeValue<'a>>),
}

/// A TOML table or a JSON object, in file order. Keys match by [`is_same_keyword`], and a null
/// value counts as absent.
pub(crate) struct Table<'a> {
    pub node: Node<'a>,
    pub entries: Vec<Entry<'a>>,
}

pub(crate) struct Entry<'a> {
    pub key: Cow<'a, str>,
    key_offset: usize,
    pub value: Node<'a>,
}

impl<'a> Node<'a> {
    pub(super) fn new(source: &'a Source, raw: RawNode<'a>) -> Self {
        Self { source, raw }
    }

    pub fn make_error(self, message: impl AsRef<str>) -> FileError {
        self.source.make_error(self.get_offset(), message)
    }

    pub fn locate_refusal(self, refusal: Refusal) -> FileError {
        self.source.locate_refusal(self.get_offset(), refusal)
    }

    /// Returns the node at which to report an error about `key`: its value, or else `self`.
    pub fn locate_field(self, key: &str) -> Self {
        self.to_table().ok().and_then(|table| table.get(&[key]).ok()?).unwrap_or(self)
    }

    /// Returns the node at which to report an error about the list item `text`, or else `self`.
    pub fn locate_item(self, text: &str) -> Self {
        let mut items = self.to_list().unwrap_or_default().into_iter();
        items.find(|item| item.to_text().is_ok_and(|item| item == text)).unwrap_or(self)
    }

    pub fn is_null(self) -> bool {
        matches!(self.raw, RawNode::Json(json) if json.get() == "null")
    }

    pub fn is_list(self) -> bool {
        match self.raw {
            RawNode::Json(json) => json.get().starts_with('['),
            RawNode::Toml(toml) => matches!(toml.get_ref(), DeValue::Array(_)),
        }
    }

    pub fn is_table(self) -> bool {
        match self.raw {
            RawNode::Json(json) => json.get().starts_with('{'),
            RawNode::Toml(toml) => matches!(toml.get_ref(), DeValue::Table(_)),
        }
    }

    /// Returns a string's value, or another scalar's source text: the id `1.10` is not `1.1`.
    pub fn to_text(self) -> Result<Cow<'a, str>> {
        if self.is_list() || self.is_table() || self.is_null() {
            return Err(self.make_error("A string is expected here. Give one value, in quotes."));
        }
        match self.raw {
            RawNode::Json(json) => match json.get().strip_circumfix('"', '"') {
                Some(text) if text.contains('\\') => self.parse_json(json).map(Cow::Owned),
                Some(text) => Ok(text.into()),
                // Some exporters write every integer as `2.0`.
                None => Ok(json.get().trim_suffix(".0").into()),
            },
            RawNode::Toml(toml) => match toml.get_ref() {
                DeValue::String(text) => Ok(Cow::Borrowed(text)),
                _ => Ok(self.source.text.get(toml.span()).unwrap_or_default().into()),
            },
        }
    }

    /// Returns the items of a list. Any other value is treated as a list of one item.
    pub fn to_list(self) -> Result<Vec<Self>> {
        match self.raw {
            RawNode::Json(json) if self.is_list() => {
                let items: Vec<&RawValue> = self.parse_json(json)?;
                Ok(items.into_iter().map(|item| self.with_raw(RawNode::Json(item))).collect())
            }
            RawNode::Toml(toml) if let DeValue::Array(items) = toml.get_ref() => {
                Ok(items.iter().map(|item| self.with_raw(RawNode::Toml(item))).collect())
            }
            _ => Ok(vec![self]),
        }
    }

    pub fn to_table(self) -> Result<Table<'a>> {
        let entries = match self.raw {
            RawNode::Json(json) if self.is_table() => {
                let JsonEntries(entries) = self.parse_json(json)?;
                let make_entry = |(key, value)| {
                    let [key, value] = [key, value].map(|raw| self.with_raw(RawNode::Json(raw)));
                    Ok(Entry { key: key.to_text()?, key_offset: key.get_offset(), value })
                };
                entries.into_iter().map(make_entry).collect::<Result<_>>()?
            }
            RawNode::Toml(toml) if let DeValue::Table(table) = toml.get_ref() => {
                let entries = table.iter().map(|(key, value)| Entry {
                    key: Cow::Borrowed(key.get_ref()),
                    key_offset: key.span().start,
                    value: self.with_raw(RawNode::Toml(value)),
                });
                let mut entries: Vec<_> = entries.collect();
                entries.sort_by_key(|entry| entry.key_offset);
                entries
            }
            _ => return Err(self.make_error("A table is expected here. Give keys with values.")),
        };
        Ok(Table { node: self, entries })
    }

    /// Converts the whole value to JSON. A TOML date becomes a string.
    pub fn to_json(self) -> Result<Value> {
        self.to_bounded_json(0, &mut 0)
    }

    fn to_bounded_json(self, depth: usize, value_count: &mut usize) -> Result<Value> {
        let make_limit_error = |limit, unit| {
            let message = format!("This value is over the limit of {limit} {unit}. Reduce it.");
            self.locate_refusal(Code::LimitExceeded.with_message(message))
        };
        // Each value serializes to at least one byte.
        *value_count += 1;
        if *value_count > limits::TEXT_BYTES {
            return Err(make_limit_error(limits::TEXT_BYTES, "bytes"));
        }
        if depth == limits::JSON_DEPTH && (self.is_list() || self.is_table()) {
            return Err(make_limit_error(limits::JSON_DEPTH, "levels of nesting"));
        }
        let mut convert = |child: Self| child.to_bounded_json(depth + 1, value_count);
        if self.is_list() {
            return self.to_list()?.into_iter().map(convert).collect();
        }
        if self.is_table() {
            let entries = self.to_table()?.entries.into_iter();
            return entries.map(|entry| Ok((entry.key, convert(entry.value)?))).collect();
        }
        let number = match self.raw {
            RawNode::Json(json) => return self.parse_json(json),
            RawNode::Toml(toml) => match toml.get_ref() {
                DeValue::Boolean(boolean) => return Ok((*boolean).into()),
                DeValue::Integer(integer) => {
                    i64::from_str_radix(integer.as_str(), integer.radix()).ok().map(Into::into)
                }
                DeValue::Float(float) => float.as_str().parse().ok().and_then(Number::from_f64),
                _ => return self.to_text().map(Value::from),
            },
        };
        let make_error = || self.make_error("This number is out of range. Quote it.");
        number.map(Value::Number).ok_or_else(make_error)
    }

    /// Returns the value's byte range in [`Source::text`].
    pub fn get_span(self) -> std::ops::Range<usize> {
        match self.raw {
            RawNode::Json(json) => self.get_offset()..self.get_offset() + json.get().len(),
            RawNode::Toml(toml) => toml.span(),
        }
    }

    fn get_offset(self) -> usize {
        match self.raw {
            RawNode::Json(json) => self.source.get_offset(json.get()),
            RawNode::Toml(toml) => toml.span().start,
        }
    }

    fn with_raw(self, raw: RawNode<'a>) -> Self {
        Self { raw, ..self }
    }

    fn parse_json<T: Deserialize<'a>>(self, json: &'a RawValue) -> Result<T> {
        let convert_error = |error| self.source.locate_json_error(json.get(), &error);
        serde_json::from_str(json.get()).map_err(convert_error)
    }
}

impl<'a> Table<'a> {
    /// Returns the value of the key that is spelled as any of `aliases`.
    pub fn get(&self, aliases: &[&str]) -> Result<Option<Node<'a>>> {
        let mut entries = self.find_entries(aliases);
        match (entries.next(), entries.next()) {
            (_, Some(duplicate)) => {
                Err(duplicate.make_error(format!("`{}` is given twice. Keep one.", aliases[0])))
            }
            (first, None) => Ok(first.map(|entry| entry.value).filter(|value| !value.is_null())),
        }
    }

    /// Returns the list under the key that is spelled as any of `aliases`, or an empty list.
    pub fn get_list(&self, aliases: &[&str]) -> Result<Vec<Node<'a>>> {
        self.get(aliases)?.map_or(Ok(Vec::new()), Node::to_list)
    }

    pub fn contains_any(&self, keys: &[&str]) -> bool {
        self.find_entries(keys).next().is_some()
    }

    pub fn find_entries<K: AsRef<str>>(&self, keys: &[K]) -> impl Iterator<Item = &Entry<'a>> {
        let is_match =
            move |entry: &&Entry| keys.iter().any(|key| is_same_keyword(key.as_ref(), &entry.key));
        self.entries.iter().filter(is_match)
    }

    /// Rejects a key that is not in `known_keys`, ignoring ASCII case.
    pub fn check_keys<K: AsRef<str>>(&self, table_name: &str, known_keys: &[K]) -> Result<()> {
        let known_keys = known_keys.iter().map(K::as_ref);
        let is_known = |key| known_keys.clone().any(|known| known.eq_ignore_ascii_case(key));
        let Some(entry) = self.entries.iter().find(|entry| !is_known(&entry.key)) else {
            return Ok(());
        };
        let (key, expected) = (limits::quote(&entry.key), Vec::from_iter(known_keys).join(", "));
        Err(entry.make_error(format!("Unknown key {key} in {table_name}. Use one of: {expected}.")))
    }
}

impl Entry<'_> {
    /// Makes an error that is located at the key.
    pub fn make_error(&self, message: impl AsRef<str>) -> FileError {
        self.value.source.make_error(self.key_offset, message)
    }
}

/// An object's unparsed keys and values. Unlike a map, it keeps duplicate keys.
struct JsonEntries<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'de> Deserialize<'de> for JsonEntries<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for JsonEntries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
