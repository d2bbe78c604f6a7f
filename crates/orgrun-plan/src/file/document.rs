//! Parses a file as TOML, JSON or JSON Lines, detected from its content.

use serde_json::value::RawValue;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::complexity::{check_json_complexity, check_toml_complexity};
use super::error::Result;
use super::node::{Node, RawNode};
use super::source::Source;

/// A file with valid syntax.
pub(crate) struct Document<'a> {
    pub source: &'a Source,
    syntax: Syntax<'a>,
}

enum Syntax<'a> {
    Toml(Spanned<DeValue<'a>>),
    /// The top-level values. The list is never empty.
    Json(Vec<&'a RawValue>),
}

impl<'a> Document<'a> {
    pub fn parse(source: &'a Source) -> Result<Self> {
        let text = source.text.trim_start();
        let after_bracket = text.strip_prefix('[').unwrap_or_default().trim_start();
        // No key of a plan starts with a digit, so `[0` opens a JSON list and not a TOML table.
        let is_json_list = after_bracket.starts_with(|next| matches!(next, '{' | ']' | '0'..='9'));
        if text.starts_with('{') || is_json_list {
            return Self::parse_json(source);
        }
        if text.starts_with("```") || text.starts_with("//") || text.starts_with("/*") {
            let message = "The file starts with a Markdown fence or a comment, which is neither \
                           TOML nor JSON. Remove it.";
            return Err(source.make_error(source.get_offset(text), message));
        }
        check_toml_complexity(source)?;
        let table = DeTable::parse(&source.text).map_err(|error| {
            let message = format!("This is not valid TOML: {}. Correct it.", error.message());
            source.make_error(error.span().unwrap_or_default().start, message)
        })?;
        let root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
        Ok(Self { source, syntax: Syntax::Toml(root) })
    }

    pub fn parse_json(source: &'a Source) -> Result<Self> {
        check_json_complexity(source)?;
        let mut values = Vec::new();
        for value in serde_json::Deserializer::from_str(&source.text).into_iter::<&RawValue>() {
            let value = value.map_err(|error| source.locate_json_error(&source.text, &error))?;
            values.push(value);
            // The complexity check does not count top-level scalars. No format has any, so the
            // caller reports the first one and never needs the values after it.
            if !value.get().starts_with(['{', '[']) {
                break;
            }
        }
        if values.is_empty() {
            return Err(source.make_file_error("The input is empty. Give a JSON object."));
        }
        Ok(Self { source, syntax: Syntax::Json(values) })
    }

    pub fn is_toml(&self) -> bool {
        matches!(self.syntax, Syntax::Toml(_))
    }

    /// Iterates over the top-level values. Only JSON Lines has more than one.
    pub fn iter_roots(&self) -> impl Iterator<Item = Node<'_>> {
        let rest = match &self.syntax {
            Syntax::Toml(_) => &[][..],
            Syntax::Json(values) => &values[1..],
        };
        let rest = rest.iter().map(|value| Node::new(self.source, RawNode::Json(value)));
        std::iter::once(self.get_first_root()).chain(rest)
    }

    pub fn get_first_root(&self) -> Node<'_> {
        match &self.syntax {
            Syntax::Toml(root) => Node::new(self.source, RawNode::Toml(root)),
            Syntax::Json(values) => Node::new(self.source, RawNode::Json(values[0])),
        }
    }

    /// Returns the top-level value, or an error if there is a second one.
    pub fn get_single_root(&self) -> Result<Node<'_>> {
        match self.iter_roots().nth(1) {
            Some(extra) => Err(extra.make_error("A second JSON value starts here. Keep only one.")),
            None => Ok(self.get_first_root()),
        }
    }
}
