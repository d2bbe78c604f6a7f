use std::path::PathBuf;

use orgrun::replay::TurnReport;
use orgrun::{Summary, TurnId};
use serde::Serialize;

use crate::arguments::{GlobalOptions, split_run};
use crate::error::{CommandError, CommandResult, ExitStatus};
use crate::run_session::RunSession;
use crate::session::AccessMode;
use crate::terminal::{self, indent_lines};

/// Show one turn: the exact prompt, its calls, how it ended, and where its output is
#[derive(clap::Args)]
#[command(override_usage = "orgrun turn [OPTIONS] [RUN] <TURN>")]
pub struct Arguments {
    /// The run if there are several, and the turn, such as turn-7 or 7
    #[arg(value_name = "ARGUMENTS", required = true, num_args = 1..=2)]
    positionals: Vec<String>,
}

#[derive(Serialize)]
struct TurnDetails {
    #[serde(flatten)]
    report: TurnReport,
    output_file: Option<PathBuf>,
}

pub async fn run(Arguments { positionals }: Arguments, globals: &GlobalOptions) -> CommandResult {
    let (run, [turn]) = split_run(positionals, "[RUN] TURN")?;
    let turn: TurnId = turn.parse().map_err(CommandError::Usage)?;
    let (report, summary): (TurnReport, Summary) =
        RunSession::with_retried_session(globals, run, AccessMode::Read, async |run| {
            Ok((run.get(&format!("/turns/{turn}")).await?, run.get("/summary").await?))
        })
        .await?;
    // Turns from before a fork are stored under the name of the original run.
    let file = orgrun_agents::get_output_path(&globals.data_directory, &report.input.run, turn);
    let details = TurnDetails {
        output_file: (globals.file.is_none() && file.exists()).then_some(file),
        report,
    };
    if globals.json {
        terminal::print_json(&details)?
    } else {
        terminal::print(&format_turn(&details, summary.policy.get_currency()))?
    }
    Ok(ExitStatus::Done)
}

fn format_turn(TurnDetails { report, output_file }: &TurnDetails, currency: &str) -> String {
    let (input, started_at) =
        (&report.input, terminal::format_local_time(report.started_at, "%F %H:%M:%S"));
    let mut text = format!(
        "{} of {} started in log entry {} at {started_at} ({}).\n",
        input.turn, input.agent, report.started_seq, input.reason
    );
    text += &format!("\nPrompt:\n{}", indent_lines(&report.prompt));
    for call in &report.calls {
        let receipt = &call.receipt;
        text += &format!(
            "\nCalled {} ({:?}) in log entry {}:\n",
            receipt.tool,
            receipt.call_id.as_str(),
            call.seq
        );
        text.extend(call.events.iter().map(|event| format!("    {event}\n")));
        text.extend(receipt.result.iter().map(|result| format!("    -> {result}\n")));
        text.extend(
            receipt
                .error
                .iter()
                .map(|refusal| indent_lines(&format!("-> {}: {refusal}", refusal.code))),
        );
    }
    match &report.end {
        None => text += "\nIt has not ended.\n",
        Some(end) => {
            let (duration, usage) = (end.at - report.started_at, end.usage);
            text += &format!(
                "\nEnded in log entry {}: {}, after {duration}; {} tokens, cost {}.\n",
                end.seq,
                end.ending,
                usage.tokens(),
                usage.cost.describe(currency)
            );
            text.extend(end.error.as_deref().map(indent_lines));
            if !end.denied_permissions.is_empty() {
                text += "\nDenied permissions:\n";
                text.extend(end.denied_permissions.iter().map(|name| indent_lines(name)));
            }
        }
    }
    let sections = [
        ("Output", &report.output),
        ("Question", &report.question),
        ("Last message", &report.last_message),
    ];
    for (heading, content) in sections {
        text.extend(
            content.iter().map(|content| format!("\n{heading}:\n{}", indent_lines(content))),
        );
    }
    text.extend(
        output_file.iter().map(|file| format!("\nAll that it printed is in {}\n", file.display())),
    );
    text
}
