//! The description and parameters of each tool. One table defines both the schemas and the parsing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::arguments::is_empty_argument;
use super::parameter::Requirement::{ForWriters, Optional, Required};
use super::parameter::{
    ELIGIBLE_MEMBER_IDS, FIRST_PAGE_CURSOR, Kind, NEW_TASK, OWN_TASK_ID, OWNER, PRIORITY,
    Parameter, TASK_ID,
};
use crate::{Code, Refusal, TaskField, TaskStatus};

crate::named_enum! {
    /// The name of a tool.
    pub enum Tool {
        /// Creates one task.
        TaskCreate = "task_create",
        /// Creates several tasks atomically.
        TaskGraphCreate = "task_graph_create",
        /// Patches a pending task.
        TaskUpdate = "task_update",
        /// Cancels an open task.
        TaskCancel = "task_cancel",
        /// Assigns an open task to another member.
        TaskReassign = "task_reassign",
        /// Completes the turn's task.
        TaskComplete = "task_complete",
        /// Marks the turn's task as failed, with no automatic retry.
        TaskFail = "task_fail",
        /// Adds a note to a task.
        TaskNote = "task_note",
        /// Sends mail.
        MessageSend = "message_send",
        /// Fetches the mail that the turn hasn't been shown.
        InboxRead = "inbox_read",
        /// Reads one task.
        TaskGet = "task_get",
        /// Reads a page of tasks.
        TaskList = "task_list",
        /// Reads the caller's identity and the status of the team.
        TeamStatus = "team_status",
        /// Suspends the turn's task until the user answers a question.
        TaskAsk = "task_ask",
        /// Approves the submission that the turn reviews.
        TaskApprove = "task_approve",
        /// Returns the submission that the turn reviews to its author.
        TaskReject = "task_reject",
    }
}

crate::named_enum! {
    /// A category of caller, which determines the available tools.
    pub enum Audience {
        /// The human operator, or the program that embeds the engine.
        User = "user",
        /// The coordinator's agent.
        Coordinator = "coordinator",
        /// A member who was made a Writer at launch.
        Writer = "writer",
        /// Any other member.
        Member = "member",
        /// A member in a review turn.
        Reviewer = "reviewer",
    }
}

/// The definition of a tool that a model receives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ToolDefinition {
    /// The name to use in calls.
    pub name: Tool,
    /// The tool's purpose and usage, written for a model.
    pub description: String,
    /// The JSON Schema of its arguments: a flat object with no `$ref` and no `oneOf`.
    pub input_schema: Value,
}

impl Tool {
    /// Returns the tool called `name`, or a refusal that lists the valid names.
    pub fn parse(name: &str) -> Result<Self, Refusal> {
        Self::from_name(name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|tool| tool.as_str()).collect();
            let name = crate::limits::quote(name);
            Code::UnknownTool
                .with_message(format!("There is no tool {name}. Use one of: {}.", names.join(", ")))
        })
    }

    /// Whether the tool is read-only, and so needs no call id.
    pub fn is_read_only(self) -> bool {
        matches!(self, Self::TaskGet | Self::TaskList | Self::TeamStatus)
    }

    /// Adds the arguments that keep the result below [`crate::limits::REPLY_BYTES`] for any
    /// caller. An interface that serves models calls this, because a model can act as the user.
    pub fn request_paging(self, arguments: &mut Map<String, Value>) {
        if self == Self::TaskGet && arguments.get("cursor").is_none_or(is_empty_argument) {
            arguments.insert("cursor".into(), FIRST_PAGE_CURSOR.into());
        }
    }

    /// Whether the tool changes the task graph, which only Writers may do.
    pub fn changes_graph(self) -> bool {
        matches!(
            self,
            Self::TaskCreate
                | Self::TaskGraphCreate
                | Self::TaskUpdate
                | Self::TaskCancel
                | Self::TaskReassign
        )
    }

    fn description(self) -> &'static str {
        match self {
            Self::TaskCreate => {
                "Create a task. Give it an owner or eligible_member_ids, or nobody can take it. It starts by itself once its dependencies complete."
            }
            Self::TaskGraphCreate => {
                "Create up to 256 tasks, all or none. They may depend on each other's ids, in any order."
            }
            Self::TaskUpdate => "Change a pending task. Give only the fields to change.",
            Self::TaskCancel => {
                "Cancel an open task. Its dependents are then stuck; to keep them going, use task_create with replaces instead."
            }
            Self::TaskReassign => {
                "Give an open task to another member. Any work under way on it is dropped."
            }
            Self::TaskComplete => "Finish your task. Then end your turn.",
            Self::TaskFail => {
                "Give up your task for good, because it can't be done as written. Then end your turn."
            }
            Self::TaskNote => "Add a note to a task, for whoever works on it later. Wakes nobody.",
            Self::MessageSend => {
                "Send mail. It wakes the recipient, which costs a turn, so don't send thanks or progress reports."
            }
            Self::InboxRead => {
                "Fetch mail that you haven't been shown. Call it while a result has unread_mail; a long message arrives in parts."
            }
            Self::TaskGet => {
                "Read a task: description, output, notes and attempts. If the result has next, pass it as cursor to get the rest."
            }
            Self::TaskAsk => "Ask the user, then end your turn. The task returns with the answer.",
            Self::TaskApprove => "Accept the work that you review. Then end your turn.",
            Self::TaskReject => {
                "Send the work that you review back to its author. Then end your turn."
            }
            Self::TaskList => "List tasks, oldest first, a page at a time.",
            Self::TeamStatus => "Who you are, your task, the team, and any problems.",
        }
    }

    pub(super) fn list_parameters(self) -> Vec<Parameter> {
        match self {
            Self::TaskCreate => NEW_TASK.to_vec(),
            Self::TaskGraphCreate => {
                vec![Parameter::new("tasks", Kind::Tasks, Required, "Each as for task_create.")]
            }
            Self::TaskUpdate => vec![
                TASK_ID,
                Parameter::new("subject", Kind::Text, Optional, ""),
                Parameter::new("description", Kind::Text, Optional, ""),
                PRIORITY,
                OWNER,
                ELIGIBLE_MEMBER_IDS,
                Parameter::new("add_depends_on", Kind::Ids, Optional, ""),
                Parameter::new("remove_depends_on", Kind::Ids, Optional, ""),
                Parameter::new(
                    "metadata",
                    Kind::Object,
                    Optional,
                    "Merged by key; null deletes a key.",
                ),
                Parameter::new("clear", Kind::Fields, Optional, "Fields to empty."),
            ],
            Self::TaskCancel => vec![TASK_ID, Parameter::new("reason", Kind::Text, Optional, "")],
            Self::TaskReassign => {
                vec![TASK_ID, Parameter::new("owner", Kind::Text, Required, "The new owner.")]
            }
            Self::TaskComplete => vec![
                Parameter::new(
                    "output",
                    Kind::Text,
                    Required,
                    "The result. Tasks that depend on yours see only this.",
                ),
                OWN_TASK_ID,
            ],
            Self::TaskFail => {
                vec![
                    Parameter::new("reason", Kind::Text, Required, "Why it can't be done."),
                    OWN_TASK_ID,
                ]
            }
            Self::TaskNote => vec![
                Parameter::new("text", Kind::Text, Required, ""),
                Parameter::new("id", Kind::Id, ForWriters, "Defaults to your task."),
            ],
            Self::MessageSend => vec![
                Parameter::new(
                    "to",
                    Kind::Text,
                    Required,
                    "\"user\", \"coordinator\" or a member's id.",
                ),
                Parameter::new("text", Kind::Text, Required, ""),
                Parameter::new(
                    "quiet",
                    Kind::Flag,
                    Optional,
                    "Don't wake them; deliver with their next turn.",
                ),
            ],
            Self::TaskGet => vec![
                TASK_ID,
                Parameter::new("cursor", Kind::Text, Optional, "`next` from the previous page."),
            ],
            Self::TaskList => vec![
                Parameter::new("status", Kind::Status, Optional, ""),
                Parameter::new("owner", Kind::Text, Optional, ""),
                Parameter::new("after", Kind::Id, Optional, "`next` from the page before."),
                Parameter::new("limit", Kind::Count, Optional, "Default 50, at most 500."),
            ],
            Self::TaskAsk => vec![Parameter::new("question", Kind::Text, Required, "")],
            Self::TaskApprove => vec![Parameter::new("comment", Kind::Text, Optional, "")],
            Self::TaskReject => vec![Parameter::new(
                "feedback",
                Kind::Text,
                Required,
                "What the author must change.",
            )],
            Self::InboxRead | Self::TeamStatus => Vec::new(),
        }
    }
}

impl Audience {
    /// Returns the tools and parameters that this audience may use.
    pub fn tools(self) -> Vec<ToolDefinition> {
        let allowed_tools = Tool::ALL.iter().copied().filter(|tool| self.may_use(*tool));
        let create_definition = |name: Tool| ToolDefinition {
            name,
            description: name.description().into(),
            input_schema: self.create_input_schema(&name.list_parameters(), true),
        };
        allowed_tools.map(create_definition).collect()
    }

    /// Whether this audience may change the task graph.
    pub fn is_writer(self) -> bool {
        !matches!(self, Self::Member | Self::Reviewer)
    }

    fn may_use(self, tool: Tool) -> bool {
        match tool {
            Tool::TaskComplete | Tool::TaskFail | Tool::TaskAsk => {
                matches!(self, Self::Writer | Self::Member)
            }
            Tool::TaskApprove | Tool::TaskReject => self == Self::Reviewer,
            Tool::InboxRead => self != Self::User,
            Tool::TaskCreate
            | Tool::TaskGraphCreate
            | Tool::TaskUpdate
            | Tool::TaskCancel
            | Tool::TaskReassign => self.is_writer(),
            Tool::TaskNote
            | Tool::MessageSend
            | Tool::TaskGet
            | Tool::TaskList
            | Tool::TeamStatus => true,
        }
    }

    fn create_input_schema(self, parameters: &[Parameter], with_help: bool) -> Value {
        let mut properties = Map::new();
        for Parameter { name, kind, help, .. } in parameters
            .iter()
            .filter(|parameter| parameter.requirement != ForWriters || self.is_writer())
        {
            let mut schema = match kind {
                Kind::Text | Kind::Id => json!({"type": "string"}),
                Kind::Ids => json!({"type": "array", "items": {"type": "string"}}),
                Kind::Priority => json!({"type": "integer", "minimum": 0, "maximum": 4}),
                Kind::Count => json!({"type": "integer", "minimum": 1}),
                Kind::Flag => json!({"type": "boolean"}),
                Kind::Object => json!({"type": "object"}),
                Kind::Status => json!({"type": "string", "enum": TaskStatus::ALL}),
                Kind::Approval => json!({"type": "string", "enum": crate::Approval::ALL}),
                Kind::Fields => {
                    json!({"type": "array", "items": {"type": "string", "enum": TaskField::ALL}})
                }
                Kind::Tasks => {
                    json!({"type": "array", "items": self.create_input_schema(NEW_TASK, false)})
                }
            };
            if with_help && !help.is_empty() {
                schema["description"] = (*help).into();
            }
            properties.insert((*name).into(), schema);
        }
        let required: Vec<_> = parameters
            .iter()
            .filter(|parameter| parameter.requirement == Required)
            .map(|parameter| parameter.name)
            .collect();
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    }
}
