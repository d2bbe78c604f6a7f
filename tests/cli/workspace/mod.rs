//! Checkouts, checks and merges, with real git.

mod approval_reasons;
mod checks;
mod crash_recovery;
mod launch;
mod merging;
mod run_lifecycle;
mod saved_work;
mod setup;
mod tracked_plan;
mod user_checkout;

use serde_json::Value;

use crate::harness::{BackgroundProcess, CommandOutput, TestDirectory, wait_until};

const TARGET: &str = "orgrun/app";

/// Isolates git from the machine's configuration. `$ROOT` is outside the repository.
const ENVIRONMENT: &str = r#"export ROOT="$PWD" HOME="$PWD/home" GIT_CONFIG_NOSYSTEM=1
unset XDG_STATE_HOME XDG_CONFIG_HOME
cd repository
"#;

/// Starts each agent's script. It numbers the task's attempts, and keeps each prompt.
const AGENT_PRELUDE: &str = r#"
wait_for() { until eval "$1"; do sleep 0.02; done; }
echo "$ORGRUN_TASK" >> "$ROOT/turns"
ATTEMPT=$(grep -cxF -- "$ORGRUN_TASK" "$ROOT/turns")
cat > "$ROOT/prompt-$(printf %s "$ORGRUN_TASK" | tr -c 'a-z0-9' _)-$ATTEMPT"
"#;

/// A git repository with one commit on `main`, and a team file for the run `app`.
struct Project(TestDirectory);

impl Project {
    /// `script` runs in the new repository before its first commit.
    fn new(script: &str) -> Self {
        let project = Self(TestDirectory::new());
        project.0.expect_success("mkdir home repository");
        project.expect_success(&format!(
            "set -e; git init -q -b main; git config user.name Ada; git config user.email ada@example.com
            echo team.toml >> .git/info/exclude; echo start > shared.txt; {script}
            git add -A; git commit -qm Start"
        ));
        project
    }

    /// Writes a team whose `member_count` members run `agent_script` without a sandbox. `tasks` is
    /// like `a b c<a<b`, where `<` adds a dependency. `settings` continues `[workspace]`.
    fn write_team(&self, member_count: usize, tasks: &str, settings: &str, agent_script: &str) {
        let format_task = |task: &str| {
            let mut ids = task.split('<');
            let (id, dependencies) = (ids.next().unwrap(), ids.collect::<Vec<_>>());
            format!(
                "[[task]]\nid = {id:?}\nsubject = {:?}\ndepends_on = {dependencies:?}\n",
                format!("Do {id}")
            )
        };
        let tasks: String = tasks.split_whitespace().map(format_task).collect();
        let agent_path = self.0.path("agent.sh");
        self.0.write("agent.sh", format!("{AGENT_PRELUDE}{agent_script}\n"));
        self.0.write(
            "repository/team.toml",
            format!(
                "name = 'app'\nplan_eligible = ['dev']\n[sandbox]\nenabled = false\n\
                 [policy]\nbackoff = {:?}\n\
                 [[member]]\nid = 'dev'\ncount = {member_count}\ncommand = ['sh', {agent_path:?}]\n\
                 {tasks}[workspace]\n{settings}\n",
                ["50ms"; 32]
            ),
        );
    }

    /// Returns a `[verify]` table whose check is `script`. Each run adds a line to `checks`.
    fn create_check(&self, script: &str) -> String {
        self.0.write(
            "check.sh",
            format!("git rev-parse 'HEAD^{{tree}}' >> \"$ROOT/checks\"\n{script}\n"),
        );
        format!("[verify]\ncheck = ['sh', {:?}]\n", self.0.path("check.sh"))
    }

    #[track_caller]
    fn expect_exit(&self, expected_status: i32, script: &str) -> CommandOutput {
        self.0.expect_exit(expected_status, &format!("{ENVIRONMENT}{script}"))
    }

    #[track_caller]
    fn expect_success(&self, script: &str) -> String {
        self.expect_exit(0, script).stdout
    }

    /// Runs the team until it exits with `expected_status`, and returns the run's view.
    #[track_caller]
    fn run_team(&self, expected_status: i32) -> Value {
        self.expect_exit(expected_status, "timeout 120 orgrun run team.toml");
        self.get_view()
    }

    fn get_view(&self) -> Value {
        serde_json::from_str(&self.expect_success("orgrun status --json")).unwrap()
    }

    /// Starts `orgrun run`. The file `host` has its process id.
    fn spawn_host(&self) -> BackgroundProcess {
        let script =
            format!("{ENVIRONMENT}echo $$ > ../host; exec orgrun run team.toml 2>> ../stderr");
        self.0.write("host.sh", script);
        self.0.spawn("sh host.sh")
    }

    #[track_caller]
    fn wait_for_file(&self, name: &str) {
        wait_until(name, || self.0.path(name).exists());
    }

    /// The ids in the target's `Orgrun-Task` trailers, oldest first.
    fn list_merged_tasks(&self) -> Vec<String> {
        let log =
            format!("git log --reverse --format='%(trailers:key=Orgrun-Task,valueonly)' {TARGET}");
        self.expect_success(&log)
            .lines()
            .filter(|line| !line.is_empty())
            .map(String::from)
            .collect()
    }

    /// The paths on the target, separated by spaces.
    fn list_target_files(&self) -> String {
        self.expect_success(&format!("git ls-tree -r --name-only {TARGET} | xargs")).trim().into()
    }

    fn read_target_file(&self, path: &str) -> String {
        self.expect_success(&format!("git show {TARGET}:{path}"))
    }

    fn count_lines(&self, name: &str) -> usize {
        self.0.read(name).lines().count()
    }

    /// Describes the user's files, index, stash, configuration and refs, apart from the run's own.
    fn fingerprint_user_state(&self) -> String {
        self.expect_success(
            r#"find . -path ./.git -prune -o -path ./.orgrun -prune -o -type f -exec cksum {} + | sort
            cksum .git/index .git/config .git/HEAD; git stash list; git worktree list
            git for-each-ref | grep -v 'refs/orgrun/\|refs/heads/orgrun/'"#,
        )
    }

    /// Leaves a stash, and a staged, a modified, an untracked and an ignored file.
    fn make_dirty(&self) {
        self.expect_success(
            "set -e; echo stashed >> shared.txt; git stash -q; echo staged >> shared.txt; git add shared.txt
            echo modified >> shared.txt; echo new > untracked.txt
            echo ignored.txt >> .git/info/exclude; echo ignored > ignored.txt",
        );
    }
}

#[track_caller]
fn assert_contains(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}

/// Returns the text at `pointer` of each task in `view`, separated by spaces.
fn join_task_fields(view: &Value, pointer: &str) -> String {
    let tasks = view["tasks"].as_array().unwrap().iter();
    let fields = tasks.map(|task| task.pointer(pointer).and_then(Value::as_str).unwrap_or("-"));
    fields.collect::<Vec<_>>().join(" ")
}
