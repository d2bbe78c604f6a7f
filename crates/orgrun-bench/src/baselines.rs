//! Baselines for the board cases: SQLite, and the maximum rate of synced appends to a file.
//!
//! Each serves all callers round-robin on one thread, so it has no locking or scheduling overhead.
//! A caller's latency is the time since its last call was acknowledged.

use std::fs::File;
use std::io::Write;
use std::time::Instant;

use anyhow::{Result, ensure};
use rusqlite::{Connection, OptionalExtension, params};

use crate::Settings;
use crate::measure::{MeasurementWindow, create_payload};

/// The approximate size of one of orgrun's log entries in a board case.
const RECORD_BYTES: usize = 300;

/// Of the layouts tried, small pages and text kept out of the keyed trees were the fastest.
const SCHEMA: &str = "
    PRAGMA page_size = 1024;
    PRAGMA wal_autocheckpoint = 4000;
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -65536;
    CREATE TABLE runs (id INTEGER PRIMARY KEY, seq INTEGER NOT NULL);
    CREATE TABLE tasks (run INTEGER, id TEXT, state INTEGER NOT NULL, text TEXT NOT NULL, PRIMARY KEY (run, id));
    CREATE INDEX by_state ON tasks (run, state);
    CREATE TABLE history (run INTEGER, seq INTEGER, task TEXT, step INTEGER, text TEXT, at INTEGER, PRIMARY KEY (run, seq));
    CREATE TABLE outbox (id INTEGER PRIMARY KEY, run INTEGER, seq INTEGER);
    CREATE TABLE receipts (run INTEGER, key TEXT, accepted INTEGER NOT NULL, PRIMARY KEY (run, key)) WITHOUT ROWID;";

pub fn run_case(
    settings: &Settings,
    case: &str,
    caller_count: usize,
    run_count: usize,
) -> Result<()> {
    for (peer, group_size) in [("sqlite", 1), ("sqlite-grouped", caller_count)]
        .into_iter()
        .filter(|(peer, _)| settings.is_peer_selected(peer))
    {
        let data_directory = settings.create_data_directory()?;
        let connection = Connection::open(data_directory.path().join("board.db"))?;
        connection.execute_batch(SCHEMA)?;
        (0..run_count).try_for_each(|run| {
            connection.execute("INSERT INTO runs VALUES (?, 0)", [run]).map(drop)
        })?;
        for (step, key, accepted) in
            [(0, "a", true), (1, "b", true), (1, "b", true), (1, "c", false)]
        {
            ensure!(
                execute_call(&connection, 0, "check", step, key, "")? == accepted,
                "a repeated key or a second claim was mishandled"
            );
        }
        let (window, call_count) =
            run_rounds(settings, caller_count, group_size, |round, group| {
                connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
                for caller in group {
                    let (task, step) = (format!("m{caller}-{}", round / 3), round % 3);
                    ensure!(
                        execute_call(
                            &connection,
                            caller % run_count,
                            &task,
                            step,
                            &format!("{task}-{step}"),
                            &create_payload(round)
                        )?,
                        "a call was refused"
                    );
                }
                Ok(connection.prepare_cached("COMMIT")?.execute([]).map(drop)?)
            })?;
        ensure!(
            connection
                .query_row("SELECT count(*) - 2 FROM history", [], |row| row.get::<_, u64>(0))?
                == call_count,
            "the stored call count differs from the acknowledged count"
        );
        settings.print_metrics(peer, case, window.into_metrics());
    }
    if settings.is_peer_selected("limit") {
        let data_directory = settings.create_data_directory()?;
        let mut file = File::create(data_directory.path().join("log"))?;
        let records = vec![b'x'; RECORD_BYTES * caller_count];
        let (window, call_count) = run_rounds(settings, caller_count, caller_count, |_, _| {
            Ok(file.write_all(&records).and_then(|()| file.sync_data())?)
        })?;
        ensure!(
            file.metadata()?.len() == call_count * RECORD_BYTES as u64,
            "the stored call count differs from the acknowledged count"
        );
        settings.print_metrics("limit", case, window.into_metrics());
    }
    Ok(())
}

/// Calls `commit` with each group of callers, in rounds, until the window ends. Returns the window
/// and the total number of calls.
fn run_rounds(
    settings: &Settings,
    caller_count: usize,
    group_size: usize,
    mut commit: impl FnMut(u64, std::ops::Range<usize>) -> Result<()>,
) -> Result<(MeasurementWindow, u64)> {
    let (mut window, mut sent_at, mut round) =
        (MeasurementWindow::open(settings), vec![Instant::now(); caller_count], 0);
    while !window.is_over(Instant::now()) {
        for first in (0..caller_count).step_by(group_size) {
            commit(round, first..first + group_size)?;
            sent_at[first..first + group_size]
                .iter_mut()
                .for_each(|sent_at| *sent_at = window.record_latency(*sent_at));
        }
        round += 1;
    }
    Ok((window, round * caller_count as u64))
}

/// Step 0 creates a task, 1 claims it and 2 completes it. A repeated `key` returns its first
/// result.
fn execute_call(
    connection: &Connection,
    run: usize,
    task: &str,
    step: u64,
    key: &str,
    text: &str,
) -> Result<bool> {
    let mut receipt =
        connection.prepare_cached("SELECT accepted FROM receipts WHERE run = ? AND key = ?")?;
    if let Some(accepted) = receipt.query_row(params![run, key], |row| row.get(0)).optional()? {
        return Ok(accepted);
    }
    let change = match step {
        0 => "INSERT OR IGNORE INTO tasks VALUES (?1, ?2, ?3, ?4)",
        _ => {
            "UPDATE tasks SET state = ?3, text = ?4 WHERE run = ?1 AND id = ?2 AND +state = ?3 - 1"
        }
    };
    let accepted = connection.prepare_cached(change)?.execute(params![run, task, step, text])? == 1;
    if accepted {
        connection.prepare_cached("UPDATE runs SET seq = seq + 1 WHERE id = ?")?.execute([run])?;
        let seq: u64 = connection
            .prepare_cached("SELECT seq FROM runs WHERE id = ?")?
            .query_row([run], |row| row.get(0))?;
        // As in orgrun's log, a claim stores no text.
        let text = if step == 1 { "" } else { text };
        connection
            .prepare_cached("INSERT INTO history VALUES (?, ?, ?, ?, ?, unixepoch())")?
            .execute(params![run, seq, task, step, text])?;
        connection
            .prepare_cached("INSERT INTO outbox (run, seq) VALUES (?, ?)")?
            .execute(params![run, seq])?;
    }
    connection
        .prepare_cached("INSERT INTO receipts VALUES (?, ?, ?)")?
        .execute(params![run, key, accepted])?;
    Ok(accepted)
}
