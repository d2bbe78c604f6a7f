//! The route table, from which both the router and the OpenAPI document are derived.
//!
//! Each handler's first parameter is [`Access`](crate::access::Access), so the token is verified
//! before any other part of the request is parsed.

mod controls;
mod decisions;
mod history;
mod identity;
mod log;
mod metrics;
mod route;
mod runs;
mod sync;
mod tools;
mod transcript;
mod turns;
mod work;

use std::sync::Arc;

use axum::Router;
use http::Method;
use orgrun::results::{
    AddMemberResult, ApproveResult, ArchiveResult, InterruptResult, PauseResult, PolicyResult,
    ResumeResult, RetryResult, SetGoalResult, TaskStatusResult,
};

use self::controls::{
    Archive, Interrupt, NewMember, Pause, PolicyChanges, Resume, Retry, apply_control,
};
use self::decisions::{Answer, Approve, ApprovePlan, Cancel, Reject, SetGoal, Steer};
pub use self::identity::{Identity, IssuedToken, TokenKind};
pub use self::log::LogPage;
pub(crate) use self::metrics::export_metrics;
use self::route::Route;
pub use self::runs::{ListedRun, Reasons, RunList};
pub use self::tools::ToolList;
use crate::state::AppState;

pub(crate) fn create_api_router() -> Router<Arc<AppState>> {
    list_routes().into_iter().fold(Router::new(), |router, route| route.add_to_router(router))
}

/// Returns every route under `/v1`: its method, path, operation id, summary and handler.
#[rustfmt::skip]
pub(crate) fn list_routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/v1/whoami", "whoami",
            "Returns the identity of the token.", identity::get_identity),
        Route::new(Method::POST, "/v1/token/rotate", "rotate_token",
            "Revokes the user's token, and returns a new one.", identity::rotate_user_token),
        Route::new(Method::POST, "/v1/runs/{run}/members/{member}/token", "token",
            "Returns the token that takes a member's turns.", identity::issue_member_token),
        Route::new(Method::POST, "/v1/runs/{run}/members/{member}/revoke", "revoke",
            "Revokes a member's token and the tokens of its turns.", identity::revoke_member_token),

        Route::new(Method::GET, "/v1/runs", "list_runs",
            "Lists the runs that the token can access.", runs::list_runs),
        Route::new(Method::POST, "/v1/runs", "launch",
            "Launches a team of remote agents.", runs::launch_run),
        Route::new(Method::GET, "/v1/runs/{run}", "view",
            "Returns the run with all its tasks.", runs::get_view),
        Route::new(Method::DELETE, "/v1/runs/{run}", "delete",
            "Deletes an archived or failed run.", runs::delete_run),
        Route::new(Method::GET, "/v1/runs/{run}/summary", "summary",
            "Returns the run without its tasks.", runs::get_summary),
        Route::new(Method::GET, "/v1/runs/{run}/why", "why",
            "Returns what each open task is waiting for.", runs::get_reasons),
        Route::new(Method::GET, "/v1/runs/{run}/log", "log",
            "Reads or follows the log.", log::read_log),
        Route::new(Method::GET, "/v1/runs/{run}/transcript", "transcript",
            "Reads or follows the agents' transcript.", transcript::read_transcript),

        Route::new(Method::POST, "/v1/runs/{run}/members/{member}/turns", "poll",
            "Waits for a turn.", turns::poll_turn),
        Route::new(Method::POST, "/v1/runs/{run}/turns/{turn}/heartbeat", "heartbeat",
            "Renews a turn's lease.", turns::renew_lease),
        Route::new(Method::POST, "/v1/runs/{run}/turns/{turn}/progress", "report_progress",
            "Records a turn's usage so far, or its conversation id.", turns::report_progress),
        Route::new(Method::POST, "/v1/runs/{run}/turns/{turn}/transcript", "append_transcript",
            "Appends a turn's events to the transcript.", transcript::append_transcript),
        Route::new(Method::POST, "/v1/runs/{run}/turns/{turn}/end", "end",
            "Ends a turn. The request is idempotent.", turns::end_turn),
        Route::new(Method::GET, "/v1/runs/{run}/tools", "list_tools",
            "Lists the tools that the caller can use.", tools::list_tools),
        Route::per_tool("/v1/runs/{run}/tools/{tool}", tools::call_tool),

        Route::new(Method::POST, "/v1/runs/{run}/pause", "pause",
            "Prevents new turns from starting.", apply_control::<Pause, PauseResult>),
        Route::new(Method::POST, "/v1/runs/{run}/resume", "resume",
            "Resumes a paused run.", apply_control::<Resume, ResumeResult>),
        Route::new(Method::POST, "/v1/runs/{run}/retry", "retry",
            "Resets budgets, and replaces failed tasks.", apply_control::<Retry, RetryResult>),
        Route::new(Method::POST, "/v1/runs/{run}/interrupt", "interrupt",
            "Stops one turn.", apply_control::<Interrupt, InterruptResult>),
        Route::new(Method::POST, "/v1/runs/{run}/archive", "archive",
            "Ends the run permanently.", apply_control::<Archive, ArchiveResult>),
        Route::new(Method::POST, "/v1/runs/{run}/policy", "policy",
            "Changes the policy.", apply_control::<PolicyChanges, PolicyResult>),
        Route::new(Method::POST, "/v1/runs/{run}/sync", "sync",
            "Applies the changes of a plan.", sync::sync_plan),
        Route::new(Method::POST, "/v1/runs/{run}/members", "members",
            "Adds a member.", apply_control::<NewMember, AddMemberResult>),

        Route::new(Method::POST, "/v1/runs/{run}/answer", "answer",
            "Answers a task's question.", apply_control::<Answer, TaskStatusResult>),
        Route::new(Method::POST, "/v1/runs/{run}/approve", "approve",
            "Approves a submission, or lets a task start.", apply_control::<Approve, ApproveResult>),
        Route::new(Method::POST, "/v1/runs/{run}/approve_plan", "approve_plan",
            "Lets every waiting task start.", apply_control::<ApprovePlan, ApproveResult>),
        Route::new(Method::POST, "/v1/runs/{run}/reject", "reject",
            "Returns a submission to its author, or cancels a task that waits to start.",
            apply_control::<Reject, TaskStatusResult>),
        Route::new(Method::POST, "/v1/runs/{run}/steer", "steer",
            "Continues a task with new instructions.", apply_control::<Steer, TaskStatusResult>),
        Route::new(Method::POST, "/v1/runs/{run}/cancel", "cancel",
            "Cancels a task, and interrupts its turn.", apply_control::<Cancel, TaskStatusResult>),
        Route::new(Method::POST, "/v1/runs/{run}/goal", "goal",
            "Sets the coordinator's goal.", apply_control::<SetGoal, SetGoalResult>),
        Route::new(Method::GET, "/v1/runs/{run}/task_diff", "task_diff",
            "Returns a task's changes, merged or not.", work::get_task_diff),
        Route::new(Method::GET, "/v1/runs/{run}/jobs/{job}/output", "check_output",
            "Returns the output of a job's check.", work::get_check_output),

        Route::new(Method::GET, "/v1/runs/{run}/replay", "replay",
            "Returns the run as of a past moment.", history::replay_run),
        Route::new(Method::GET, "/v1/runs/{run}/diff", "diff",
            "Compares two moments.", history::diff_moments),
        Route::new(Method::GET, "/v1/runs/{run}/turns/{turn}", "turn",
            "Returns a turn's input, calls and outcome.", history::get_turn_report),
        Route::new(Method::GET, "/v1/runs/{run}/report", "report",
            "Returns the run's statistics.", history::get_run_report),
        Route::new(Method::GET, "/v1/runs/{run}/verify", "verify_run",
            "Verifies the run's log.", history::verify_run),
        Route::new(Method::POST, "/v1/runs/{run}/fork", "fork",
            "Creates a paused run from a moment.", history::fork_run),
        Route::new(Method::GET, "/v1/runs/{run}/export", "export",
            "Exports the whole log as JSON Lines.", history::export_run),
        Route::new(Method::POST, "/v1/restore", "restore",
            "Stores an exported run.", history::restore_run),
        Route::new(Method::GET, "/v1/verify", "verify_store",
            "Verifies the store's record counts.", history::verify_store),
    ]
}
