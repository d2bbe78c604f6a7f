//! A client that reconnects on demand. Every statement that is sent through it must be idempotent.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};

use super::connector::{Connection, Connector};
use crate::StoreError;
use crate::postgres::error::convert_driver_error;

pub const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// The values of a statement's `$1`, `$2` and so on.
pub type Arguments<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub enum ScriptOutcome {
    Committed,
    /// The script exceeded its `lock_timeout` and was rolled back.
    LockTimeout,
}

pub struct ReconnectingClient {
    connector: Arc<Connector>,
    connection: Option<Connection>,
}

impl ReconnectingClient {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { connector, connection: None }
    }

    /// Retries a statement after transient errors, for up to one lease duration.
    pub async fn query_with_retry(
        &mut self,
        sql: &str,
        arguments: &Arguments<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let mut first_failure_at = None;
        loop {
            let error = match self.query_once(sql, arguments).await {
                Err(error) if error.is_transient() => error,
                result => return result,
            };
            let elapsed = first_failure_at.get_or_insert_with(Instant::now).elapsed();
            if elapsed >= self.connector.lease_duration {
                return Err(error);
            }
            tracing::debug!(%error, "retrying a statement");
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Sends a statement in one round trip. An error or a cancellation closes the connection.
    pub async fn query_once(
        &mut self,
        sql: &str,
        arguments: &Arguments<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let connection = self.take_connection().await?;
        let result = connection.client.query_typed(sql, arguments).await;
        let rows = result.map_err(|error| convert_driver_error(&connection.server_name, &error))?;
        self.connection = Some(connection);
        Ok(rows)
    }

    /// Executes several statements as one transaction.
    pub async fn execute_script(&mut self, sql: &str) -> Result<ScriptOutcome, StoreError> {
        let connection = self.take_connection().await?;
        let outcome = match connection.client.batch_execute(sql).await {
            Ok(()) => ScriptOutcome::Committed,
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                ScriptOutcome::LockTimeout
            }
            Err(error) => return Err(convert_driver_error(&connection.server_name, &error)),
        };
        self.connection = Some(connection);
        Ok(outcome)
    }

    async fn take_connection(&mut self) -> Result<Connection, StoreError> {
        match self.connection.take().filter(|connection| self.connector.is_reusable(connection)) {
            Some(connection) => Ok(connection),
            None => self.connector.clone().connect().await,
        }
    }
}
