//! The adapter for programs that read a prompt and print one JSON event per line.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use orgrun::transcript::TranscriptEvent;
use orgrun::{Turn, TurnEnd, Usage};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};
use tokio_util::sync::CancellationToken;

use super::event_parser::{BUDGET_OPTION, EventParser, EventProtocol, FinalResult, Invocation};
use super::lines::{LineReader, MAX_MESSAGE_BYTES};
use super::model_output::UsageBaseline;
use super::session_file::SessionFile;
use super::{EXIT_GRACE_PERIOD, get_mcp_url};
use crate::adapter::{AgentAdapter, UsageReporting};
use crate::process::{ProcessPipes, write_and_close};
use crate::resources::TurnError;
use crate::turn_context::TurnContext;

const SESSION_FILE_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Bounds the final read of a session file, which a surviving process could keep extending.
const MAX_FINAL_BATCHES: usize = 64;

pub(super) struct EventStreamAdapter<P> {
    pub protocol: P,
    pub usage_reporting: UsageReporting,
}

#[async_trait]
impl<P: EventProtocol> AgentAdapter for EventStreamAdapter<P> {
    fn executable(&self) -> &str {
        self.protocol.executable()
    }

    fn get_usage_reporting(&self) -> UsageReporting {
        self.usage_reporting
    }

    async fn run_turn(&self, context: &TurnContext<'_>) -> Result<TurnEnd, TurnError> {
        let (turn, mcp_url) = (context.turn, get_mcp_url(context));
        let user_arguments = &context.environment.program.args;
        // The id is passed as an argument, so it must not look like an option.
        let mut resumed = turn.input().conversation.as_deref().filter(|id| !id.starts_with('-'));
        loop {
            let baseline = UsageBaseline::read(turn, resumed.is_some()).await;
            let remaining_cost = turn.get_remaining_cost().await.ok().flatten();
            let invocation = Invocation {
                mcp_url: &mcp_url,
                user_arguments,
                conversation_id: resumed,
                is_sandboxed: context.is_sandboxed(),
                remaining_usd: remaining_cost.filter(|_| {
                    baseline.currency.eq_ignore_ascii_case("USD")
                        && !user_arguments.iter().any(|name| name.starts_with(BUDGET_OPTION))
                }),
            };
            let arguments = self.protocol.build_arguments(&invocation);
            let (process, ProcessPipes { stdin, stdout, stderr, stop_request }) =
                context.spawn(self.executable(), &arguments).await?;
            drop(stderr);
            let mut reader = EventReader {
                turn,
                parser: EventParser::new(&self.protocol, baseline),
                session_file: self.protocol.create_session_file(context),
                reported_usage: Usage::default(),
                reported_conversation: None,
            };
            let ((), (), exit) = tokio::join!(
                write_and_close(stdin, context.build_prompt()),
                reader.read_events(LineReader::new(stdout, MAX_MESSAGE_BYTES), &stop_request),
                async {
                    let exit = process.stop_with(self.protocol.get_stop_signal()).supervise().await;
                    let was_stopped = stop_request.is_cancelled();
                    // This ends the reader's wait for the grace period.
                    stop_request.cancel();
                    exit.map(|exit| (exit, was_stopped))
                },
            );
            let (exit, was_stopped) = exit?;
            let parser = reader.finish();

            // The program no longer has the resumed conversation, so the turn starts a new one.
            if parser.state.conversation_id.is_none()
                && resumed.take().is_some()
                && !turn.has_ended()
            {
                continue;
            }
            if invocation.remaining_usd.is_some()
                && let Some(FinalResult::BudgetSpent(_)) = parser.state.final_result
            {
                // This reaches `max_cost` and interrupts the turn, unless the limit has been raised.
                turn.report_usage(parser.state.get_turn_usage()).await.ok();
                return Err(TurnError::Abandoned);
            }
            let now = Timestamp::now().to_zoned_datetime(context.environment.get_time_zone());
            return Ok(parser.into_turn_end(&exit, was_stopped, &now));
        }
    }
}

/// Parses a running program's events, and passes what they contain to the run.
struct EventReader<'a> {
    turn: &'a Turn,
    parser: EventParser<'a>,
    session_file: Option<SessionFile>,
    reported_usage: Usage,
    reported_conversation: Option<String>,
}

impl<'a> EventReader<'a> {
    /// Reads `stdout` to its end, and stops a program that keeps running after its final result.
    async fn read_events(&mut self, mut stdout: LineReader, stop_request: &CancellationToken) {
        let (mut is_open, mut deadline) = (true, None);
        let mut poll_timer = interval(SESSION_FILE_POLL_INTERVAL);
        poll_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let awaits_deadline = deadline.is_some() && !stop_request.is_cancelled();
            if !is_open && !awaits_deadline {
                return;
            }
            tokio::select! {
                biased;
                () = stop_request.cancelled(), if awaits_deadline => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if awaits_deadline => {
                    stop_request.cancel();
                }
                _ = poll_timer.tick(), if self.session_file.is_some() => {
                    self.read_session_file();
                }
                batch = stdout.read_batch(), if is_open => match batch {
                    Some(batch) => self.parser.apply_lines(&batch),
                    None => is_open = false,
                },
            }
            self.report_progress().await;
            match self.parser.state.final_result {
                None => deadline = None,
                Some(FinalResult::Fatal(_)) => stop_request.cancel(),
                Some(_) => deadline = deadline.or(Some(Instant::now() + EXIT_GRACE_PERIOD)),
            }
        }
    }

    /// Returns whether the file had new content.
    fn read_session_file(&mut self) -> bool {
        let file = self.session_file.as_mut().zip(self.parser.state.conversation_id.as_deref());
        let batch = file.and_then(|(file, id)| file.read_batch(id));
        batch.inspect(|batch| self.parser.apply_lines(batch)).is_some()
    }

    /// A report fails only if the engine is stopping, or a host on the same database is too old to
    /// read it. The turn's end carries the usage in any case.
    async fn report_progress(&mut self) {
        let (turn, state) = (self.turn, &mut self.parser.state);
        state.pending_events.drain(..).for_each(|event| turn.append_transcript(event));
        if let Some(id) = &state.conversation_id
            && self.reported_conversation.as_ref() != Some(id)
        {
            self.reported_conversation = Some(id.clone());
            turn.report_conversation(id).await.ok();
        }
        // Reporting the final usage could interrupt a turn that has already finished.
        let usage = state.get_turn_usage();
        if usage != self.reported_usage && state.final_result.is_none() {
            self.reported_usage = usage;
            turn.report_usage(usage).await.ok();
        }
    }

    fn finish(mut self) -> EventParser<'a> {
        (0..MAX_FINAL_BATCHES).take_while(|_| self.read_session_file()).for_each(drop);
        let usage = self.parser.state.get_turn_usage();
        if usage != self.reported_usage {
            self.turn.append_transcript(TranscriptEvent::Usage { usage });
        }
        self.parser
    }
}
