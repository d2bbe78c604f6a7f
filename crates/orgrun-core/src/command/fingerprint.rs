//! Recognizes the retry of a request whose stored form may have been redacted.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::Digest;

const HALF_BYTES: usize = 16;

/// The digests of one request.
///
/// A receipt holds the plain digest of a request that contained no secret. The plain digest of any
/// other request would confirm a guess at its secret, so that receipt holds half of the redacted
/// request's digest and half of a keyed digest of the original. The keyed half recognizes a retry
/// after the set of secrets has changed, and the other half after a restore has changed the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint {
    /// The digest of the request as the caller sent it.
    pub original: Digest,
    /// The digest after redaction, if that changed the request.
    pub redacted: Option<Digest>,
    /// The digest that release 0.1 stored, if that differs from `original`.
    pub first_release: Option<Digest>,
}

impl Fingerprint {
    /// The digest to store in the receipt.
    pub fn to_stored_digest(&self, key: &[u8; 32]) -> Digest {
        let Some(Digest(mut stored)) = self.redacted else { return self.original };
        stored[HALF_BYTES..].copy_from_slice(&self.compute_keyed_digest(key)[HALF_BYTES..]);
        Digest(stored)
    }

    /// Whether a receipt with the digest `stored` answers this request.
    pub fn matches(&self, stored: Digest, key: &[u8; 32]) -> bool {
        stored == self.original
            || Some(stored) == self.first_release
            || stored.0[..HALF_BYTES] == self.redacted.unwrap_or(self.original).0[..HALF_BYTES]
            || stored.0[HALF_BYTES..] == self.compute_keyed_digest(key)[HALF_BYTES..]
    }

    fn compute_keyed_digest(&self, key: &[u8; 32]) -> [u8; 32] {
        let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        mac.chain_update("receipt\n").chain_update(self.original.0).finalize().into_bytes().into()
    }
}
