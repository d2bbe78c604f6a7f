//! The three-way comparison of a run with its plan.

use orgrun_core::results::SyncResult;
use orgrun_core::{
    Approval, Call, Caller, Code, Command, CommandResponse, Control, Event, Invocation, Json,
    LogEntry, Machine, Member, PlanSync, Refusal, Request, Runner, State, SyncScope, TaskSpec,
    TaskStatus, Team, Time, TurnEnd, TurnId,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const NOW: Time = Time(1000);
const CLOSED_ONLY: SyncScope = SyncScope::Closed { unstarted_turn: None };

/// A machine whose log is audited and replayed as it grows.
struct TestRun {
    machine: Machine,
    replay: State,
    log: Vec<LogEntry>,
}

/// Parses a plan such as `a; b <a; c finished; d withdrawn`, where `<` is a dependency.
fn parse_plan(text: &str) -> PlanSync {
    let mut sync = PlanSync { plan: "tasks.md".into(), ..PlanSync::default() };
    for entry in text.split(';') {
        match entry.split_whitespace().collect::<Vec<_>>()[..] {
            [id, "finished"] => sync.finished.push(id.into()),
            [id, "withdrawn"] => sync.withdrawn.push(id.into()),
            [id, ref dependencies @ ..] => {
                sync.tasks.push(TaskSpec::new(id, id).after(dependencies.iter().map(|id| &id[1..])))
            }
            [] => {}
        }
    }
    sync
}

impl TestRun {
    fn launch(plan: &str) -> Self {
        let team = Team { members: vec![Member::new("dev")], ..Team::new("run") };
        let machine = Machine::new(State::default(), NOW);
        let mut run = Self { machine, replay: State::default(), log: Vec::new() };
        run.step(Command::Launch { team: Box::new(team), instance: "i".into() }).unwrap();
        run.step(Command::Prepare(Ok(()))).unwrap();
        run.sync(plan);
        run
    }

    fn step(&mut self, command: Command) -> Result<Json, Refusal> {
        let step = self.machine.step(command, NOW);
        if let Some(entry) = step.log_entry {
            self.replay.apply_checked(&entry).unwrap();
            self.log.push(entry);
        }
        assert_eq!(&self.replay, self.machine.state());
        let CommandResponse::Reply(reply) = step.response else { panic!("the call was replayed") };
        reply.result
    }

    fn request(&mut self, caller: Caller, request: Request) -> Result<Json, Refusal> {
        let call_id =
            matches!(request, Request::Tool(_)).then(|| self.log.len().to_string().into());
        let call = Call::new(caller, call_id, request, &Default::default(), &[0; 32])?;
        self.step(Command::Call(Box::new(call)))
    }

    fn call(&mut self, caller: Caller, tool: &str, arguments: Value) {
        let Ok(Invocation::Write(call)) = Invocation::parse(tool, arguments) else {
            panic!("{tool}")
        };
        self.request(caller, (*call).into()).unwrap();
    }

    fn try_sync(&mut self, sync: PlanSync) -> Result<SyncResult, Refusal> {
        let result = self.request(Caller::User, Control::SyncPlan(Box::new(sync)).into())?;
        Ok(result.parse().unwrap())
    }

    fn sync(&mut self, plan: &str) -> SyncResult {
        self.try_sync(parse_plan(plan)).unwrap()
    }

    fn sync_scope(&mut self, plan: &str, scope: SyncScope) -> SyncResult {
        self.try_sync(PlanSync { scope, ..parse_plan(plan) }).unwrap()
    }

    fn start_turn(&mut self) -> Option<TurnId> {
        let (member, entry_count) = ("dev".into(), self.log.len());
        self.machine.update_runner(&member, Some(Runner::InProcess), NOW).unwrap();
        self.step(Command::Inspect).unwrap();
        self.machine.update_runner(&member, None, NOW).unwrap();
        let mut events = self.log[entry_count..].iter().flat_map(|entry| &entry.events);
        events.find_map(|event| matches!(event, Event::TurnStarted { .. }).then(|| event.turn())?)
    }

    fn end_turn(&mut self, turn: TurnId, end: TurnEnd) {
        self.step(Command::EndTurn(self.replay.turn(turn).unwrap().turn, end)).unwrap();
    }

    fn complete_next_task(&mut self) {
        if let Some(turn) = self.start_turn() {
            self.end_turn(turn, TurnEnd::completed("done"));
        }
    }

    fn fail_next_task(&mut self) {
        let Some(turn) = self.start_turn() else { return };
        let caller = Caller::Turn(self.replay.turn(turn).unwrap().turn);
        self.call(caller, "task_fail", json!({"reason": "impossible"}));
        self.end_turn(turn, TurnEnd::ok());
    }

    /// Formats the open tasks with their unmet dependencies, in the syntax of [`parse_plan`].
    fn format_open_tasks(&self) -> String {
        let is_unmet = |id: &&_| self.replay.task(id).unwrap().status != TaskStatus::Completed;
        let tasks = self.replay.tasks().filter(|task| task.status.is_open()).map(|task| {
            let dependencies = task.depends_on.iter().filter(is_unmet).map(|id| format!(" <{id}"));
            format!("{}{}", task.id, String::from_iter(dependencies))
        });
        Vec::from_iter(tasks).join("; ")
    }
}

#[test]
fn a_first_import_and_an_unchanged_plan_write_no_plan_events() {
    let mut run = TestRun::launch("a; b <a; c finished");
    run.complete_next_task();
    let entry_count = run.log.len();
    assert_eq!(run.sync("a; b <a; c finished"), SyncResult::default());
    assert_eq!(run.log.len(), entry_count);
    assert!(run.log.iter().flat_map(|entry| &entry.events).all(|e| !e.kind().starts_with("plan_")));
}

#[test]
fn only_fields_that_changed_in_the_plan_are_applied() {
    let mut run = TestRun::launch("");
    let mut plan = parse_plan("a");
    plan.tasks[0].metadata = json!({"team": "web", "size": 1, "due": "May"}).into();
    run.try_sync(plan.clone()).unwrap();
    let patch = json!({"id": "a", "subject": "Run", "priority": 0, "metadata": {"size": 2}});
    run.call(Caller::User, "task_update", patch);

    plan.tasks[0].subject = "File".into();
    plan.tasks[0].metadata = json!({"team": "api", "size": 1}).into();
    let result = run.try_sync(plan.clone()).unwrap();
    assert_eq!(result.updated[0].fields, ["subject", "metadata"]);
    assert_eq!(result.kept[0].fields, ["priority"]);
    let task = run.replay.task(&"a".into()).unwrap();
    assert_eq!((task.subject.as_str(), i64::from(task.priority)), ("File", 0));
    assert_eq!(task.metadata.value(), json!({"team": "api", "size": 2}));

    run.call(Caller::User, "task_update", json!({"id": "a", "subject": "Run again"}));
    assert_eq!(run.try_sync(plan).unwrap().updated, []);
}

#[test]
fn dependencies_are_merged_one_by_one() {
    let mut run = TestRun::launch("a; b; c; d <a <b");
    let patch = json!({"id": "d", "add_depends_on": ["c"], "remove_depends_on": ["a"]});
    run.call(Caller::User, "task_update", patch);
    run.sync("a; b; c; d <a <e; e");
    assert_eq!(run.format_open_tasks(), "a; b; c; d <c <e; e");
}

#[test]
fn a_chain_can_be_reversed() {
    let mut run = TestRun::launch("a; b <a; c <b");
    run.sync("c; n <c; b <n; a <b");
    assert_eq!(run.format_open_tasks(), "a <b; b <n; c; n <c");
}

#[test]
fn a_cycle_with_an_edge_from_the_run_changes_nothing() {
    let mut run = TestRun::launch("a; b");
    run.call(Caller::User, "task_update", json!({"id": "b", "add_depends_on": ["a"]}));
    let refusal = run.try_sync(parse_plan("a <n; n <b; b")).unwrap_err();
    assert_eq!(
        (refusal.code, run.format_open_tasks().as_str()),
        (Code::DependencyCycle, "a; b <a")
    );
}

#[test]
fn a_host_closes_tasks_and_keeps_the_order_but_applies_nothing_else() {
    let mut run = TestRun::launch("a; b <a; c <b; d <c; e");
    let result = run.sync_scope("a; b finished; c <a <n; d; e withdrawn; n", CLOSED_ONLY);
    assert_eq!((result.finished, result.withdrawn), (vec!["b".into()], vec!["e".into()]));
    assert_eq!(run.format_open_tasks(), "a; c <a; d <c");
    run.sync("a; b finished; c <a <n; d; e withdrawn; n");
    assert_eq!(run.format_open_tasks(), "a; c <a <n; d; n");
}

#[test]
fn a_running_task_that_is_ticked_early_still_blocks_its_dependents() {
    let mut run = TestRun::launch("a; b <a");
    let turn = run.start_turn();
    for scope in [CLOSED_ONLY, SyncScope::All] {
        assert_eq!(run.sync_scope("a finished; b", scope).running, ["a".into()]);
        assert_eq!(run.format_open_tasks(), "a; b <a");
    }
    run.sync_scope("a finished; b", SyncScope::Closed { unstarted_turn: turn });
    assert_eq!(run.format_open_tasks(), "b");
}

#[test]
fn only_the_user_can_accept_a_failed_task_as_finished() {
    let mut run = TestRun::launch("a; b <a");
    run.fail_next_task();
    run.sync_scope("a finished; b", CLOSED_ONLY);
    assert_eq!(run.format_open_tasks(), "b <a");
    assert_eq!(run.sync("a finished; b").finished, ["a".into()]);
    run.complete_next_task();
    assert_eq!(run.replay.summary().needs_user, []);
}

#[test]
fn a_task_is_reopened_only_by_the_plan_that_marked_it_as_finished() {
    let mut run = TestRun::launch("a; b <a");
    run.complete_next_task();
    run.sync("a withdrawn; b");
    assert_eq!(run.sync("a; b <a").reopened, []);
    assert_eq!(run.replay.list_unclosed_completions(), ["a".into()]);
    run.sync("a finished; b");
    assert_eq!(run.replay.list_unclosed_completions(), []);
    run.try_sync(PlanSync { plan: "other.md".into(), ..parse_plan("a; b <a") }).unwrap();
    assert_eq!(run.format_open_tasks(), "b");
    for _ in 0..2 {
        run.sync("a; b <a");
        assert_eq!(run.format_open_tasks(), "b <a~2; a~2");
    }
    assert_eq!(run.replay.get_plan_id(&"a~2".into()).as_str(), "a");
}

#[test]
fn a_file_that_was_read_before_a_task_was_closed_does_not_reopen_it() {
    let mut run = TestRun::launch("a; b <a");
    run.sync_scope("a finished; b", CLOSED_ONLY);
    run.try_sync(PlanSync { read_at: Some(Time(1)), ..parse_plan("a; b <a; c <a") }).unwrap();
    assert_eq!(run.format_open_tasks(), "b; c");
}

#[test]
fn withdrawn_tasks_return_with_their_dependencies() {
    let mut run = TestRun::launch("a; b <a");
    run.call(Caller::User, "task_create", json!({"id": "x", "subject": "X", "depends_on": ["a"]}));
    run.sync("a withdrawn; b withdrawn");
    assert_eq!(run.sync("a; b <a").unplanned, []);
    assert_eq!(run.format_open_tasks(), "x <a~2; a~2; b~2 <a~2");
}

#[test]
fn a_task_that_a_tool_created_is_unrelated_to_the_plan() {
    let mut run = TestRun::launch("a");
    run.call(Caller::User, "task_create", json!({"id": "x", "subject": "Mine"}));
    assert_eq!(run.sync("b; x finished").unplanned, ["a".into()]);
    assert_eq!(run.sync("a; b; x").updated, []);
    assert_eq!(run.format_open_tasks(), "a; x; b");
}

#[test]
fn edits_follow_a_task_to_its_replacement() {
    let mut run = TestRun::launch("a; b");
    run.fail_next_task();
    run.request(Caller::User, Control::Retry { task: None }.into()).unwrap();
    run.sync("a <b; b");
    assert_eq!(run.format_open_tasks(), "b; a~2 <b");
}

#[test]
fn an_approval_can_be_added_but_not_removed() {
    let mut run = TestRun::launch("a");
    let mut plan = parse_plan("a");
    plan.tasks[0].approval = Some(Approval::BeforeStart);
    run.try_sync(plan).unwrap();
    run.sync("a");
    assert_eq!((run.format_open_tasks().as_str(), run.start_turn()), ("a~2", None));
}

#[test]
fn a_dry_run_reports_the_same_changes_and_writes_nothing() {
    let mut run = TestRun::launch("a; b <a");
    let (plan, entry_count) = ("a finished; b <n; n", run.log.len());
    let preview = run.try_sync(PlanSync { dry_run: true, ..parse_plan(plan) }).unwrap();
    assert_eq!(run.log.len(), entry_count);
    assert_eq!(preview, run.sync(plan));
}

#[test]
fn a_file_that_ends_inside_its_last_task_is_refused() {
    let mut run = TestRun::launch("a; build <a; c <build");
    let plan = PlanSync { may_be_truncated: true, ..parse_plan("a; bui <a") };
    assert!(run.try_sync(plan).unwrap_err().message.contains("half written"));
}

#[test]
fn a_completion_is_listed_until_it_is_acknowledged() {
    let mut run = TestRun::launch("a; b");
    run.complete_next_task();
    assert_eq!(run.replay.list_unacknowledged_completions(), ["a".into()]);
    let tasks = vec!["a".into(), "b".into()];
    run.request(Caller::User, Control::AcknowledgeCompletions { tasks }.into()).unwrap();
    run.complete_next_task();
    assert_eq!(run.replay.list_unacknowledged_completions(), ["b".into()]);
}

#[test]
fn a_hosts_own_requests_do_not_reset_the_count_of_fruitless_turns() {
    let mut run = TestRun::launch("a; b; c");
    run.complete_next_task();
    let turn = run.start_turn().unwrap();
    run.end_turn(turn, TurnEnd::ok());
    let is_reset = |run: &TestRun| {
        run.log.iter().any(|entry| entry.events.contains(&Event::FruitlessCountReset {}))
    };
    let acknowledgement = Control::AcknowledgeCompletions { tasks: vec!["a".into()] };
    run.request(Caller::User, acknowledgement.into()).unwrap();
    run.sync_scope("a finished; b; c", CLOSED_ONLY);
    assert!(!is_reset(&run));
    run.sync("a finished; b; c; d");
    assert!(is_reset(&run));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Each version of the plan is a checklist of five tasks in some order, some of them ticked.
    #[test]
    fn a_run_converges_to_any_sequence_of_checklists(
        versions in prop::collection::vec(
            (Just(vec!["a", "b", "c", "d", "e"]).prop_shuffle(), any::<[bool; 5]>(), 0..4),
            1..8,
        ),
    ) {
        let mut run = TestRun::launch("");
        for (ids, ticks, action) in versions {
            let (mut entries, mut open_ids) = (Vec::new(), Vec::<&str>::new());
            for (id, is_ticked) in ids.iter().zip(ticks) {
                let dependency = open_ids.last().map_or_default(|id| format!("<{id}"));
                entries.push(format!("{id} {}", if is_ticked { "finished" } else { &dependency }));
                open_ids.extend((!is_ticked).then_some(*id));
            }
            let plan = entries.join("; ");
            if action == 0 {
                run.sync_scope(&plan, CLOSED_ONLY);
            }
            run.sync(&plan);
            prop_assert_eq!(run.sync(&plan), SyncResult::default());

            let find_task = |id: &str| run.replay.find_planned_task(&id.into());
            let mut expected = Vec::new();
            for (index, id) in open_ids.iter().enumerate() {
                let previous = index.checked_sub(1).and_then(|index| find_task(open_ids[index]));
                let unmet = previous.filter(|(_, status)| *status != TaskStatus::Completed);
                if let Some((id, TaskStatus::Pending)) = find_task(id) {
                    expected.push(format!("{id}{}", unmet.map_or_default(|(id, _)| format!(" <{id}"))));
                }
            }
            let actual = run.format_open_tasks();
            let mut actual: Vec<_> = actual.split("; ").filter(|task| !task.is_empty()).collect();
            actual.sort_unstable();
            expected.sort_unstable();
            prop_assert_eq!(actual, expected);
            match action {
                1 => run.complete_next_task(),
                2 => run.fail_next_task(),
                _ => {}
            }
        }
    }
}
