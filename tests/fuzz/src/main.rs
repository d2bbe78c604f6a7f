//! One binary for the three fuzz targets. `ORGRUN_FUZZ` selects the target.

#![no_main]

use std::sync::LazyLock;

use orgrun::replay::Export;
use orgrun::store::record;
use orgrun::{LogEntry, State};
use orgrun_plan::{Plan, PlanOptions, TeamFile};

const EXPORT: &[u8] = include_bytes!("../../fixtures/format-1/export.jsonl");

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("ORGRUN_FUZZ").as_deref() {
        Ok("record") => decode_record,
        Ok("restore") => |bytes| drop(Export::read(bytes)),
        Ok("plan") => import_plan,
        _ => panic!("set ORGRUN_FUZZ to record, restore or plan"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

/// The state of a run with unfinished work, to which decoded log entries are applied.
static INITIAL_STATE: LazyLock<State> = LazyLock::new(|| {
    let mut state = State::default();
    let export = Export::read(EXPORT).expect("the fixture is valid");
    export.commits().iter().take(12).for_each(|entry| state.apply(entry));
    state
});

/// Also decodes `bytes` with a valid checksum appended, because random input almost never has one.
fn decode_record(bytes: &[u8]) {
    drop(record::decode_record(bytes));
    let Ok(decoded) =
        record::decode_record(&[bytes, &crc32fast::hash(bytes).to_le_bytes()].concat())
    else {
        return;
    };
    let mut state = INITIAL_STATE.clone();
    if state.apply_checked(&LogEntry { seq: state.seq() + 1, ..decoded.log_entry }).is_ok() {
        drop((state.view(), state.why(None, state.updated_at())));
    }
}

fn import_plan(bytes: &[u8]) {
    for include_all in [false, true] {
        match Plan::parse("plan", bytes, &PlanOptions { tag: None, include_all }) {
            Ok(plan) => {
                plan.tasks.iter().for_each(|task| task.check().expect("an imported task is valid"))
            }
            Err(error) => drop(error.to_string()),
        }
    }
    drop(TeamFile::from_request(bytes));
}
