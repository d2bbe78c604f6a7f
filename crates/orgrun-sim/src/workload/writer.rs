//! Random graph edits. Many are refused, because the graph changes concurrently.

use orgrun::{
    AgentId, Priority, ProblemKind, TaskField, TaskId, TaskPatch, TaskSpec, TaskStatus, Text,
    ToolCall,
};
use serde_json::json;

use crate::check::ReferenceModel;
use crate::rng::Rng;

/// Usually returns an open task, sometimes a terminal one, and rarely an unknown id.
pub(super) fn pick_task(model: &ReferenceModel, rng: &mut Rng) -> TaskId {
    let task = match rng.sample_range(0, 29) {
        0 => None,
        1..=5 => rng.pick_item(&model.tasks),
        6..=11 => {
            let turn =
                rng.pick_item(model.list_members()).and_then(|member| model.get_turn(member.turn?));
            turn.and_then(|turn| model.tasks.get(turn.task?))
                .or_else(|| model.list_open_tasks().next())
        }
        _ => model.list_open_tasks().nth(rng.sample_index(model.open.len())),
    };
    task.or(model.tasks.last().filter(|_| !rng.sample_one_in(4)))
        .map_or("unknown-task".into(), |task| task.id.clone())
}

fn pick_member(model: &ReferenceModel, rng: &mut Rng) -> AgentId {
    rng.pick_item(model.list_members()).map_or_default(|member| member.profile.id.clone())
}

fn pick_eligibility(model: &ReferenceModel, rng: &mut Rng) -> Vec<Text> {
    let member = rng.pick_item(model.list_members()).map(|member| &member.profile);
    let name =
        member.map(|profile| profile.role.clone().unwrap_or_else(|| profile.id.as_str().into()));
    vec![name.filter(|_| rng.sample_one_in(2)).unwrap_or_else(|| "*".into())]
}

fn generate_task(model: &ReferenceModel, rng: &mut Rng) -> TaskSpec {
    let dependencies = if model.tasks.is_empty() { 0 } else { rng.sample_range(0, 2) };
    TaskSpec {
        // Concurrent Writers generate the same id, which causes conflicts.
        id: rng.sample_one_in(2).then(|| format!("n{}", model.tasks.len() / 2).into()),
        subject: "Do more".into(),
        owner: rng.sample_one_in(3).then(|| pick_member(model, rng)),
        eligible_member_ids: if rng.sample_one_in(10) {
            Vec::new()
        } else {
            pick_eligibility(model, rng)
        },
        depends_on: (0..dependencies).map(|_| pick_task(model, rng)).collect(),
        ..TaskSpec::default()
    }
}

/// Returns a call that creates up to five tasks. Each depends on the next, and may replace a task.
pub(super) fn generate_graph(model: &ReferenceModel, rng: &mut Rng) -> ToolCall {
    let (first, count) = (model.tasks.len(), rng.sample_range(1, 5) as usize);
    let format_id = |number| TaskId::from(format!("g{}", first + number));
    let mut build_task = |number: usize| {
        let replaces = rng.sample_one_in(8).then(|| pick_task(model, rng));
        let task = TaskSpec { id: Some(format_id(number)), replaces, ..generate_task(model, rng) };
        task.after((number + 1 < count).then(|| format_id(number + 1)))
    };
    ToolCall::TaskGraphCreate { tasks: (0..count).map(&mut build_task).collect() }
}

pub(super) fn edit_graph(model: &ReferenceModel, rng: &mut Rng) -> ToolCall {
    let id = pick_task(model, rng);
    match rng.sample_range(0, 12) {
        0 | 1 => ToolCall::TaskCreate(generate_task(model, rng)),
        2 => generate_graph(model, rng),
        3 => ToolCall::TaskCreate(TaskSpec { replaces: Some(id), ..generate_task(model, rng) }),
        4 => ToolCall::TaskCancel { id, reason: "Not needed.".into() },
        5 | 6 => ToolCall::TaskReassign { id, owner: pick_member(model, rng) },
        7 => {
            // Some notes exceed one page of `task_get`.
            let repeat_count = if model.seq.is_multiple_of(8) { 2500 } else { 1 };
            ToolCall::TaskNote { id: Some(id), text: "Mind the tests.".repeat(repeat_count).into() }
        }
        _ => ToolCall::TaskUpdate(generate_patch(id, model, rng)),
    }
}

fn generate_patch(id: TaskId, model: &ReferenceModel, rng: &mut Rng) -> TaskPatch {
    let mut patch = TaskPatch { id, ..TaskPatch::default() };
    for _ in 0..rng.sample_range(1, 2) {
        match rng.sample_range(0, 7) {
            0 => patch.priority = Priority::try_from(rng.sample_range(0, 4) as i64).ok(),
            1 => patch.owner = Some(pick_member(model, rng)),
            2 => patch.eligible_member_ids = pick_eligibility(model, rng),
            3 | 4 => patch.add_depends_on.push(pick_task(model, rng)),
            5 => {
                let task = model.find_task(&patch.id).ok().map(|index| &model.tasks[index]);
                let dependency = task.and_then(|task| rng.pick_item(&task.dependencies));
                patch
                    .remove_depends_on
                    .extend(dependency.map(|dependency| model.tasks[*dependency].id.clone()));
            }
            6 => patch.clear.extend(rng.pick_item(TaskField::ALL)),
            _ => patch.metadata = json!({"round": rng.pick_from([None, Some(1), Some(2)])}).into(),
        }
    }
    patch
}

/// Returns the calls with which a `useful` coordinator repairs up to four blocked tasks.
pub(super) fn plan_repairs(model: &ReferenceModel, rng: &mut Rng) -> Vec<ToolCall> {
    let available_members: Vec<_> =
        model.list_members().iter().filter(|member| member.is_available()).collect();
    let mut repair = |kind, index: usize| {
        let (task, member) = (&model.tasks[index], rng.pick_item(&available_members)?);
        let (id, owner) = (task.id.clone(), member.profile.id.clone());
        if task.status == TaskStatus::Pending && kind != ProblemKind::TaskHeld {
            return Some(ToolCall::TaskReassign { id, owner });
        }
        let replacement =
            TaskSpec { id: None, replaces: Some(id), ..TaskSpec::new("", "Try again") };
        Some(ToolCall::TaskCreate(replacement))
    };
    let blocked_tasks = model
        .problems
        .values()
        .flat_map(|problem| problem.tasks.iter().map(|task| (problem.kind, *task)));
    blocked_tasks.take(4).filter_map(|(kind, index)| repair(kind, index)).collect()
}
