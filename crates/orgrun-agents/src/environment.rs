//! Builds the environment variables of a turn's process.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use jiff::tz::TimeZone;
use orgrun::TurnInput;
use orgrun_plan::Program;
use tokio::process::Command;

use crate::host_context::HostContext;
use crate::sandbox::Sandbox;
use crate::turn_directory::TurnDirectory;

const NO_PROXY_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];

pub(crate) struct ProgramEnvironment {
    pub program: Program,
    /// Variables of the host that the program does not inherit.
    pub hidden_variables: Vec<OsString>,
    pub sandbox: Option<Arc<Sandbox>>,
}

/// Removes the host's settings, especially its store, with which a process could act as the user.
pub(crate) fn remove_host_variables(command: &mut Command, hidden_variables: &[OsString]) {
    for (name, _) in std::env::vars_os() {
        if name.as_bytes().starts_with(b"ORGRUN_") || hidden_variables.contains(&name) {
            command.env_remove(name);
        }
    }
}

impl ProgramEnvironment {
    /// Returns a command without arguments. `default_variables` apply where neither the host's
    /// environment nor the program's `env` sets them.
    pub fn build_command(
        &self,
        executable: &str,
        default_variables: &[(&str, &str)],
        host: &HostContext,
        input: &TurnInput,
        directory: &TurnDirectory,
    ) -> Command {
        let mut command = Command::new(executable);
        remove_host_variables(&mut command, &self.hidden_variables);
        command
            .envs(
                default_variables
                    .iter()
                    .copied()
                    .filter(|(name, _)| std::env::var_os(name).is_none()),
            )
            .envs(&self.program.env)
            .envs(self.build_no_proxy_variables(&host.url))
            .env("ORGRUN_RUN", input.run.as_str())
            .env("ORGRUN_MEMBER", input.agent.as_str())
            .env("ORGRUN_TURN", input.turn.to_string())
            .env("ORGRUN_TASK", input.task.as_ref().map_or("", |task| task.id.as_str()))
            .env("ORGRUN_REASON", input.reason.as_str())
            .env("ORGRUN_INPUT", directory.get_input_path())
            .env("ORGRUN_RESULT", directory.get_result_path())
            .env("ORGRUN_DATA", &host.data_directory)
            .env("ORGRUN_URL", &host.url)
            .env("ORGRUN_TOKEN", (host.issue_token)(input));
        command
    }

    /// The time zone in which the program prints local times.
    pub fn get_time_zone(&self) -> TimeZone {
        (self.program.env.get("TZ"))
            .and_then(|zone| TimeZone::get(zone).or_else(|_| TimeZone::posix(zone)).ok())
            .unwrap_or_else(TimeZone::system)
    }

    /// Exempts the host in `host_url` from proxies, which would otherwise receive the turn's token.
    ///
    /// This is unconditional: clients differ in which proxy variables they read, and a proxy can
    /// also come from a wrapper script or the program's own settings.
    fn build_no_proxy_variables(&self, host_url: &str) -> [(&'static str, String); 2] {
        let values = NO_PROXY_VARIABLES.map(|name| self.get_variable(name));
        let mut hosts: Vec<_> = values.iter().flatten().map(String::as_str).collect();
        let is_wildcard = !hosts.is_empty() && hosts.iter().all(|&list| list == "*");
        // Most clients treat `*` as a wildcard only when it is the whole value.
        hosts.retain(|&list| list != "*");

        let authority = host_url.split_once("://").map_or(host_url, |(_, rest)| rest);
        let host = authority.rsplit_once(':').map_or(authority, |(host, _port)| host);
        // Clients differ in whether they expect an IPv6 address in brackets.
        hosts.extend([host.trim_matches(['[', ']']), host]);
        hosts.dedup();
        std::array::from_fn(|index| {
            let exempts_all = is_wildcard || values[index].as_deref() == Some("*");
            (NO_PROXY_VARIABLES[index], if exempts_all { "*".into() } else { hosts.join(",") })
        })
    }

    /// The variable's value in the program's `env`, or else in the host's environment.
    pub fn get_variable(&self, name: &str) -> Option<String> {
        let value = self.program.env.get(name).cloned().or_else(|| std::env::var(name).ok());
        value.filter(|value| !value.is_empty())
    }
}
