//! libpq's two forms of connection string: a URL, and `keyword=value` pairs.
//!
//! No error quotes any text that could be part of a password.

use std::iter::Peekable;
use std::str::Chars;

use percent_encoding::percent_decode_str;

use super::keywords;

const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];
const EXPECTED_FORMS: &str =
    "it must look like postgres://USER:PASSWORD@HOST/DATABASE or host=HOST dbname=DATABASE";
const AMBIGUOUS_URL: &str =
    "the URL is ambiguous; in a name or password, write @ as %40, / as %2F and ? as %3F";

/// A keyword and its value. The value is bytes, because a password need not be UTF-8.
pub(super) type Pair = (String, Vec<u8>);

/// The pairs of a connection string, in order. A later pair overrides an earlier one.
pub(super) fn parse_pairs(text: &str) -> Result<Vec<Pair>, String> {
    match Url::split(text)? {
        Some(url) => url.to_pairs(),
        None => parse_keyword_string(text),
    }
}

/// The connection string in its original form, without any credential.
pub fn remove_password(text: &str) -> Result<String, String> {
    let pairs = parse_pairs(text)?;
    if let Some(url) = Url::split(text)? {
        return Ok(url.format_without_secrets());
    }
    let public_pairs = pairs.iter().filter(|(keyword, _)| !keywords::is_secret(keyword));
    let format_pair = |(keyword, value): &Pair| {
        format!("{keyword}={}", quote_value(&String::from_utf8_lossy(value)))
    };
    let formatted = public_pairs.map(format_pair).collect::<Vec<_>>().join(" ");
    // An empty string would select the data directory's store, not libpq's defaults.
    Ok(if formatted.is_empty() { SCHEMES[0].into() } else { formatted })
}

/// The components of a URL, still percent-encoded.
struct Url<'a> {
    scheme: &'a str,
    user: &'a str,
    password: &'a str,
    /// `HOST:PORT,HOST:PORT/DATABASE`, in which every part is optional.
    location: &'a str,
    query: Vec<(&'a str, &'a str)>,
}

impl<'a> Url<'a> {
    /// Returns `None` if `text` does not start with a PostgreSQL scheme.
    fn split(text: &'a str) -> Result<Option<Self>, String> {
        let text = text.trim();
        let Some(scheme) = SCHEMES.into_iter().find(|scheme| text.starts_with(scheme)) else {
            return Ok(None);
        };
        let remainder = &text[scheme.len()..];
        let (base, query) = remainder.split_once('?').unwrap_or((remainder, ""));
        let (credentials, location) = base.rsplit_once('@').unwrap_or(("", base));
        // Part of a password would otherwise be parsed, and reported, as a host name.
        if credentials.contains(['@', '/']) {
            return Err(AMBIGUOUS_URL.into());
        }
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        match split_query(query) {
            Ok(query) => Ok(Some(Self { scheme, user, password, location, query })),
            Err(_) if query.contains('@') => Err(AMBIGUOUS_URL.into()),
            Err(error) => Err(error),
        }
    }

    fn to_pairs(&self) -> Result<Vec<Pair>, String> {
        let (authority, database) = self.location.split_once('/').unwrap_or((self.location, ""));
        let servers = authority.split(',').map(split_host_and_port);
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.collect::<Result<_, _>>()?;
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        // In `USER:PASSWORD/DATABASE`, which lacks `@HOST`, the password is in the port's position.
        if !percent_decode_str(&ports).all(|byte| byte.is_ascii_digit() || byte == b',') {
            return Err("the URL's port must be a number".into());
        }
        let components = [
            ("user", self.user),
            ("password", self.password),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ];
        let present = components.into_iter().filter(|(_, value)| !value.is_empty());
        let decode_pair = |(keyword, value): (&str, &str)| {
            (decode_keyword(keyword), percent_decode_str(value).collect())
        };
        Ok(present.chain(self.query.iter().copied()).map(decode_pair).collect())
    }

    fn format_without_secrets(&self) -> String {
        let Self { scheme, user, location, .. } = self;
        let mut url = format!("{scheme}{user}{}{location}", if user.is_empty() { "" } else { "@" });
        let public_pairs =
            self.query.iter().filter(|(keyword, _)| !keywords::is_secret(&decode_keyword(keyword)));
        for (index, (keyword, value)) in public_pairs.enumerate() {
            url += &format!("{}{keyword}={value}", if index == 0 { '?' } else { '&' });
        }
        url
    }
}

fn decode_keyword(keyword: &str) -> String {
    percent_decode_str(keyword).decode_utf8_lossy().into()
}

fn split_query(query: &str) -> Result<Vec<(&str, &str)>, String> {
    let mut pairs: Vec<(&str, &str)> = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (keyword, value) = pair.split_once('=').ok_or("a URL parameter has no `=`")?;
        let previous = pairs.last().map(|(keyword, _)| decode_keyword(keyword));
        check_keyword(&decode_keyword(keyword), previous.as_deref())?;
        pairs.push((keyword, value));
    }
    Ok(pairs)
}

fn split_host_and_port(server: &str) -> Result<(&str, &str), &'static str> {
    let Some(bracketed) = server.strip_prefix('[') else {
        return Ok(server.split_once(':').unwrap_or((server, "")));
    };
    let with_port = bracketed.split_once("]:");
    let without_port = bracketed.strip_suffix(']').map(|host| (host, ""));
    with_port.or(without_port).ok_or("an IPv6 address must look like [::1] or [::1]:5432")
}

fn check_keyword(keyword: &str, previous_keyword: Option<&str>) -> Result<(), String> {
    match previous_keyword {
        _ if keywords::is_known(keyword) => Ok(()),
        Some(previous) if keywords::is_secret(previous) => Err(format!(
            "the parameter after `{previous}` is unknown; quote or percent-encode that value"
        )),
        _ => Err(format!("unknown parameter `{}`", keyword.escape_debug())),
    }
}

fn parse_keyword_string(text: &str) -> Result<Vec<Pair>, String> {
    let (mut pairs, mut characters) = (Vec::<Pair>::new(), text.trim().chars().peekable());
    loop {
        let is_keyword_character = |it: &char| it.is_ascii_alphanumeric() || *it == '_';
        let keyword: String =
            std::iter::from_fn(|| characters.next_if(is_keyword_character)).collect();
        skip_whitespace(&mut characters);
        if characters.next() != Some('=') {
            return Err(EXPECTED_FORMS.into());
        }
        check_keyword(&keyword, pairs.last().map(|(previous, _)| previous.as_str()))?;
        skip_whitespace(&mut characters);
        pairs.push((keyword, parse_value(&mut characters)?.into_bytes()));
        skip_whitespace(&mut characters);
        if characters.peek().is_none() {
            return Ok(pairs);
        }
    }
}

fn skip_whitespace(characters: &mut Peekable<Chars>) {
    while characters.next_if(char::is_ascii_whitespace).is_some() {}
}

fn parse_value(characters: &mut Peekable<Chars>) -> Result<String, &'static str> {
    let (mut value, is_quoted) = (String::new(), characters.next_if_eq(&'\'').is_some());
    while let Some(character) = characters.next() {
        match character {
            '\\' => value.extend(characters.next()),
            '\'' if is_quoted => return Ok(value),
            _ if character.is_ascii_whitespace() && !is_quoted => break,
            _ => value.push(character),
        }
    }
    if is_quoted { Err("a quoted value has no closing `'`") } else { Ok(value) }
}

fn quote_value(value: &str) -> String {
    let is_special = |character: char| character.is_whitespace() || "'\\".contains(character);
    if value.is_empty() || value.contains(is_special) {
        format!("'{}'", value.replace('\\', r"\\").replace('\'', r"\'"))
    } else {
        value.into()
    }
}
