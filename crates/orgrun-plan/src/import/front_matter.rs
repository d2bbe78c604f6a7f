//! The YAML block at the start of a Markdown file.

use std::ops::Range;

/// Returns the range of the front matter between its `---` lines, and the offset of the body.
pub(super) fn find_front_matter(text: &str) -> Option<(Range<usize>, usize)> {
    let is_delimiter = |line: &&str| line.trim_end() == "---";
    let mut lines = text.trim_start().split_inclusive('\n');
    let opening = text.substr_range(lines.next().filter(is_delimiter)?)?;
    let closing = text.substr_range(lines.find(is_delimiter)?)?;
    Some((opening.end..closing.start, closing.end))
}
