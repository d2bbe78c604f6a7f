//! Stateless bearer tokens: claims that are signed with the store's secret.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use orgrun::{AgentId, Engine, RunId, Text, TurnId, TurnInput, TurnRef};
use sha2::Sha256;
use tokio::sync::watch;

const SIGNATURE_BYTES: usize = 24;

/// Issues the bearer tokens of one store. They survive restarts, and cannot be derived from an
/// export.
#[derive(Clone)]
pub struct Tokens {
    key: Hmac<Sha256>,
    /// The latest known generation of the user's token.
    generation: watch::Receiver<u64>,
}

/// The contents of a validly signed token, which may have been revoked since it was issued.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TokenClaims {
    User { generation: u64 },
    Agent(AgentClaims),
}

/// The claims of a token that is scoped to one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AgentClaims {
    pub run: RunId,
    /// Makes the token invalid for a fork, and for a later run with the same name.
    pub instance: Text,
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Member { member: AgentId, revocation_count: u32 },
    Turn(TurnRef),
}

impl Tokens {
    /// The prefix of every token. The remainder is URL-safe base64 without padding.
    pub const PREFIX: &str = orgrun::TOKEN_PREFIX;

    /// Creates an issuer that signs with the secret of `engine`'s store.
    pub fn new(engine: &Engine) -> Self {
        Self {
            key: create_hmac(&engine.log().secret()),
            generation: engine.watch_token_generation(),
        }
    }

    /// Returns the user's current token, which has full access to every run in the store.
    pub fn issue_user_token(&self) -> String {
        match *self.generation.borrow() {
            0 => self.sign_claims("u".into()),
            generation => self.sign_claims(format!("u\n{generation}")),
        }
    }

    /// Resolves when a rotation revokes the user token with these `claims`. It never resolves for
    /// an agent's token.
    pub(crate) fn wait_until_rotated(
        &self,
        claims: &TokenClaims,
    ) -> impl Future<Output = ()> + use<> {
        let (mut latest, claims) = (self.generation.clone(), claims.clone());
        async move {
            if let TokenClaims::User { generation } = claims
                && latest.wait_for(|latest| *latest > generation).await.is_ok()
            {
                return;
            }
            std::future::pending().await
        }
    }

    /// Returns the token that acts as the turn of `input`.
    pub fn issue_turn_token(&self, input: &TurnInput) -> String {
        let TurnInput { run, instance, turn, session, .. } = input;
        self.sign_claims(format!("t\n{run}\n{instance}\n{}\n{session}", turn.0))
    }

    pub(crate) fn issue_member_token(
        &self,
        run: &RunId,
        instance: &str,
        member: &AgentId,
        revocation_count: u32,
    ) -> String {
        self.sign_claims(format!("m\n{run}\n{instance}\n{revocation_count}\n{member}"))
    }

    /// Returns the claims if this store signed `token`. The signature is compared in constant time.
    pub(crate) fn verify(&self, token: &str) -> Option<TokenClaims> {
        let bytes = URL_SAFE_NO_PAD.decode(token.strip_prefix(Self::PREFIX)?).ok()?;
        let (signature, claims) = bytes.split_at_checked(SIGNATURE_BYTES)?;
        self.key.clone().chain_update(claims).verify_truncated_left(signature).ok()?;

        let mut fields = str::from_utf8(claims).ok()?.split('\n');
        let kind = fields.next()?;
        if kind == "u" {
            return Some(TokenClaims::User {
                generation: fields.next().unwrap_or("0").parse().ok()?,
            });
        }
        let (run, instance) = (fields.next()?.into(), fields.next()?.into());
        let (number, name) = (fields.next()?, fields.next()?);
        let subject = match kind {
            "m" => Subject::Member { member: name.into(), revocation_count: number.parse().ok()? },
            "t" => {
                Subject::Turn(TurnRef { session: name.into(), turn: TurnId(number.parse().ok()?) })
            }
            _ => return None,
        };
        Some(TokenClaims::Agent(AgentClaims { run, instance, subject }))
    }

    /// `claims` has one field on each line, which is unambiguous because no id contains a newline.
    fn sign_claims(&self, claims: String) -> String {
        let signature = self.key.clone().chain_update(&claims).finalize().into_bytes();
        let signed = [&signature[..SIGNATURE_BYTES], claims.as_bytes()].concat();
        let mut token = String::from(Self::PREFIX);
        URL_SAFE_NO_PAD.encode_string(signed, &mut token);
        token
    }
}

pub(crate) fn create_hmac(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC accepts a key of any length")
}
