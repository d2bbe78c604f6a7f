//! Bounds the memory that parsing takes.
//!
//! The file size does not: two bytes of input can allocate a 1 KiB TOML table. These checks count
//! the elements of a file without allocating, before a parser sees it.

use orgrun_core::Code;
use toml_parser::lexer::TokenKind;

use super::error::{FileError, Result};
use super::source::Source;

const MAX_JSON_VALUES: usize = 8_000_000;
const MAX_TOML_TOKENS: usize = 12_000_000;
const MAX_TOML_TABLES: usize = 1_000_000;

pub(super) fn check_json_complexity(source: &Source) -> Result<()> {
    if source.text.len() <= MAX_JSON_VALUES {
        return Ok(());
    }
    let (mut value_count, mut is_in_string) = (0, false);
    let mut bytes = source.text.bytes().enumerate();
    while let Some((offset, byte)) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => drop(bytes.next()),
            // One of these precedes each list item and each key.
            b'[' | b'{' | b',' if !is_in_string => value_count += 1,
            _ => {}
        }
        if value_count > MAX_JSON_VALUES {
            return Err(make_limit_error(source, offset, MAX_JSON_VALUES, "JSON values"));
        }
    }
    Ok(())
}

pub(super) fn check_toml_complexity(source: &Source) -> Result<()> {
    if source.text.len() <= MAX_TOML_TABLES {
        return Ok(());
    }
    let (mut table_count, mut is_line_start) = (0, true);
    for (index, token) in toml_parser::Source::new(&source.text).lex().enumerate() {
        let kind = token.kind();
        // An inline table, each part of a dotted key, and a header create one table each.
        let opens_table = matches!(kind, TokenKind::LeftCurlyBracket | TokenKind::Dot)
            || (kind == TokenKind::LeftSquareBracket && is_line_start);
        table_count += usize::from(opens_table);
        is_line_start =
            kind == TokenKind::Newline || (kind == TokenKind::Whitespace && is_line_start);
        let offset = token.span().start();
        if table_count > MAX_TOML_TABLES {
            return Err(make_limit_error(source, offset, MAX_TOML_TABLES, "TOML tables"));
        }
        if index >= MAX_TOML_TOKENS {
            return Err(make_limit_error(source, offset, MAX_TOML_TOKENS, "TOML tokens"));
        }
    }
    Ok(())
}

fn make_limit_error(source: &Source, offset: usize, limit: usize, unit: &str) -> FileError {
    let message = format!("The file is over the limit of {limit} {unit}. Split it.");
    source.locate_refusal(offset, Code::LimitExceeded.with_message(message))
}
