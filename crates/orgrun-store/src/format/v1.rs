//! Format 1: events in bincode, with every variant and field identified by its position.
//!
//! These definitions are frozen. The domain types may gain variants and fields, and an event that
//! uses one has no format 1 encoding. Identifiers, times and other scalars are the domain's own
//! types, whose bytes the golden records pin.

use orgrun_core::{
    self as domain, AgentId, CallId, Cost, Digest, Json, MailId, Principal, Priority, ProblemId,
    RunId, SessionId, Span, TaskId, Text, Time, TurnId,
};
use serde::{Deserialize, Serialize};

use super::frozen::{Frozen, freeze_enums, freeze_scalars, freeze_structs, freeze_variants};

impl Event {
    /// Appends the encoding of `event` to `bytes`, and returns whether it represents all of the
    /// event. If it does not, the caller discards the appended bytes.
    pub fn try_encode(event: &domain::Event, bytes: &mut Vec<u8>) -> bool {
        Self::from_domain(event).is_some_and(|frozen| {
            super::binary::encode(&frozen, bytes);
            frozen.into_domain() == *event
        })
    }
}

freeze_scalars! {
    bool, u32, u64, AgentId, CallId, Cost, Digest, Json, MailId, Principal, Priority, ProblemId, RunId,
    SessionId, Span, TaskId, Text, Time, TurnId,
}

freeze_variants! {
    Event from domain::original_fields:
    RunLaunched { team: Box<Team>, instance: Text }
    RunPrepared {}
    RunFailed { reason: Text }
    RunActivated { generation: u64 }
    RunWentIdle {}
    RunPaused { cause: PauseCause }
    RunResumed {}
    RunArchived {}
    RunForked { name: RunId, instance: Text }
    PolicyChanged { policy: Box<Policy>, declared: Option<Box<Policy>> }
    MemberAdded { member: Box<Member> }
    SessionBound { agent: AgentId, session: SessionId }
    AccessRevoked { agent: AgentId }
    TaskCreated {
        task: TaskId,
        by: Principal,
        subject: Text,
        description: Text,
        priority: Priority,
        owner: Option<AgentId>,
        eligible_member_ids: Vec<Text>,
        depends_on: Vec<TaskId>,
        metadata: Json,
    }
    TaskUpdated { by: Principal, patch: Box<TaskPatch> }
    TaskReassigned { task: TaskId, by: Principal, owner: AgentId }
    TaskCancelled { task: TaskId, by: Principal, reason: Text }
    TaskReplaced { task: TaskId, by: Principal, replacement: TaskId }
    TaskNoted { task: TaskId, by: Principal, text: Text }
    TaskQueued { task: TaskId, member: AgentId, front: bool }
    TaskCompleted { task: TaskId, turn: TurnId, output: Text }
    TaskFailed { task: TaskId, turn: TurnId, reason: Text }
    TaskReleased {
        task: TaskId,
        turn: TurnId,
        owner: Option<AgentId>,
        reminder: bool,
        failures: u32,
        crashes: u32,
    }
    TaskDelayed { task: TaskId, until: Time }
    TaskDue { task: TaskId }
    TaskHeld { task: TaskId }
    TaskRetried { task: TaskId }
    TurnStarted {
        turn: TurnId,
        agent: AgentId,
        reason: TurnReason,
        task: Option<TaskId>,
        mail: Vec<MailId>,
        runner: Runner,
    }
    TurnDeferred { turn: TurnId }
    TurnSlow { turn: TurnId }
    TurnEnded {
        turn: TurnId,
        agent: AgentId,
        task: Option<TaskId>,
        ending: Ending,
        error: Option<Text>,
        usage: Usage,
        fruitless: bool,
    }
    TurnBilled { turn: TurnId, usage: Usage }
    AgentCharged { agent: AgentId, failures: u32, crashes: u32 }
    AgentDelayed { agent: AgentId, until: Time, cause: WaitCause }
    AgentDue { agent: AgentId }
    AgentExhausted { agent: AgentId }
    AgentRecovered { agent: AgentId }
    AgentRetried { agent: AgentId }
    RunnerMissed { agent: AgentId }
    RunnerReturned { agent: AgentId }
    RateLimitHit { agent: AgentId, streak: u32, since: Time, until: Time }
    RateLimitLifted { agent: AgentId }
    MailSent { mail: Mail }
    MailShown { turn: TurnId, mail: Vec<MailId> }
    MailRead { agent: AgentId, mail: Vec<MailId> }
    NoticeWithdrawn { mail: MailId }
    UserPaged { through: MailId }
    ProblemRaised {
        problem: ProblemId,
        kind: ProblemKind,
        task_ids: Vec<TaskId>,
        agent: Option<AgentId>,
    }
    ProblemCleared { problem: ProblemId, task_ids: Vec<TaskId> }
    ProblemEscalated { problem: ProblemId }
    FruitlessCountReset {}
    CallAnswered { receipt: Receipt }
}

freeze_variants! {
    Runner from domain::Runner:
    InProcess {}
    Remote { key: CallId, lease: Option<Span>, worker: Option<Text> }
}

freeze_structs! {
    Team {
        name: RunId,
        coordinator: Option<Coordinator>,
        members: Vec<Member>,
        policy: Policy,
        ..Default::default()
    }
    Coordinator {
        instructions: Text,
        provider: Option<Text>,
        ..Default::default()
    }
    Member {
        id: AgentId,
        role: Option<Text>,
        instructions: Text,
        provider: Option<Text>,
        writer: bool,
        links: Vec<Text>,
        ..Default::default()
    }
    Policy {
        backoff: Vec<Span>,
        stale_after: Span,
        turn_timeout: Span,
        max_running_turns: Option<u32>,
        max_turns: Option<u64>,
        max_tokens: Option<u64>,
        max_cost: Option<Cost>,
        max_duration: Option<Span>,
        max_fruitless_turns: u32,
        ..Default::default()
    }
    TaskPatch {
        id: TaskId,
        subject: Option<Text>,
        description: Option<Text>,
        priority: Option<Priority>,
        owner: Option<AgentId>,
        eligible_member_ids: Vec<Text>,
        add_depends_on: Vec<TaskId>,
        remove_depends_on: Vec<TaskId>,
        metadata: Json,
        clear: Vec<TaskField>,
        ..Default::default()
    }
    Usage {
        input_tokens: u64,
        output_tokens: u64,
        cost: Cost,
        ..Default::default()
    }
    Mail {
        id: MailId,
        from: Principal,
        to: Principal,
        kind: MailKind,
        quiet: bool,
        text: Text,
        task: Option<TaskId>,
        problem: Option<ProblemId>,
    }
    Receipt {
        turn: Option<TurnId>,
        call_id: CallId,
        tool: Text,
        digest: Digest,
        result: Option<Json>,
        error: Option<Refusal>,
    }
    Refusal {
        code: Code,
        message: Text,
    }
}

freeze_enums! {
    PauseCause { User, Copied, MaxTurns, MaxTokens, MaxCost, MaxDuration, MaxFruitlessTurns }
    ProblemKind {
        NoEligibleMember, MembersExhausted, NoRunner, TaskHeld, DependencyFailed,
        DependencyCancelled, MailUndeliverable,
    }
    MailKind {
        Message, Notice, Escalation, WorkEnded, TaskFailed, OwnerFailed, TurnLost, TurnSlow,
        RateLimit, LimitReached,
    }
    WaitCause { Backoff, RateLimit }
    TurnReason { Assigned, Claimed, Reminder, Mail }
    Ending { Completed, Ok, Failed, RateLimited, Lost, TimedOut, Interrupted, Crashed }
    TaskField { Description, Priority, Owner, EligibleMemberIds, DependsOn }
    Code {
        InvalidArguments, InvalidContext, LimitExceeded, NotWriter, NotTaskHolder, StaleTurn,
        CallIdConflict, RunNotAccepting, UnknownTask, UnknownMember, TaskExists, TaskTerminal,
        TaskInProgress, DependencyCycle, ReservedMetadata, NotUser, UnknownTool, UnknownRun,
        RunExists,
    }
}
