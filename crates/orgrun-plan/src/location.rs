//! The position of a task in a file of any syntax.

use orgrun_core::Refusal;

use crate::file::{FileError, Node, Source};

#[derive(Clone, Copy)]
pub(crate) enum Location<'a> {
    /// A TOML or JSON value.
    Node(Node<'a>),
    /// A byte offset into a Markdown file.
    Offset(&'a Source, usize),
}

impl Location<'_> {
    /// Returns the location of the value of `key`, or else `self`.
    pub fn locate_field(self, key: &str) -> Self {
        match self {
            Self::Node(node) => Self::Node(node.locate_field(key)),
            Self::Offset(..) => self,
        }
    }

    /// Returns the location of the list item `text`, or else `self`.
    pub fn locate_item(self, text: &str) -> Self {
        match self {
            Self::Node(node) => Self::Node(node.locate_item(text)),
            Self::Offset(..) => self,
        }
    }

    pub fn locate_refusal(self, refusal: Refusal) -> FileError {
        match self {
            Self::Node(node) => node.locate_refusal(refusal),
            Self::Offset(source, offset) => source.locate_refusal(offset, refusal),
        }
    }
}

impl<'a> From<Node<'a>> for Location<'a> {
    fn from(node: Node<'a>) -> Self {
        Self::Node(node)
    }
}
