//! Applies random command sequences to the core and to the reference model, and compares them.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::reference_model::{Edit, MEMBERS, NewTask, ReferenceModel, Task};
use super::{TestRun, get_reply_code, indexes};
use crate::{Caller, Command, Control, Member, Policy, Runner, Span, State, Team, TurnEnd, TurnId};

#[derive(Clone, Debug)]
enum Action {
    /// An edit by the user, or by a member in its latest turn.
    Edit(Option<usize>, Edit),
    StartTurn(usize),
    Settle(usize, &'static str),
    EndTurn(usize, &'static str),
    Pause(bool),
    AdvanceOneHour,
}

fn id_strategy() -> impl Strategy<Value = String> {
    (0..14).prop_map(|number| format!("t{number}"))
}

fn task_strategy() -> impl Strategy<Value = NewTask> {
    let eligible = prop::collection::vec(select(&["*", "*", "dev", "w", "dev1"][..]), 0..3);
    let depends_on =
        prop_oneof![3 => Just(Vec::new()), 2 => prop::collection::vec(id_strategy(), 1..3)];
    let fields = (
        id_strategy(),
        0..3u8,
        prop::option::weighted(0.4, select(&MEMBERS[..])),
        eligible,
        depends_on,
        prop::option::weighted(0.15, id_strategy()),
    );
    fields.prop_map(|(id, priority, owner, eligible, depends_on, replaces)| NewTask {
        task: Task {
            id,
            status: "pending",
            priority,
            owner,
            eligible,
            depends_on,
            ..Task::default()
        },
        replaces,
    })
}

fn edit_strategy() -> impl Strategy<Value = Edit> {
    let has_distinct_ids = |new: &Vec<NewTask>| {
        BTreeSet::from_iter(new.iter().map(|new| &new.task.id)).len() == new.len()
    };
    let owner = prop::option::of(prop::option::of(select(&MEMBERS[..])));
    let update = (
        id_strategy(),
        0..3u8,
        owner,
        prop::option::of(id_strategy()),
        prop::option::weighted(0.3, id_strategy()),
    );
    prop_oneof![
        5 => prop::collection::vec(task_strategy(), 1..4).prop_filter("ids must differ", has_distinct_ids).prop_map(Edit::Create),
        4 => update.prop_map(|(id, priority, owner, add, remove)| {
            Edit::Update { id, priority: Some(priority), owner, remove: remove.filter(|id| Some(id) != add.as_ref()), add }
        }),
        1 => id_strategy().prop_map(Edit::Cancel),
        2 => (id_strategy(), select(&MEMBERS[..])).prop_map(|(id, owner)| Edit::Reassign(id, owner)),
    ]
}

fn action_strategy() -> impl Strategy<Value = Action> {
    let member = || 0..MEMBERS.len();
    prop_oneof![
        10 => (prop::option::weighted(0.3, member()), edit_strategy()).prop_map(|(by, edit)| Action::Edit(by, edit)),
        10 => member().prop_map(Action::StartTurn),
        1 => (member(), select(&["completed", "failed"][..])).prop_map(|(member, status)| Action::Settle(member, status)),
        9 => (member(), select(&["completed", "ok", "failed", "failed", "failed"][..])).prop_map(|(member, outcome)| Action::EndTurn(member, outcome)),
        1 => prop::bool::weighted(0.2).prop_map(Action::Pause),
        4 => Just(Action::AdvanceOneHour),
    ]
}

fn to_tool_call(edit: &Edit) -> (&'static str, serde_json::Value) {
    match edit {
        Edit::Create(new) => {
            let spec = |NewTask { task, replaces }: &NewTask| json!({"id": task.id, "subject": "s", "priority": task.priority, "owner": task.owner, "eligible_member_ids": task.eligible, "depends_on": task.depends_on, "replaces": replaces});
            ("task_graph_create", json!({"tasks": Vec::from_iter(new.iter().map(spec))}))
        }
        Edit::Update { id, priority, owner, add, remove } => {
            let clear = (*owner == Some(None)).then_some("owner");
            (
                "task_update",
                json!({"id": id, "priority": priority, "owner": owner, "add_depends_on": add, "remove_depends_on": remove, "clear": clear}),
            )
        }
        Edit::Cancel(id) => ("task_cancel", json!({"id": id})),
        Edit::Reassign(id, owner) => ("task_reassign", json!({"id": id, "owner": owner})),
    }
}

fn build_team() -> Team {
    let create_developer = |id| Member { role: Some("dev".into()), ..Member::new(id) };
    let policy = Policy {
        stale_after: Span::MAX,
        turn_timeout: Span::MAX,
        max_fruitless_turns: u32::MAX,
        ..Policy::default()
    };
    Team {
        policy,
        ..Team::new("t")
            .member(Member { writer: true, ..Member::new("w") })
            .member(create_developer("dev1"))
            .member(create_developer("dev2"))
    }
}

fn apply_action(
    action: &Action,
    run: &mut TestRun,
    model: &mut ReferenceModel,
    turns: &mut [Option<TurnId>; 3],
) {
    let get_expected_code = |result: Result<(), &'static str>| result.err().unwrap_or("ok");
    match *action {
        Action::Edit(Some(member), _) | Action::Settle(member, _) | Action::EndTurn(member, _)
            if turns[member].is_none() => {}
        Action::Edit(by, ref edit) => {
            let caller = by
                .and_then(|member| turns[member])
                .map_or(Caller::User, |turn| Caller::Turn(run.get_turn_ref(turn)));
            let (tool, arguments) = to_tool_call(edit);
            assert_eq!(
                get_reply_code(&run.call(caller, tool, arguments)),
                get_expected_code(model.edit(by, edit))
            );
        }
        Action::StartTurn(member) => {
            let input = super::find_started_turn(run.poll(MEMBERS[member], Runner::InProcess));
            assert_eq!(
                input.as_ref().map(|input| input.task.as_ref().unwrap().id.to_string()),
                model.start_turn(member)
            );
            turns[member] = input.map(|input| input.turn).or(turns[member]);
        }
        Action::Settle(member, status) => {
            let (tool, arguments) = if status == "completed" {
                ("task_complete", json!({"output": "o"}))
            } else {
                ("task_fail", json!({"reason": "r"}))
            };
            let caller = Caller::Turn(run.get_turn_ref(turns[member].unwrap()));
            assert_eq!(
                get_reply_code(&run.call(caller, tool, arguments)),
                get_expected_code(model.settle(member, status))
            );
        }
        Action::EndTurn(member, outcome) => {
            let end: TurnEnd = serde_json::from_value(json!({"outcome": outcome})).unwrap();
            assert_eq!(get_reply_code(&run.end_turn(turns[member].unwrap(), end)), "ok");
            model.end_turn(member, outcome);
        }
        Action::Pause(paused) => {
            run.request(
                Caller::User,
                if paused { Control::Pause { now: false } } else { Control::Resume {} },
            );
            model.paused = paused;
        }
        // During a pause, the core requeues a task whose backoff has ended only on resume.
        Action::AdvanceOneHour if model.paused => {}
        Action::AdvanceOneHour => {
            run.now = run.now + Span::hours(1);
            run.step(Command::Inspect);
            model.advance_one_hour();
        }
    }
    model.run_watchdog();
}

fn assert_matches_model(state: &State, model: &ReferenceModel) {
    let view = state.view();
    let status = if model.paused {
        "paused"
    } else if model.working {
        "working"
    } else {
        "idle"
    };
    assert_eq!((view.summary.status.as_str(), view.summary.generation), (status, model.generation));
    assert_eq!(view.tasks.len(), model.tasks.len());
    for (actual, expected) in view.tasks.iter().zip(&model.tasks) {
        let owner = actual.owner.as_ref().map(|id| id.as_str());
        assert_eq!(
            (actual.id.as_str(), actual.status.as_str(), owner, i64::from(actual.priority)),
            (&*expected.id, expected.status, expected.owner, expected.priority.into())
        );
        assert_eq!(
            BTreeSet::from_iter(actual.depends_on.iter().map(|id| id.as_str())),
            expected.depends_on.iter().map(String::as_str).collect()
        );
        assert_eq!(
            actual.replaced_by.as_ref().map(|id| id.as_str()),
            expected.replaced_by.as_deref()
        );
    }
    for (index, expected) in state.registry.members.iter().zip(&model.members) {
        let actual = &state.registry[index];
        assert_eq!(
            Vec::from_iter(actual.queue.values().map(|task| state.graph.id(*task).as_str())),
            expected.queue
        );
        assert_eq!(
            (actual.failures as usize, state.registry.exhausted.contains(index)),
            (expected.failures, expected.failures > 3)
        );
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn state_matches_reference_model_indexes_and_replay(actions in prop::collection::vec(action_strategy(), 50..250)) {
        let (mut run, mut model, mut turns) = (TestRun::launch(build_team()), ReferenceModel::default(), [None; 3]);
        let mut replayed = State::default();
        for action in &actions {
            apply_action(action, &mut run, &mut model, &mut turns);
            assert_matches_model(run.machine.state(), &model);
            indexes::assert_indexes_match(run.machine.state());
            run.log.drain(..).for_each(|entry| replayed.apply_checked(&entry).unwrap());
            assert!(replayed == *run.machine.state());
        }
    }
}
