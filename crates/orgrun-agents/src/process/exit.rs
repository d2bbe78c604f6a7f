//! The exit status and final output of a process.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use orgrun::Text;

/// `stdout` and `stderr` are the redacted ends of the two streams.
pub(crate) struct ProcessExit {
    pub status: ExitStatus,
    pub stdout: Text,
    pub stderr: Text,
}

impl ProcessExit {
    /// Returns standard error. If that is empty, standard output and the exit status replace it.
    pub fn describe_failure(&self) -> Text {
        let status = describe_exit_status(self.status);
        match (&*self.stderr, &*self.stdout) {
            ("", "") => format!("The agent {status}.").into(),
            ("", stdout) => format!("{stdout}\nThe agent {status}.").into(),
            (stderr, _) if self.status.code().is_none() => {
                format!("{stderr}\nThe agent {status}.").into()
            }
            (stderr, _) => stderr.into(),
        }
    }
}

/// Returns a predicate for a sentence, such as "exited with code 2".
pub(crate) fn describe_exit_status(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with code {code}"),
        None => format!("was killed by signal {}", status.signal().unwrap_or_default()),
    }
}
