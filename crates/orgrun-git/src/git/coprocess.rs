//! A long-running git command that answers requests on its standard input, which saves one process
//! for each object or ref operation.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, ChildStdout, Stdio};

use parking_lot::Mutex;

use super::GitCommand;
use crate::error::{GitError, Result};

/// The process starts at the first request, and again after a failed one.
#[derive(Default)]
pub(super) struct Coprocess(Mutex<Option<Process>>);

struct Process {
    subcommand: &'static str,
    child: Child,
    stdout: Response,
    /// A file, because unread warnings would fill a pipe and block git.
    stderr: File,
}

pub(super) struct Response(BufReader<ChildStdout>);

impl Coprocess {
    /// Sends `request` to the process of `create_command`. `parse` must read the whole response.
    pub fn exchange<T>(
        &self,
        create_command: impl FnOnce() -> GitCommand,
        request: &[u8],
        parse: impl FnOnce(&mut Response) -> io::Result<T>,
    ) -> Result<T> {
        let mut slot = self.0.lock();
        let running = slot.take().and_then(|mut process| {
            matches!(process.child.try_wait(), Ok(None)).then_some(process)
        });
        let mut process = running.map_or_else(|| Process::spawn(create_command()), Ok)?;
        let sent = process.child.stdin.as_mut().map_or(Ok(()), |stdin| stdin.write_all(request));
        let value = sent
            .and_then(|()| parse(&mut process.stdout))
            .map_err(|error| process.describe_failure(&error))?;
        *slot = Some(process);
        Ok(value)
    }
}

impl Process {
    fn spawn(GitCommand { subcommand, mut command }: GitCommand) -> Result<Self> {
        let mut spawn = || {
            let stderr = tempfile::tempfile()?;
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.try_clone()?);
            let mut child = command.spawn()?;
            let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
            io::Result::Ok(Self {
                subcommand,
                child,
                stdout: Response(BufReader::new(stdout)),
                stderr,
            })
        };
        spawn().map_err(|error| GitError::for_command(subcommand, error))
    }

    /// Closes the input, which makes git release its lock files and exit.
    fn stop(&mut self) {
        drop(self.child.stdin.take());
        io::copy(&mut self.stdout.0, &mut io::sink()).ok();
        self.child.wait().ok();
    }

    fn describe_failure(&mut self, error: &io::Error) -> GitError {
        self.stop();
        let mut stderr = Vec::new();
        self.stderr.rewind().and_then(|()| self.stderr.read_to_end(&mut stderr)).ok();
        match stderr.trim_ascii() {
            [] => GitError::for_command(self.subcommand, error),
            message => GitError::for_command(self.subcommand, String::from_utf8_lossy(message)),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Response {
    /// Reads up to `terminator`, which is not returned.
    pub fn read_field(&mut self, terminator: u8) -> io::Result<Vec<u8>> {
        let mut field = Vec::new();
        self.0.read_until(terminator, &mut field)?;
        field.pop_if(|last| *last == terminator).ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(field)
    }

    pub fn read_line(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read_field(b'\n')?).into_owned())
    }

    pub fn read_bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    pub fn peek_byte(&mut self) -> io::Result<Option<u8>> {
        Ok(self.0.fill_buf()?.first().copied())
    }
}
