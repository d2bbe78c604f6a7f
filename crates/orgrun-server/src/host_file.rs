//! `host.json`, which records the address of a data directory's host, and the challenge-response
//! proof that the process at that address wrote the file.

use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hmac::{Hmac, Mac};
use orgrun::Digest;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::token::create_hmac;

pub(crate) const FILE_NAME: &str = "host.json";
/// Returns the proof for the challenge in the query string. It requires no token.
pub(crate) const PROOF_PATH: &str = "/v1/proof";
/// Like [`PROOF_PATH`], for the address that a host of a shared store advertises to its peers.
pub(crate) const PEER_PROOF_PATH: &str = "/v1/peer-proof";
/// The proof of a challenge with this prefix also covers the directory's inode, so a copy of a data
/// directory does not discover the original's host. A browser omits the prefix. The value is part
/// of the protocol between releases.
pub(crate) const DIRECTORY_CHALLENGE_PREFIX: &str = "folder-";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct HostFile {
    /// Always plain HTTP on loopback.
    pub url: String,
    /// The user's token, which is also the key of the proof.
    pub token: String,
    /// The digest of the shared store's URL, or `None` for the store in the data directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<Digest>,
    /// The inode of the directory that contains the file.
    #[serde(skip)]
    pub directory_inode: u64,
}

impl HostFile {
    /// Creates a value with only the fields that a peer's proof requires.
    pub fn new(url: String, token: String) -> Self {
        Self { url, token, ..Self::default() }
    }

    pub fn read(directory: &Path) -> Option<Self> {
        let file: Self =
            serde_json::from_slice(&std::fs::read(directory.join(FILE_NAME)).ok()?).ok()?;
        Some(Self { directory_inode: directory.metadata().ok()?.ino(), ..file })
    }

    /// Writes through a temporary file with mode 0600, so other users can never read the token.
    pub fn write(&mut self, directory: &Path) -> io::Result<()> {
        add_to_gitignore(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        self.directory_inode = directory.metadata()?.ino();
        file.write_all(format!("{}\n", serde_json::to_string(self)?).as_bytes())?;
        file.persist(directory.join(FILE_NAME))?;
        Ok(())
    }

    pub fn port(&self) -> Option<u16> {
        self.url.parse::<http::Uri>().ok()?.port_u16()
    }

    /// Returns the HMAC of `challenge`, which only a process that knows the token can compute.
    pub fn create_proof(&self, challenge: &str) -> String {
        hex::encode(self.compute_mac(challenge).finalize().into_bytes())
    }

    pub fn verify_proof(&self, challenge: &str, proof: &[u8]) -> bool {
        hex::decode(proof)
            .is_ok_and(|proof| self.compute_mac(challenge).verify_slice(&proof).is_ok())
    }

    /// The MAC covers `url`, so another process on a former port cannot relay the host's proof.
    fn compute_mac(&self, challenge: &str) -> Hmac<Sha256> {
        let mut mac = create_hmac(self.token.as_bytes());
        mac.update(format!("{}\n{challenge}", self.url).as_bytes());
        if challenge.starts_with(DIRECTORY_CHALLENGE_PREFIX) {
            mac.update(&self.directory_inode.to_le_bytes());
        }
        mac
    }
}

/// A user-created data directory may be inside a repository, and the token must not be committed.
fn add_to_gitignore(directory: &Path) -> io::Result<()> {
    let mut file = std::fs::OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .open(directory.join(".gitignore"))?;
    let (mut rules, rule) = (Vec::new(), format!("/{FILE_NAME}"));
    file.read_to_end(&mut rules)?;
    if String::from_utf8_lossy(&rules).lines().any(|line| line == "*" || line == rule) {
        return Ok(());
    }
    let separator = if rules.last().is_some_and(|last| *last != b'\n') { "\n" } else { "" };
    writeln!(file, "{separator}{rule}")
}
