use std::net::SocketAddr;
use std::path::PathBuf;

use orgrun::RunId;
use orgrun_host::{Failover, Host, TeamDefinition, TeamStatus};
use orgrun_plan::PlanOptions;
use orgrun_server::Listen;
use serde_json::json;

use crate::arguments::GlobalOptions;
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::hosting::{create_host_options, print_changes, read_definition, with_host};
use crate::{signals, terminal};

/// Host every run, and the command agents of the team files named, until stopped
#[derive(clap::Args)]
pub struct Arguments {
    /// Team files to launch or continue
    #[arg(value_name = "TEAM")]
    teams: Vec<PathBuf>,
    /// The address to listen on. The default is loopback, on the last port used if it is free
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// A TLS certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve plain HTTP on a non-loopback address, because a reverse proxy terminates TLS
    #[arg(long)]
    behind_proxy: bool,
    /// A host name under which clients reach this server. Repeat it for each
    #[arg(long = "public-host", value_name = "NAME")]
    public_hosts: Vec<String>,
    /// With --store, the URL at which the other hosts reach this one. The default is its address
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text =
        text.strip_prefix("localhost:").map_or(text.into(), |port| format!("127.0.0.1:{port}"));
    text.parse().map_err(|_| "not an address and port such as 127.0.0.1:7400".into())
}

pub async fn run(arguments: Arguments, globals: &GlobalOptions) -> CommandResult {
    let Arguments {
        teams,
        listen: address,
        tls_cert,
        tls_key,
        behind_proxy,
        public_hosts,
        advertise,
    } = arguments;
    let mut definitions = Vec::<TeamDefinition>::new();
    for path in &teams {
        let definition = read_definition(path, None, &PlanOptions::default())?;
        let name = definition.run_id();
        if definitions.iter().any(|other| other.run_id() == name) {
            return Err(CommandError::for_path(
                path,
                format_args!("another of these team files is also named {name}"),
            ));
        }
        definitions.push(definition);
    }
    let listen = Listen {
        address,
        tls: tls_cert.zip(tls_key),
        behind_proxy,
        public_hosts,
        advertised: advertise,
    };
    let mut options = create_host_options(globals)?;
    options.listen = listen;
    options.takes_over = true;
    with_host("serve", options, async |host| {
        let engine_failure = host.wait_for_failure();
        tokio::select! {
            biased;
            error = engine_failure => Err(error.into()),
            () = signals::wait_for_signal() => Ok(ExitStatus::Interrupted),
            result = serve_teams(host, definitions, globals) => result,
        }
    })
    .await
}

/// Applies the teams, and then takes over those on standby. It returns only on an error.
async fn serve_teams(
    host: &mut Host,
    definitions: Vec<TeamDefinition>,
    globals: &GlobalOptions,
) -> CommandResult {
    let mut failover = Failover::default();
    for (run_id, status) in failover.apply_teams(host, definitions).await? {
        print_team_status(&run_id, &status);
    }
    let url = host.public_url();
    match globals.json {
        true => terminal::print_json(&json!({"url": url}))?,
        false => {
            terminal::print(&format!("Serving {} at {url}\n", globals.data_directory.display()))?
        }
    }
    loop {
        let (run_id, status) = failover.wait_for_takeover(host).await;
        print_team_status(&run_id, &status);
        if matches!(status, TeamStatus::Active(_)) {
            terminal::print_stderr(&format!("took over {run_id}"));
        }
    }
}

fn print_team_status(run_id: &RunId, status: &TeamStatus) {
    match status {
        TeamStatus::Active(applied) => print_changes(applied),
        TeamStatus::Standby => terminal::print_stderr(&format!(
            "standing by: another host has {run_id}, and this one takes over when that one stops"
        )),
        TeamStatus::Skipped(error) => {
            terminal::print_stderr(&format!("warning: skipped team {run_id}: {error}"))
        }
    }
}
