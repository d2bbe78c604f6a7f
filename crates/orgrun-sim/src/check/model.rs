//! The reference model of a run. It keeps no derived indexes, so it cannot share an indexing bug
//! with the engine.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use orgrun::{
    AgentId, CallId, Ending, Event, JobSpec, Json, MailId, MailKind, Member, Policy, Principal,
    Priority, ProblemId, ProblemKind, Refusal, RunId, RunStatus, Runner, Seq, Span, TaskId,
    TaskStatus, Text, Time, TurnId, TurnReason, Usage, Verdict,
};

use super::{CheckResult, Rule};

/// The coordinator's index in `ReferenceModel::agents`.
pub(crate) const COORDINATOR: usize = 0;

/// The calling turn, or `None` for the user, and the call id.
pub(crate) type CallKey = (Option<TurnId>, CallId);

/// The state after one run's durable entries. Tasks and agents are identified by index.
#[derive(Default)]
pub(crate) struct ReferenceModel {
    /// In the entries that a fork copied, this is the name of its original.
    pub name: RunId,
    pub seq: Seq,
    pub now: Time,
    /// The launch time, plus the duration of each completed pause.
    pub duration_origin: Time,
    pub paused_at: Time,
    /// `None` before the launch.
    pub status: Option<RunStatus>,
    pub paused_from: Option<RunStatus>,
    pub generation: u64,
    pub policy: Policy,
    pub has_coordinator: bool,
    pub agents: Vec<Agent>,
    pub tasks: Vec<Task>,
    pub task_indexes: HashMap<TaskId, usize>,
    pub open: BTreeSet<usize>,
    pub completed: u64,
    pub turns: Vec<Turn>,
    pub usage: Usage,
    pub fruitless: u32,
    pub progress: super::progress::ProgressModel,
    pub problems: BTreeMap<ProblemId, Problem>,
    /// The send time of each notice since the notice budget was last reset.
    pub notices: Vec<Time>,
    pub receipts: HashMap<CallKey, RecordedReply>,
    /// The last position assigned to a queued task or message.
    pub last_queue_position: i64,
    pub expected: EntryExpectations,
    pub alerts: super::alerts::AlertModel,
    pub pipeline: super::jobs::PipelineModel,
    pub plan: super::plan::PlanModel,
}

/// The events, mail and waits that the remainder of the current entry must contain.
#[derive(Default)]
pub(crate) struct EntryExpectations {
    pub events: Vec<(Rule, Event)>,
    pub reports: Vec<(MailKind, Principal)>,
    /// Agent indexes, each with the earliest time at which its wait may end.
    pub waits: Vec<(usize, Time)>,
    /// Tasks with new edges, which must not form a cycle.
    pub tasks_with_new_edges: Vec<usize>,
    /// The turns that must not be running at the end of the entry.
    pub ended_turns: Vec<TurnId>,
    /// The calling turn, or `None` for the user, and the tool of the entry's successful call.
    pub call: Option<(Option<TurnId>, Text)>,
    /// The job whose result the entry records.
    pub finished_job: Option<JobSpec>,
    /// The task indexes whose problem the entry has cleared, each with its kind.
    pub cleared_problems: Vec<(usize, ProblemKind)>,
    /// Whether the entry's call was refused with the user's unread mail.
    pub has_unread_mail_refusal: bool,
}

impl EntryExpectations {
    pub fn is_call_of(&self, tool: &str) -> bool {
        self.call.as_ref().is_some_and(|(_, name)| name == tool)
    }
}

pub(crate) struct RecordedReply {
    pub result: Result<Json, Refusal>,
    /// Whether a caller has received it with `replayed` false.
    pub is_delivered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wait {
    pub from: Time,
    pub until: Time,
}

impl Wait {
    /// A wait that starts after `now` implies that the clock was set back, and counts as over.
    pub fn is_over(self, now: Time) -> bool {
        !(self.from..self.until).contains(&now)
    }
}

#[derive(Default)]
pub(crate) struct Agent {
    pub profile: Member,
    pub turn: Option<TurnId>,
    pub unread: Vec<UnreadMail>,
    pub failures: u32,
    pub crashes: u32,
    pub wait: Option<Wait>,
    pub wait_cause: Option<orgrun::WaitCause>,
    pub exhausted: bool,
    pub absent: bool,
    pub has_work: bool,
    pub unsaved_turn: Option<TurnId>,
    pub has_failed_save: bool,
    /// The entry since which only a wait or a missing runner has prevented its next turn.
    pub runnable_since: Option<Seq>,
}

impl Agent {
    pub fn is_available(&self) -> bool {
        !self.exhausted && !self.absent
    }

    pub fn is_rate_limited(&self, now: Time) -> bool {
        self.wait_cause == Some(orgrun::WaitCause::RateLimit)
            && self.wait.is_some_and(|wait| !wait.is_over(now))
    }

    pub fn list_waking_mail(&self) -> impl Iterator<Item = &UnreadMail> {
        self.unread.iter().filter(|unread_mail| !unread_mail.quiet)
    }
}

pub(crate) struct UnreadMail {
    pub id: MailId,
    pub kind: MailKind,
    pub is_from_user: bool,
    pub quiet: bool,
    pub text: Text,
    pub queue_position: i64,
}

pub(crate) struct Task {
    pub id: TaskId,
    pub status: TaskStatus,
    pub priority: Priority,
    pub owner: Option<usize>,
    pub eligible_names: Vec<Text>,
    pub eligible: Vec<usize>,
    pub dependencies: Vec<usize>,
    pub holder: Option<TurnId>,
    pub output: Option<Text>,
    pub replaced: bool,
    /// The index of the task that it replaced.
    pub replaces: Option<usize>,
    pub failure_reason: Option<Text>,
    pub notes: Vec<(Principal, Text)>,
    /// Its position in its owner's queue.
    pub queue_position: Option<i64>,
    pub reminder: bool,
    pub failures: u32,
    pub crashes: u32,
    pub failed_by: Vec<usize>,
    /// Whether its owner's failure, or its own failure, has been reported.
    pub reported: bool,
    pub wait: Option<Wait>,
    pub held: bool,
    pub problem: Option<ProblemKind>,
    pub gates: super::gates::TaskGates,
}

impl Task {
    pub fn may_start_when_ready(&self) -> bool {
        self.wait.is_none()
            && !self.held
            && self.gates.unfinished_turn.is_none()
            && !self.waits_for_user()
    }

    pub fn get_eligible_agents(&self) -> &[usize] {
        if self.owner.is_some() { self.owner.as_slice() } else { &self.eligible }
    }
}

pub(crate) struct Turn {
    pub agent: usize,
    pub task: Option<usize>,
    pub reason: TurnReason,
    pub runner: Runner,
    pub started_seq: Seq,
    pub started_at: Time,
    pub completed_before: u64,
    pub shown: Vec<MailId>,
    pub deferred: bool,
    pub slow: bool,
    pub has_released_task: bool,
    pub ending: Option<Ending>,
    pub usage: Usage,
    pub has_late_usage: bool,
    /// The text that `inbox_read` has returned of each message that is not yet marked as shown.
    pub received_mail: BTreeMap<MailId, String>,
    /// Whether it submitted its task, asked about it or decided its review.
    pub is_settled: bool,
    /// Whether its task was cancelled or reassigned while it ran.
    pub is_stale: bool,
    pub is_steered: bool,
    /// Whether the user approved or rejected its submission.
    pub has_user_decision: bool,
    pub expected_input: ExpectedInput,
}

/// The parts of a turn's input that follow from the state in which the turn started.
#[derive(Default)]
pub(crate) struct ExpectedInput {
    /// The latest note from the user on its task or a task that this replaced.
    pub latest_user_note: Option<Text>,
    /// The latest answers on its task and the tasks that this replaced, newest first.
    pub answers: Vec<Text>,
    pub saved_revision: Option<Text>,
    pub rejection: Option<(Verdict, Text)>,
    pub goal: Option<Text>,
}

pub(crate) struct Problem {
    pub kind: ProblemKind,
    pub tasks: Vec<usize>,
    pub agent: Option<usize>,
    pub since: Time,
    pub escalated: bool,
}

impl ReferenceModel {
    pub fn is_active(&self) -> bool {
        matches!(self.status, Some(RunStatus::Idle | RunStatus::Working))
    }

    pub fn is_final(&self) -> bool {
        matches!(self.status, Some(RunStatus::Archived | RunStatus::Failed))
    }

    /// Returns the members, and the coordinator if it has an agent.
    pub fn list_agents(&self) -> &[Agent] {
        self.agents.get(usize::from(!self.has_coordinator)..).unwrap_or_default()
    }

    pub fn list_members(&self) -> &[Agent] {
        self.agents.get(COORDINATOR + 1..).unwrap_or_default()
    }

    pub fn list_running_turns(&self) -> impl Iterator<Item = TurnId> {
        self.agents.iter().filter_map(|agent| agent.turn)
    }

    pub fn list_open_tasks(&self) -> impl Iterator<Item = &Task> {
        self.open.iter().map(|index| &self.tasks[*index])
    }

    pub fn sum_backoff_schedule(&self) -> Span {
        Span(self.policy.backoff.iter().map(|step| step.0).sum())
    }

    pub fn is_ready(&self, task: &Task) -> bool {
        task.status == TaskStatus::Pending
            && task
                .dependencies
                .iter()
                .all(|dependency| self.tasks[*dependency].status == TaskStatus::Completed)
    }

    pub fn may_be_queued(&self, task: &Task) -> bool {
        task.wait.is_none() && !task.held && self.is_ready(task)
    }

    pub fn may_start(&self, task: &Task) -> bool {
        task.may_start_when_ready() && self.is_ready(task)
    }

    /// Checks that scan every open task skip entries while there are many, to keep their cost flat.
    pub fn is_full_scan_due(&self) -> bool {
        self.seq.is_multiple_of(1 + self.open.len() as u64 / 512)
    }

    pub fn get_coordinating_principal(&self) -> Principal {
        if self.has_coordinator { Principal::Agent(AgentId::COORDINATOR) } else { Principal::User }
    }

    pub fn get_agent_id(&self, agent: usize) -> &AgentId {
        &self.agents[agent].profile.id
    }

    pub fn find_agent(&self, id: &AgentId) -> CheckResult<usize> {
        let index = self.agents.iter().position(|agent| agent.profile.id == *id);
        index.ok_or_else(|| {
            Rule::Authority.build_violation(format!("{id} is not an agent of the run"))
        })
    }

    pub fn find_task(&self, id: &TaskId) -> CheckResult<usize> {
        let index = self.task_indexes.get(id).copied();
        index.ok_or_else(|| Rule::NoCycle.build_violation(format!("there is no task {id}")))
    }

    pub fn get_turn(&self, id: TurnId) -> Option<&Turn> {
        self.turns.get(id.0.checked_sub(1)? as usize)
    }

    pub fn get_running_turn(&mut self, id: TurnId) -> CheckResult<&mut Turn> {
        let turn = self.turns.get_mut(id.0.wrapping_sub(1) as usize);
        turn.filter(|turn| turn.ending.is_none())
            .ok_or_else(|| Rule::OneHolder.build_violation(format!("{id} is not running")))
    }

    /// Returns the members that may claim a task with the eligibility list `names`. `*` omits the
    /// only reviewer of a team with other members.
    pub fn resolve_eligible_members(&self, names: &[Text]) -> Vec<usize> {
        let mut members = self.resolve_members(names);
        if let ([reviewer], 2..) = (&self.pipeline.reviewers[..], self.list_members().len()) {
            let explicit_names = Vec::from_iter(names.iter().filter(|name| *name != "*").cloned());
            let is_named = self.resolve_members(&explicit_names).contains(reviewer);
            members.retain(|member| is_named || member != reviewer);
        }
        members
    }

    /// Returns the indexes of the members that match any of `names`: ids, roles or `*`.
    pub fn resolve_members(&self, names: &[Text]) -> Vec<usize> {
        let is_named = |Member { id, role, .. }: &Member| {
            names
                .iter()
                .any(|name| name == "*" || name == id.as_str() || Some(name) == role.as_ref())
        };
        (1..self.agents.len()).filter(|index| is_named(&self.agents[*index].profile)).collect()
    }
}
