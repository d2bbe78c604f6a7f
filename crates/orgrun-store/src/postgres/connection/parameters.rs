//! Connection parameters, merged from the connection string, the service file and the environment.

use std::collections::BTreeMap;
use std::time::Duration;

use orgrun_core::Span;

use super::keywords::{ENVIRONMENT_VARIABLES, is_secret};
use super::service_file::find_service;
use super::syntax::{Pair, parse_pairs};

const DEFAULT_LEASE_DURATION: Duration = Duration::from_secs(6);
const MIN_LEASE_DURATION: Duration = Duration::from_secs(1);
const MAX_LEASE_DURATION: Duration = Duration::from_secs(3600);

/// Values by keyword. An empty value overrides the environment and selects the built-in default.
pub struct Parameters(BTreeMap<String, Vec<u8>>);

impl Parameters {
    /// Applies libpq's precedence: `connection_string`, then its service, then the environment.
    pub fn resolve(connection_string: &str) -> Result<Self, String> {
        let explicit_pairs = parse_pairs(connection_string)?;
        let parameters = Self::merge(read_environment().chain(explicit_pairs.clone()))?;
        let Some(service) = parameters.get("service") else { return Ok(parameters) };
        let service_pairs = find_service(service, parameters.get("servicefile"))?;
        // Within a service, the first value of a keyword wins.
        Self::merge(read_environment().chain(service_pairs.into_iter().rev()).chain(explicit_pairs))
    }

    /// A later pair overrides an earlier one.
    fn merge(pairs: impl Iterator<Item = Pair>) -> Result<Self, String> {
        let values: BTreeMap<_, _> = pairs.map(replace_legacy_keyword).collect::<Result<_, _>>()?;
        let is_invalid = |(keyword, value): &(&String, &Vec<u8>)| {
            !is_secret(keyword) && str::from_utf8(value).is_err()
        };
        match values.iter().find(is_invalid) {
            Some((keyword, _)) => Err(format!("`{keyword}` is not valid UTF-8")),
            None => Ok(Self(values)),
        }
    }

    /// The environment variables that contain or locate a credential that these parameters use.
    pub fn list_credential_variables(&self) -> Vec<&'static str> {
        let provides_credential = |keyword| match keyword {
            "password" | "service" | "sslcert" | "sslkey" => true,
            "passfile" => self.get_bytes("password").is_none(),
            "servicefile" => self.get("service").is_some(),
            _ => false,
        };
        let is_in_effect = |keyword, variable| {
            let value = std::env::var_os(variable);
            value.is_some_and(|value| self.get_bytes(keyword) == Some(value.as_encoded_bytes()))
        };
        let variables = ENVIRONMENT_VARIABLES.iter().copied();
        variables
            .filter(|&(keyword, name)| provides_credential(keyword) && is_in_effect(keyword, name))
            .map(|(_, name)| name)
            .collect()
    }

    pub(super) fn get_bytes(&self, keyword: &str) -> Option<&[u8]> {
        self.0.get(keyword).map(Vec::as_slice).filter(|value| !value.is_empty())
    }

    pub(super) fn get(&self, keyword: &str) -> Option<&str> {
        str::from_utf8(self.get_bytes(keyword)?).ok()
    }

    /// The elements of a comma-separated value.
    pub(super) fn get_list(&self, keyword: &str) -> Vec<&str> {
        self.get(keyword).map_or_default(|list| list.split(',').collect())
    }

    pub(super) fn get_integer(&self, keyword: &str) -> Result<Option<i32>, String> {
        let parsed = self.get(keyword).map(|value| value.trim().parse()).transpose();
        parsed.map_err(|_| format!("`{keyword}` must be an integer"))
    }

    /// An integer for which zero or less selects the default.
    pub(super) fn get_positive_integer(&self, keyword: &str) -> Result<Option<u32>, String> {
        Ok(self.get_integer(keyword)?.filter(|value| *value > 0).map(i32::unsigned_abs))
    }

    /// The element of `choices` that the value of `keyword` names.
    pub(super) fn get_choice<T: Copy>(
        &self,
        keyword: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, String> {
        let Some(value) = self.get(keyword) else { return Ok(None) };
        let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
        choice.map(|(_, choice)| Some(*choice)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            format!("orgrun supports only these values of `{keyword}`: {}", names.join(", "))
        })
    }

    pub(super) fn get_lease_duration(&self) -> Result<Duration, String> {
        let Some(value) = self.get("lease") else { return Ok(DEFAULT_LEASE_DURATION) };
        let duration = value.parse::<Span>().ok().map(Duration::from);
        duration
            .filter(|duration| (MIN_LEASE_DURATION..=MAX_LEASE_DURATION).contains(duration))
            .ok_or_else(|| "`lease` must be a duration from 1s to 1h".into())
    }
}

fn read_environment() -> impl Iterator<Item = Pair> {
    // This comes first, so that PGSSLMODE overrides it.
    let legacy_variable = ("requiressl", "PGREQUIRESSL");
    [legacy_variable].into_iter().chain(ENVIRONMENT_VARIABLES.iter().copied()).filter_map(
        |(keyword, variable)| {
            let value = std::env::var_os(variable).filter(|value| !value.is_empty())?;
            Some((keyword.into(), value.into_encoded_bytes()))
        },
    )
}

fn replace_legacy_keyword((keyword, value): Pair) -> Result<Pair, String> {
    Ok(match (keyword.as_str(), value.as_slice()) {
        ("ssl", b"true") | ("requiressl", [b'1', ..]) => ("sslmode".into(), "require".into()),
        ("ssl", _) => return Err("`ssl` can only be `true`; use `sslmode` instead".into()),
        ("requiressl", _) => ("sslmode".into(), Vec::new()),
        ("keepalives_retries", _) => ("keepalives_count".into(), value),
        _ => (keyword, value),
    })
}
