//! An entry of a Beads issue's `dependencies`.

use orgrun_core::{TaskId, Text};
use serde::Deserialize;
use serde_json::Value;

use crate::file::text::{find_keyword, is_same_keyword};
use crate::file::{Node, OptionalText, Result, Table};

pub(super) struct Link {
    /// The issue that the link claims to belong to.
    pub issue_id: Option<Text>,
    pub target: TaskId,
    pub type_name: Text,
    pub kind: LinkKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LinkKind {
    Blocks,
    /// The issue is meant to run only if the target fails.
    ConditionalBlocks,
    ParentChild,
    /// The issue waits for the target's children.
    WaitsFor {
        /// One closed child is enough.
        any_child: bool,
        /// The issue also waits for the target itself.
        also_blocks: bool,
    },
    NonBlocking,
}

const LINK_KINDS: &[(&str, LinkKind)] = &[
    ("blocks", LinkKind::Blocks),
    ("conditional-blocks", LinkKind::ConditionalBlocks),
    ("parent-child", LinkKind::ParentChild),
];

/// `bd export` and `bd list` write `depends_on_id` and `type`. `bd show` embeds the target issue,
/// with `id` and `dependency_type`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct LinkFields {
    issue_id: OptionalText,
    depends_on_id: OptionalText,
    r#type: OptionalText,
    id: OptionalText,
    dependency_type: OptionalText,
}

impl Link {
    pub fn parse(node: Node) -> Result<Self> {
        let table = node.to_table()?;
        let fields: LinkFields = table.deserialize()?;
        let target = fields.depends_on_id.0.or(fields.id.0).unwrap_or_default().as_str().into();
        let type_name = fields.r#type.0.or(fields.dependency_type.0).unwrap_or("blocks".into());
        let kind = match is_same_keyword(type_name.trim(), "waits-for") {
            true => parse_waits_for(&table)?,
            false => find_keyword(&type_name, LINK_KINDS).unwrap_or(LinkKind::NonBlocking),
        };
        Ok(Self { issue_id: fields.issue_id.0, target, type_name, kind })
    }
}

/// Reads the options of a `waits-for` link from its `metadata`, which Beads writes as a string
/// that contains JSON.
fn parse_waits_for(link: &Table) -> Result<LinkKind> {
    let metadata = match link.get(&["metadata"])?.map(Node::to_json).transpose()? {
        Some(Value::String(json)) if !json.trim().is_empty() => serde_json::from_str(&json)
            .map_err(|error| {
                let message =
                    format!("The link's `metadata` is not valid JSON: {error}. Correct it.");
                link.node.locate_field("metadata").make_error(message)
            })?,
        metadata => metadata.unwrap_or_default(),
    };
    Ok(LinkKind::WaitsFor {
        any_child: metadata["gate"] == "any-children",
        also_blocks: metadata["also_blocks"] == true || metadata["also_blocks"] == "true",
    })
}
