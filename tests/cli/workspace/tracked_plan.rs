//! A plan that git tracks, which each task's commit updates.

use std::time::Duration;

use rustix::process::Signal;

use super::*;
use crate::harness::get_round_count;

const PLAN_PATH: &str = "specs/001/tasks.md";
const FEATURE: &str = "\
# Tasks: Orders

## Phase 1: Setup

- [x] T001 Create the project
- [ ] T002 Review the conventions

## Phase 2: User Story 1

- [ ] T003 [P] [US1] Model an order
- [ ] T004 [P] [US1] Model a menu
- [ ] T005 [P] [US1] Model a table
- [ ] T006 [US1] Serve orders (depends on T003)
  - [ ] T007 Validate them
";

/// Creates a repository with `FEATURE`, and a team of three that runs `agent_script`.
fn create_project(agent_script: &str) -> Project {
    let project =
        Project::new(&format!("mkdir -p specs/001; printf %s '{FEATURE}' > {PLAN_PATH};"));
    project.write_team(3, "", "", agent_script);
    let keys = format!(
        "plan = '{PLAN_PATH}'\nwrite_back = true\non_task_completed = ['sh', '-c', 'echo $ORGRUN_PLAN_ID $ORGRUN_COMMIT >> ../completed']\n"
    );
    project.0.write("repository/team.toml", keys + &project.0.read("repository/team.toml"));
    project
}

#[test]
fn a_spec_kit_feature_reaches_the_target_with_every_box_ticked_through_kills() {
    let (mut random, mut remaining_kills) = (fastrand::Rng::with_seed(18), get_round_count(6));
    // T002 changes nothing. The others tick every box, and add a task.
    let project = create_project(&format!(
        "[ $ORGRUN_TASK = T002 ] && exit 0; touch $ORGRUN_TASK
        sed 's/\\[ \\]/[x]/' {PLAN_PATH} > edited; mv edited {PLAN_PATH}
        echo \"- [ ] T099 From $ORGRUN_TASK\" >> {PLAN_PATH}"
    ));
    loop {
        let mut host = project.spawn_host();
        if remaining_kills > 0 {
            for _ in 0..random.usize(1..3) {
                std::io::BufRead::read_line(&mut host.stdout, &mut String::new()).unwrap();
            }
            std::thread::sleep(Duration::from_micros(random.u64(..150_000)));
            host.send_signal(Signal::KILL);
        }
        match host.wait_for_exit() {
            (None, _) => remaining_kills -= 1,
            (Some(0), _) => break,
            (status, output) => panic!("{status:?}\n{output}\n{}", project.0.read("stderr")),
        }
    }

    assert_eq!(project.read_target_file(PLAN_PATH), FEATURE.replace("[ ]", "[x]"));
    assert_eq!(project.0.read(&format!("repository/{PLAN_PATH}")), FEATURE);
    let merged_tasks = project.list_merged_tasks();
    assert_eq!((merged_tasks.len(), &merged_tasks[4..]), (6, &["T007".into(), "T006".into()][..]));
    for task in project.get_view()["tasks"].as_array().unwrap() {
        let [id, commit] = ["id", "merge_commit"].map(|key| task[key].as_str().unwrap());
        let diff = project.expect_success(&format!("git show --format= {commit} -- {PLAN_PATH}"));
        let added_lines = Vec::from_iter(diff.lines().filter(|line| line.starts_with('+')).skip(1));
        assert!(added_lines.len() == 1 && added_lines[0].contains(&format!("[x] {id}")), "{diff}");
        assert_contains(project.0.read("completed"), &format!("{id} {commit}\n"));
    }

    project.expect_success(&format!("git merge -q {TARGET}"));
    assert_contains(project.expect_success("orgrun plan team.toml"), "0 tasks");
    let turn_count = project.count_lines("turns");
    project.run_team(0);
    assert_eq!(project.count_lines("turns"), turn_count);
}

#[test]
fn a_task_that_the_user_ticks_in_their_checkout_is_skipped() {
    let project = create_project(&format!(
        "touch $ORGRUN_TASK; [ $ORGRUN_TASK != T002 ] || cp \"$ROOT/ticked\" \"$ROOT/repository/{PLAN_PATH}\""
    ));
    project.0.write("ticked", FEATURE.replace("[ ] T004", "[x] T004"));
    project.run_team(0);
    assert_eq!(
        project.list_target_files(),
        format!("T002 T003 T005 T006 T007 shared.txt {PLAN_PATH}")
    );
}

#[test]
fn a_backlog_task_gets_its_status_in_its_commit() {
    let task = "---\\nid: task-1\\ntitle: One\\nstatus: To Do\\n---\\n";
    let project = Project::new(&format!(
        "mkdir -p backlog/tasks; printf -- '{task}' > backlog/tasks/one.md;"
    ));
    project.write_team(1, "", "", "true");
    project.expect_success("timeout 120 orgrun run team.toml --plan backlog");
    assert_contains(project.read_target_file("backlog/tasks/one.md"), "status: Done\n");
}
