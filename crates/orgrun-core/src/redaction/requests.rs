//! Applies a redactor to the values that callers supply.

use std::borrow::Cow;
use std::cmp::Reverse;

use serde_json::{Map, Value};

use super::{PLACEHOLDER, Redactor};
use crate::{
    Control, JobResult, Json, Member, Principal, Request, StackOutcome, TaskId, TaskSpec, Team,
    Text, ToolCall, TurnEnd,
};

/// Redacts one request, and records what it found.
pub(crate) struct RequestRedaction<'a> {
    redactor: &'a Redactor,
    /// Whether any text was replaced.
    pub is_changed: bool,
    /// The task ids that contain a secret. Only the run's state tells whether to replace them.
    pub secret_task_ids: Vec<TaskId>,
    /// The member, pool and session ids that contain a secret. They are never replaced.
    pub secret_identifiers: Vec<Text>,
    task_id_mapper: TaskIdMapper<'a>,
}

/// Returns the replacement for a task id, or `None` to keep the id.
type TaskIdMapper<'a> = &'a dyn Fn(&TaskId) -> Option<TaskId>;

/// Replaces the task ids in `request` for which `task_id_mapper` returns another.
pub(super) fn map_task_ids(request: &mut Request, task_id_mapper: TaskIdMapper) {
    let redactor = Redactor::default();
    RequestRedaction { task_id_mapper, ..RequestRedaction::new(&redactor) }.visit_request(request);
}

impl Redactor {
    /// Redacts the output and the error that a runner reports.
    pub fn redact_turn_end(&self, mut end: TurnEnd) -> TurnEnd {
        let mut redaction = RequestRedaction::new(self);
        end.output
            .iter_mut()
            .chain(&mut end.error)
            .chain(&mut end.denied_permissions)
            .for_each(|text| redaction.visit_text(text));
        end
    }

    /// Redacts the output, causes and file names that a job executor reports.
    pub fn redact_job_result(&self, mut result: JobResult) -> JobResult {
        let texts: Vec<&mut Text> = match &mut result {
            JobResult::Saved(work) => (work.changed_files.iter_mut())
                .chain(&mut work.conflicted_files)
                .chain(&mut work.approval_reasons)
                .collect(),
            JobResult::Checked(report) => {
                let conflicts = report.entries.iter_mut().filter_map(|entry| {
                    if let StackOutcome::Conflict(files) = entry { Some(files) } else { None }
                });
                conflicts
                    .flatten()
                    .chain(report.check.as_mut().map(|check| &mut check.output))
                    .collect()
            }
            JobResult::SourceConflict(files) => files.iter_mut().collect(),
            JobResult::MergeBlocked(cause) | JobResult::Error(cause) => vec![cause],
            JobResult::NoCheckout
            | JobResult::CheckoutLost
            | JobResult::Merged
            | JobResult::TargetMoved => Vec::new(),
        };
        let mut redaction = RequestRedaction::new(self);
        texts.into_iter().for_each(|text| redaction.visit_text(text));
        result
    }

    /// Redacts a team's instructions and provider labels.
    pub fn redact_team(&self, mut team: Team) -> Team {
        RequestRedaction::new(self).visit_team(&mut team);
        team
    }

    pub(crate) fn redact_request(&self, request: &mut Request) -> RequestRedaction<'_> {
        let mut redaction = RequestRedaction::new(self);
        redaction.visit_request(request);
        redaction
    }

    /// Returns `request` with the secrets in its task ids replaced like those in text. Unlike an
    /// alias, the result does not depend on the store's key.
    pub(crate) fn redact_task_ids(&self, mut request: Request) -> Request {
        map_task_ids(&mut request, &|id| Some(self.redact(id.as_str()).as_ref().into()));
        request
    }

    /// The call as release 0.1 digested it: with every occurrence of a secret replaced, longest
    /// first. Returns `None` if no secret occurs in it.
    pub(crate) fn redact_as_first_release(&self, call: &ToolCall) -> Option<Request> {
        let mut secrets: Vec<_> = self.secrets().collect();
        if secrets.is_empty() {
            return None;
        }
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let mut redacted = call.clone();
        secrets.iter().for_each(|secret| redacted.replace_text(secret, PLACEHOLDER));
        (redacted != *call).then(|| {
            RequestRedaction::new(&Self::default()).visit_tool_call(&mut redacted);
            redacted.into()
        })
    }
}

impl<'a> RequestRedaction<'a> {
    fn new(redactor: &'a Redactor) -> Self {
        Self {
            redactor,
            is_changed: false,
            secret_task_ids: Vec::new(),
            secret_identifiers: Vec::new(),
            task_id_mapper: &|_| None,
        }
    }

    fn visit_request(&mut self, request: &mut Request) {
        match request {
            Request::Tool(call) => self.visit_tool_call(call),
            Request::Control(control) => self.visit_control(control),
        }
    }

    fn visit_tool_call(&mut self, call: &mut ToolCall) {
        match call {
            ToolCall::TaskCreate(task) => self.visit_task(task),
            ToolCall::TaskGraphCreate { tasks } => {
                tasks.iter_mut().for_each(|task| self.visit_task(task));
            }
            ToolCall::TaskUpdate(patch) => {
                self.visit_task_ids([&mut patch.id]);
                self.visit_task_ids(&mut patch.add_depends_on);
                self.visit_task_ids(&mut patch.remove_depends_on);
                self.visit_identifiers(patch.owner.iter().map(|id| id.as_str()));
                self.visit_identifiers(patch.eligible_member_ids.iter().map(Text::as_str));
                let texts = patch.subject.iter_mut().chain(&mut patch.description);
                texts.for_each(|text| self.visit_text(text));
                self.visit_json(&mut patch.metadata);
            }
            ToolCall::TaskCancel { id, reason } => {
                self.visit_task_ids([id]);
                self.visit_text(reason);
            }
            ToolCall::TaskReassign { id, owner } => {
                self.visit_task_ids([id]);
                self.visit_identifiers([owner.as_str()]);
            }
            ToolCall::TaskComplete { id, output: text }
            | ToolCall::TaskFail { id, reason: text }
            | ToolCall::TaskNote { id, text } => {
                self.visit_task_ids(id);
                self.visit_text(text);
            }
            ToolCall::MessageSend { to, text, .. } => {
                if let Principal::Agent(recipient) = to {
                    self.visit_identifiers([recipient.as_str()]);
                }
                self.visit_text(text);
            }
            ToolCall::TaskAsk { question: text }
            | ToolCall::TaskApprove { comment: text }
            | ToolCall::TaskReject { feedback: text } => self.visit_text(text),
            ToolCall::InboxRead { .. } => {}
        }
    }

    fn visit_control(&mut self, control: &mut Control) {
        match control {
            Control::AddMember(member) => self.visit_member(member),
            Control::Reconcile(team) => self.visit_team(team),
            Control::Import { tasks } => tasks.iter_mut().for_each(|task| self.visit_task(task)),
            Control::SyncPlan(sync) => {
                self.visit_text(&mut sync.plan);
                sync.tasks.iter_mut().for_each(|task| self.visit_task(task));
                self.visit_task_ids(sync.finished.iter_mut().chain(&mut sync.withdrawn));
            }
            Control::AcknowledgeCompletions { tasks } => self.visit_task_ids(tasks),
            Control::Retry { task } => self.visit_task_ids(task),
            Control::BindSession { agent, session } => {
                self.visit_identifiers([agent.as_str(), session.as_str()]);
            }
            Control::Revoke { agent } => self.visit_identifiers([agent.as_str()]),
            Control::Approve { task, comment: text, .. }
            | Control::Reject { task, feedback: text, .. }
            | Control::Answer { task, text }
            | Control::Steer { task, text }
            | Control::Cancel { task, reason: text } => {
                self.visit_task_ids([task]);
                self.visit_text(text);
            }
            Control::SetGoal { goal, .. } => self.visit_text(goal),
            Control::Pause { .. }
            | Control::ApprovePlan {}
            | Control::Resume {}
            | Control::Archive {}
            | Control::Interrupt { .. }
            | Control::Policy { .. } => {}
        }
    }

    fn visit_task(&mut self, task: &mut TaskSpec) {
        self.visit_task_ids(task.id.iter_mut().chain(&mut task.replaces));
        self.visit_task_ids(&mut task.depends_on);
        self.visit_identifiers(task.owner.iter().map(|id| id.as_str()));
        self.visit_identifiers(task.eligible_member_ids.iter().map(Text::as_str));
        self.visit_text(&mut task.subject);
        self.visit_text(&mut task.description);
        self.visit_json(&mut task.metadata);
    }

    fn visit_team(&mut self, team: &mut Team) {
        if let Some(coordinator) = &mut team.coordinator {
            self.visit_text(&mut coordinator.instructions);
            coordinator.provider.iter_mut().for_each(|label| self.visit_text(label));
        }
        team.members.iter_mut().for_each(|member| self.visit_member(member));
    }

    fn visit_member(&mut self, member: &mut Member) {
        self.visit_text(&mut member.instructions);
        member.provider.iter_mut().for_each(|label| self.visit_text(label));
    }

    fn visit_task_ids<'b>(&mut self, ids: impl IntoIterator<Item = &'b mut TaskId>) {
        for id in ids {
            if let Some(replacement) = (self.task_id_mapper)(id) {
                *id = replacement;
            } else if self.redactor.is_match(id.as_str()) {
                self.secret_task_ids.push(id.clone());
            }
        }
    }

    fn visit_identifiers<'b>(&mut self, identifiers: impl IntoIterator<Item = &'b str>) {
        let matching = identifiers.into_iter().filter(|id| self.redactor.is_match(id));
        self.secret_identifiers.extend(matching.map(Text::from));
    }

    fn visit_text(&mut self, text: &mut Text) {
        if let Cow::Owned(redacted) = self.redactor.redact(text) {
            *text = redacted.into();
            self.is_changed = true;
        }
    }

    fn visit_json(&mut self, json: &mut Json) {
        // Escaping can hide a secret in the serialized form, but never an access token.
        if json.is_empty()
            || self.redactor.matcher.is_none() && !self.redactor.is_match(json.as_str())
        {
            return;
        }
        let redacted = Json::from(self.redact_value(json.value()));
        self.is_changed |= redacted != *json;
        *json = redacted;
    }

    fn redact_value(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.redactor.redact(&text).into(),
            Value::Number(number) if self.redactor.is_match(&number.to_string()) => {
                PLACEHOLDER.into()
            }
            Value::Array(items) => items.into_iter().map(|item| self.redact_value(item)).collect(),
            Value::Object(fields) => {
                let mut redacted = Map::new();
                for (key, value) in fields {
                    let mut key = self.redactor.redact(&key).into_owned();
                    // Two secret keys must not collapse into one and lose a value.
                    while redacted.contains_key(&key) {
                        key.push('_');
                    }
                    redacted.insert(key, self.redact_value(value));
                }
                redacted.into()
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => value,
        }
    }
}
