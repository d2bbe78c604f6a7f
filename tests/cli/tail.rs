//! `orgrun tail`, with command agents.
#![cfg(target_os = "linux")]

use crate::harness::{TestDirectory, wait_until};

/// Writes a team in which ada runs `ada_script` on task a, and bob runs `bob_script` on task b.
fn write_team(ada_script: &str, bob_script: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    let mut team = String::from("name = 'test'\n");
    for (member, task, script) in [("ada", "a", ada_script), ("bob", "b", bob_script)] {
        directory.write(&format!("{member}.sh"), script);
        team += &format!(
            "[[member]]\nid = '{member}'\ncommand = ['sh', '{member}.sh']\n\
             [[task]]\nid = '{task}'\nsubject = 'Work'\nowner = '{member}'\n"
        );
    }
    directory.write("team.toml", team);
    directory
}

#[test]
fn tail_filters_escapes_and_redacts_and_delete_removes_the_transcript() {
    let directory = write_team(r"printf 'one\033[2J %s\n' $ORGRUN_TOKEN", "echo two >&2");
    directory.expect_success("orgrun run team.toml");
    let read_tail = |options: &str| directory.expect_success(&format!("orgrun tail {options}"));
    let first = read_tail("--task a");
    assert!(first.starts_with("== ada on a (turn-"), "{first}");
    assert!(first.ends_with("one\\u{1b}[2J [masked]\n") && !first.contains("two"), "{first}");
    assert!(read_tail("--member bob").ends_with("   two\n"));
    assert_eq!(
        (read_tail("--json").lines().count(), read_tail("--json -n 1").lines().count()),
        (2, 1)
    );
    assert!(directory.expect_exit(2, "orgrun tail --member eve").stderr.contains("ada, bob"));

    directory.expect_success("orgrun archive test && orgrun delete test");
    assert!(!directory.path(".orgrun/orgrun-turns/transcripts/test").exists());
}

#[test]
fn follow_prints_live_output_and_continues_under_the_next_host() {
    let directory = write_team("touch started; echo during $ORGRUN_TURN; sleep 600", "true");
    let host = directory.spawn("orgrun run team.toml");
    wait_until("the first turn", || directory.path("started").exists());
    let mut tail = directory.spawn("orgrun tail --follow --member ada");
    let first_line = tail.wait_for_line("during");
    drop(host);
    let _host = directory.spawn("orgrun run team.toml");
    assert_ne!(tail.wait_for_line("during"), first_line);
}

#[test]
fn gigabyte_of_lines_with_a_stalled_follower_grows_no_memory_and_blocks_no_turn() {
    let flood = r#"touch started; until [ -e following ]; do sleep 0.05; done
        awk '/VmHWM/ { print $2 }' /proc/$PPID/status >>peaks
        yes "$(printf %099d 0)" | head -c 500000000; touch flooding
        until [ -e bob_finished ]; do sleep 0.05; done
        yes "$(printf %099d 0)" | head -c 500000000
        awk '/VmHWM/ { print $2 }' /proc/$PPID/status >>peaks"#;
    let other = r#"echo ready; until [ -e flooding ]; do sleep 0.05; done
        orgrun call task_note '{"text": "not blocked"}' && touch bob_finished"#;
    let directory = write_team(flood, other);
    let host = directory.spawn("orgrun run team.toml");
    wait_until("the first turn", || directory.path("started").exists());
    // Nothing reads its output after this line.
    let mut tail = directory.spawn("orgrun tail --follow");
    tail.wait_for_line("ready");
    directory.write("following", "");
    assert_eq!(host.wait_for_exit().0, Some(0));

    let peaks: Vec<u64> = directory.read("peaks").lines().map(|kib| kib.parse().unwrap()).collect();
    println!("the host's peak memory before and after, in KiB: {peaks:?}");
    assert!(peaks[1] < peaks[0] + 20_000, "{peaks:?}");
    assert!(directory.expect_success("orgrun tail --all").contains("! output omitted"));
    let stored = directory.expect_success("cat .orgrun/orgrun-turns/transcripts/*/*/* | wc -c");
    assert!(stored.trim().parse::<u64>().unwrap() < 16 << 20, "{stored}");
}
