//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The password on the first line that matches `key`, which is the host, port, database and user.
///
/// A missing file has no passwords. The error says why an existing file is ignored.
pub(super) fn find_password(path: &Path, key: [&str; 4]) -> Result<Option<Vec<u8>>, String> {
    let Ok(metadata) = std::fs::metadata(path) else { return Ok(None) };
    let describe = |cause: &str| format!("password file {} is ignored: {cause}", path.display());
    if !metadata.is_file() {
        return Err(describe("it is not a regular file"));
    }
    if metadata.permissions().mode() & 0o077 != 0 {
        return Err(describe("it has group or world access; run chmod 600 on it"));
    }
    let contents = std::fs::read(path).map_err(|error| describe(&error.to_string()))?;
    let lines = contents.split(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"#"));
    Ok(lines
        .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
        .find_map(|line| match_line(line, key)))
}

fn match_line(mut line: &[u8], key: [&str; 4]) -> Option<Vec<u8>> {
    for expected in key {
        line = match line.strip_prefix(b"*:") {
            Some(remainder) => remainder,
            None => {
                let (field, remainder) = split_field(line);
                remainder.filter(|_| field == expected.as_bytes())?
            }
        };
    }
    Some(split_field(line).0)
}

/// The first field without its backslash escapes, and the text after its `:` if it has one.
fn split_field(mut line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut field = Vec::new();
    loop {
        match line {
            [] => return (field, None),
            [b':', remainder @ ..] => return (field, Some(remainder)),
            [b'\\', byte, remainder @ ..] | [byte, remainder @ ..] => {
                field.push(*byte);
                line = remainder;
            }
        }
    }
}
