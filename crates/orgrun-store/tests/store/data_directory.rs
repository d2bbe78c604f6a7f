//! A store on disk: its directories, lock, format version, size and removal.

use std::assert_matches;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use orgrun_store::{Log, SledLog, StoreCounts, StoreError, record};
use tempfile::tempdir;

use crate::fixtures::*;

fn get_mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

fn get_total_size(directory: &Path) -> usize {
    read_file_tree(directory).values().map(Vec::len).sum()
}

#[test]
fn new_data_directory_is_private_and_ignored_by_git() {
    let parent = tempdir().unwrap();
    let directory = parent.path().join("deep/data");
    assert!(!SledLog::exists(&directory));
    drop(SledLog::open(&directory).unwrap());
    assert!(SledLog::exists(&directory));
    assert_eq!(get_mode(&directory), 0o700);
    assert_eq!(fs::read(directory.join(".gitignore")).unwrap(), b"*\n");
}

#[test]
fn existing_directory_keeps_its_mode_and_files() {
    let directory = create_directory_with(&[("notes.txt".into(), vec![])].into());
    fs::set_permissions(directory.path(), fs::Permissions::from_mode(0o755)).unwrap();
    drop(SledLog::open(directory.path()).unwrap());
    assert_eq!(
        (get_mode(directory.path()), get_mode(&directory.path().join("store"))),
        (0o755, 0o700)
    );
    assert!(!directory.path().join(".gitignore").exists());
    assert!(directory.path().join("store/.gitignore").exists());

    let user_files: FileTree = [("store/shop.html".into(), vec![1])].into();
    let directory = create_directory_with(&user_files);
    std::assert_matches!(SledLog::open(directory.path()).map(drop), Err(StoreError::Io(_)));
    assert_eq!(read_file_tree(directory.path()), user_files);
}

#[test]
fn locked_error_names_the_lock_holder() {
    let directory = tempdir().unwrap();
    let _first = SledLog::open(directory.path()).unwrap();
    let Err(StoreError::Locked(message)) = SledLog::open(directory.path()) else {
        panic!("opened")
    };
    assert!(message.contains(&format!("process {} (store-", std::process::id())), "{message}");
    let salvaged = SledLog::salvage(directory.path(), &directory.path().join("new"));
    assert_eq!(salvaged, Err(StoreError::Locked(message)));
}

#[test]
fn child_process_inherits_no_file_descriptor() {
    let directory = tempdir().unwrap();
    let log = SledLog::open(directory.path()).unwrap();
    let listing = Command::new("ls").args(["-l", "/dev/fd/"]).output().unwrap().stdout;
    let listing = String::from_utf8(listing).unwrap();
    assert!(!listing.is_empty() && !listing.contains("/store/"), "{listing}");
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    drop(log);
    let reopened = SledLog::open(directory.path());
    child.wait().unwrap();
    assert_eq!(reopened.err(), None);
}

#[test]
fn newer_store_is_refused_and_not_modified() {
    let (directory, new) = (tempdir().unwrap(), tempdir().unwrap());
    drop(SledLog::open(directory.path()).unwrap());
    let format = 200u32.to_le_bytes();
    let format_file = [format, crc32fast::hash(&format).to_le_bytes()].concat();
    fs::write(directory.path().join("store/sled/format"), format_file).unwrap();
    fs::remove_file(directory.path().join("store/lock")).unwrap();
    let before = read_file_tree(directory.path());
    let Err(StoreError::TooNew(message)) = SledLog::open(directory.path()) else {
        panic!("opened")
    };
    assert!(message.contains("has format 200"), "{message}");
    assert_eq!(SledLog::salvage(directory.path(), new.path()), Err(StoreError::TooNew(message)));
    assert!(read_file_tree(directory.path()) == before);
}

#[tokio::test]
async fn open_removes_partial_files_of_a_killed_creation_or_recovery() {
    let torn = [("store/lock".into(), vec![]), ("store/creating/conf".into(), vec![b'x'; 20])];
    let directory = create_directory_with(&torn.into());
    append_and_wait(&SledLog::open(directory.path()).unwrap(), "a", 1, &generate_records(2, 9))
        .await
        .unwrap();
    fs::write(directory.path().join("store/sled/snap.00000000FFFFFFFF.generating"), b"torn")
        .unwrap();
    assert_eq!(
        read_all_records(&SledLog::open(directory.path()).unwrap(), "a").await.unwrap(),
        generate_records(2, 9)
    );
}

#[tokio::test]
async fn sled_writes_no_blob_files() {
    let directory = tempdir().unwrap();
    let log = SledLog::open(directory.path()).unwrap();
    // Deleting every other run makes full leaves merge.
    for run in ["a", "b", "c", "d", "e"] {
        append_and_wait(&log, run, 1, &generate_records(2, 400_000)).await.unwrap();
        log.save_snapshot(&run.into(), generate_bytes(1, 300_000)).await.unwrap();
    }
    for run in ["b", "d"] {
        log.delete(&run.into()).await.unwrap();
    }
    assert_eq!(fs::read_dir(directory.path().join("store/sled/blobs")).unwrap().count(), 0);
    assert_eq!(log.verify().await, Ok(StoreCounts { runs: 3, commits: 6, high_water_mark: 10 }));
}

#[tokio::test]
async fn space_of_deleted_runs_is_reused() {
    let directory = tempdir().unwrap();
    let log = SledLog::open(directory.path()).unwrap();
    for round in 0..200 {
        let run = format!("run-{round}");
        append_and_wait(&log, &run, 1, &generate_records(100, 1000)).await.unwrap();
        log.delete(&run.into()).await.unwrap();
    }
    log.close().await;
    assert!(
        get_total_size(directory.path()) < 10 << 20,
        "20 MB of deleted records left {}",
        get_total_size(directory.path())
    );
}

/// Ways to take a store away from the process that has it open, as shell commands. `backup` is an
/// earlier copy of `data`.
const REMOVALS: [&str; 5] = [
    "rm -r data",
    "mv data elsewhere",
    "rm data/store/sled/db",
    "rm -r data && mv backup data",
    "cp -R backup/. data",
];

/// Opens a store with two records, and then runs the shell command `removal`.
async fn open_and_remove(parent: &Path, removal: &str) -> SledLog {
    let run_shell = |script| {
        assert!(
            Command::new("sh").args(["-c", script]).current_dir(parent).status().unwrap().success()
        );
    };
    let log = SledLog::open(&parent.join("data")).unwrap();
    append_and_wait(&log, "a", 1, &generate_records(1, 9)).await.unwrap();
    run_shell("cp -R data backup");
    append_and_wait(&log, "a", 2, &generate_records(1, 9)).await.unwrap();
    run_shell(removal);
    log
}

#[tokio::test]
async fn removed_or_replaced_store_acknowledges_no_write() {
    for removal in REMOVALS {
        let parent = tempdir().unwrap();
        let log = open_and_remove(parent.path(), removal).await;
        let error =
            append_and_wait(&log, "a", 3, &generate_records(1, 9)).await.expect_err(removal);
        assert!(error.to_string().contains("removed or replaced"), "{removal}: {error}");
        assert_eq!(
            append_and_wait(&log, "b", 1, &generate_records(1, 9)).await,
            Err(error.clone())
        );
        assert_eq!(log.delete(&"a".into()).await, Err(error.clone()));
        assert_eq!(log.increment_token_generation().await, Err(error));
    }
}

#[tokio::test]
async fn idle_log_reports_its_removal() {
    let mut logs = Vec::new();
    for removal in REMOVALS.into_iter().chain(["rm data/store/sled/secret"]) {
        let parent = tempdir().unwrap();
        logs.push((open_and_remove(parent.path(), removal).await, parent));
    }
    for (log, _parent) in &logs {
        assert!(log.wait_for_failure().await.to_string().contains("removed or replaced"));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn new_store_opens_only_after_the_removed_one_is_closed() {
    let parent = tempdir().unwrap();
    let removed_log = open_and_remove(parent.path(), "rm -r data").await;
    let path = parent.path().join("data");
    let opening = std::thread::spawn(move || SledLog::open(&path));
    removed_log.wait_for_failure().await;
    assert!(!opening.is_finished());
    removed_log.close().await;
    assert_eq!(opening.join().unwrap().unwrap().list_runs().await, Ok(Vec::new()));
}

#[tokio::test]
async fn token_generation_survives_reopening_and_is_never_reset_by_corruption() {
    let directory = tempdir().unwrap();
    for generation in 0..3 {
        let log = SledLog::open(directory.path()).unwrap();
        assert_eq!(log.get_token_generation().await, Ok(generation));
        assert_eq!(log.increment_token_generation().await, Ok(generation + 1));
        assert_eq!(log.get_token_generation().await, Ok(generation + 1));
    }
    for contents in [&[][..], &[1; 12]] {
        fs::write(directory.path().join("store/sled/token-generation"), contents).unwrap();
        assert_matches!(SledLog::open(directory.path()).err(), Some(StoreError::Damaged(_)));
    }
}

#[tokio::test]
async fn store_format_is_the_highest_version_among_its_records() {
    let (directory, copy) = (tempdir().unwrap(), tempdir().unwrap());
    let read_format = |directory: &Path| fs::read(directory.join("store/sled/format")).unwrap()[0];
    for (seq, version, expected) in
        [(1, 1, 1), (2, record::VERSION, record::VERSION), (3, 1, record::VERSION)]
    {
        let log = SledLog::open(directory.path()).unwrap();
        append_and_wait(&log, "a", seq, &[vec![version; 9]]).await.unwrap();
        assert_eq!(read_format(directory.path()), expected);
    }
    SledLog::salvage(directory.path(), copy.path()).unwrap();
    assert_eq!(read_format(copy.path()), record::VERSION);
}

#[tokio::test]
async fn salvage_that_meets_a_newer_record_fails_and_creates_no_store() {
    let (directory, copy) = (tempdir().unwrap(), tempdir().unwrap());
    let body = [200; 40];
    let newer_record = [&body[..], &crc32fast::hash(&body).to_le_bytes()].concat();
    let log = SledLog::open(directory.path()).unwrap();
    append_and_wait(&log, "a", 1, &[newer_record]).await.unwrap();
    append_and_wait(&log, "b", 1, &generate_records(2, 9)).await.unwrap();
    log.close().await;
    assert_matches!(SledLog::salvage(directory.path(), copy.path()), Err(StoreError::TooNew(_)));
    assert!(!SledLog::exists(copy.path()));
}
