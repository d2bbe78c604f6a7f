//! The parts of a turn's input that describe its task's submissions and questions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::state::Node;
use crate::{AgentId, CheckRecord, Decision, Question, Task, Text, Verdict, limits};

const MAX_QUESTIONS: usize = 10;
const QUESTION_BYTES: usize = 8 << 10;
const MAX_EARLIER_REJECTIONS: usize = 3;
const EARLIER_FEEDBACK_BYTES: usize = 2000;

/// The submission that a review turn decides on. The task's `saved_work` has its files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReviewInput {
    /// The member that submitted the work.
    pub author: AgentId,
    /// The result that the author reported.
    pub output: Text,
    /// The check that the work passed, if the run has one.
    pub check: Option<CheckRecord>,
    /// The latest rejections of earlier submissions by a reviewer or the user, oldest first.
    pub earlier_rejections: Vec<Decision>,
    /// Whether this reviewer has already ended a review of this submission with no decision.
    pub reminder: bool,
}

/// Returns `None` unless the task is submitted.
pub(super) fn build_review_input(node: &Node, reviewer: &AgentId) -> Option<ReviewInput> {
    let (submitted, submission) = (node.state.as_submitted()?, node.task.submissions.last()?);
    let decisions =
        node.task.submissions.iter().rev().filter_map(|earlier| earlier.decisions.last());
    let mut earlier_rejections: Vec<_> = decisions
        .filter(|decision| decision.verdict == Verdict::Rejected)
        .take(MAX_EARLIER_REJECTIONS)
        .map(|decision| Decision {
            text: limits::truncate_end(&decision.text, EARLIER_FEEDBACK_BYTES),
            ..decision.clone()
        })
        .collect();
    earlier_rejections.reverse();
    Some(ReviewInput {
        author: submission.member.clone(),
        output: node.task.output.clone().unwrap_or_default(),
        check: submission.check.clone(),
        earlier_rejections,
        reminder: submitted.reminded_reviewers.contains(reviewer),
    })
}

/// Returns the latest answered questions of `tasks`, oldest first. `tasks` is ordered newest first,
/// and the flag of each task that has an omitted or truncated question is set. The newest question
/// is never truncated.
pub(super) fn select_questions(tasks: &mut [(&Task, bool)]) -> Vec<Question> {
    let mut selected = Vec::new();
    for (task, is_truncated) in tasks {
        for question in task.questions.iter().rev().filter(|question| question.answer.is_some()) {
            let max_bytes = if selected.is_empty() { limits::TEXT_BYTES } else { QUESTION_BYTES };
            let truncate = |text| limits::truncate_end(text, max_bytes);
            let (text, answer) = (truncate(&question.text), question.answer.as_ref().map(truncate));
            let shown = Question { text, answer, ..question.clone() };
            *is_truncated |= shown != *question || selected.len() == MAX_QUESTIONS;
            if selected.len() < MAX_QUESTIONS {
                selected.push(shown);
            }
        }
    }
    selected.reverse();
    selected
}
