//! libpq's connection service file, whose `[name]` sections hold `keyword=value` lines.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::keywords;
use super::syntax::Pair;

/// Where Debian's libpq looks for the system-wide file.
const DEFAULT_SYSTEM_DIRECTORY: &str = "/etc/postgresql-common";

/// The pairs of `service`, from `user_file` (by default `~/.pg_service.conf`) or else from the
/// system-wide file.
pub(super) fn find_service(service: &str, user_file: Option<&str>) -> Result<Vec<Pair>, String> {
    let get_default_user_file = || Some(std::env::home_dir()?.join(".pg_service.conf"));
    let user_file = user_file.map(PathBuf::from).or_else(get_default_user_file);
    let system_directory =
        std::env::var_os("PGSYSCONFDIR").unwrap_or(DEFAULT_SYSTEM_DIRECTORY.into());
    let system_file = Path::new(&system_directory).join("pg_service.conf");
    let paths: Vec<_> = user_file.into_iter().chain([system_file]).collect();
    for path in &paths {
        let pairs = match std::fs::read_to_string(path) {
            Ok(text) => parse_section(&text, service),
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => Err(error.to_string()),
        };
        if let Some(pairs) = pairs.map_err(|cause| format!("{}: {cause}", path.display()))? {
            return Ok(pairs);
        }
    }
    let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    Err(format!("service `{service}` is not defined in {}", paths.join(" or ")))
}

fn parse_section(text: &str, service: &str) -> Result<Option<Vec<Pair>>, String> {
    let (header, mut lines) = (format!("[{service}]"), (1..).zip(text.lines().map(str::trim)));
    if !lines.any(|(_, line)| line.starts_with(&header)) {
        return Ok(None);
    }
    let parse_line = |(line_number, line): (usize, &str)| match line.split_once('=') {
        Some((keyword, value)) if keywords::is_known(keyword) && keyword != "service" => {
            Ok((keyword.into(), value.into()))
        }
        _ => Err(format!("line {line_number} is not a valid `keyword=value` pair")),
    };
    let section = lines.take_while(|(_, line)| !line.starts_with('['));
    let pairs = section.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    pairs.map(parse_line).collect::<Result<_, _>>().map(Some)
}
