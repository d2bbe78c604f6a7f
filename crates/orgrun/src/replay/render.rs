//! A report as text, as Markdown and as a Mermaid graph.

use std::collections::BTreeSet;
use std::fmt::Write;

use orgrun_core::{Need, Span, TaskStatus, limits};

use super::{Report, TaskReport, format_table};

/// Mermaid refuses graphs much larger than this.
const MAX_GRAPH_TASKS: usize = 150;
const MAX_GRAPH_EDGES: usize = 450;
const MAX_LABEL_CHARS: usize = 40;
/// The maximum number of rows in a table. The JSON form has no limit.
const MAX_TABLE_ROWS: usize = 200;

pub(super) enum Block {
    Heading(&'static str),
    Line(String),
    Command(String),
    /// The lines of an agent's or a check's text.
    Quote(Vec<String>),
    Table(Vec<Vec<String>>),
}

impl Report {
    /// The report as plain text, without the graph.
    pub fn text(&self) -> String {
        let mut text = format!("Run {}\n", self.summary.run);
        for block in self.build_blocks().into_iter().chain(self.build_merge_section()) {
            match block {
                Block::Heading(title) => text += &format!("\n{title}\n"),
                Block::Quote(lines) => text += &format_quote(&lines),
                Block::Line(line) => text += &format!("  {}\n", replace_control_chars(&line)),
                Block::Command(command) => text += &format!("    {command}\n"),
                Block::Table(rows) => {
                    let header: Vec<_> = rows[0].iter().map(String::as_str).collect();
                    let escape = |row: &Vec<String>| {
                        row.iter().map(|cell| replace_control_chars(cell)).collect()
                    };
                    for line in format_table(&header, rows[1..].iter().map(escape)).lines() {
                        text += &format!("  {line}\n");
                    }
                }
            }
        }
        text
    }

    /// The report as Markdown, with the graph.
    pub fn markdown(&self) -> String {
        format!(
            "# Run {}\n{}\n## Task graph\n\n```mermaid\n{}```\n{}",
            escape_markdown(self.summary.run.as_str()),
            render_markdown(self.build_blocks()),
            self.mermaid,
            render_markdown(self.build_merge_section())
        )
    }

    fn build_blocks(&self) -> Vec<Block> {
        let (run, counts) = (&self.summary, self.summary.counts);
        let mut blocks = vec![Block::Line(format!(
            "It is {} after {}. Of {} tasks, {} completed, {} failed, {} were cancelled and {} are open. {} turns used {} tokens and cost {}.",
            run.status,
            format_duration(run.updated_at - run.launched_at),
            counts.total(),
            counts.completed,
            counts.failed,
            counts.cancelled,
            counts.open(),
            run.turns_started,
            run.usage.tokens(),
            run.describe_cost(),
        ))];
        if !run.needs_user.is_empty() {
            blocks.push(Block::Heading("Needs you"));
            blocks.extend(run.needs_user.iter().flat_map(build_need_blocks));
        }
        let unescalated: Vec<_> = run
            .problems
            .iter()
            .filter(|problem| !problem.escalated)
            .map(|problem| Block::Line(problem.text.clone()))
            .collect();
        blocks.extend(
            (!unescalated.is_empty())
                .then_some(Block::Heading("With the coordinator"))
                .into_iter()
                .chain(unescalated),
        );

        self.push_task_table(&mut blocks, "Failed or cancelled", "Why", |task| {
            matches!(task.status, TaskStatus::Failed | TaskStatus::Cancelled)
        });
        self.push_task_table(&mut blocks, "Open", "Last error", |task| task.status.is_open());
        self.push_task_table(&mut blocks, "Finished", "Output", |task| {
            task.status == TaskStatus::Completed
        });
        self.push_work_sections(&mut blocks);

        let agents = self.agents.iter().map(|agent| {
            let numbers = [agent.turns, agent.failed_turns, agent.usage.tokens()]
                .map(|number| number.to_string());
            let rest = [
                agent.usage.cost.describe(run.policy.get_currency()),
                format_duration(agent.worked),
                format_duration(agent.waited),
            ];
            [agent.id.to_string()].into_iter().chain(numbers).chain(rest).collect()
        });
        blocks.extend([
            Block::Heading("Agents"),
            build_table(
                &["Agent", "Turns", "Failed", "Tokens", "Cost", "Worked", "Waited"],
                agents,
            ),
        ]);

        let lost = &self.time_lost;
        let [backoff, rate_limit, stuck, paused] =
            [lost.backoff, lost.rate_limit, lost.stuck, lost.paused].map(format_duration);
        let lost = format!(
            "Backoffs {backoff}, rate limits {rate_limit}, exhausted or held {stuck}, paused {paused}."
        );
        blocks.extend([Block::Heading("Time lost to waits"), Block::Line(lost)]);
        if !self.critical_path.is_empty() {
            blocks.extend([
                Block::Heading("Critical path"),
                Block::Line(limits::format_list(&self.critical_path, 50)),
            ]);
        }
        blocks
    }

    fn push_task_table(
        &self,
        blocks: &mut Vec<Block>,
        title: &'static str,
        last_column: &str,
        predicate: fn(&TaskReport) -> bool,
    ) {
        let mut tasks: Vec<_> = self.tasks.iter().filter(|task| predicate(task)).collect();
        let omitted_count = tasks.len().saturating_sub(MAX_TABLE_ROWS);
        if omitted_count > 0 {
            tasks.sort_by_key(|task| std::cmp::Reverse((task.usage.cost, task.turns, task.worked)));
        }
        let rows = tasks.iter().take(MAX_TABLE_ROWS).map(|task| {
            let result = task.result.as_ref().filter(|_| !task.status.is_open());
            let result = result.or(task.last_error.as_ref()).map_or("", |text| text.trim());
            let label = match (&task.replaced_by, task.stage) {
                (Some(other), _) => format!("(now {other}) "),
                (None, Some(stage)) => format!("(submitted: {stage}) "),
                (None, None) => String::new(),
            };
            let owner = task.owner.as_ref().map_or_default(ToString::to_string);
            let (turns, tokens, cost) = (
                task.turns.to_string(),
                task.usage.tokens().to_string(),
                task.usage.cost.describe(self.summary.policy.get_currency()),
            );
            vec![
                task.id.to_string(),
                limits::truncate_chars(&task.subject, MAX_LABEL_CHARS),
                owner,
                turns,
                tokens,
                cost,
                format_duration(task.worked),
                label + &limits::truncate_chars(result, 80),
            ]
        });
        if !tasks.is_empty() {
            blocks.extend([
                Block::Heading(title),
                build_table(
                    &["Task", "Subject", "Owner", "Turns", "Tokens", "Cost", "Worked", last_column],
                    rows,
                ),
            ]);
            blocks.extend((omitted_count > 0).then(|| {
                Block::Line(format!(
                    "And {omitted_count} that cost less; the JSON form has them all."
                ))
            }));
        }
    }
}

fn render_markdown(blocks: Vec<Block>) -> String {
    let mut text = String::new();
    for block in blocks {
        match block {
            Block::Heading(title) => text += &format!("\n## {title}\n"),
            Block::Line(line) => text += &format!("\n{}\n", escape_markdown(&line)),
            Block::Command(command) => {
                text += &format!("\n    {}\n", replace_control_chars(&command))
            }
            Block::Quote(lines) => text += &format!("\n{}", format_quote(&lines)),
            Block::Table(rows) => {
                let format_row = |row: &Vec<String>| {
                    let cells = Vec::from_iter(row.iter().map(|cell| escape_markdown(cell)));
                    format!("| {} |\n", cells.join(" | "))
                };
                text += &format!("\n{}{}|\n", format_row(&rows[0]), "|---".repeat(rows[0].len()));
                text.extend(rows[1..].iter().map(format_row));
            }
        }
    }
    text
}

/// The indentation makes a code block in Markdown, and the bar distinguishes a line from a command.
fn format_quote(lines: &[String]) -> String {
    let format_line = |line: &String| format!("    | {}", replace_control_chars(line));
    lines.iter().map(|line| format_line(line).trim_end().to_owned() + "\n").collect()
}

fn build_need_blocks(need: &Need) -> Vec<Block> {
    let mut lines = need.text.lines().map(String::from);
    let mut blocks = Vec::from_iter(lines.next().map(Block::Line));
    blocks.extend(Some(Vec::from_iter(lines)).filter(|lines| !lines.is_empty()).map(Block::Quote));
    blocks.push(Block::Command(need.command.clone()));
    blocks
}

fn build_table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Block {
    Block::Table(
        [header.iter().map(ToString::to_string).collect()].into_iter().chain(rows).collect(),
    )
}

fn format_duration(span: Span) -> String {
    if span < Span::seconds(10) { span } else { Span(span.0 / 1000 * 1000) }.to_string()
}

fn replace_control_chars(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Escapes `text` so that it cannot start a Markdown link, image, tag, table or emphasis.
fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for c in replace_control_chars(text).trim_start().chars() {
        escaped.extend("\\`*_[]<>|#&~$!@:".contains(c).then_some('\\'));
        escaped.push(c);
    }
    escaped
}

/// Renders at most `MAX_GRAPH_TASKS` tasks: unfinished ones first, then the critical path, then the
/// newest.
pub(super) fn render_mermaid(
    tasks: &[TaskReport],
    edges: &[Vec<usize>],
    critical: &[usize],
) -> String {
    let unfinished = (0..tasks.len()).filter(|task| tasks[*task].status != TaskStatus::Completed);
    let mut drawn = BTreeSet::new();
    for task in unfinished.chain(critical.iter().rev().copied()).chain((0..tasks.len()).rev()) {
        if drawn.len() < MAX_GRAPH_TASKS {
            drawn.insert(task);
        }
    }
    let mut graph = String::from("flowchart LR\n");
    for (index, task) in drawn.iter().map(|index| (index, &tasks[*index])) {
        let label = format!(
            "{}: {} ({})",
            task.id,
            limits::truncate_chars(&task.subject, MAX_LABEL_CHARS),
            task.status
        );
        let plain = |c: char| c.is_alphanumeric() || " .,-".contains(c);
        let label: String = replace_control_chars(&label)
            .chars()
            .map(|c| if plain(c) { c.into() } else { format!("#{};", u32::from(c)) })
            .collect();
        writeln!(graph, "  t{index}[\"{label}\"]:::{}", task.status).ok();
    }
    let steps: BTreeSet<_> = critical.windows(2).map(|pair| (pair[0], pair[1])).collect();
    let lines = drawn.iter().flat_map(|to| {
        edges[*to].iter().filter(|from| drawn.contains(from)).map(move |from| (*from, *to))
    });
    for (from, to) in lines.take(MAX_GRAPH_EDGES) {
        writeln!(
            graph,
            "  t{from} {} t{to}",
            if steps.contains(&(from, to)) { "==>" } else { "-->" }
        )
        .ok();
    }
    if drawn.len() < tasks.len() {
        writeln!(graph, "  more[\"and {} more tasks\"]", tasks.len() - drawn.len()).ok();
    }
    if drawn.iter().any(|index| tasks[*index].status == TaskStatus::Submitted) {
        graph += "  classDef submitted stroke:#85d,stroke-width:3px\n";
    }
    graph
        + "  classDef completed stroke:#2a7\n  classDef in_progress stroke:#27d,stroke-width:3px\n  classDef failed stroke:#d33,stroke-width:3px\n  classDef cancelled stroke-dasharray:4\n"
}
