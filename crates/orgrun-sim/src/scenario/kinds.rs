//! The behaviours, runners, faults and user actions that a scenario can select.

use orgrun::{Json, Span, Verification};
use serde::{Deserialize, Serialize};

/// Declares an enum whose variants can be listed, and have the same names in files and tables.
macro_rules! kinds {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// Its name in a scenario file.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }
    };
}

kinds! {
    /// The behaviour of a simulated agent in its turns.
    #[derive(Default)]
    Behaviour {
        /// Completes its task. As a coordinator, it reads its mail and repairs nothing.
        #[default]
        Good = "good",
        /// Completes its task, after more than `stale_after` without reporting progress.
        Slow = "slow",
        /// Fails or panics in some turns.
        Flaky = "flaky",
        /// Fails every turn.
        Failing = "failing",
        /// Ends every turn without settling its task.
        NoResult = "mute",
        /// Never ends a turn.
        Hung = "hung",
        /// Is rate-limited in half of its turns during fault injection.
        RateLimited = "rate_limited",
        /// Is rate-limited in every turn.
        Throttled = "throttled",
        /// Writes notes and mail in every turn, and reads its inbox when a result reports unread
        /// mail.
        Messaging = "chatty",
        /// Makes calls that must be refused.
        InvalidCalls = "forging",
        /// Calls `task_fail` for half of its tasks.
        FailsTasks = "quitting",
        /// Creates, edits, cancels, reassigns and replaces tasks during fault injection.
        EditsGraph = "meddling",
        /// Repairs problems, and creates tasks during fault injection when none is open.
        Repairing = "useful",
    }
}

kinds! {
    /// The kind of runner that executes an agent's turns.
    #[derive(Default)]
    RunnerKind {
        /// An `Agent` that is attached to the engine.
        #[default]
        InProcess = "in_process",
        /// A loop in the engine's process that pulls its turns.
        Pulled = "pulled",
        /// A worker that polls, sends heartbeats and outlives the host.
        Remote = "remote",
        /// No runner, until the repair phase.
        Absent = "absent",
    }
}

kinds! {
    /// A fault that is injected at random.
    Fault {
        /// The host crashes between two appends, and a suffix of the unsynced appends is lost.
        Crash = "crash",
        /// The host shuts down cleanly and restarts.
        Shutdown = "shutdown",
        /// An append fails, which stops the engine.
        FailedAppend = "failed_append",
        /// Syncs take milliseconds, and occasionally seconds.
        SlowDisk = "slow_disk",
        /// A reply is dropped, and the caller retries.
        LostReply = "lost_reply",
        /// A call is sent twice concurrently.
        RepeatedCall = "repeated_call",
        /// The response that delivers a turn to its runner is dropped.
        LostWake = "lost_wake",
        /// A remote worker stops sending heartbeats, and may later report a stale result.
        SilentWorker = "silent_worker",
        /// A run, watchdog or member actor panics.
        ActorPanic = "actor_panic",
        /// The wall clock jumps forward or backward.
        ClockJump = "clock_jump",
        /// Once per simulation, the host restarts on a format 1 log with snapshots of an older
        /// layout. The user then sets `max_tasks`, which requires format 2.
        Upgrade = "upgrade",
        /// A check fails on files that pass it.
        FlakyCheck = "flaky_check",
        /// A check fails at its timeout, which is ten times `check_time`.
        HungCheck = "hung_check",
        /// A job returns an error, even if it has had its effect, or the check function panics.
        JobError = "job_error",
        /// A checkout disappears before its files are saved.
        LostCheckout = "lost_checkout",
        /// A merge cannot move the target until the user retries.
        BlockedMerge = "blocked_merge",
        /// The host crashes at or just after one step of a merge: the end of the candidate's check,
        /// or either side of the target's move.
        MergeCrash = "merge_crash",
        /// Somebody else commits a change of the shared file to the target.
        MovedTarget = "moved_target",
        /// Somebody else makes the target fail the check.
        BrokenTarget = "broken_target",
        /// The source branch gains a commit that is harmless, fails the check or conflicts.
        SourceCommit = "source_commit",
        /// The host crashes, and its store is replaced by a restored export of each run.
        Restore = "restore",
        /// The host cannot prepare an in-process turn, which pauses the run.
        HostFailure = "host_failure",
    }
}

kinds! {
    /// An action that the simulated user performs at random.
    UserAction {
        /// Pauses, with or without `now`, and usually resumes.
        Pause = "pause",
        /// Retries one task or all tasks.
        Retry = "retry",
        /// Adds a member.
        AddMember = "add_member",
        /// Edits the graph concurrently with the other Writers.
        Edit = "edit",
        /// Sends a message to an agent.
        Mail = "mail",
        /// Interrupts a turn.
        Interrupt = "interrupt",
        /// Changes the policy.
        Policy = "policy",
        /// Binds sessions and revokes tokens.
        Access = "access",
        /// Synchronizes the run with a changing checklist, and acknowledges completions.
        SyncPlan = "sync",
        /// Reads the run's view.
        ReadView = "look",
        /// Receives alerts and acknowledges them.
        AcknowledgeAlerts = "page",
        /// Follows the log.
        Follow = "follow",
        /// Forks the run from an earlier entry. The fork gets the same agents.
        Fork = "fork",
        /// Reads an unknown run, launches a duplicate, and launches a run whose preparation fails.
        InvalidRequest = "blunder",
        /// Archives the run at the end of fault injection.
        Archive = "archive",
        /// Answers questions, approves and rejects work, repairs the target, retries failed jobs
        /// and resumes a restored run.
        Respond = "respond",
        /// Steers a task.
        Steer = "steer",
        /// Cancels a task, and interrupts its turn.
        Cancel = "cancel",
        /// Sets the goal, with or without a confirmation of the plan.
        SetGoal = "goal",
        /// Changes the reviewers, the approval, `max_rounds` or `require_passing_base`, or
        /// removes the check of a workspace.
        ChangeGates = "change_gates",
    }
}

kinds! {
    /// A change to the model repository that no run makes.
    RepositoryChange {
        /// A commit on the target changes the shared file.
        MoveTarget = "move_target",
        /// A commit on the target makes the check fail.
        BreakTarget = "break_target",
        /// A commit on the target undoes `break_target`.
        RepairTarget = "repair_target",
        /// The source branch gains a harmless commit.
        ExtendSource = "extend_source",
        /// The source branch gains a commit that fails the check.
        BreakSource = "break_source",
        /// The source branch gains a commit that conflicts with the target.
        DivergeSource = "diverge_source",
        /// The source branch gains a commit that repairs the target and its own earlier commits.
        RepairSource = "repair_source",
        /// Every merge is blocked.
        LockTarget = "lock_target",
        /// No check can run.
        RemoveCheck = "remove_check",
        /// Undoes `lock_target` and `remove_check`.
        RepairJobs = "repair_jobs",
    }
}

/// The action of a scripted step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum StepAction {
    /// The host crashes and restarts.
    Crash,
    /// The host shuts down cleanly and restarts.
    Shutdown,
    /// The host crashes, and its store is replaced by a restored export of each run.
    Restore,
    /// The user answers every question, approves every task that waits, and repairs failed jobs.
    Respond,
    /// The user reconciles the run with a team that has these gates.
    Verification(Verification),
    /// The repository changes.
    Repository(RepositoryChange),
    /// The user pauses the run.
    Pause,
    /// The user resumes the run.
    Resume,
    /// The user retries all tasks and agents.
    Retry,
    /// The user archives the run.
    Archive,
    /// The wall clock jumps forward, as after a suspend.
    ClockForward(Span),
    /// The wall clock is set back.
    ClockBack(Span),
    /// The user calls a tool.
    Call {
        /// The tool's name.
        tool: String,
        /// The tool's arguments.
        arguments: Json,
    },
}
