//! Reads the top-level keys of a YAML mapping, with the position of each value.

use std::ops::Range;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle};

use crate::file::text::is_same_keyword;
use crate::file::{Result, Source};

/// The keys of a mapping. Each has its scalar, or the scalars of its list.
#[derive(Default)]
pub(super) struct Mapping(Vec<(String, Vec<Scalar>)>);

pub(super) struct Scalar {
    pub text: String,
    /// The offset of the scalar in [`Source::text`], at its opening quote if it has one.
    pub offset: usize,
}

impl Mapping {
    /// Parses `range` of the source's text.
    pub fn parse(source: &Source, range: Range<usize>) -> Result<Self> {
        let text = mask_mentions(&source.text[range.clone()]);
        // The parser counts characters.
        let char_offsets: Vec<_> = text.char_indices().map(|(offset, _)| offset as u32).collect();
        let get_offset = |marker: &Marker| {
            range.start + char_offsets.get(marker.index()).map_or(text.len(), |at| *at as usize)
        };
        let (mut entries, mut depth, mut is_value) = (Vec::<(_, Vec<_>)>::new(), 0, false);
        for event in Parser::new_from_str(&text) {
            let (event, span) = event.map_err(|error| {
                let message = format!("This is not valid YAML: {}. Correct it.", error.info());
                source.make_error(get_offset(error.marker()), message)
            })?;
            let offset = get_offset(&span.start);
            match event {
                Event::SequenceStart(..) | Event::Scalar(..) if depth == 0 => break,
                Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
                Event::MappingEnd | Event::SequenceEnd => {
                    depth -= 1;
                    is_value = depth > 1;
                }
                Event::Scalar(key, ..) if depth == 1 && !is_value => {
                    entries.push((key.into_owned(), Vec::new()));
                    is_value = true;
                }
                Event::Scalar(text, style, ..) => {
                    let is_null = style == ScalarStyle::Plain && matches!(&*text, "~" | "null");
                    if let Some((_, values)) = entries.last_mut()
                        && !is_null
                        && !text.trim().is_empty()
                    {
                        values.push(Scalar { text: text.trim().into(), offset });
                    }
                    is_value = depth > 1;
                }
                Event::Alias(_) => {
                    let message = "YAML aliases are not supported. Write the value out.";
                    return Err(source.make_error(offset, message));
                }
                _ => {}
            }
        }
        Ok(Self(entries))
    }

    pub fn get_list(&self, key: &str) -> &[Scalar] {
        let entry = self.0.iter().find(|(name, _)| is_same_keyword(name, key));
        entry.map_or(&[], |(_, values)| values)
    }

    pub fn get_text(&self, key: &str) -> Option<&str> {
        self.get_list(key).first().map(|scalar| scalar.text.as_str())
    }
}

/// Replaces each `@` in the keys that name people, and keeps every offset. Backlog.md accepts an
/// unquoted `@name` there, which is not valid YAML.
fn mask_mentions(text: &str) -> String {
    let mut is_mention = false;
    let mask_line = |line: &str| {
        if line.starts_with(char::is_alphabetic) {
            is_mention = line.starts_with("assignee") || line.starts_with("reporter");
        }
        if is_mention { line.replace('@', "_") } else { line.into() }
    };
    text.split_inclusive('\n').map(mask_line).collect()
}
