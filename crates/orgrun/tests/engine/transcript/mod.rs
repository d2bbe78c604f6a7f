//! Runs each file in `tests/transcripts` against the real actors, in virtual time.
//!
//! A line that begins with `>` is a command, and the indented lines under it are its output: the
//! reply, then each new log entry. `UPDATE_TRANSCRIPTS=1` regenerates the output. `interpreter.rs`
//! implements the commands.

mod agents;
mod interpreter;
mod why;

use std::path::Path;

async fn run_transcript(script: &str) -> String {
    let (mut interpreter, mut transcript) = (None::<interpreter::Interpreter>, String::new());
    for line in script.lines().filter(|line| !line.starts_with("  ")) {
        transcript += &format!("{line}\n");
        let Some(command) = line.strip_prefix("> ") else { continue };
        if let Some(team) = command.strip_prefix("team ") {
            interpreter = Some(interpreter::Interpreter::launch(team).await);
            continue;
        }
        let output = interpreter
            .as_mut()
            .expect("the first command must be `team`")
            .run_command(command)
            .await;
        transcript.extend(
            output.lines().map(|line| {
                format!("  {}\n", line.replace("2027-01-01T", "").replace(".000Z", ""))
            }),
        );
    }
    transcript
}

#[test]
fn transcripts_match_recorded_output() {
    let mut mismatches = Vec::new();
    for file in
        std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/transcripts")).unwrap()
    {
        let path = file.unwrap().path();
        let recorded = std::fs::read_to_string(&path).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let replayed = runtime.block_on(run_transcript(&recorded));
        if std::env::var_os("UPDATE_TRANSCRIPTS").is_some() {
            std::fs::write(&path, replayed).unwrap();
        } else if replayed != recorded {
            let line = recorded
                .lines()
                .zip(replayed.lines())
                .take_while(|(expected, actual)| expected == actual)
                .count();
            mismatches.push(format!(
                "{}:{}: now {:?}",
                path.display(),
                line + 1,
                replayed.lines().nth(line)
            ));
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}
