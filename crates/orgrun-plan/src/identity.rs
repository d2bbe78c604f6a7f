//! Detects a plan that reuses a run's task ids for different tasks.
//!
//! A run identifies tasks by id, and most plans number theirs from 1. Without this check, a second
//! plan's tasks would count as already done. The log does not record which file a task came from,
//! so the check compares the tasks themselves.

use std::collections::{HashMap, HashSet};

use orgrun_core::{Code, Refusal, RunId, Task, TaskId, TaskSpec, limits};

use crate::import::task_master::get_tag;

/// Words that do not distinguish one subject from another. A redacted secret is stored as
/// `[masked]`.
const STOP_WORDS: &[&str] = &[
    "an",
    "and",
    "for",
    "in",
    "of",
    "on",
    "the",
    "to",
    "with",
    "add",
    "build",
    "create",
    "implement",
    "make",
    "write",
    "masked",
];

/// A task of the plan, and the task that has its id in the run.
struct TaskPair<'a> {
    planned: &'a TaskSpec,
    stored: &'a Task,
}

/// Refuses `planned` if it is a different plan from the one whose ids `run` already has.
///
/// `closed` has the plan's closed tasks, which are compared only if they are open in the run.
/// `find_task` returns the run's task with a given id.
pub fn check_same_plan<'a>(
    run: &RunId,
    planned: &'a [TaskSpec],
    closed: impl IntoIterator<Item = &'a TaskSpec>,
    find_task: impl Fn(&TaskId) -> Option<&'a Task>,
) -> Result<(), Refusal> {
    let (mut pairs, mut new_tasks) = (Vec::new(), Vec::new());
    for planned in planned {
        match planned.id.as_ref().and_then(&find_task) {
            Some(stored) if is_unedited_import(stored) => pairs.push(TaskPair { planned, stored }),
            // A task that an agent created, or that was edited in the run, differs legitimately.
            Some(_) => {}
            None => new_tasks.push(planned),
        }
    }
    let mut closed_ids = HashSet::new();
    for planned in closed {
        let stored = planned.id.as_ref().and_then(&find_task);
        if let Some(stored) = stored.filter(|task| task.status.is_open() && task.is_from_user()) {
            let pair = TaskPair { planned, stored };
            check_task_tag(run, &pair)?;
            if is_unedited_import(stored) {
                closed_ids.insert(&stored.id);
                pairs.push(pair);
            }
        }
    }
    pairs.iter().try_for_each(|pair| check_task_tag(run, pair))?;

    let conflicts = find_conflicts(&pairs);
    let finished_ids: HashSet<_> = (conflicts.iter().map(|pair| pair.stored))
        .filter(|task| !task.status.is_open())
        .map(|task| &task.id)
        .collect();
    let is_majority = 2 * conflicts.len() > pairs.len();
    let affects_work = !finished_ids.is_empty()
        || !new_tasks.is_empty()
        || conflicts.iter().any(|pair| closed_ids.contains(&pair.stored.id));
    // Unchanged tasks, such as the team file's own, can outnumber those of a replaced plan file.
    let has_false_dependency = finished_ids.len() > 1
        && new_tasks.iter().flat_map(|task| &task.depends_on).any(|id| finished_ids.contains(id));
    if !(is_majority && affects_work || has_false_dependency) {
        return Ok(());
    }
    let examples = conflicts.iter().map(|TaskPair { planned, stored }| {
        let [old, new] = [&stored.subject, &planned.subject].map(|text| limits::quote(text));
        format!("{} is {old} in the run and {new} in the plan", stored.id)
    });
    Err(Code::TaskExists.with_message(format!(
        "The plan reuses task ids of run {run} for different tasks: {}. Start it as a new run \
         with `run --name NEW`, or give these tasks new ids. If they are the same tasks, restore \
         their subjects.",
        limits::format_list(examples, 3),
    )))
}

fn is_unedited_import(task: &Task) -> bool {
    task.is_from_user() && task.history.iter().all(|change| change.event != "task_updated")
}

fn check_task_tag(run: &RunId, TaskPair { planned, stored }: &TaskPair) -> Result<(), Refusal> {
    if stored.metadata == planned.metadata {
        return Ok(());
    }
    let (stored_tag, planned_tag) = (get_tag(&stored.metadata), get_tag(&planned.metadata));
    (stored_tag == planned_tag).ok_or_else(|| {
        Code::TaskExists.with_message(format!(
            "Run {run} has its task {} from the tag {}, not {}. Select the run's tag with --tag, \
             or start a new run with `run --name NEW`.",
            stored.id,
            limits::quote(&stored_tag),
            limits::quote(&planned_tag),
        ))
    })
}

/// Returns the pairs that neither the subject nor the description identifies as one task.
fn find_conflicts<'p, 'a>(pairs: &'p [TaskPair<'a>]) -> Vec<&'p TaskPair<'a>> {
    let mut conflicts: Vec<_> = pairs
        .iter()
        .filter(|pair| !is_rewording(&pair.stored.subject, &pair.planned.subject))
        .collect();
    if conflicts.is_empty() {
        return conflicts;
    }
    // A description that several tasks share is boilerplate and identifies none of them.
    let mut description_counts = HashMap::new();
    for pair in pairs {
        *description_counts.entry(&pair.stored.description).or_insert(0) += 1;
    }
    conflicts.retain(|TaskPair { planned, stored }| {
        stored.description.is_empty()
            || stored.description != planned.description
            || description_counts[&stored.description] > 1
    });
    conflicts
}

/// Whether one subject has all significant words of the other. A substituted word, as in "Test
/// login" and "Test billing", is what typically distinguishes two tasks.
fn is_rewording(old_subject: &str, new_subject: &str) -> bool {
    if old_subject == new_subject {
        return true;
    }
    let (old_words, new_words) = (split_words(old_subject), split_words(new_subject));
    let is_subset = |subset: &[String], superset: &[String]| {
        !subset.is_empty()
            && subset.iter().all(|word| superset.iter().any(|other| is_same_word(word, other)))
    };
    is_subset(&old_words, &new_words) || is_subset(&new_words, &old_words)
}

fn split_words(subject: &str) -> Vec<String> {
    let words =
        subject.split(|character: char| !character.is_alphanumeric()).map(str::to_lowercase);
    words.filter(|word| !word.is_empty() && !STOP_WORDS.contains(&word.as_str())).collect()
}

/// Whether two lowercase words differ at most by a suffix or by one typing error.
fn is_same_word(left: &str, right: &str) -> bool {
    let (shorter, longer) = if left.len() <= right.len() { (left, right) } else { (right, left) };
    let length = shorter.chars().count();
    if length < 3 || longer.contains(char::is_numeric) {
        return left == right;
    }
    longer.starts_with(shorter.trim_suffix('s'))
        || (length >= 5 && strsim::osa_distance(shorter, longer) <= 1)
}
