//! The model of a tool parameter, and the parameters that several tools share.

use Requirement::{Optional, Required};

/// The type of a parameter, which determines its schema and the coercions that it accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Id,
    Ids,
    Priority,
    Count,
    Flag,
    Object,
    Status,
    Approval,
    Fields,
    Tasks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Requirement {
    Required,
    Optional,
    /// Optional, and listed only in the schemas for Writers.
    ForWriters,
}

#[derive(Clone, Copy)]
pub(super) struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub requirement: Requirement,
    /// The `description` in the schema, which is omitted if empty.
    pub help: &'static str,
}

impl Parameter {
    pub const fn new(
        name: &'static str,
        kind: Kind,
        requirement: Requirement,
        help: &'static str,
    ) -> Self {
        Self { name, kind, requirement, help }
    }
}

/// The `cursor` argument that selects the first page of `task_get`.
pub(super) const FIRST_PAGE_CURSOR: &str = "start";

pub(super) const TASK_ID: Parameter = Parameter::new("id", Kind::Id, Required, "The task's id.");
pub(super) const OWN_TASK_ID: Parameter =
    Parameter::new("id", Kind::Id, Optional, "Defaults to your task.");
pub(super) const PRIORITY: Parameter =
    Parameter::new("priority", Kind::Priority, Optional, "0 is most urgent. Default 2.");
pub(super) const OWNER: Parameter =
    Parameter::new("owner", Kind::Text, Optional, "The member who must do it.");
pub(super) const ELIGIBLE_MEMBER_IDS: Parameter = Parameter::new(
    "eligible_member_ids",
    Kind::Ids,
    Optional,
    "Who may claim it if it has no owner: member ids, roles, or \"*\".",
);

pub(super) const NEW_TASK: &[Parameter] = &[
    Parameter::new("subject", Kind::Text, Required, "One line."),
    Parameter::new("id", Kind::Id, Optional, "A short unique id."),
    Parameter::new(
        "description",
        Kind::Text,
        Optional,
        "All that the worker needs; it has no other context.",
    ),
    PRIORITY,
    OWNER,
    ELIGIBLE_MEMBER_IDS,
    Parameter::new("depends_on", Kind::Ids, Optional, "Ids of tasks that must complete first."),
    Parameter::new("metadata", Kind::Object, Optional, ""),
    Parameter::new(
        "replaces",
        Kind::Id,
        Optional,
        "An unfinished task to cancel; its dependents move here.",
    ),
    Parameter::new("approval", Kind::Approval, Optional, "When the user must approve it."),
];
