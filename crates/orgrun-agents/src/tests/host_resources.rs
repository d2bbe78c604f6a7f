//! Deleted or unwritable scratch files cost an agent neither its result nor a retry.

use std::fs::{File, TryLockError};
use std::path::Path;

use orgrun::TurnId;

use super::*;
use crate::get_output_path;

const DELETE_SCRATCH: &str = r#"until rm -rf "$ORGRUN_DATA/orgrun-turns"; do :; done"#;

#[tokio::test]
async fn result_file_survives_deletion_of_the_scratch_directory() {
    let write_result = r#"echo '{"output": "kept"}' >"$ORGRUN_RESULT""#;
    for script in
        [format!("{write_result}; {DELETE_SCRATCH}"), format!("{DELETE_SCRATCH}; {write_result}")]
    {
        let directory = TestDirectory::new();
        let end = directory.run_script_turn(&format!("echo $ORGRUN_RESULT >path; {script}")).await;
        assert_eq!(end, TurnEnd::completed("kept"), "{script}");
        assert!(!Path::new(&directory.read("path")).parent().unwrap().exists());
    }
}

#[tokio::test]
async fn deleted_scratch_directory_is_recreated_and_locked_for_the_next_turn() {
    let script = format!(r#"[ $ORGRUN_TASK = b ] || {DELETE_SCRATCH}; echo $ORGRUN_TASK"#);
    let team = format!("{}{TASK}{}", format_member("ada", &script), TASK.replace("'a'", "'b'"));
    let directory = TestDirectory::new();
    let mut host = directory.launch(&team).await;
    assert_eq!(host.wait_for_turn_end().await, TurnEnd::completed("a"));
    assert_eq!(host.wait_for_turn_end().await, TurnEnd::completed("b"));

    assert_eq!(directory.read("data/orgrun-turns/.gitignore"), "*\n");
    let lock_file = File::open(directory.path("data/orgrun-turns/running.lock")).unwrap();
    std::assert_matches!(lock_file.try_lock(), Err(TryLockError::WouldBlock));
}

#[tokio::test]
async fn deleted_files_of_a_running_turn_are_recreated() {
    let script = format!(
        r#"cp "$ORGRUN_INPUT" input; rmdir "${{ORGRUN_RESULT%/*}}"; {DELETE_SCRATCH}
        until cmp -s input "$ORGRUN_INPUT"; do sleep 0.05; done
        echo later; echo '{{"output": "kept"}}' >"$ORGRUN_RESULT""#
    );
    let directory = TestDirectory::new();
    assert_eq!(directory.run_script_turn(&script).await, TurnEnd::completed("kept"));
    let path = get_output_path(&directory.path("data"), &"test".into(), TurnId(1));
    assert_eq!(std::fs::read_to_string(path).unwrap(), "[earlier output deleted]\nlater\n");
}

#[tokio::test]
async fn turn_is_abandoned_without_a_failure_while_its_files_cannot_be_written() {
    let directory = TestDirectory::new();
    directory.run_shell("mkdir -p data/orgrun-turns; touch data/orgrun-turns/output");
    let team =
        format!("[policy]\nturn_timeout = '4s'\n{}{TASK}", format_member("ada", "echo done"));
    let mut host = directory.launch(&team).await;
    assert_failed(&host.wait_for_turn_end().await, "abandoned");
    assert_eq!(host.run.summary().await.unwrap().members[0].failures, 0);

    // After a failure, the default backoff would delay the next turn beyond the test's timeout.
    directory.run_shell("rm data/orgrun-turns/output");
    while host.wait_for_turn_end().await != TurnEnd::completed("done") {}
}
