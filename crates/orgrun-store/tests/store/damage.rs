//! A corrupted store either opens with all its records or reports damage, and salvage recovers
//! what is intact.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use orgrun_core::Seq;
use orgrun_store::{Log, SalvageReport, SalvagedRun, SledLog, StoreError};
use tempfile::tempdir;

use crate::fixtures::*;

/// Opens a store `open_count` times with `step_count` random appends each. Returns its files as a
/// kill and as a clean close leave them, and the expected records.
async fn populate_store(open_count: usize, step_count: u64) -> ([FileTree; 2], RunRecords) {
    let (directory, mut rng, mut model) = (tempdir().unwrap(), Rng(step_count), RunRecords::new());
    let mut files_after_kill = FileTree::new();
    for _ in 0..open_count {
        let log = SledLog::open(directory.path()).unwrap();
        for step in 0..step_count {
            let run = format!("run-{}", rng.next_below(6));
            if rng.next_below(100) == 0 {
                log.delete(&run.as_str().into()).await.unwrap();
                model.remove(&run);
            }
            let record = generate_bytes(rng.0, [300, 300, 300, 9000][rng.next_below(4)]);
            let run_records = model.entry(run.clone()).or_default();
            run_records.push(record.clone());
            let outcome = queue_append(&log, &run, run_records.len() as Seq, vec![record], WORKING);
            if rng.next_below(3) == 0 || step + 1 == step_count {
                outcome.await.unwrap().unwrap();
            }
        }
        files_after_kill = read_file_tree(directory.path());
    }
    ([files_after_kill, read_file_tree(directory.path())], model)
}

async fn open_and_read(directory: &Path) -> Result<RunRecords, StoreError> {
    read_all_runs(&SledLog::open(directory)?).await
}

/// Salvages a store, and checks the report against the copy and against `model`.
async fn salvage_and_check(directory: &Path, model: &RunRecords) -> SalvageReport {
    let (new, before) = (tempdir().unwrap(), read_file_tree(directory));
    let report = SledLog::salvage(directory, new.path()).unwrap();
    assert!(read_file_tree(directory) == before, "salvage changed the damaged store");
    let copy = open_and_read(new.path()).await.unwrap();
    assert_eq!(copy.len(), report.runs.iter().filter(|run| run.saved > 0).count());
    for SalvagedRun { run, saved, .. } in &report.runs {
        assert_eq!(copy.get(run.as_str()).map_or(0, Vec::len) as Seq, *saved);
    }
    let lost_names = copy.keys().any(|run| run.starts_with("salvaged-"));
    assert!(
        !report.is_complete()
            || lost_names
            || model.iter().all(|(run, records)| copy.get(run) == Some(records))
    );
    report
}

fn count_saved(report: &SalvageReport) -> Seq {
    report.runs.iter().map(|run| run.saved).sum()
}

/// Flips a byte or truncates a file, most often `db`. Returns the kind and a description.
fn corrupt_randomly(files: &mut FileTree, rng: &mut Rng) -> (&'static str, String) {
    let names: Vec<PathBuf> = files.keys().cloned().collect();
    let name = if rng.next_below(4) == 0 {
        names[rng.next_below(names.len())].clone()
    } else {
        DATABASE_FILE.into()
    };
    let bytes = files.get_mut(&name).unwrap();
    let used_bytes = bytes.iter().rposition(|&byte| byte != 0).map_or(1, |last| last + 1);
    let offset = match rng.next_below(8) {
        0 | 1 => used_bytes - 1 - rng.next_below(used_bytes.min(20_000)),
        2 => rng.next_below(used_bytes) >> 19 << 19,
        _ => rng.next_below(used_bytes),
    };
    let kind = if rng.next_below(3) == 0 {
        bytes.truncate(offset);
        "truncation"
    } else {
        bytes[offset] ^= 1 + rng.next_below(255) as u8;
        "flip"
    };
    (kind, format!("{kind} at {offset} of {}", name.display()))
}

#[tokio::test]
async fn flipped_bytes_and_truncations_lose_no_record_silently() {
    let stores =
        [populate_store(1, 200).await, populate_store(3, 500).await, populate_store(1, 1200).await];
    let (mut rng, mut outcome_counts) = (Rng(7), BTreeMap::<_, u32>::new());
    for round in 0..get_round_count(18) {
        let (states, model) = &stores[round % 3];
        let mut corrupted = states[round / 3 % 2].clone();
        let (kind, description) = corrupt_randomly(&mut corrupted, &mut rng);
        eprintln!("round {round}: {description}");
        let directory = create_directory_with(&corrupted);
        let outcome = match open_and_read(directory.path()).await {
            Ok(recovered) => {
                assert!(recovered == *model, "silent loss");
                "opened intact"
            }
            Err(error) => {
                assert!(matches!(error, StoreError::Damaged(_)), "{error}");
                assert!(open_and_read(directory.path()).await.is_err(), "reported only once");
                let report = salvage_and_check(directory.path(), model).await;
                let report_without_opening =
                    salvage_and_check(create_directory_with(&corrupted).path(), model).await;
                assert!(
                    count_saved(&report) >= count_saved(&report_without_opening),
                    "opening destroyed something"
                );
                if report.is_complete() { "reported, all salvaged" } else { "reported, some lost" }
            }
        };
        *outcome_counts.entry((kind, outcome)).or_default() += 1;
    }
    eprintln!("{outcome_counts:#?}");
}

/// Corrupts every copy of `record` in sled's file.
fn corrupt_record(files: &mut FileTree, record: &[u8]) {
    let db = files.get_mut(Path::new(DATABASE_FILE)).unwrap();
    while let Some(offset) = db.windows(record.len()).position(|window| window == record) {
        db[offset] ^= 1;
    }
}

/// A store, as a kill leaves it, with five records each in runs `a` and `b`, written in turn.
async fn create_two_runs() -> (FileTree, RunRecords) {
    let directory = tempdir().unwrap();
    let log = SledLog::open(directory.path()).unwrap();
    append_and_wait(&log, "deleted", 1, &generate_records(2, 9)).await.unwrap();
    log.delete(&"deleted".into()).await.unwrap();
    for seq in 1..=5 {
        append_and_wait(&log, "a", seq, &[generate_bytes(seq, 50)]).await.unwrap();
        append_and_wait(&log, "b", seq, &[generate_bytes(seq + 10, 50)]).await.unwrap();
    }
    (read_file_tree(directory.path()), read_all_runs(&log).await.unwrap())
}

#[tokio::test]
async fn salvage_recovers_other_runs_completely_after_a_failed_open() {
    let (mut corrupted, model) = create_two_runs().await;
    corrupt_record(&mut corrupted, &model["a"][2]);
    let directory = create_directory_with(&corrupted);
    let error = SledLog::open(directory.path()).err().unwrap().to_string();
    assert!(error.contains("6 of its 12 log entries are missing"), "{error}");
    assert_eq!(
        salvage_and_check(directory.path(), &model).await.to_string(),
        "Run a had at least 5 log entries; the first 2 were saved.\nRuns saved: 2. Log entries saved: 7."
    );
}

#[tokio::test]
async fn high_water_mark_detects_loss_of_the_last_record() {
    let (mut corrupted, model) = create_two_runs().await;
    corrupt_record(&mut corrupted, &model["b"][4]);
    let directory = create_directory_with(&corrupted);
    std::assert_matches!(SledLog::open(directory.path()).map(drop), Err(StoreError::Damaged(_)));
    let report = salvage_and_check(directory.path(), &model).await;
    assert_eq!((count_saved(&report), report.untraced), (9, Some(1)));
}

#[tokio::test]
async fn salvage_needs_only_the_db_file_and_never_overwrites_a_store() {
    let (mut corrupted, model) = create_two_runs().await;
    corrupted.retain(|path, _| path == Path::new(DATABASE_FILE));
    let directory = create_directory_with(&corrupted);
    let report = salvage_and_check(directory.path(), &model).await;
    assert_eq!((count_saved(&report), report.untraced), (10, None));
    std::assert_matches!(
        SledLog::salvage(directory.path(), directory.path()),
        Err(StoreError::Io(_))
    );
}

#[tokio::test]
async fn incomplete_large_append_is_rolled_back_permanently() {
    for first in [0, 3] {
        let directory = tempdir().unwrap();
        let log = SledLog::open(directory.path()).unwrap();
        append_and_wait(&log, "a", 1, &generate_records(first, 9)).await.unwrap();
        let mark = read_file_tree(directory.path()).remove(Path::new(MARK_FILE)).unwrap();
        let mut large = generate_records(1500, 1000);
        large.push(generate_bytes(99_999, 50));
        append_and_wait(&log, "a", first + 1, &large).await.unwrap();

        // As if the power had failed during the last of the append's batches.
        let mut interrupted = read_file_tree(directory.path());
        corrupt_record(&mut interrupted, &large[1500]);
        interrupted.insert(MARK_FILE.into(), mark);
        let directory = create_directory_with(&interrupted);
        let log = SledLog::open(directory.path()).unwrap();
        let ends: Vec<_> = log.list_runs().await.unwrap().iter().map(|run| run.seq).collect();
        assert_eq!(ends, [first][..first.min(1) as usize]);
        append_and_wait(&log, "a", first + 1, &generate_records(20, 7)).await.unwrap();
        log.close().await;

        let model =
            [("a".to_string(), [generate_records(first, 9), generate_records(20, 7)].concat())]
                .into();
        assert!(open_and_read(directory.path()).await.unwrap() == model);
        let report = salvage_and_check(directory.path(), &model).await;
        assert!(report.is_complete() && count_saved(&report) == first + 20, "{report}");
    }
}

#[tokio::test]
async fn check_of_an_open_store_finds_damage_that_the_cache_hides() {
    use std::os::unix::fs::FileExt;

    let directory = tempdir().unwrap();
    let log = SledLog::open(directory.path()).unwrap();
    let record = generate_bytes(7, 300);
    append_and_wait(&log, "a", 1, std::slice::from_ref(&record)).await.unwrap();
    log.check().await.unwrap();

    let path = directory.path().join("store/sled/db");
    let contents = std::fs::read(&path).unwrap();
    let offset = contents.windows(32).rposition(|window| window == &record[..32]).unwrap();
    let file = std::fs::OpenOptions::new().write(true).open(&path).unwrap();
    file.write_all_at(&[!contents[offset]], offset as u64).unwrap();

    assert_eq!(log.read(&"a".into(), 0, 1).await.unwrap(), [record]);
    let Err(StoreError::Damaged(message)) = log.check().await else { panic!("no damage found") };
    assert!(message.contains("store/sled is damaged"), "{message}");
    assert!(!directory.path().join("store/verifying").exists());
}
