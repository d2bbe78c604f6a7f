//! The connections for statements that need no ordering relative to appends.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::connection::{Connector, ReconnectingClient};
use crate::StoreError;

/// A host also has one connection for writes and one for renewals.
const POOL_SIZE: usize = 4;

/// A statement's argument, in a form that can be sent to the log's thread.
pub(super) type OwnedArgument = (Box<dyn ToSql + Send + Sync>, Type);

pub(super) struct ReadPool {
    connector: Arc<Connector>,
    idle_clients: Mutex<Vec<ReconnectingClient>>,
    permits: Semaphore,
}

impl ReadPool {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { connector, idle_clients: Mutex::default(), permits: Semaphore::new(POOL_SIZE) }
    }

    pub fn add_client(&self, client: ReconnectingClient) {
        self.idle_clients.lock().push(client);
    }

    pub fn close(&self) {
        self.permits.close();
    }

    pub async fn run_query(
        &self,
        sql: &str,
        arguments: Vec<OwnedArgument>,
    ) -> Result<Vec<Row>, StoreError> {
        let _permit = self.permits.acquire().await.map_err(|_| StoreError::Closed)?;
        let idle_client = self.idle_clients.lock().pop();
        let mut client =
            idle_client.unwrap_or_else(|| ReconnectingClient::new(self.connector.clone()));
        let arguments: Vec<_> =
            arguments.iter().map(|(value, sql_type)| (&**value as _, sql_type.clone())).collect();
        let rows = client.query_with_retry(sql, &arguments).await;
        self.add_client(client);
        rows
    }
}
