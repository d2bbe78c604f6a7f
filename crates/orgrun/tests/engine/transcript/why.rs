//! Checks `why` after every command of every transcript.

use orgrun::{
    AgentState, Caller, Control, Obstacle, Remedy, Request, RunStatus, Runner, State, TaskId,
    TaskStatus, Time, ToolCall, Why,
};
use orgrun_core::{Call, Command, Machine};

/// Asserts that each open task's reason matches the run view, and that its remedy removes the
/// obstacle.
pub fn assert_reasons_match(state: &State, now: Time) {
    let (view, reasons) = (state.view(), state.why(None, now).unwrap());
    let find_task = |id: &TaskId| view.tasks.iter().find(|task| task.id == *id).unwrap();
    let list_unmet_dependencies = |id: &TaskId| {
        Vec::from_iter(
            find_task(id)
                .depends_on
                .iter()
                .filter(|id| find_task(id).status != TaskStatus::Completed)
                .cloned(),
        )
    };
    assert!(
        reasons.iter().map(|why| &why.task).eq(view
            .tasks
            .iter()
            .filter(|task| task.status.is_open())
            .map(|task| &task.id))
    );

    for why in &reasons {
        let (run, explained_task) = (&view.summary, find_task(&why.task));
        let in_problem = run.problems.iter().any(|problem| problem.task_ids.contains(&why.task));
        let is_eligible = |member: &&orgrun::AgentView| match &explained_task.owner {
            Some(owner) => member.id == *owner,
            None => explained_task.eligible_member_ids.iter().any(|name| {
                name == "*" || name == member.id.as_str() || Some(name) == member.role.as_ref()
            }),
        };
        let is_available = |member: &orgrun::AgentView| {
            !matches!(member.state, AgentState::Exhausted | AgentState::Absent)
                && member.waiting_until.is_none_or(|until| until <= now || now < run.updated_at)
        };
        let will_start = run.status != RunStatus::Paused
            && !in_problem
            && run.members.iter().filter(is_eligible).any(is_available);
        let is_consistent = match why.state {
            Obstacle::Running => explained_task.status == TaskStatus::InProgress,
            Obstacle::Blocked => {
                let mut dependencies = list_unmet_dependencies(&why.task);
                for index in 0.. {
                    let Some(next) = dependencies.get(index).map(&list_unmet_dependencies) else {
                        break;
                    };
                    dependencies.extend(next);
                }
                why.blocked_on == list_unmet_dependencies(&why.task)
                    && why.root.as_ref().is_some_and(|root| {
                        dependencies.contains(root) && list_unmet_dependencies(root).is_empty()
                    })
            }
            _ if explained_task.status != TaskStatus::Pending
                || !list_unmet_dependencies(&why.task).is_empty() =>
            {
                false
            }
            Obstacle::Queued => will_start && explained_task.owner.is_some(),
            Obstacle::Ready => will_start && explained_task.owner.is_none(),
            Obstacle::Waiting => why.until.is_some_and(|until| until > now) && !in_problem,
            Obstacle::Paused => run.status == RunStatus::Paused,
            Obstacle::Problem => in_problem,
            Obstacle::Ended | Obstacle::Submitted => false,
        };
        assert!(is_consistent, "{why:?}");
        assert_remedy_works(state, why, now);
    }
}

fn assert_remedy_works(state: &State, why: &Why, now: Time) {
    let get_cause = |state: &State| {
        let why = state.why(Some(&why.task), now).unwrap().remove(0);
        why.root.map_or((why.state, why.problem), |root| {
            (state.why(Some(&root), now).unwrap()[0].state, why.problem)
        })
    };
    let (old_cause, mut machine) = (get_cause(state), Machine::new(state.clone(), now));
    let needs_remedy =
        matches!(old_cause.0, Obstacle::Problem | Obstacle::Paused | Obstacle::Waiting);
    let Some(remedy) = why.remedy.clone().filter(|_| needs_remedy) else {
        return assert!(!needs_remedy, "{why:?} has no remedy");
    };
    let requests: Vec<Request> = match remedy {
        Remedy::Retry { task } => vec![Control::Retry { task }.into()],
        Remedy::Reassign { task, owner } => vec![ToolCall::TaskReassign { id: task, owner }.into()],
        Remedy::Cancel { task } => {
            vec![ToolCall::TaskCancel { id: task, reason: "".into() }.into()]
        }
        Remedy::Resume { policy } => {
            vec![Control::Policy { changes: policy }.into(), Control::Resume {}.into()]
        }
        Remedy::Approve { task: None } => vec![Control::ApprovePlan {}.into()],
        Remedy::Approve { task: Some(task) } => {
            vec![Control::Approve { task, submission: None, comment: "".into() }.into()]
        }
        Remedy::Answer { task } => vec![Control::Answer { task, text: "Yes.".into() }.into()],
        Remedy::Interrupt { turn } => vec![Control::Interrupt { turn }.into()],
        Remedy::StartWorker { agent } => {
            machine.update_runner(&agent, None, now).unwrap();
            Vec::new()
        }
    };
    for (index, request) in requests.into_iter().enumerate() {
        let call = Call::new(
            Caller::User,
            Some(format!("remedy-{index}").into()),
            request,
            &Default::default(),
            &[0; 32],
        )
        .unwrap();
        machine.step(Command::Call(Box::new(call)), now);
    }
    // With runners waiting, a limit that is still reached would pause the run again.
    if old_cause.0 == Obstacle::Paused {
        state.summary().members.iter().for_each(|member| {
            machine.update_runner(&member.id, Some(Runner::InProcess), now).unwrap()
        });
    }
    machine.step(Command::Inspect, now);
    assert_ne!(get_cause(machine.state()), old_cause, "{why:?} has a remedy that changes nothing");
}
