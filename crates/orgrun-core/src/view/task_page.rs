//! Splits a task into pages for `task_get`.
//!
//! A cursor names a field, a list index and a byte offset instead of a page number, so it remains
//! valid when notes, attempts or history are appended between two calls.

use serde::Serialize;

use crate::results::{PageItem, TaskGetResult};
use crate::tool::result_size::{PageBudget, measure_json};
use crate::{Attempt, Code, Note, Query, Question, Refusal, Submission, Task, Text, limits};

crate::named_enum! {
    /// The fields of a task that can exceed one page, in the order in which they are returned.
    pub enum PagedField {
        /// A string.
        Description = "description",
        /// A string or null.
        Output = "output",
        /// A string or null.
        Reason = "reason",
        /// An object, or parts of its JSON text under `metadata_json`.
        Metadata = "metadata",
        /// A list of names.
        EligibleMemberIds = "eligible_member_ids",
        /// A list of task ids.
        DependsOn = "depends_on",
        /// A list of objects whose `text` can be split.
        Notes = "notes",
        /// A list of objects whose `end.error` can be split.
        Attempts = "attempts",
        /// A list of small objects.
        History = "history",
        /// A list of objects whose texts can be truncated.
        Submissions = "submissions",
        /// A list of objects whose texts can be truncated.
        Questions = "questions",
    }
}

/// A position within one field.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Position {
    item_index: usize,
    byte_offset: usize,
}

/// Returns the page of `task` that starts at `cursor`. A task that fits in one page is returned
/// exactly as it serializes.
pub(super) fn get_task_page(task: &Task, cursor: &str) -> Result<TaskGetResult, Refusal> {
    let (first_field, start) = parse_cursor(cursor).ok_or_else(|| {
        Code::InvalidArguments.with_message(format!(
            "`cursor` is {}. Pass `next` from the previous task_get result, or \"{}\".",
            limits::quote(cursor),
            Query::FIRST_PAGE
        ))
    })?;
    let mut page = create_header(task);
    let mut splitter =
        FieldSplitter { budget: PageBudget::new(measure_json(&page)), start, next: None };
    for field in PagedField::ALL.iter().filter(|field| **field >= first_field) {
        match field {
            PagedField::Description => {
                page.description = Some(splitter.take_text(&task.description))
            }
            PagedField::Output => {
                page.output = Some(task.output.as_ref().map(|text| splitter.take_text(text)))
            }
            PagedField::Reason => {
                page.reason = Some(task.reason.as_ref().map(|text| splitter.take_text(text)))
            }
            PagedField::Metadata => splitter.add_metadata(task, &mut page),
            PagedField::EligibleMemberIds => {
                page.eligible_member_ids = Some(splitter.take_items(&task.eligible_member_ids))
            }
            PagedField::DependsOn => page.depends_on = Some(splitter.take_items(&task.depends_on)),
            PagedField::Notes => {
                page.notes = Some(splitter.take_splittable_items(&task.notes, get_note_text))
            }
            PagedField::Attempts => {
                page.attempts =
                    Some(splitter.take_splittable_items(&task.attempts, get_attempt_error))
            }
            PagedField::History => page.history = Some(splitter.take_items(&task.history)),
            PagedField::Submissions => {
                page.submissions = Some(
                    splitter.take_items(&truncate_items(&task.submissions, list_submission_texts)),
                )
            }
            PagedField::Questions => {
                page.questions =
                    Some(splitter.take_items(&truncate_items(&task.questions, list_question_texts)))
            }
        }
        if let Some(Position { item_index, byte_offset }) = splitter.next {
            page.next = Some(format!("{field}:{item_index}:{byte_offset}"));
            break;
        }
        splitter.start = Position::default();
    }
    Ok(page)
}

/// Returns a page with only the fields that every page repeats.
fn create_header(task: &Task) -> TaskGetResult {
    TaskGetResult {
        id: task.id.clone(),
        subject: task.subject.clone(),
        priority: task.priority,
        owner: task.owner.clone(),
        status: task.status,
        replaced_by: task.replaced_by.clone(),
        description: None,
        output: None,
        reason: None,
        metadata: None,
        metadata_json: None,
        eligible_member_ids: None,
        depends_on: None,
        notes: None,
        attempts: None,
        history: None,
        approval: task.approval,
        stage: task.stage,
        revision: task.revision.clone(),
        merge_commit: task.merge_commit.clone(),
        submissions: None,
        questions: None,
        next: None,
        unread_mail: None,
    }
}

fn get_note_text(note: &mut Note) -> Option<&mut Text> {
    Some(&mut note.text)
}

fn get_attempt_error(attempt: &mut Attempt) -> Option<&mut Text> {
    attempt.end.as_mut()?.error.as_mut()
}

fn list_submission_texts(submission: &mut Submission) -> Vec<&mut Text> {
    let decisions = submission.decisions.iter_mut().map(|decision| &mut decision.text);
    decisions.chain(submission.check.as_mut().map(|check| &mut check.output)).collect()
}

fn list_question_texts(question: &mut Question) -> Vec<&mut Text> {
    question.answer.iter_mut().chain([&mut question.text]).collect()
}

/// Returns `items`, with the texts of each truncated until it fits in an empty page.
fn truncate_items<T: Clone + Serialize>(
    items: &[T],
    list_texts: fn(&mut T) -> Vec<&mut Text>,
) -> Vec<T> {
    const ITEM_BYTES: usize = 24 << 10;
    let mut items = items.to_vec();
    for item in &mut items {
        let mut max_bytes = ITEM_BYTES;
        while max_bytes > 0 && measure_json(item) > ITEM_BYTES {
            max_bytes /= 2;
            list_texts(item)
                .into_iter()
                .for_each(|text| *text = limits::truncate_end(text, max_bytes));
        }
    }
    items
}

fn parse_cursor(cursor: &str) -> Option<(PagedField, Position)> {
    if cursor == Query::FIRST_PAGE {
        return Some((PagedField::Description, Position::default()));
    }
    let (field, position) = cursor.split_once(':')?;
    let (item_index, byte_offset) = position.split_once(':')?;
    let position =
        Position { item_index: item_index.parse().ok()?, byte_offset: byte_offset.parse().ok()? };
    Some((PagedField::from_name(field)?, position))
}

/// Takes the part of each field that fits in one page.
struct FieldSplitter {
    budget: PageBudget,
    /// The position at which the current field starts on this page.
    start: Position,
    /// The position at which the current field continues on the next page, if it is incomplete.
    next: Option<Position>,
}

impl FieldSplitter {
    /// Returns the part of `text` that fits, from `start.byte_offset`.
    fn split_text(&mut self, text: &str, start: Position) -> Text {
        let start_offset = text.floor_char_boundary(start.byte_offset);
        let part = self.budget.reserve_prefix(&text[start_offset..]);
        let byte_offset = start_offset + part.len();
        self.next = (byte_offset < text.len()).then_some(Position { byte_offset, ..start });
        part.into()
    }

    fn take_text(&mut self, text: &str) -> Text {
        self.split_text(text, Position { item_index: 0, ..self.start })
    }

    fn add_metadata(&mut self, task: &Task, page: &mut TaskGetResult) {
        if self.start.byte_offset == 0 && self.budget.reserve_value(&task.metadata) {
            page.metadata = Some(task.metadata.clone());
        } else if self.budget.is_empty() {
            page.metadata_json = Some(self.take_text(task.metadata.as_str()));
        } else {
            self.next = Some(self.start);
        }
    }

    /// Returns the complete items that fit.
    fn take_items<T: Clone + Serialize>(&mut self, items: &[T]) -> Vec<T> {
        self.take_splittable_items(items, |_| None).into_iter().map(|entry| entry.item).collect()
    }

    /// Returns the items that fit. An item that exceeds an empty page is split in the string that
    /// `get_text` selects, and each part after the first is marked `continued`.
    fn take_splittable_items<T: Clone + Serialize>(
        &mut self,
        items: &[T],
        get_text: fn(&mut T) -> Option<&mut Text>,
    ) -> Vec<PageItem<T>> {
        let mut entries = Vec::new();
        for (item_index, item) in items.iter().enumerate().skip(self.start.item_index) {
            let byte_offset =
                if item_index == self.start.item_index { self.start.byte_offset } else { 0 };
            let mut entry = PageItem { item: item.clone(), continued: byte_offset > 0 };
            if byte_offset == 0 && self.budget.reserve_value(item) {
                entries.push(entry);
                continue;
            }
            let text = get_text(&mut entry.item).filter(|_| self.budget.is_empty());
            let Some(text) = text.map(std::mem::take) else {
                self.next = Some(Position { item_index, byte_offset: 0 });
                break;
            };
            // Reserves the list's brackets and the item's other fields.
            self.budget.reserve_value(&[&entry]);
            if let Some(part) = get_text(&mut entry.item) {
                *part = self.split_text(&text, Position { item_index, byte_offset });
            }
            entries.push(entry);
            if self.next.is_some() {
                break;
            }
        }
        entries
    }
}
