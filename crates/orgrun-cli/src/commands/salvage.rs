use std::path::{Path, PathBuf};

use orgrun::store::SledLog;

use crate::arguments::GlobalOptions;
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::run_session::run_with_spinner;
use crate::{session, terminal};

/// Copy what can still be read from a damaged store into a new one, and say what is missing
#[derive(clap::Args)]
pub struct Arguments {
    /// The new data directory. The damaged one, named by --data, is not modified
    #[arg(value_name = "NEW_DIR")]
    destination: PathBuf,
}

pub async fn run(Arguments { destination }: Arguments, globals: &GlobalOptions) -> CommandResult {
    session::require_user("salvage")?;
    if globals.store.is_some() || globals.file.is_some() {
        return Err(CommandError::Usage(
            "salvage reads the store in a data directory; name it with --data".into(),
        ));
    }
    let salvage = move |source: &Path| SledLog::salvage(source, &destination);
    let report =
        run_with_spinner(orgrun_host::wait_for_store(&globals.data_directory, salvage)).await?;
    if globals.json {
        terminal::print_json(&report)?
    } else {
        terminal::print(&format!("{report}\n"))?
    }
    Ok(ExitStatus::Done)
}
