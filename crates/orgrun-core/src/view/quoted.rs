//! Keeps the text of other principals from changing the structure of a prompt.

use std::fmt::{self, Display, Formatter};

/// Text from another principal. Every line is prefixed, so none can be parsed as a heading or a
/// sender.
pub(super) struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0
            .trim_end()
            .lines()
            .flat_map(|line| line.split('\r'))
            .try_for_each(|line| writeln!(f, "> {line}"))
    }
}

pub(super) fn join_lines(text: &str) -> String {
    text.replace(['\n', '\r'], " ")
}
