//! The errors that a client returns.

use orgrun::Refusal;

/// The reason why [`Client::try_discover`](crate::Client::try_discover) returned no client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiscoveryError {
    /// There is no `host.json`, or its port is closed or belongs to another program.
    #[error("no host is running")]
    NoHost,
    /// The port is open but did not respond within the timeout, as when the host is suspended.
    #[error("the host at {url} does not respond")]
    Unresponsive {
        /// The URL in `host.json`.
        url: String,
    },
}

/// The reason why a request returned no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientError {
    /// The host returned an error reply.
    #[error("{message}")]
    Refused {
        /// A run's refusal code, or one of the server's codes, such as `unauthorized`.
        code: String,
        /// The cause and the next step.
        message: String,
    },
    /// No complete response arrived. A write may have been applied; retry it with the same key.
    #[error("{0}")]
    Unreachable(String),
    /// The request is malformed, or the response is not from an orgrun host.
    #[error("{0}")]
    Invalid(String),
}

impl ClientError {
    /// The error code, in the form of a reply's `error.code`.
    pub fn code(&self) -> &str {
        match self {
            Self::Refused { code, .. } => code,
            Self::Unreachable(_) => "unavailable",
            Self::Invalid(_) => "invalid_request",
        }
    }
}

impl From<Refusal> for ClientError {
    fn from(Refusal { code, message }: Refusal) -> Self {
        Self::Refused { code: code.as_str().into(), message: message.into() }
    }
}
