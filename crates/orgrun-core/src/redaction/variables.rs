//! Finds the credentials in an environment variable.

use percent_encoding::percent_decode_str;

/// A variable is a secret if a word of its name ends in one of these, or in its plural.
const SECRET_SUFFIXES: [&str; 9] = [
    "KEY",
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "PASSCODE",
    "CREDENTIAL",
    "COOKIE",
];
/// A variable is a secret if a word of its name is one of these.
const SECRET_WORDS: [&str; 6] = ["PASS", "PAT", "JWT", "CREDS", "BEARER", "WEBHOOK"];
/// A variable is a secret if its name has several words and the last is one of these.
const SECRET_LAST_WORDS: [&str; 6] = ["PWD", "PW", "PIN", "AUTH", "AUTHORIZATION", "SALT"];
/// Providers' keys are secrets under any name.
const KEY_PREFIXES: [&str; 12] = [
    "sk-",
    "sk_live_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "AIza",
    "eyJ",
];
/// A shorter value would be found throughout ordinary text.
const MIN_SECRET_BYTES: usize = 4;
/// A value that only its prefix or its position marks as a key must be at least this long.
const MIN_KEY_BYTES: usize = 20;

/// The secrets in one variable: its whole value if that is a credential, and the credentials that
/// are embedded in URLs, connection strings, headers and JSON.
pub(super) fn find_secrets(name: &str, value: &str) -> Vec<String> {
    let value = value.trim();
    let mut secrets = Vec::new();
    if is_secret_pair(name, value) || value.contains("PRIVATE KEY-----") {
        secrets.push(value);
    }
    let is_separator =
        |character: char| character.is_whitespace() || ",;&?\"'{}".contains(character);
    let fields: Vec<_> = value.split(is_separator).filter(|field| !field.is_empty()).collect();
    for (index, field) in fields.iter().enumerate() {
        let follows = |scheme: &str| index > 0 && fields[index - 1].eq_ignore_ascii_case(scheme);
        let is_key = KEY_PREFIXES.iter().any(|prefix| field.starts_with(prefix));
        if is_key && field.len() >= MIN_KEY_BYTES || follows("bearer") || follows("basic") {
            secrets.push(field);
        }
        // The value of `name=value`, of a header's `name: value` and of JSON's `"name": "value"`.
        let pair = match (field.split_once('='), &fields[index + 1..]) {
            (Some((name, "")), [value, ..]) => Some((name, *value)),
            (Some(pair), _) => Some(pair),
            (None, [":", value, ..]) => Some((*field, *value)),
            (None, [value, ..]) => field.strip_suffix(':').map(|name| (name, *value)),
            (None, []) => None,
        };
        secrets.extend(pair.filter(|(name, value)| is_secret_pair(name, value)).map(|pair| pair.1));
    }
    secrets.extend(value.split_whitespace().flat_map(find_url_credentials));

    let decoded = secrets.iter().map(|secret| percent_decode_str(secret).decode_utf8_lossy());
    let secrets = secrets.iter().map(|secret| (*secret).to_owned()).chain(decoded.map(Into::into));
    secrets.filter(|secret| secret.len() >= MIN_SECRET_BYTES).collect()
}

fn is_secret_pair(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = name.split(|character: char| !character.is_alphabetic()).collect();
    let is_secret_word = |word: &&str| {
        SECRET_WORDS.contains(word)
            || SECRET_SUFFIXES.iter().any(|suffix| word.trim_suffix('S').ends_with(suffix))
    };
    let is_secret_name = words.iter().any(is_secret_word)
        || matches!(words[..], [_, .., last] if SECRET_LAST_WORDS.contains(&last))
        // The shell's `PWD` is a directory; in a connection string it is the password.
        || name == "PWD" && !value.starts_with('/');
    let is_setting = ["true", "false", "bearer", "basic"]
        .iter()
        .any(|setting| value.eq_ignore_ascii_case(setting))
        || name.contains("TOKENS") && value.bytes().all(|byte| byte.is_ascii_digit());
    is_secret_name && !is_setting
}

/// The password of each URL in `text`, or its user name if that is a key.
fn find_url_credentials(text: &str) -> impl Iterator<Item = &str> {
    text.split("://").skip(1).filter_map(|remainder| {
        let authority = remainder.split(['/', '?']).next()?;
        let (user_info, _host) = authority.rsplit_once('@')?;
        match user_info.split_once(':') {
            Some((_user, password)) if !password.is_empty() => Some(password),
            _ => Some(user_info.trim_suffix(':')).filter(|user| user.len() >= MIN_KEY_BYTES),
        }
    })
}
