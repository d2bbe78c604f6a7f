//! The block structure of a Markdown file: its checklist items and what encloses them.

use std::collections::HashSet;
use std::ops::Range;

use orgrun_core::Code;
use pulldown_cmark::{Event, HeadingLevel, Parser, Tag, TagEnd};

use crate::file::{FileError, Result, Source};
use crate::import::front_matter::find_front_matter;

/// The parser allocates up to three nodes for each markup character before it yields an event.
const MAX_MARKUP_CHARS: usize = 4_000_000;
/// Finished items count too, so this is higher than the limit on tasks.
const MAX_ITEMS: usize = 500_000;

#[derive(Default)]
pub(crate) struct Outline<'a> {
    /// The checklist items, in file order.
    pub(super) items: Vec<Item<'a>>,
    pub(super) scopes: Vec<Scope<'a>>,
    /// The text of the last code block that mentions `"waves"`.
    pub(super) waves_block: Option<String>,
}

pub(super) struct Item<'a> {
    /// The text between the brackets of the checkbox.
    pub marker: &'a str,
    /// The range from the end of the checkbox to the end of the item, with its nested blocks.
    pub content: Range<usize>,
    /// The offset of the list marker.
    start: usize,
    /// The indexes of the checklist items that are nested directly in this one.
    pub children: Vec<usize>,
    /// The index of the innermost enclosing heading or list item.
    pub scope: Option<usize>,
}

/// A heading or a list item that encloses other blocks.
pub(super) struct Scope<'a> {
    pub title: &'a str,
    pub parent: Option<usize>,
}

/// A list item whose end has not been reached.
struct OpenItem<'a> {
    first_line: &'a str,
    /// The item's own scope, which is created when its first nested item starts.
    scope: Option<usize>,
    outer_scope: Option<usize>,
    /// The index of the innermost checklist item: this one, or one that encloses it.
    checklist_item: Option<usize>,
}

impl<'a> Outline<'a> {
    pub fn parse(source: &'a Source) -> Result<Self> {
        check_complexity(source)?;
        let text = source.text.as_str();
        let body_offset = find_front_matter(text).map_or(0, |(_, offset)| offset);
        let mut outline = Self::default();
        let mut headings = Vec::<(HeadingLevel, usize)>::new();
        let mut open_items = Vec::new();
        let mut code = None;
        for (event, range) in Parser::new(text).into_offset_iter() {
            match event {
                Event::Start(Tag::Heading { level, .. })
                    if open_items.is_empty() && range.start >= body_offset =>
                {
                    headings.retain(|(outer_level, _)| *outer_level < level);
                    let title = get_first_line(&text[range]).trim_matches(['#', ' ', '\t']);
                    let parent = headings.last().map(|(_, scope)| *scope);
                    headings.push((level, outline.scopes.len()));
                    outline.scopes.push(Scope { title, parent });
                }
                Event::Start(Tag::Item) => {
                    if outline.items.len() == MAX_ITEMS {
                        return Err(make_limit_error(source, range.start, MAX_ITEMS, "checkboxes"));
                    }
                    let heading = headings.last().map(|(_, scope)| *scope);
                    let item = outline.open_item(source, range, open_items.last_mut(), heading);
                    open_items.push(item);
                }
                Event::End(TagEnd::Item) => drop(open_items.pop()),
                Event::Start(Tag::CodeBlock(_)) => code = Some(String::new()),
                Event::Text(text) if let Some(code) = &mut code => code.push_str(&text),
                Event::End(TagEnd::CodeBlock) => {
                    if let Some(code) = code.take().filter(|code| code.contains("\"waves\"")) {
                        outline.waves_block = Some(code);
                    }
                }
                _ => {}
            }
        }
        Ok(outline)
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    fn open_item(
        &mut self,
        source: &'a Source,
        range: Range<usize>,
        outer: Option<&mut OpenItem<'a>>,
        heading: Option<usize>,
    ) -> OpenItem<'a> {
        let mut checklist_item = outer.as_ref().and_then(|outer| outer.checklist_item);
        let scope = outer.map_or(heading, |outer| {
            Some(*outer.scope.get_or_insert_with(|| {
                self.scopes.push(Scope { title: outer.first_line, parent: outer.outer_scope });
                self.scopes.len() - 1
            }))
        });
        let text = source.text[range.clone()].trim_start_matches([' ', '\t', '\n', '>']);
        let start = source.get_offset(text);
        let mut content = strip_list_marker(text).trim_start();
        if let Some((marker, rest)) = split_checkbox(content)
            && !rest.trim().is_empty()
        {
            let index = self.items.len();
            if let Some(parent) = checklist_item.replace(index) {
                self.items[parent].children.push(index);
            }
            let range = source.get_offset(rest)..range.end;
            self.items.push(Item { marker, content: range, start, children: Vec::new(), scope });
            content = rest;
        }
        let first_line = get_first_line(content);
        OpenItem { first_line, scope: None, outer_scope: scope, checklist_item }
    }

    /// Returns the content of `item` without the checklist items that are nested in it.
    pub(super) fn get_own_text(&self, source: &Source, item: &Item) -> String {
        let (mut text, mut offset) = (String::new(), item.content.start);
        for child in item.children.iter().map(|index| &self.items[*index]) {
            let before = source.text.get(offset..child.start).unwrap_or_default();
            text.push_str(before.trim_end_matches([' ', '\t']));
            // A child's range can include the indentation of the next line.
            offset = source.text[..child.content.end].trim_end_matches([' ', '\t']).len();
        }
        text + source.text.get(offset..item.content.end).unwrap_or_default()
    }

    /// Returns the numbers of the lines that look like checklist items and are not, for example
    /// because they are in a code block.
    pub(super) fn list_ignored_lines(&self, source: &Source) -> Vec<usize> {
        let offsets: HashSet<_> =
            self.items.iter().map(|item| source.get_offset(item.marker)).collect();
        let is_ignored = |line: &str| {
            // A terminal's escape sequence in front of the list marker makes the line a paragraph.
            let checkbox_offset =
                ["[ ]", "[x]", "[X]"].iter().filter_map(|text| line.find(text)).min();
            if checkbox_offset.is_some_and(|offset| line[..offset].contains('\u{1b}')) {
                return true;
            }
            let is_prefix =
                |c: char| c.is_whitespace() || c.is_numeric() || "-*+>#.)|•".contains(c);
            let content = line.trim_start_matches(is_prefix);
            let is_list_item = line.len() - content.len() > line.len() - line.trim_start().len();
            match split_checkbox(content) {
                Some((marker, _)) => !offsets.contains(&source.get_offset(marker)),
                // spec-kit's template explains its label in a line that starts with `- [P]`.
                None => {
                    is_list_item && split_brackets(content).is_some_and(|(label, _)| label != "P")
                }
            }
        };
        let lines = (1..).zip(source.text.lines());
        lines.filter(|(_, line)| is_ignored(line)).map(|(number, _)| number).collect()
    }
}

/// Returns the first line that is not blank. The search is bounded, because list items can be
/// nested on one line.
fn get_first_line(text: &str) -> &str {
    let text = text.trim_start();
    text[..text.floor_char_boundary(1024)].lines().next().unwrap_or_default().trim_end()
}

fn strip_list_marker(item: &str) -> &str {
    let rest = item.trim_start_matches(|character: char| character.is_ascii_digit());
    rest.strip_prefix(['-', '*', '+', '.', ')']).unwrap_or(rest)
}

/// Splits `[m] rest` into `m` and the rest, if `m` has at most one visible character and the
/// brackets do not start a link.
fn split_brackets(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('[')?;
    let length = text[..text.floor_char_boundary(8)].find(']')?;
    let (marker, rest) = (&text[..length], &text[length + 1..]);
    let visible_count = marker.trim().trim_suffix('\u{fe0f}').chars().count();
    let is_link = visible_count > 0 && rest.starts_with('(');
    (visible_count <= 1 && !is_link && !marker.contains('\n')).then_some((marker, rest))
}

/// Like [`split_brackets`], but a letter or digit other than `x` is a label and not a checkbox.
fn split_checkbox(text: &str) -> Option<(&str, &str)> {
    split_brackets(text).filter(|(marker, _)| {
        marker.trim().eq_ignore_ascii_case("x") || !marker.contains(char::is_alphanumeric)
    })
}

/// Bounds the parser's memory, which the file size alone does not.
fn check_complexity(source: &Source) -> Result<()> {
    let mut markup_count = 0;
    for (offset, pair) in source.text.as_bytes().windows(2).enumerate() {
        markup_count += usize::from(match pair[0] {
            b'\n' | b'\r' | b'*' | b'_' | b'[' | b']' | b'<' | b'>' | b'&' | b'`' | b'\\' => true,
            // These start a list item only before white space.
            b'-' | b'+' | b'.' | b')' => matches!(pair[1], b' ' | b'\t'),
            _ => false,
        });
        if markup_count > MAX_MARKUP_CHARS {
            return Err(make_limit_error(source, offset, MAX_MARKUP_CHARS, "markup characters"));
        }
    }
    Ok(())
}

fn make_limit_error(source: &Source, offset: usize, limit: usize, unit: &str) -> FileError {
    let message = format!("The file is over the limit of {limit} {unit}. Split it.");
    source.locate_refusal(offset, Code::LimitExceeded.with_message(message))
}
