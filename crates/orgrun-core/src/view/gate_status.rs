//! Describes where a task is among its gates, for `why` and for problems.

use crate::state::{BaseState, Node, Problem, SubmissionStep, TurnGate};
use crate::{State, Text, Verdict, limits};

const MAX_LISTED_ITEMS: usize = 5;
/// The size of a question, a check's output or feedback in the description of a problem.
const DETAIL_BYTES: usize = 2000;

impl State {
    /// Returns the run's `base_failing` or `job_failed` problem, if it stops this open task.
    pub(super) fn find_pipeline_problem(&self, node: &Node) -> Option<&Problem> {
        let problem = self.problems.open.get(&self.pipeline.problem?)?;
        let step = node.state.as_submitted().map(|submitted| submitted.step);
        let is_stopped = match step {
            Some(SubmissionStep::Review) | None => self.get_turn_gate() == TurnGate::Closed,
            Some(SubmissionStep::Checking | SubmissionStep::Queued) => true,
            Some(SubmissionStep::Unstaged | SubmissionStep::Approval) => false,
        };
        let unfinished_turn = node.state.get_unfinished_turn();
        let is_unsaved = unfinished_turn.is_some_and(|turn| self.find_running_turn(turn).is_none());
        (is_stopped || is_unsaved).then_some(problem)
    }

    /// Completes a sentence that starts with the id of a submitted task.
    pub(super) fn describe_submission(&self, node: &Node) -> String {
        let Some(submitted) = node.state.as_submitted() else { return String::new() };
        let job = submitted.job.and_then(|id| self.pipeline.jobs.get(&id));
        let detail = match (submitted.step, job) {
            (_, Some(job)) => format!("{} is {}, since {}", job.id, job.spec, job.started_at),
            (SubmissionStep::Unstaged, _) => {
                format!("waits for the end and the files of {}", submitted.turn)
            }
            (SubmissionStep::Checking, _) => "waits for its check".into(),
            (SubmissionStep::Queued, _) if self.is_merging(node) => "is being merged".into(),
            (SubmissionStep::Queued, _) => "waits in the merge queue".into(),
            (SubmissionStep::Approval, _) => "waits for your approval".into(),
            (SubmissionStep::Review, _) => {
                match submitted.review_turn.and_then(|turn| self.find_running_turn(turn)) {
                    Some((agent, turn)) => {
                        format!("{} reviews it in {}", self.registry[agent].id(), turn.id)
                    }
                    None => {
                        let reviewers = self.registry.iter_ids(self.get_eligible_reviewers(node));
                        format!(
                            "waits for a review by {}",
                            limits::format_list(reviewers, MAX_LISTED_ITEMS)
                        )
                    }
                }
            }
        };
        format!("is submitted, and {detail}.")
    }

    /// Completes a sentence that starts with the id of a ready task that waits for a job.
    pub(super) fn describe_job_wait(&self, node: &Node) -> String {
        match (node.state.get_unfinished_turn(), self.get_turn_gate()) {
            (Some(turn), _) => format!("waits for the end and the files of {turn}."),
            (None, TurnGate::NoTaskTurns) => {
                "waits, because tasks run one at a time until the target passes the check.".into()
            }
            (None, TurnGate::Closed | TurnGate::Open) => {
                "waits until the target has passed the check.".into()
            }
        }
    }

    /// Completes a sentence that starts with the id of a held task, if it has used `max_rounds`.
    pub(super) fn describe_rounds(&self, node: &Node) -> Option<String> {
        let round_count = node.state.get_retry()?.round_count;
        let rejection = node.task.submissions.last()?.get_rejection()?;
        let detail = match rejection.verdict {
            Verdict::CheckFailed => format!(
                "The check failed:\n{}",
                limits::truncate_start(&rejection.text, DETAIL_BYTES)
            ),
            Verdict::Approved | Verdict::Rejected => format!(
                "{} wrote:\n{}",
                rejection.by,
                limits::truncate_end(&rejection.text, DETAIL_BYTES)
            ),
            Verdict::Conflict | Verdict::UnresolvedConflict | Verdict::FilesLost => {
                rejection.text.into()
            }
        };
        (round_count >= self.get_max_rounds()).then(|| {
            format!("is held, because its rejected submissions have reached max_rounds={round_count}. {}", detail.trim_end())
        })
    }

    pub(super) fn describe_failing_base(&self) -> String {
        let output = if let BaseState::Failing { output } = &self.pipeline.base {
            output.clone()
        } else {
            Text::default()
        };
        let branch = self.pipeline.target.as_ref().map_or("The target", |target| &target.branch);
        format!(
            "{branch} fails the check without any task's work, so no turn starts. Commit a fix, or set require_passing_base = false. The output ends:\n{}",
            limits::truncate_start(&output, DETAIL_BYTES).trim_end()
        )
    }
}

pub(super) fn describe_question(node: &Node) -> String {
    node.task.questions.last().map_or_default(|question| {
        let text = limits::truncate_end(&question.text, DETAIL_BYTES);
        format!("has a question from {}: {}", question.member, text.trim())
    })
}

pub(super) fn describe_approval(node: &Node) -> String {
    let reasons = node.task.submissions.last().map_or(&[][..], |last| &last.approval_reasons);
    match reasons {
        [] => "needs your approval.".into(),
        _ => format!(
            "needs your approval, because it {}.",
            limits::format_list(reasons, MAX_LISTED_ITEMS)
        ),
    }
}
