//! Sends SIGKILL to a host that merges. `ORGRUN_ROUNDS` sets the number of random kills.

use std::time::Duration;

use rustix::process::Signal;

use super::*;
use crate::harness::get_round_count;

const TASK_COUNT: usize = 16;

#[test]
fn a_crash_between_a_submission_and_its_merge_strands_no_work() {
    let project = Project::new("");
    let check = project
        .create_check(r#"[ -e a ] && mkdir "$ROOT/killed" || exit 0; kill -9 $(cat "$ROOT/host")"#);
    project.write_team(1, "a", &check, "touch a");
    assert_eq!(project.spawn_host().wait_for_exit().0, None);
    assert_eq!(join_task_fields(&project.get_view(), "/status"), "submitted");

    assert_eq!(project.run_team(0)["turns_started"], 1);
    assert_eq!(project.list_merged_tasks(), ["a"]);
}

#[test]
fn a_crash_after_the_target_moved_does_not_merge_again() {
    let project = Project::new("");
    // This git kills the host after the fast-forward, before the host can log it.
    project.expect_success(
        r#"printf '#!/bin/sh\n%s "$@"; status=$?\ncase "$*" in *--ff-only*) kill -9 $PPID;; esac; exit $status\n' \
            "$(command -v git)" > ../draft; cp ../draft ../.bin/git; chmod +x ../.bin/git"#,
    );
    project.write_team(1, "a", "branch = 'main'", "echo a >> shared.txt");
    assert_eq!(project.spawn_host().wait_for_exit().0, None);
    assert_eq!(join_task_fields(&project.get_view(), "/status"), "submitted");
    let commit = project.expect_success("git rev-parse HEAD; git commit -q --allow-empty -m Later");

    assert_eq!(join_task_fields(&project.run_team(0), "/merge_commit"), commit.trim());
    assert_eq!(
        project.expect_success("git log --format=%s; cat shared.txt"),
        "Later\nDo a\nStart\nstart\na\n"
    );
}

#[test]
fn random_kills_leave_each_task_merged_once_and_the_users_checkout_unchanged() {
    let (mut random, mut remaining_kills) = (fastrand::Rng::with_seed(15), get_round_count(8));
    while remaining_kills > 0 {
        let project = create_project();
        let user_state = project.fingerprint_user_state();
        loop {
            let mut host = project.spawn_host();
            if remaining_kills > 0 {
                // Waiting for a line first moves some of the kills past the start on a slow machine.
                for _ in 0..random.usize(..4) {
                    std::io::BufRead::read_line(&mut host.stdout, &mut String::new()).unwrap();
                }
                std::thread::sleep(Duration::from_micros(random.u64(..250_000)));
                host.send_signal(Signal::KILL);
            }
            match host.wait_for_exit() {
                (None, _) => remaining_kills -= 1,
                (Some(0), _) => break,
                (status, output) => panic!("{status:?}\n{output}\n{}", project.0.read("stderr")),
            }
        }
        assert_merged_once(&project);
        assert_eq!(project.expect_exit(0, "git fsck --strict --no-dangling 2>&1").stdout, "");
        assert_eq!(project.fingerprint_user_state(), user_state);
    }
}

/// Every fourth task edits the same line, and every fifth fails the check on its first attempt.
fn create_project() -> Project {
    let project = Project::new("");
    let format_task = |index: usize| {
        index.checked_sub(6).map_or(index.to_string(), |other| format!("{index}<{other}"))
    };
    let tasks: Vec<_> = (0..TASK_COUNT).map(format_task).collect();
    let agent = r#"set -e; task=$ORGRUN_TASK
        [ $task -lt 6 ] || [ -e $((task - 6)).done ]
        echo attempt >> $task.attempts; echo "$task $(wc -l < $task.attempts)" >> "$ROOT/progress"
        if [ $((task % 4)) = 0 ]; then
            { grep -x '[0-9]*' shared.txt || true; echo $task; } | sort -nu > "$ROOT/shared-$task"
            mv "$ROOT/shared-$task" shared.txt
        fi
        if [ $((task % 5)) = 0 ] && [ $ATTEMPT = 1 ]; then touch $task.broken; else rm -f $task.broken; fi
        touch $task.done"#;
    project.write_team(4, &tasks.join(" "), &project.create_check("! ls *.broken"), agent);
    project.make_dirty();
    project
}

fn assert_merged_once(project: &Project) {
    let mut merged: Vec<usize> =
        project.list_merged_tasks().iter().map(|id| id.parse().unwrap()).collect();
    merged.sort_unstable();
    assert_eq!(merged, Vec::from_iter(0..TASK_COUNT));
    assert_eq!(project.read_target_file("shared.txt"), "0\n4\n8\n12\n");
    let files = project.list_target_files();
    assert_eq!((files.matches(".done").count(), files.matches(".broken").count()), (TASK_COUNT, 0));

    let (history, view) = (project.expect_success("git rev-list orgrun/app"), project.get_view());
    assert!(
        join_task_fields(&view, "/merge_commit").split(' ').all(|commit| history.contains(commit))
    );
    let (checked_trees, positions) =
        (project.0.read("checks"), project.expect_success("git reflog --format=%T orgrun/app"));
    assert!(positions.lines().all(|tree| checked_trees.contains(tree)));
    // No attempt lost the line of an earlier one, so each reported a higher count.
    let progress = project.0.read("progress");
    let distinct_reports: std::collections::HashSet<_> = progress.lines().collect();
    assert_eq!(distinct_reports.len(), progress.lines().count(), "{progress}");
}
