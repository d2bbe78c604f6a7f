//! The conditions that the watchdog detects.

use crate::decide::DecisionContext;

crate::named_enum! {
    /// A condition that the watchdog acts on. The variants are in order of priority.
    pub enum WatchdogFinding {
        /// A turn has run for `turn_timeout`. It fails.
        TurnTimedOut = "turn_timed_out",
        /// A remote turn's lease has expired. The turn fails and is reported.
        TurnLost = "turn_lost",
        /// A running turn has made no progress for `stale_after`. It is reported.
        TurnSlow = "turn_slow",
        /// The usage has reached `max_tokens` or `max_cost`. The running turns are interrupted.
        BudgetSpent = "budget_spent",
        /// Backoffs or rate limits of tasks or agents have expired.
        WaitsOver = "waits_over",
        /// Running jobs are no longer needed. They are cancelled.
        JobsObsolete = "jobs_obsolete",
        /// A submission has passed a gate. It moves to the next one, or its task completes.
        SubmissionReady = "submission_ready",
        /// Files must be saved, or a check or a merge can start.
        JobDue = "job_due",
        /// The author of returned work is rate-limited or unavailable. Other members may claim it.
        AuthorUnavailable = "author_unavailable",
        /// Owned tasks have become ready. They join their owners' queues.
        TasksReady = "tasks_ready",
        /// Agents have become absent, or their runners have reconnected.
        RunnersChanged = "runners_changed",
        /// The causes of open problems are resolved.
        ProblemsGone = "problems_gone",
        /// Tasks or mail cannot progress without intervention.
        ProblemsFound = "problems_found",
        /// All problems in the coordinator's unread notice are resolved.
        NoticeObsolete = "notice_obsolete",
        /// A problem has outlasted the backoff schedule, or no coordinator is available. It is
        /// escalated to the user.
        UserNeeded = "user_needed",
        /// The next notice to the coordinator is due.
        NoticeDue = "notice_due",
        /// A turn could start, but a limit is reached. The run pauses.
        LimitReached = "limit_reached",
        /// An agent has input and a waiting runner. Its turn starts.
        TurnDue = "turn_due",
        /// No task is open, no turn is running and no waking mail is unread. The run becomes idle.
        Quiescent = "quiescent",
    }
}

impl DecisionContext<'_> {
    /// Returns `finding` if the current check has emitted any event.
    pub(super) fn report_if_emitted(&self, finding: WatchdogFinding) -> Option<WatchdogFinding> {
        (!self.is_empty()).then_some(finding)
    }
}
