//! Simulates a power failure during one append: each block that the append wrote reaches the disk
//! or doesn't, independently of the others. The workload makes sled reuse its segments.

use std::fs;
use std::path::Path;

use orgrun_core::Seq;
use orgrun_store::{Log, SledLog};
use tempfile::tempdir;

use crate::fixtures::*;

const SEGMENT_BYTES: usize = 512 << 10;
const SEGMENT_HEADER_BYTES: usize = 20;
const BLOCK_BYTES: usize = 4096;

/// Returns the offsets of the segments that have a header in `before` and another one in `after`.
fn find_reused_segments(before: &[u8], after: &[u8]) -> Vec<usize> {
    let is_reused = |&offset: &usize| {
        let [old, new] = [before, after].map(|file| &file[offset..][..SEGMENT_HEADER_BYTES]);
        old != new && old != [0; SEGMENT_HEADER_BYTES]
    };
    (0..before.len().min(after.len())).step_by(SEGMENT_BYTES).filter(is_reused).collect()
}

/// Returns `before` with each block of `after` for whose offset `is_persisted` returns `true`.
fn merge_blocks(
    before: &[u8],
    after: &[u8],
    mut is_persisted: impl FnMut(usize) -> bool,
) -> Vec<u8> {
    let mut merged = before.to_vec();
    merged.resize(before.len().max(after.len()), 0);
    for (offset, block) in (0..).step_by(BLOCK_BYTES).zip(after.chunks(BLOCK_BYTES)) {
        if is_persisted(offset) {
            merged[offset..][..block.len()].copy_from_slice(block);
        }
    }
    merged
}

/// Asserts that the store in `files` opens twice, each time with one of the `allowed` contents.
async fn assert_recovers(files: &FileTree, allowed: [&RunRecords; 2], context: &str) {
    let directory = create_directory_with(files);
    for _ in 0..2 {
        let log = SledLog::open(directory.path()).expect(context);
        assert!(allowed.contains(&&read_all_runs(&log).await.expect(context)), "{context}");
    }
}

#[tokio::test]
async fn partial_write_into_a_reused_segment_loses_nothing() {
    let (mut rng, mut remaining_reuses) = (Rng(11), get_round_count(4));
    for _ in 0..get_round_count(4) {
        let directory = tempdir().unwrap();
        let (log, mut model) = (SledLog::open(directory.path()).unwrap(), RunRecords::new());
        for step in 0..150 {
            let run = format!("run-{}", rng.next_below(4));
            if rng.next_below(4) == 0 {
                log.delete(&run.as_str().into()).await.unwrap();
                model.remove(&run);
            }
            let (mut files, acknowledged) = (read_file_tree(directory.path()), model.clone());
            let record = generate_bytes(rng.0, [3000, 40_000, 150_000][rng.next_below(3)]);
            let run_records = model.entry(run.clone()).or_default();
            run_records.push(record.clone());
            append_and_wait(&log, &run, run_records.len() as Seq, &[record]).await.unwrap();

            let before = files.remove(Path::new(DATABASE_FILE)).unwrap();
            let after = fs::read(directory.path().join(DATABASE_FILE)).unwrap();
            let reused = find_reused_segments(&before, &after);
            if reused.is_empty() {
                continue;
            }
            let images = [
                merge_blocks(&before, &after, |offset| !reused.contains(&offset)),
                merge_blocks(&before, &after, |offset| reused.contains(&offset)),
                merge_blocks(&before, &after, |_| rng.next_below(2) == 0),
                merge_blocks(&before, &after, |_| rng.next_below(20) == 0),
            ];
            for (index, image) in images.into_iter().enumerate() {
                files.insert(DATABASE_FILE.into(), image);
                let context = format!("step {step}, image {index}, reused segments {reused:?}");
                assert_recovers(&files, [&acknowledged, &model], &context).await;
            }
            remaining_reuses -= 1;
            if remaining_reuses == 0 {
                return;
            }
        }
    }
    panic!("the workload reused {remaining_reuses} segments too few");
}
