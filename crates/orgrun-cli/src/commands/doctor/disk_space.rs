//! Compares free disk space with what a run needs before any build output.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use indicatif::HumanBytes;
use orgrun_git::RepositoryReport;
use orgrun_plan::TeamFile;

use super::report::{Report, Status};

/// The space for the log and turn output, or for a checkout's dependencies and build output.
const MIN_FREE_BYTES: u64 = 256 << 20;

pub fn check_disk_space(
    file: &TeamFile,
    data_directory: &Path,
    repository: Option<&RepositoryReport>,
    report: &mut Report,
) {
    check_directory(data_directory, MIN_FREE_BYTES, "choose another directory with --data", report);
    if let Some(repository) = repository {
        // Each agent has a checkout, and so does the check.
        let checkout_count = file.programs.len() as u64 + 1;
        let required_bytes =
            MIN_FREE_BYTES + checkout_count * measure_tracked_files(&repository.root);
        check_directory(
            &repository.checkout_directory,
            required_bytes,
            "set `directory` in [workspace]",
            report,
        );
    }
}

fn check_directory(directory: &Path, required_bytes: u64, alternative: &str, report: &mut Report) {
    let name = directory.display();
    let (status, message) = match measure_free_space(directory) {
        Ok(free_bytes) if free_bytes >= required_bytes => {
            (Status::Ok, format!("{} free for {name}", HumanBytes(free_bytes)))
        }
        Ok(free_bytes) => {
            let (free, required) = (HumanBytes(free_bytes), HumanBytes(required_bytes));
            (
                Status::Failed,
                format!(
                    "{name} needs at least {required}, and {free} is free. Free some space, or {alternative}."
                ),
            )
        }
        Err(error) => (
            Status::Failed,
            format!(
                "{name} cannot be written: {error}. Correct its permissions, or {alternative}."
            ),
        ),
    };
    report.add("disk", status, message);
}

/// Measures the file system in which `directory` is, or would be created.
fn measure_free_space(directory: &Path) -> io::Result<u64> {
    let directory = std::path::absolute(directory)?;
    let existing = directory.ancestors().find(|path| path.exists()).unwrap_or(&directory);
    rustix::fs::access(existing, rustix::fs::Access::WRITE_OK)?;
    let statistics = rustix::fs::statvfs(existing)?;
    Ok(statistics.f_bavail.saturating_mul(statistics.f_frsize))
}

fn measure_tracked_files(root: &Path) -> u64 {
    let output = Command::new("git").current_dir(root).args(["ls-files", "-z"]).output();
    let names = output.map_or_default(|output| output.stdout);
    let paths = names.split(|&byte| byte == 0).map(|name| root.join(OsStr::from_bytes(name)));
    paths.filter_map(|path| path.symlink_metadata().ok()).map(|metadata| metadata.len()).sum()
}
