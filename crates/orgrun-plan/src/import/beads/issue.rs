//! The fields of a Beads issue that decide whether `bd ready` lists it.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;

use orgrun_core::limits;

use crate::file::text::{find_keyword, is_same_keyword};
use crate::file::{Node, OptionalText, Result};
use crate::import::record::RecordState::{self, Deleted, Excluded, Pending, Resolved};
use crate::import::report::Warning;

/// The issue types that `bd ready` hides. Every other type is work, including custom ones.
const NON_WORK_TYPES: &[&str] =
    &["agent", "gate", "merge-request", "message", "molecule", "rig", "role"];

/// Beads' built-in statuses. The category of a custom status is not in the file, so an issue that
/// has one is excluded.
const STATUSES: &[(&str, RecordState)] = &[
    ("open", Pending),
    ("in_progress", Excluded(Warning::Claimed)),
    ("hooked", Excluded(Warning::Claimed)),
    ("blocked", Excluded(Warning::Blocked)),
    ("deferred", Excluded(Warning::Deferred)),
    ("closed", Resolved(Warning::Finished)),
    ("pinned", Resolved(Warning::NonWork)),
    ("tombstone", Deleted),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Issue {
    pub id: OptionalText,
    status: OptionalText,
    issue_type: OptionalText,
    defer_until: OptionalText,
    pinned: bool,
    ephemeral: bool,
    is_template: bool,
    pub is_blocked: bool,
    /// The number of blockers. Some versions of `bd list` print it without the links.
    pub dependency_count: u64,
}

impl Issue {
    pub fn is_closed(&self) -> bool {
        self.status.0.as_ref().is_some_and(|status| is_same_keyword(status.trim(), "closed"))
    }

    /// Parses `defer_until`, as UTC if it has no offset. `node` is the issue's table.
    pub fn parse_defer_until(&self, node: Node) -> Result<Option<Timestamp>> {
        let Some(text) = self.defer_until.0.as_deref().map(str::trim) else { return Ok(None) };
        let parse_utc = |_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?);
        text.parse().or_else(parse_utc).map(Some).map_err(|_| {
            node.locate_field("defer_until").make_error(format!(
                "`defer_until` is {}, which is not a timestamp. Give one such as \
                 \"2030-01-31T09:00:00Z\".",
                limits::quote(text)
            ))
        })
    }

    /// Returns the state that the issue's own fields give it at the time `now`. `include_all`
    /// treats finished and claimed work as pending.
    pub fn get_state(
        &self,
        defer_until: Option<Timestamp>,
        now: Timestamp,
        include_all: bool,
    ) -> RecordState {
        let status = self.status.0.as_deref().unwrap_or("open");
        let issue_type = self.issue_type.0.as_deref().unwrap_or("task").trim();
        let is_work = !(self.pinned || self.ephemeral || self.is_template)
            && !NON_WORK_TYPES.iter().any(|name| is_same_keyword(name, issue_type));
        let state = match find_keyword(status, STATUSES).unwrap_or(Excluded(Warning::UnknownStatus))
        {
            Resolved(_) if !is_work => Resolved(Warning::NonWork),
            Pending | Excluded(_) if !is_work => Excluded(Warning::NonWork),
            Resolved(Warning::Finished) | Excluded(Warning::Claimed) if include_all => Pending,
            // `bd ready` reopens a deferred issue whose date has passed.
            Excluded(Warning::Deferred) if defer_until.is_some() => Pending,
            state => state,
        };
        let is_deferred = defer_until.is_some_and(|time| time > now);
        if state == Pending && is_deferred { Excluded(Warning::Deferred) } else { state }
    }
}
