//! Keeps this host registered in `orgrun_hosts`: joins, renews the session, rejoins and leaves.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use orgrun_core::RunId;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_postgres::Row;
use tokio_postgres::types::Type;
use tokio_util::sync::CancellationToken;

use super::connection::{Connector, RETRY_INTERVAL, ReconnectingClient};
use super::rows::{get_column, get_scalar};
use super::run_lease::LeaseTable;
use super::schema;
use super::session::{Deadline, HostSession, RENEWALS_PER_LEASE};
use crate::{StoreError, record};

#[derive(Clone)]
enum SessionState {
    Joining,
    Active(Arc<HostSession>),
    Failed(StoreError),
}

pub(super) struct Membership {
    pub connector: Arc<Connector>,
    /// A random number that distinguishes this process's sessions from those of other processes.
    pub process_id: i64,
    pub leases: LeaseTable,
    /// The runs that this host has claimed, which each new session claims again.
    pub claims: Mutex<BTreeSet<RunId>>,
    /// The highest record format version that every live host could read at the last renewal.
    pub common_record_version: AtomicU8,
    address: Mutex<Option<String>>,
    address_changed: Notify,
    /// Cancelled by the first call that needs a session.
    session_requested: CancellationToken,
    state: watch::Sender<SessionState>,
}

impl Membership {
    pub fn new(connector: Arc<Connector>, process_id: i64) -> Self {
        Self {
            connector,
            process_id,
            leases: LeaseTable::default(),
            claims: Mutex::default(),
            common_record_version: AtomicU8::new(1),
            address: Mutex::default(),
            address_changed: Notify::new(),
            session_requested: CancellationToken::new(),
            state: watch::Sender::new(SessionState::Joining),
        }
    }

    /// Triggers a renewal, which publishes `address`.
    pub fn set_address(&self, address: &str) {
        *self.address.lock() = Some(address.into());
        self.address_changed.notify_one();
    }

    /// The active session. The first call starts one, so a process that only reads never writes.
    pub async fn get_session(&self) -> Result<Arc<HostSession>, StoreError> {
        self.session_requested.cancel();
        let mut states = self.state.subscribe();
        loop {
            let state = states.borrow_and_update().clone();
            match state {
                SessionState::Active(session) if session.is_active() => return Ok(session),
                SessionState::Active(session) => session.ended.cancel(),
                SessionState::Failed(error) => return Err(error),
                SessionState::Joining => {}
            }
            states.changed().await.map_err(|_| StoreError::Closed)?;
        }
    }

    /// Renews the session, and starts another whenever one ends. It never returns.
    pub async fn maintain_sessions(&self, mut is_migrated: bool) {
        self.session_requested.cancelled().await;
        let mut client = ReconnectingClient::new(self.connector.clone());
        for session_number in 1..=i64::MAX {
            let start_session = async {
                if !is_migrated {
                    schema::apply_migrations(&mut client).await?;
                    is_migrated = true;
                }
                let join = self.join_cluster(&mut client, session_number);
                let result = timeout(self.connector.lease_duration, join).await;
                result.unwrap_or_else(|_| Err(self.connector.create_timeout_error()))
            };
            match start_session.await {
                Ok(session) => {
                    let _end_on_drop = session.ended.clone().drop_guard();
                    self.state.send_replace(SessionState::Active(session.clone()));
                    let renewals = self.renew_session(&mut client, &session);
                    session.ended.run_until_cancelled(renewals).await;
                    tracing::warn!("this host's leases expired; unloading its runs and rejoining");
                    self.state.send_replace(SessionState::Joining);
                }
                Err(error) => {
                    let previous = self.state.send_replace(SessionState::Failed(error.clone()));
                    if !matches!(previous, SessionState::Failed(_)) {
                        tracing::warn!(%error, "this host cannot acquire leases until it has joined");
                    }
                }
            }
            // Joining releases the previous session's runs, whose runners need time to stop first.
            sleep(2 * RETRY_INTERVAL).await;
        }
    }

    /// Makes every pending and future `get_session` call fail.
    pub fn mark_closed(&self) {
        self.state.send_replace(SessionState::Failed(StoreError::Closed));
    }

    /// Releases every lease immediately. If that fails, the leases expire.
    pub async fn leave_cluster(&self, client: &mut ReconnectingClient) {
        self.mark_closed();
        if self.session_requested.is_cancelled() {
            let arguments = [(&self.process_id as _, Type::INT8), (&i64::MAX as _, Type::INT8)];
            let leave = client.query_once("SELECT orgrun_leave($1, $2)", &arguments);
            timeout(self.connector.lease_duration, leave).await.ok();
        }
    }

    async fn join_cluster(
        &self,
        client: &mut ReconnectingClient,
        session_number: i64,
    ) -> Result<Arc<HostSession>, StoreError> {
        const SQL: &str = "
            SELECT orgrun_join($1, $2, $3, $4, $5, $6, $7), _record_version
            FROM orgrun_get_common_versions()";
        let lease_duration = self.connector.lease_duration;
        let (address, lease_seconds) = (self.address.lock().clone(), lease_duration.as_secs_f64());
        let claims: Vec<_> = self.claims.lock().iter().map(ToString::to_string).collect();
        let max_schema_version = schema::LATEST_VERSION as i16;
        let max_record_version = i16::from(record::VERSION);
        let deadline = Mutex::new(Deadline::from_now(lease_duration));
        let arguments = [
            (&self.process_id as _, Type::INT8),
            (&session_number as _, Type::INT8),
            (&address as _, Type::TEXT),
            (&lease_seconds as _, Type::FLOAT8),
            (&claims as _, Type::TEXT_ARRAY),
            (&max_schema_version as _, Type::INT2),
            (&max_record_version as _, Type::INT2),
        ];
        let rows = client.query_once(SQL, &arguments).await?;
        self.cache_common_record_version(&rows);
        Ok(Arc::new(HostSession {
            host_id: get_scalar(&rows)?,
            ended: CancellationToken::new(),
            deadline,
            required_record_version: AtomicU8::new(1),
        }))
    }

    /// The second column of `rows` has the version, which is null if no host was live.
    fn cache_common_record_version(&self, rows: &[Row]) {
        let version = rows.first().and_then(|row| get_column::<Option<i16>>(row, 1).ok()?);
        let version = version.and_then(|version| u8::try_from(version).ok()).unwrap_or(u8::MAX);
        self.common_record_version.store(version.min(record::VERSION), Ordering::Relaxed);
    }

    /// Returns when the session has expired, according to the database or to this host's clocks.
    async fn renew_session(&self, client: &mut ReconnectingClient, session: &HostSession) {
        const SQL: &str =
            "SELECT orgrun_renew($1, $2, $3), _record_version FROM orgrun_get_common_versions()";
        let lease_duration = self.connector.lease_duration;
        let lease_seconds = lease_duration.as_secs_f64();
        while session.is_active() {
            let address = self.address.lock().clone();
            let next_deadline = Deadline::from_now(lease_duration);
            let arguments = [
                (&session.host_id as _, Type::INT8),
                (&address as _, Type::TEXT),
                (&lease_seconds as _, Type::FLOAT8),
            ];
            // An unresponsive connection must leave time to retry on a new one.
            let expires_at = session.deadline.lock().monotonic;
            let attempt_deadline = expires_at.min(Instant::now() + lease_duration / 2);
            let renewal = client.query_once(SQL, &arguments);
            let Ok(Ok(rows)) = timeout_at(attempt_deadline, renewal).await else {
                timeout_at(expires_at, sleep(RETRY_INTERVAL)).await.ok();
                continue;
            };
            let Ok(Some(revoked_runs)) = get_scalar::<Option<Vec<&str>>>(&rows) else { return };
            *session.deadline.lock() = next_deadline;
            self.cache_common_record_version(&rows);
            for lease in revoked_runs.into_iter().filter_map(|run| self.leases.get(&run.into())) {
                lease.lost.cancel();
            }
            let renew_at = Instant::now() + lease_duration / RENEWALS_PER_LEASE;
            let renew_at = renew_at.min(next_deadline.monotonic);
            timeout_at(renew_at, self.address_changed.notified()).await.ok();
        }
    }
}
