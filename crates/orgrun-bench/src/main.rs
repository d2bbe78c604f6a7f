//! Benchmarks, at full durability and through the public interfaces. Each case checks its results.

mod baselines;
mod board;
mod client;
mod footprint;
mod long_run;
mod measure;
mod merge;
mod relay;
mod sandbox;
mod scale;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Parser;
use orgrun::store::{Log, PostgresLog, SledLog};
use orgrun::{Engine, Options, Span};
use serde_json::{Value, json};

use crate::merge::Workload;

/// The allocator of the `orgrun` command, so that measurements apply to it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Settings {
    /// board-CALLERSxRUNS, relay, scale, long-run, idle, many-runs, sandbox, soak, merge-independent,
    /// merge-chain, merge-slow-check or merge-large
    #[arg(required = true, value_name = "CASE")]
    cases: Vec<String>,
    /// Print a JSON line for each peer
    #[arg(long)]
    json: bool,
    /// Measure only these peers: any of orgrun, orgrun-http, sqlite, sqlite-grouped, limit,
    /// orgrun-no-sandbox and serial-script
    #[arg(long = "peer", value_delimiter = ',')]
    peers: Vec<String>,
    /// How long a board case runs before it is measured
    #[arg(long, default_value = "2s")]
    warm_up: Span,
    /// How long a board case is measured
    #[arg(long, default_value = "5s")]
    measure: Span,
    /// How long the soak lasts
    #[arg(long, default_value = "20m")]
    soak: Span,
    /// The number of runs of a merge case, whose median is printed
    #[arg(long, default_value_t = 5)]
    repeat: usize,
    /// The number of log entries in the long run
    #[arg(long = "commits", default_value_t = 1_000_000)]
    entry_count: u64,
    /// The parent of the data directories. It must be on the disk to measure
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    scratch: PathBuf,
    /// Store the log in this PostgreSQL database, which must be empty for each case
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// The data directory that a parent process prepared, for a step that needs a new process
    #[arg(long, hide = true)]
    prepared: Option<PathBuf>,
}

impl Settings {
    fn is_peer_selected(&self, peer: &str) -> bool {
        self.peers.is_empty() || self.peers.iter().any(|selected| selected == peer)
    }

    fn create_data_directory(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::tempdir_in(&self.scratch)?)
    }

    async fn start_engine(&self, data_directory: &Path) -> Result<Engine> {
        let log: Arc<dyn Log> = match &self.store {
            Some(url) => Arc::new(PostgresLog::connect(url).await?),
            None => Arc::new(SledLog::open(data_directory)?),
        };
        Ok(Engine::start(log, Options::default()).await?)
    }

    fn print_metrics(&self, peer: &str, case: &str, metrics: Value) {
        let mut line = json!({"peer": peer, "case": case});
        let metrics = metrics.as_object().cloned().unwrap_or_default();
        if self.json {
            metrics.into_iter().for_each(|(name, value)| line[name] = value);
            println!("{line}");
        } else {
            let metrics: Vec<_> =
                metrics.iter().map(|(name, value)| format!("{name} {value}")).collect();
            println!("{case:12} {peer:15} {}", metrics.join("  "));
        }
    }

    /// Runs `case` on the `prepared` data directory in a new process, whose memory and caches are
    /// empty.
    fn run_in_new_process(&self, case: &str, prepared: &Path) -> Result<()> {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.arg(case).arg("--prepared").arg(prepared).args(self.json.then_some("--json"));
        command.args(self.store.iter().flat_map(|url| ["--store", url.as_str()]));
        anyhow::ensure!(command.status()?.success(), "{case} failed");
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let settings = Settings::parse();
    for case in &settings.cases {
        let board_size = case.strip_prefix("board-").and_then(|size| size.split_once('x'));
        match (case.as_str(), board_size) {
            (_, Some((caller_count, run_count))) => {
                board::run_case(&settings, case, caller_count.parse()?, run_count.parse()?).await?
            }
            ("relay", _) => relay::run_case(&settings).await?,
            ("scale", _) => scale::run_case(&settings).await?,
            ("long-run", _) => long_run::run_case(&settings).await?,
            ("idle", _) => footprint::measure_idle_host(&settings).await?,
            ("many-runs", _) => footprint::measure_many_runs(&settings).await?,
            ("sandbox", _) => sandbox::run_case(&settings).await?,
            ("soak", _) => footprint::run_soak(&settings, Duration::from(settings.soak)).await?,
            ("merge-independent", _) => merge::run_case(&settings, case, Workload::INDEPENDENT)?,
            ("merge-chain", _) => merge::run_case(&settings, case, Workload::CHAIN)?,
            ("merge-slow-check", _) => merge::run_case(&settings, case, Workload::SLOW_CHECK)?,
            ("merge-large", _) => merge::measure_large_repository(&settings).await?,
            ("merge-host", _) if let Some(directory) = &settings.prepared => {
                merge::host_team(directory).await?
            }
            _ => bail!("unknown case {case}; see --help"),
        }
    }
    Ok(())
}
