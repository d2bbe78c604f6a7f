//! Opens the log, and starts the thread that owns its connections.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{self, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{self, Connector, Destination, Parameters, ReconnectingClient};
use super::error::create_configuration_error;
use super::job::{Job, JobSender, Reply};
use super::membership::Membership;
use super::read_pool::{OwnedArgument, ReadPool};
use super::schema;
use super::token_generation::TokenGenerationCache;
use super::writer::Writer;
use crate::StoreError;

/// A log in PostgreSQL, which any number of hosts can have open.
///
/// Its connections run on a dedicated thread, so a busy runtime cannot delay lease renewals.
/// Dropping it is equivalent to a crash: its runs stay leased until the leases expire.
/// [Closing](crate::Log::close) it releases them immediately.
pub struct PostgresLog {
    pub(super) membership: Arc<Membership>,
    pub(super) jobs: JobSender,
    pub(super) secret: [u8; 32],
    pub(super) token_generation: TokenGenerationCache,
    /// Cancelled when the log's thread has disconnected from the database.
    pub(super) thread_exited: CancellationToken,
    read_pool: Arc<ReadPool>,
    runtime: Handle,
    _stop_thread: DropGuard,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OpenMode {
    CreateOrMigrate,
    ExistingOnly,
}

impl PostgresLog {
    /// Connects to the database, and creates the store or migrates its schema if necessary.
    ///
    /// `url` is a libpq connection string: `postgres://USER:PASSWORD@HOST/DATABASE`, or
    /// `keyword=value` pairs. libpq's service file, password file and `PG*` environment variables
    /// supply what it omits. The extra parameter `lease` sets the lease duration.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::open(url, OpenMode::CreateOrMigrate).await?.ok_or(StoreError::Closed)
    }

    /// Connects if the database has a store. It writes nothing: an older schema is migrated only
    /// when the log first needs a lease.
    pub async fn connect_existing(url: &str) -> Result<Option<Self>, StoreError> {
        Self::open(url, OpenMode::ExistingOnly).await
    }

    /// Names the servers, database, user and `options` that `url` selects in this process's
    /// environment. Equal results mean the same store. It has no password and needs no connection.
    pub fn resolve_identity(url: &str) -> Result<String, StoreError> {
        let destination =
            Parameters::resolve(url).and_then(|parameters| Destination::new(&parameters));
        Ok(destination.map_err(create_configuration_error)?.format_identity())
    }

    /// Returns `url` without its password or any other credential, in the same form: a URL or
    /// `keyword=value` pairs. It fails if `url` is malformed, because a credential could be missed.
    pub fn remove_password(url: &str) -> Result<String, StoreError> {
        connection::remove_password(url).map_err(create_configuration_error)
    }

    /// The environment variables through which this process finds the credentials for `url`, which
    /// an untrusted child process must not inherit. A variable that `url` overrides with a different
    /// value is not listed.
    pub fn list_credential_variables(url: &str) -> Result<Vec<&'static str>, StoreError> {
        Ok(Parameters::resolve(url)
            .map_err(create_configuration_error)?
            .list_credential_variables())
    }

    async fn open(url: &str, mode: OpenMode) -> Result<Option<Self>, StoreError> {
        let connector = Parameters::resolve(url).and_then(|parameters| Connector::new(&parameters));
        let connector = Arc::new(connector.map_err(create_configuration_error)?);
        let process_id = getrandom::u64().map_err(create_startup_error)? as i64;
        let membership = Arc::new(Membership::new(connector.clone(), process_id));
        let read_pool = Arc::new(ReadPool::new(connector.clone()));
        let (job_sender, job_queue) = mpsc::unbounded_channel();
        let jobs = JobSender(job_sender);
        let (secret_sender, secret_receiver) = oneshot::channel();

        let client = ReconnectingClient::new(connector);
        let writer = Writer { membership: membership.clone(), jobs: jobs.clone(), client };

        let (stop, thread_exited) = (CancellationToken::new(), CancellationToken::new());
        let _stop_thread = stop.clone().drop_guard();
        let signal_exit = thread_exited.clone().drop_guard();
        let thread_runtime = runtime::Builder::new_current_thread().enable_all().build();
        let thread_runtime = thread_runtime.map_err(create_startup_error)?;
        let runtime = thread_runtime.handle().clone();
        let (thread_membership, thread_pool) = (membership.clone(), read_pool.clone());
        let thread = std::thread::Builder::new().name("orgrun-log".into()).spawn(move || {
            let service = serve_log(mode, writer, &thread_pool, job_queue, secret_sender);
            thread_runtime.block_on(stop.run_until_cancelled(service));
            thread_pool.close();
            thread_membership.mark_closed();
            thread_runtime.shutdown_background();
            drop(signal_exit);
        });
        thread.map_err(create_startup_error)?;

        let Some(secret) = secret_receiver.await.map_err(|_| StoreError::Closed)?? else {
            return Ok(None);
        };
        Ok(Some(Self {
            membership,
            jobs,
            secret,
            token_generation: TokenGenerationCache::default(),
            thread_exited,
            read_pool,
            runtime,
            _stop_thread,
        }))
    }

    /// Runs a statement on the log's thread, without queueing it behind the appends.
    pub(super) async fn run_query(
        &self,
        query_timeout: Duration,
        sql: &'static str,
        arguments: Vec<OwnedArgument>,
    ) -> Result<Vec<Row>, StoreError> {
        let (read_pool, connector) = (self.read_pool.clone(), self.membership.connector.clone());
        let task = self.runtime.spawn(async move {
            let result = timeout(query_timeout, read_pool.run_query(sql, arguments)).await;
            result.unwrap_or_else(|_| Err(connector.create_timeout_error()))
        });
        AbortOnDropHandle::new(task).await.unwrap_or(Err(StoreError::Closed))
    }
}

/// The main function of the log's thread. It returns when the log has been closed.
async fn serve_log(
    mode: OpenMode,
    mut writer: Writer,
    read_pool: &ReadPool,
    job_queue: mpsc::UnboundedReceiver<Job>,
    secret_sender: Reply<Option<[u8; 32]>>,
) {
    let membership = writer.membership.clone();
    let mut client = ReconnectingClient::new(membership.connector.clone());
    let secret = open_store(&mut client, mode).await;
    read_pool.add_client(client);
    secret_sender.send(secret).ok();
    tokio::select! {
        biased;
        () = membership.maintain_sessions(mode == OpenMode::CreateOrMigrate) => {}
        () = writer.process_jobs(job_queue) => {}
    }
    membership.leave_cluster(&mut writer.client).await;
}

/// Returns the store's secret, or `None` if the database has no store.
async fn open_store(
    client: &mut ReconnectingClient,
    mode: OpenMode,
) -> Result<Option<[u8; 32]>, StoreError> {
    match mode {
        OpenMode::CreateOrMigrate => schema::apply_migrations(client).await?,
        OpenMode::ExistingOnly if schema::read_version(client).await? == 0 => return Ok(None),
        OpenMode::ExistingOnly => {}
    }
    schema::read_secret(client).await.map(Some)
}

fn create_startup_error(cause: impl Display) -> StoreError {
    StoreError::Io(format!("cannot start the log's thread: {cause}"))
}
