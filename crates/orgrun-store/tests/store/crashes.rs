//! Kills, power failures and full disks lose no acknowledged append, and leave no partial one.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use orgrun_core::Seq;
use orgrun_store::{Log, SledLog, StoreError};
use tempfile::tempdir;

use crate::fixtures::*;

/// The last acknowledged sequence number, by run name.
type Acknowledged = BTreeMap<String, Seq>;

/// Returns a record that starts with `end`, the last sequence number of its append.
fn create_record(seq: Seq, end: Seq, length: usize) -> Vec<u8> {
    [&end.to_le_bytes()[..], &generate_bytes(seq, length)].concat()
}

/// Appends, snapshots and deletes until an operation fails. Calls `report` for each acknowledgement.
async fn run_workload(
    directory: &Path,
    seed: u64,
    mut report: impl FnMut(&str, Seq),
) -> Result<(), StoreError> {
    let (log, mut rng) = (SledLog::open(directory)?, Rng(seed));
    loop {
        let (mut appends, first) = (Vec::new(), rng.next_below(8));
        for run in (first..=first + rng.next_below(2) * 3).map(|number| format!("run-{number}")) {
            let (run, count, length) = match rng.next_below(200) {
                0..=2 => ("temporary".into(), 500, 3000),
                3..=6 => (run, 1, 30_000),
                _ => (run, 1 + rng.next_below(2) as Seq, 300),
            };
            let last = log.get_run(&run.as_str().into()).await?.map_or(0, |entry| entry.seq);
            let end = last + count;
            let records = (last + 1..=end).map(|seq| create_record(seq, end, length)).collect();
            appends.push((run, last + 1, end, records));
        }
        appends.sort();
        appends.dedup_by(|a, b| a.0 == b.0);
        let queue_append = |(run, seq, end, records): (String, _, _, _)| {
            (queue_append(&log, &run, seq, records, WORKING), run, end)
        };
        for (receiver, run, end) in appends.into_iter().map(queue_append).collect::<Vec<_>>() {
            receiver.await.unwrap()?;
            report(&run, end);
        }
        match rng.next_below(30) {
            0 => {
                log.save_snapshot(&"run-3".into(), generate_bytes(seed, rng.next_below(300_000)))
                    .await?
            }
            1 => {
                report("temporary", 0);
                log.delete(&"temporary".into()).await?;
            }
            _ => {}
        }
    }
}

async fn assert_nothing_lost(directory: &Path, acknowledged: &Acknowledged) {
    let recovered = read_all_runs(&SledLog::open(directory).unwrap()).await.unwrap();
    for (run, &seq) in acknowledged {
        assert!(recovered.get(run).map_or(0, Vec::len) as Seq >= seq, "{run} lost records");
    }
    for (run, records) in recovered {
        assert_eq!(records[records.len() - 1][..8], (records.len() as Seq).to_le_bytes(), "{run}");
        for (record, seq) in records.iter().zip(1..) {
            assert!(record[8..] == generate_bytes(seq, record.len() - 8), "record {seq} of {run}");
        }
    }
}

#[tokio::test]
#[ignore = "this is the process that the other tests kill"]
async fn writer_process() {
    let get_variable = |name| std::env::var(name).expect("only the other tests start this one");
    let (directory, seed) =
        (get_variable("WRITER_DIRECTORY"), get_variable("WRITER_SEED").parse().unwrap());
    let report = |run: &str, seq| {
        std::io::stdout().write_all(format!("\n@{run} {seq}\n").as_bytes()).unwrap();
    };
    report("none", 0);
    run_workload(directory.as_ref(), seed, report).await.unwrap();
}

/// Starts a writer process and kills it: usually during its appends, sometimes while it opens.
fn start_and_kill_writer(directory: &Path, rng: &mut Rng, acknowledged: &mut Acknowledged) {
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "crashes::writer_process", "--ignored", "--nocapture"])
        .env("WRITER_DIRECTORY", directory)
        .env("WRITER_SEED", rng.next_below(1 << 30).to_string())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut reported = BufReader::new(child.stdout.take().unwrap()).lines().filter_map(|line| {
        let line = line.unwrap();
        let (run, seq) = line.strip_prefix('@')?.split_once(' ')?;
        Some((run.to_string(), seq.parse().unwrap()))
    });
    acknowledged.extend(reported.by_ref().take(1 + rng.next_below(3).min(1) * rng.next_below(150)));
    // The sleep randomizes the time of the kill. No assertion depends on its length.
    std::thread::sleep(Duration::from_micros(rng.next_below(50_000) as u64));
    child.kill().unwrap();
    acknowledged.extend(reported);
    assert_eq!(child.wait().unwrap().code(), None, "the writer failed before it was killed");
}

#[tokio::test]
async fn killed_writer_loses_no_acknowledged_record() {
    let mut rng = Rng(3);
    for _ in 0..get_round_count(10).div_ceil(10) {
        let (directory, mut acknowledged) = (tempdir().unwrap(), Acknowledged::new());
        for round in 0..10 {
            start_and_kill_writer(directory.path(), &mut rng, &mut acknowledged);
            // Checking recovers the store, so leave some recoveries for the next kill.
            if round % 3 == 0 {
                assert_nothing_lost(directory.path(), &acknowledged).await;
            }
        }
    }
}

fn run_command(program: &str, options: &[&str], paths: &[&dyn AsRef<OsStr>]) {
    let status = Command::new(program).args(options).args(paths).status().unwrap();
    assert!(status.success(), "{program} failed");
}

/// An ext4 file system in a file, mounted until this is dropped.
struct MountedImage(PathBuf);

impl MountedImage {
    fn format(image: &Path, bytes: u64) {
        File::create(image).unwrap().set_len(bytes).unwrap();
        run_command("mkfs.ext4", &["-q", "-m0", "-b4096"], &[&image]);
    }

    fn mount(image: &Path) -> Self {
        let directory = image.with_extension("mounted");
        fs::create_dir_all(&directory).unwrap();
        run_command("mount", &["-o", "loop"], &[&image, &directory]);
        Self(directory)
    }
}

impl Drop for MountedImage {
    fn drop(&mut self) {
        run_command("umount", &["--lazy"], &[&self.0]);
    }
}

/// A copy of a mounted image lacks the writes that are only in the page cache, as after a power
/// failure.
#[tokio::test]
#[ignore = "needs root, to mount file systems of its own"]
async fn root_power_failures_lose_nothing() {
    let (scratch, mut rng) = (tempdir().unwrap(), Rng(5));
    let create_image = |round: usize| scratch.path().join(format!("{round}.img"));
    let mut acknowledged = Acknowledged::new();
    for round in 0..get_round_count(50) {
        if round % 10 == 0 {
            MountedImage::format(&create_image(round), 200 << 20);
            acknowledged.clear();
        }
        let disk = MountedImage::mount(&create_image(round));
        start_and_kill_writer(&disk.0.join("data"), &mut rng, &mut acknowledged);
        run_command("cp", &[], &[&create_image(round), &create_image(round + 1)]);
        // The next writer recovers one copy, and the check another.
        let check_image = scratch.path().join(format!("{round}-check.img"));
        run_command("cp", &[], &[&create_image(round + 1), &check_image]);
        assert_nothing_lost(&MountedImage::mount(&check_image).0.join("data"), &acknowledged).await;
        [create_image(round), check_image].iter().for_each(|used| fs::remove_file(used).unwrap());
    }
}

#[tokio::test]
#[ignore = "needs root, to mount a file system of its own"]
async fn root_a_full_disk_is_a_clear_error_and_loses_nothing() {
    let (scratch, mut rng) = (tempdir().unwrap(), Rng(9));
    let image = scratch.path().join("small.img");
    MountedImage::format(&image, 40 << 20);
    let disk = MountedImage::mount(&image);
    for round in 0..get_round_count(20) {
        let (directory, filler) = (disk.0.join("data"), disk.0.join("filler"));
        let mut acknowledged = Acknowledged::new();
        let mut file = File::create(&filler).unwrap();
        while file.write_all(&[1; 64 << 10]).is_ok() {}
        let free_bytes = rng.next_below([40 << 10, 1 << 20, 8 << 20][round % 3]) as u64;
        file.set_len(file.metadata().unwrap().len() - free_bytes).unwrap();
        file.sync_all().unwrap();
        // The second attempt finds the disk still full.
        for _ in 0..2 {
            let report = |run: &str, seq| acknowledged.extend([(run.into(), seq)]);
            let error = run_workload(&directory, rng.0, report).await.unwrap_err();
            assert!(
                matches!(&error, StoreError::Io(message) if message.contains("is full")),
                "{error}"
            );
        }
        file.set_len(0).and_then(|()| file.sync_all()).unwrap();
        assert_nothing_lost(&directory, &acknowledged).await;
        append_and_wait(&SledLog::open(&directory).unwrap(), "later", 1, &generate_records(1, 9))
            .await
            .unwrap();
        fs::remove_dir_all(directory).unwrap();
    }
}
