//! Parses TOML and JSON files into values that keep their byte offsets for error messages.

mod complexity;
mod deserializer;
mod document;
mod error;
mod node;
mod source;
pub(crate) mod text;

pub(crate) use deserializer::{OptionalText, list_keys};
pub(crate) use document::Document;
pub use error::FileError;
pub(crate) use error::Result;
pub(crate) use node::{Node, Table};
pub(crate) use source::Source;
