//! Validates a command against the state and decides its events. Nothing here mutates the state.

mod call;
mod caller;
mod create;
mod cycle;
mod decision_context;
mod edit;
mod end_turn;
mod held_task;
mod job_result;
mod lifecycle;
mod mail;
mod rate_limit;
mod reconcile;
mod retry;
mod submission;
mod sync;
#[cfg(test)]
mod tests;
mod turn_progress;
mod user_input;

pub(crate) use caller::Actor;
pub(crate) use cycle::check_acyclic;
pub(crate) use decision_context::DecisionContext;

use crate::{Code, Command, CommandResponse, Ending, Event, Json, Reply, State, Time};

/// Returns the events to append for `command`, and the response to send once they are durable.
pub(crate) fn decide(state: &State, command: Command, now: Time) -> (Vec<Event>, CommandResponse) {
    let mut context = DecisionContext::new(state, now);
    let result = match command {
        Command::Launch { team, instance } => {
            context.launch_run(team, instance).map(Json::from_result)
        }
        _ if state.seq() == 0 => {
            Err(Code::UnknownRun.with_message("There is no such run. Launch it first."))
        }
        Command::Call(call) => return call::decide_call(context, call),
        Command::EndTurn(turn, end) => {
            let reply = context.end_reported_turn(&turn, end).unwrap_or_else(Reply::from);
            return (context.into_events(), CommandResponse::Reply(reply));
        }
        Command::ReportProgress(turn, progress) => {
            context.record_turn_progress(&turn, progress).map(|()| Json::default())
        }
        Command::Prepare(outcome) => {
            context.record_preparation(outcome);
            Ok(Json::default())
        }
        Command::Abandon(turn) => context.interrupt_turn(turn).map(Json::from_result),
        Command::ReportHostFailure(turn, cause) => {
            context.pause_for_host_failure(turn, &cause).map(|()| Json::default())
        }
        Command::Recover => {
            context.end_in_process_turns(Ending::Crashed);
            Ok(Json::default())
        }
        Command::ShutDown => {
            context.end_in_process_turns(Ending::Interrupted);
            Ok(Json::default())
        }
        Command::Adopt { fork } => context.adopt_run(fork).map(|()| Json::default()),
        Command::AcknowledgeAlerts(last_id) => {
            if state.alerts().next().is_some_and(|alert| alert.id <= last_id) {
                context.emit(Event::UserPaged { through: last_id });
            }
            Ok(Json::default())
        }
        Command::FinishJob(job, result) => {
            context.finish_job(job, *result).map(|()| Json::default())
        }
        Command::RefreshJobs => {
            if !state.status().is_final() {
                context.refresh_jobs();
            }
            Ok(Json::default())
        }
        Command::Inspect => Ok(Json::default()),
    };
    let events = if result.is_ok() { context.into_events() } else { Vec::new() };
    (events, CommandResponse::Reply(result.into()))
}
