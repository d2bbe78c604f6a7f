//! Compares views and turn inputs with the reference model and with a replay of the log.

use orgrun::{InputTask, LogEntry, Principal, RunView, Seq, State, TurnInput};

use super::model::ExpectedInput;
use super::{COORDINATOR, CheckResult, ReferenceModel, Rule, ensure};

impl ReferenceModel {
    /// Validates `input` when it reaches its runner, and returns the entry that started the turn.
    pub fn check_turn_input(&self, input: &TurnInput) -> CheckResult<Seq> {
        let id = input.turn;
        let turn = self.get_turn(id).ok_or_else(|| {
            Rule::CommitFirst
                .build_violation(format!("{id} reached its runner before its start was durable"))
        })?;
        let task = turn.task.map(|index| &self.tasks[index]);
        let is_as_logged = *self.get_agent_id(turn.agent) == input.agent
            && turn.reason == input.reason
            && task.map(|task| &task.id) == input.task.as_ref().map(|task| &task.id)
            && input.mail.iter().all(|mail| turn.shown.contains(&mail.id));
        ensure!(RealInput, is_as_logged, "the input of {id} differs from the log");
        ensure!(RealInput, input.task.is_some() || !input.mail.is_empty(), "{id} has no input");
        self.check_conversation(input)?;
        let has_member_list = turn.agent != COORDINATOR || input.members.is_some();
        ensure!(RealInput, has_member_list, "the coordinator's input lacks the member list");
        ensure!(RealInput, input.goal == turn.expected_input.goal, "{id} has the wrong goal");

        if let Some((task, shown)) = task.zip(input.task.as_ref()) {
            check_continuation(id, &turn.expected_input, shown)?;
            let has_user_note = turn.expected_input.latest_user_note.as_ref().is_none_or(|text| {
                let prefix = &text[..text.floor_char_boundary(1000)];
                shown
                    .notes
                    .iter()
                    .any(|note| note.by == Principal::User && note.text.starts_with(prefix))
            });
            ensure!(RealInput, has_user_note, "the input of {id} lacks the user's latest note");
            let has_reason = task.replaces.map(|index| &self.tasks[index]).is_none_or(|replaced| {
                shown.replaces.last().is_some_and(|shown| {
                    shown.id == replaced.id
                        && replaced
                            .failure_reason
                            .as_ref()
                            .is_none_or(|reason| *reason == shown.reason)
                })
            });
            ensure!(RealInput, has_reason, "the input of {id} lacks the replaced task's reason");
        }

        // A task that was taken from the turn may have been edited since.
        let held = task.filter(|task| task.holder == Some(id) && input.cut.is_empty());
        if let Some((task, shown)) = held.zip(input.task.as_ref()) {
            let dependencies = task.dependencies.iter().map(|index| &self.tasks[*index]);
            let outputs =
                dependencies.map(|dependency| (&dependency.id, dependency.output.as_ref()));
            let shown = shown
                .dependencies
                .iter()
                .map(|dependency| (&dependency.id, Some(&dependency.output)));
            ensure!(RealInput, outputs.eq(shown), "{id} lacks the output of a dependency");
        }
        Ok(turn.started_seq)
    }

    /// Validates a view when it reaches its caller.
    pub fn check_view(&self, RunView { summary, tasks }: &RunView) -> CheckResult {
        ensure!(
            CommitFirst,
            summary.seq <= self.seq,
            "entry {} was visible before it was durable",
            summary.seq
        );
        if summary.seq < self.seq {
            return Ok(());
        }
        let shown =
            (Some(summary.status), summary.generation, summary.turns_started, summary.usage);
        let logged =
            (self.status, self.generation, self.turns.len() as u64, self.get_total_usage());
        ensure!(Replay, shown == logged, "the view has {shown:?}, and the log {logged:?}");
        let problems =
            self.problems.iter().map(|(id, problem)| (*id, problem.kind, problem.escalated));
        let shown =
            summary.problems.iter().map(|problem| (problem.id, problem.kind, problem.escalated));
        ensure!(Replay, problems.eq(shown), "the view's problems differ from the log");
        ensure!(NothingLost, tasks.len() == self.tasks.len(), "the view lacks a task");
        for (shown, task) in tasks.iter().zip(&self.tasks) {
            let is_same = (&shown.id, shown.status, shown.priority, &shown.output)
                == (&task.id, task.status, task.priority, &task.output)
                && (shown.approval, &shown.merge_commit)
                    == (task.gates.approval, &task.gates.merge_commit)
                && shown.owner.as_ref() == task.owner.map(|owner| self.get_agent_id(owner))
                && shown
                    .depends_on
                    .iter()
                    .eq(task.dependencies.iter().map(|index| &self.tasks[*index].id));
            ensure!(Replay, is_same, "the view of {} differs from the log: {shown:?}", task.id);
            for attempt in &shown.attempts {
                let shown_usage = attempt.end.as_ref().map_or_default(|end| end.usage);
                let logged_usage = self.get_turn(attempt.turn).map(|turn| turn.usage);
                ensure!(
                    Replay,
                    logged_usage == Some(shown_usage),
                    "{} shows {shown_usage:?} for {}, and the log has {logged_usage:?}",
                    task.id,
                    attempt.turn
                );
            }
        }
        Ok(())
    }
}

/// Checks that the task of turn `id` has its saved files, its answers and its last rejection.
fn check_continuation(
    id: orgrun::TurnId,
    expected: &ExpectedInput,
    shown: &InputTask,
) -> CheckResult {
    let (revision, expected_revision) =
        (shown.saved_work.as_ref().map(|work| &work.revision), expected.saved_revision.as_ref());
    ensure!(
        SavedWork,
        revision == expected_revision,
        "{id} starts from {revision:?} instead of {expected_revision:?}"
    );
    let answers = shown.questions.iter().rev().filter_map(|question| question.answer.as_ref());
    ensure!(RealInput, answers.eq(&expected.answers), "the input of {id} lacks an answer");
    let rejection = shown.rejection.as_ref().map(|entry| (entry.verdict, entry.text.clone()));
    ensure!(
        RealInput,
        rejection == expected.rejection,
        "{id} was shown the rejection {rejection:?} instead of {:?}",
        expected.rejection
    );
    Ok(())
}

/// Replays `log` from an empty state, and compares the result with the `views` and `inputs` of the
/// live run, which may have used snapshots and evicted tasks. Both lists are in log order.
pub(crate) fn check_replay(
    model: &ReferenceModel,
    log: &[LogEntry],
    views: &[RunView],
    inputs: &[(Seq, TurnInput)],
) -> CheckResult {
    let (mut views, mut inputs) = (views.iter().peekable(), inputs.iter().peekable());
    let mut state = State::default();
    for entry in log {
        // Unlike the debug assertions in `State::apply`, this also runs in a release build.
        state.apply_checked(entry).map_err(|error| Rule::Replay.build_violation(error))?;
        model.check_pending_alerts(&state)?;
        while let Some(view) = views.next_if(|view| view.summary.seq == entry.seq) {
            let mut summary = state.summary();
            orgrun::CommandContext::default().render_summary(&mut summary);
            let is_same = summary == view.summary && state.tasks().eq(&view.tasks);
            ensure!(Replay, is_same, "the view at entry {} differs", entry.seq);
        }
        while let Some((_, input)) = inputs.next_if(|(seq, _)| *seq == entry.seq) {
            let rebuilt = state.input(input.turn);
            ensure!(Replay, rebuilt.as_ref() == Some(input), "{input:?} replays as {rebuilt:?}");
        }
    }
    ensure!(NothingLost, views.next().is_none(), "a view refers to an entry that the log lacks");
    super::paging::check_task_pages(&state)
}
