//! Constructors for the errors of the PostgreSQL log.

use std::error::Error as _;
use std::fmt::Display;

use tokio_postgres::Error;

use crate::StoreError;

/// The SQLSTATE prefixes of errors that a retry can resolve: a lost connection, a deadlock, a server
/// that is stopping or starting, too many connections, and a primary that has become a standby.
const TRANSIENT_SQLSTATES: [&str; 5] = ["08", "40", "57P", "53300", "25006"];

pub(super) fn convert_driver_error(server: impl Display, error: &Error) -> StoreError {
    let cause = describe_driver_error(error);
    match error.code().map(|state| state.code()) {
        Some(code) if !TRANSIENT_SQLSTATES.iter().any(|prefix| code.starts_with(prefix)) => {
            StoreError::Io(format!("PostgreSQL at {server} refused: {cause}"))
        }
        _ => create_unavailable_error(server, cause),
    }
}

/// The driver's `Display` output names only the kind of error, so this adds its source.
pub(super) fn describe_driver_error(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(server_error), _) => server_error.message().into(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

pub(super) fn create_unavailable_error(server: impl Display, cause: impl Display) -> StoreError {
    StoreError::Unavailable(format!(
        "cannot use PostgreSQL at {server}: {cause}. Check the server and the store's URL, then retry"
    ))
}

pub(super) fn create_timeout_error(server: impl Display) -> StoreError {
    create_unavailable_error(server, "the request timed out")
}

pub(super) fn create_configuration_error(cause: String) -> StoreError {
    StoreError::Io(format!("the store's URL or a PG* environment variable is invalid: {cause}"))
}

pub(super) fn create_corruption_error(cause: impl Display) -> StoreError {
    StoreError::Damaged(format!(
        "the orgrun tables were modified by another program: {cause}. Restore a backup"
    ))
}
