//! The sections of a report about commits, checks, decisions, questions and denied permissions.

use orgrun_core::{MailKind, limits};

use super::render::Block;
use super::{Report, TaskReport, WorkOutcome, describe_check, describe_verdict};

/// The maximum number of items in a section. The JSON form has no limit.
const MAX_ITEMS: usize = 200;
const MAX_MESSAGES: usize = 5;
const MAX_EXCERPT_CHARS: usize = 300;

impl Report {
    pub(super) fn push_work_sections(&self, blocks: &mut Vec<Block>) {
        let mut tasks: Vec<_> = self.tasks.iter().filter(|task| task.work.is_some()).collect();
        // Unmerged work comes first, so that the limit never omits it in favour of merged work.
        tasks.sort_by_key(|task| {
            task.work.as_ref().and_then(|work| work.outcome) != Some(WorkOutcome::Unmerged)
        });
        push_section(blocks, "Work", tasks.into_iter().map(build_work_blocks));

        let questions = self.tasks.iter().flat_map(|task| {
            task.questions.iter().map(|question| {
                let answer = match &question.answer {
                    Some(answer) => format!("Answer: {}", quote_excerpt(answer)),
                    None => "Not answered.".into(),
                };
                let (member, text) = (&question.member, quote_excerpt(&question.text));
                vec![Block::Line(format!("{}: {member} asked {text} {answer}", task.id))]
            })
        });
        push_section(blocks, "Questions", questions);

        let denials = self.denials.iter().map(|denial| {
            let task = denial.task.as_ref().map_or_default(|task| format!(" on {task}"));
            let permissions = limits::format_list(&denial.permissions, MAX_ITEMS);
            vec![Block::Line(format!("{}{task} in {}: {permissions}", denial.agent, denial.turn))]
        });
        push_section(blocks, "Denied permissions", denials);

        let messages: Vec<_> = (self.summary.user_mail.iter())
            .filter(|mail| matches!(mail.kind, MailKind::Message | MailKind::SourceRejected))
            .collect();
        let latest = messages[messages.len().saturating_sub(MAX_MESSAGES)..].iter();
        let latest = latest
            .map(|mail| vec![Block::Line(format!("{}: {}", mail.from, quote_excerpt(&mail.text)))]);
        push_section(blocks, "Latest messages", latest);
    }

    /// Returns the section that ends the report of a run with a target branch.
    pub(super) fn build_merge_section(&self) -> Vec<Block> {
        let (Some(target), Some(command)) = (&self.summary.target, &self.merge_command) else {
            return Vec::new();
        };
        let text = format!(
            "The completed work is on the branch {}. To bring it into your own branch:",
            target.branch
        );
        vec![Block::Heading("Merged work"), Block::Line(text), Block::Command(command.clone())]
    }
}

fn push_section(
    blocks: &mut Vec<Block>,
    title: &'static str,
    items: impl Iterator<Item = Vec<Block>>,
) {
    let mut items = items.peekable();
    blocks.extend(items.peek().map(|_| Block::Heading(title)));
    blocks.extend(items.by_ref().take(MAX_ITEMS).flatten());
    if let omitted_count @ 1.. = items.count() {
        blocks.push(Block::Line(format!("And {omitted_count} more; the JSON form has them all.")));
    }
}

fn build_work_blocks(task: &TaskReport) -> Vec<Block> {
    let Some(work) = &task.work else { return Vec::new() };
    let check = work.check.as_ref();
    let decisions = work.decisions.iter().map(|entry| describe_verdict(entry.verdict, &entry.by));
    let sentences = [
        work.describe_files(),
        check.map(|check| format!("It {}.", describe_check(check.status, check.flaky))),
        (!work.decisions.is_empty())
            .then(|| format!("Decisions: {}.", limits::format_list(decisions, MAX_ITEMS))),
    ];
    let text = Vec::from_iter(sentences.into_iter().flatten()).join(" ");
    let commands = work.diff_command.iter().chain(check.map(|check| &check.output_command));
    let line = Block::Line(format!("{}: {text}", task.id));
    [line].into_iter().chain(commands.cloned().map(Block::Command)).collect()
}

fn quote_excerpt(text: &str) -> String {
    format!("{:?}", limits::truncate_chars(text.trim(), MAX_EXCERPT_CHARS))
}
