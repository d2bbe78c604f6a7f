//! Keeps an agent's copy of a login file equal to the user's.
//!
//! A refresh invalidates the previous token, so it has to reach the user and the other agents. A
//! program replaces the file by rename, which would fail if the user's file were mounted alone.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use orgrun::Digest;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, mkdirat, openat, renameat, unlinkat};
use serde::de::IgnoredAny;
use tempfile::NamedTempFile;

const MAX_LOGIN_BYTES: u64 = 1 << 20;

/// The agent can change its directory at any time, so no access to it follows a symbolic link.
pub(super) struct LoginFile {
    user_path: PathBuf,
    private_directory: PathBuf,
    /// The path relative to `private_directory`.
    name: &'static Path,
    /// Outside the agent's directory, it holds the digest of the contents that both copies last had.
    /// A refresh therefore reaches the user even if the host is killed first.
    digest_path: PathBuf,
}

impl LoginFile {
    pub fn new(user_directory: &Path, private_directory: &Path, name: &'static str) -> Self {
        Self {
            user_path: user_directory.join(name),
            private_directory: private_directory.into(),
            name: Path::new(name),
            digest_path: private_directory.with_added_extension(name.replace('/', "-") + ".sha256"),
        }
    }

    /// Copies the side that has changed to the other. If both have, the user's wins.
    pub fn synchronize(&self) -> io::Result<()> {
        let user_contents = match fs::read(&self.user_path) {
            // An agent cannot create a login that the user does not have.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            contents => contents?,
        };
        let is_user_unchanged = fs::read_to_string(&self.digest_path)
            .is_ok_and(|digest| digest == Digest::compute(&user_contents).to_string());
        let contents = match self.read_private_copy() {
            Ok(private_contents) if is_user_unchanged => {
                // A JSON file that is still being written does not parse yet.
                let is_json = |bytes: &[u8]| serde_json::from_slice::<IgnoredAny>(bytes).is_ok();
                let is_complete = !private_contents.is_empty()
                    && (is_json(&private_contents) || !is_json(&user_contents));
                if private_contents == user_contents || !is_complete {
                    return Ok(());
                }
                let user_path = self.user_path.canonicalize()?;
                let file = write_sibling(&user_path, &private_contents)?;
                file.as_file().sync_all()?;
                file.persist(user_path)?;
                private_contents
            }
            Ok(_) | Err(_) => {
                self.write_private_copy(&user_contents)?;
                user_contents
            }
        };
        fs::write(&self.digest_path, Digest::compute(contents).to_string())
    }

    pub fn remove_private_copy(&self) -> io::Result<()> {
        let result = (self.open_private_parent(false))
            .and_then(|parent| Ok(unlinkat(parent, self.get_file_name(), AtFlags::empty())?));
        result.or_else(|error| (error.kind() == ErrorKind::NotFound).ok_or(error))
    }

    fn read_private_copy(&self) -> io::Result<Vec<u8>> {
        // Without `NONBLOCK`, a named pipe would block the host.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let parent = self.open_private_parent(false)?;
        let file = File::from(openat(parent, self.get_file_name(), flags, Mode::empty())?);
        let mut contents = Vec::new();
        file.take(MAX_LOGIN_BYTES).read_to_end(&mut contents)?;
        Ok(contents)
    }

    fn write_private_copy(&self, contents: &[u8]) -> io::Result<()> {
        let file = write_sibling(&self.private_directory, contents)?;
        Ok(renameat(CWD, file.path(), self.open_private_parent(true)?, self.get_file_name())?)
    }

    fn open_private_parent(&self, creates_directories: bool) -> io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut directory = openat(CWD, &self.private_directory, flags, Mode::empty())?;
        for name in self.name.parent().into_iter().flatten() {
            if creates_directories {
                // This fails if the directory exists, and opening it reports any other cause.
                mkdirat(&directory, name, Mode::RWXU).ok();
            }
            directory = openat(&directory, name, flags, Mode::empty())?;
        }
        Ok(directory)
    }

    fn get_file_name(&self) -> &Path {
        self.name.file_name().map_or(self.name, Path::new)
    }
}

/// Writes `contents` to a temporary file with mode 0600, in the directory that contains `path`.
fn write_sibling(path: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(contents)?;
    Ok(file)
}
