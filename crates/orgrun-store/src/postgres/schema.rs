//! Reads the schema version, and applies the migrations that a database lacks.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::connection::{RETRY_INTERVAL, ReconnectingClient, ScriptOutcome};
use super::error::create_corruption_error;
use super::rows::{get_column, get_scalar};
use crate::{StoreError, record};

/// Migration N, counted from 1, changes schema version N - 1 into version N.
///
/// A released migration never changes. A new one must keep working for the hosts of earlier releases
/// that are still live, and the read queries must work on every version, because reads do not migrate.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1_initial.sql"),
    include_str!("migrations/2_host_versions_and_token_generation.sql"),
];

pub(super) const LATEST_VERSION: usize = MIGRATIONS.len();

/// Takes a schema version and a record format version, and returns whether every live host supports
/// them. If so, no host that does not support them can join afterwards.
pub(super) const REQUIRE_VERSIONS: &str = "SELECT orgrun_require_versions($1, $2)";

/// The first schema version whose hosts know the token generation and record formats after the first.
pub(super) const VERSIONED_HOSTS_VERSION: i16 = 2;

/// How long a migration is retried while another session, such as `pg_dump`, has its tables locked.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(30);

/// The schema version, which is 0 if the database has no store. This writes nothing.
pub(super) async fn read_version(client: &mut ReconnectingClient) -> Result<usize, StoreError> {
    const STORE_EXISTS: &str = "SELECT to_regclass('orgrun_store') IS NOT NULL";
    if !get_scalar(&client.query_once(STORE_EXISTS, &[]).await?)? {
        return Ok(0);
    }
    // Schema version 1 has neither `schema_version` nor `record_version`.
    const VERSIONS: &str = "
        SELECT greatest(version, (to_jsonb(s) ->> 'schema_version')::integer),
            coalesce((to_jsonb(s) ->> 'record_version')::integer, 1)
        FROM orgrun_store s";
    let rows = client.query_once(VERSIONS, &[]).await?;
    let schema_version =
        usize::try_from(get_scalar::<i32>(&rows)?).ok().filter(|version| *version > 0);
    let schema_version = schema_version
        .ok_or_else(|| create_corruption_error("the schema version is not positive"))?;
    let record_version = get_column::<i32>(&rows[0], 1)?.unsigned_abs() as usize;
    for (kind, version, max_version) in [
        ("schema", schema_version, LATEST_VERSION),
        ("record format", record_version, record::VERSION.into()),
    ] {
        if version > max_version {
            return Err(StoreError::TooNew(format!(
                "the database was written by a newer release: it has {kind} version {version}, and \
                 orgrun {} supports up to version {max_version}; upgrade orgrun",
                env!("CARGO_PKG_VERSION"),
            )));
        }
    }
    Ok(schema_version)
}

pub(super) async fn read_secret(client: &mut ReconnectingClient) -> Result<[u8; 32], StoreError> {
    let rows = client.query_once("SELECT secret FROM orgrun_store", &[]).await?;
    let secret: Vec<u8> = get_scalar(&rows)?;
    secret.try_into().map_err(|_| create_corruption_error("the secret is not 32 bytes long"))
}

/// Applies each missing migration in a transaction of its own. Hosts may call this concurrently.
pub(super) async fn apply_migrations(client: &mut ReconnectingClient) -> Result<(), StoreError> {
    let deadline = Instant::now() + MIGRATION_TIMEOUT;
    let mut version = read_version(client).await?;
    while let Some(migration) = MIGRATIONS.get(version) {
        let outcome = client.execute_script(&create_script(version, migration)).await;
        let previous_version = std::mem::replace(&mut version, read_version(client).await?);
        // The script fails without effect if another host has applied the migration first.
        if version != previous_version {
            continue;
        }
        let context = format!("cannot migrate the store to schema version {}", version + 1);
        match outcome {
            Ok(ScriptOutcome::LockTimeout) if Instant::now() < deadline => {
                sleep(RETRY_INTERVAL).await;
            }
            Ok(ScriptOutcome::LockTimeout) => {
                return Err(StoreError::Unavailable(format!(
                    "{context}: another session, such as pg_dump, has its tables locked; retry \
                     when that session has ended"
                )));
            }
            Ok(ScriptOutcome::Committed) => {
                return Err(create_corruption_error(
                    "a migration did not change the schema version",
                ));
            }
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => return Err(StoreError::Io(format!("{context}: {error}"))),
        }
    }
    Ok(())
}

/// Prefixes `migration` with the statements that advance the version, or fail if it has changed.
///
/// The first migration needs none: its first statement fails if the store exists. The lock timeout
/// is short because the live hosts' renewals queue behind a waiting `ALTER TABLE`. The search path
/// is narrowed so that new objects are created in the schema that has the store.
fn create_script(from_version: usize, migration: &str) -> String {
    if from_version == 0 {
        return migration.into();
    }
    format!(
        "DO $$ BEGIN
            SET LOCAL lock_timeout = '200ms';
            PERFORM set_config('search_path', relnamespace::regnamespace::text, true)
            FROM pg_class WHERE oid = 'orgrun_store'::regclass;
            ALTER TABLE orgrun_store
            ADD COLUMN IF NOT EXISTS schema_version integer NOT NULL DEFAULT 1;
            UPDATE orgrun_store SET schema_version = schema_version + 1
            WHERE schema_version = {from_version};
            IF NOT FOUND THEN
                RAISE 'the schema version is no longer {from_version}';
            END IF;
        END $$;
        {migration}"
    )
}
