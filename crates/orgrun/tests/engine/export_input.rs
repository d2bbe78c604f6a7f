//! Bounds on the input that the export readers consume.

use std::io::{Read, repeat};

use futures_util::TryStreamExt;
use orgrun::TaskSpec;
use orgrun::replay::Export;

use crate::support::*;

async fn create_export(task_count: usize) -> String {
    let (engine, ..) = start_virtual_engine().await;
    let run = launch_team(&engine).await;
    let tasks = (0..task_count).map(|index| TaskSpec {
        description: "\u{e9}\"".repeat(15_000).into(),
        ..TaskSpec::new(format!("t{index}"), "Task")
    });
    run.import(tasks).await.unwrap();
    run.history().export().await.unwrap().try_collect().await.unwrap()
}

#[tokio::test]
async fn invalid_input_is_rejected_before_it_is_buffered() {
    const INPUT_BYTES: u64 = 64 << 20;
    let export = create_export(1).await;
    let header = export.split_inclusive('\n').next().unwrap();
    for prefix in ["", "{\"format\":\"", header, &export] {
        for byte in [0, b'x', b' ', b'\n'] {
            for is_buffered in [false, true] {
                let mut filler = repeat(byte).take(INPUT_BYTES);
                let source = prefix.as_bytes().chain(&mut filler);
                let result = match is_buffered {
                    true => Export::buffer(source).and_then(|bytes| Export::read(&*bytes)),
                    false => Export::read(source),
                };
                assert!(result.is_err(), "{prefix:.40} followed by byte {byte}");
                let consumed = INPUT_BYTES - filler.limit();
                assert!(consumed < 3 << 20, "{prefix:.40}: read {consumed} of byte {byte}");
            }
        }
    }
}

#[tokio::test]
async fn buffering_preserves_long_lines_and_line_numbers() {
    let export = create_export(80).await;
    assert!(export.lines().any(|line| line.len() > 4 << 20));
    assert_eq!(Export::buffer(export.as_bytes()).unwrap(), export.as_bytes());
    assert_eq!(Export::read(export.as_bytes()).unwrap().commits().len(), 3);

    let damaged = create_export(1).await.replace('\n', "\n\n").replace("\"end\"", "end");
    let buffered = Export::buffer(damaged.as_bytes()).unwrap();
    assert_eq!(Export::read(&*buffered).err().map(|error| error.line), Some(9));
}
