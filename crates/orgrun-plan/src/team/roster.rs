//! Reads the coordinator and the members, and checks references to members.

use orgrun_core::{AgentId, Code, Coordinator, Member, Refusal, Team, Text, limits};

use super::config::{COORDINATOR_KEYS, MEMBER_KEYS, MEMBER_LIST_KEYS, MemberConfig, ProfileConfig};
use super::program::{KnownPresets, parse_preset};
use crate::draft::TaskDraft;
use crate::file::text::format_list;
use crate::file::{FileError, Node, Result, Table};
use crate::location::Location;

/// Adds the agents under `root` to `team`. Returns each agent's id and table: the members in the
/// team's order, then the coordinator.
pub(super) fn read_agents<'a>(
    root: &Table<'a>,
    team: &mut Team,
    presets: KnownPresets,
) -> Result<Vec<(AgentId, Node<'a>)>> {
    let coordinator = root.get(&["coordinator"])?;
    if let Some(node) = coordinator {
        let table = node.to_table()?;
        table.check_keys("the coordinator", &COORDINATOR_KEYS)?;
        let (instructions, provider) = read_profile(&table, presets)?;
        team.coordinator = Some(Coordinator { instructions, provider });
        team.check().map_err(|refusal| node.locate_refusal(refusal))?;
    }
    let mut agents = Vec::new();
    for node in root.get_list(MEMBER_LIST_KEYS)? {
        for member in read_members(node, team.members.len(), presets)? {
            agents.push((member.id.clone(), node));
            team.members.push(member);
        }
    }
    team.check().map_err(|refusal| locate_roster_refusal(team, &agents, refusal))?;
    agents.extend(coordinator.map(|node| (AgentId::COORDINATOR, node)));
    Ok(agents)
}

/// Locates a `refusal` of the whole roster by binary search, at the first of `members` whose id or
/// links cause it.
fn locate_roster_refusal(team: &Team, members: &[(AgentId, Node)], refusal: Refusal) -> FileError {
    let is_link_error = refusal.code == Code::UnknownMember;
    let is_valid_prefix = |last_index: &usize| {
        let mut probe = team.clone();
        if is_link_error {
            probe.members[last_index + 1..].iter_mut().for_each(|member| member.links.clear());
        } else {
            probe.members.truncate(last_index + 1);
            probe.members.iter_mut().for_each(|member| member.links.clear());
        }
        probe.check() != Err(refusal.clone())
    };
    let indexes: Vec<_> = (0..members.len() - 1).collect();
    let (_, node) = members[indexes.partition_point(is_valid_prefix)];
    node.locate_field(if is_link_error { "links" } else { "id" }).locate_refusal(refusal)
}

/// Returns an agent's instructions and provider label. The label defaults to the preset's name.
fn read_profile(table: &Table, presets: KnownPresets) -> Result<(Text, Option<Text>)> {
    let ProfileConfig { instructions, provider } = table.deserialize()?;
    let preset = parse_preset(&table.deserialize()?, table.node, presets)?;
    Ok((instructions.0.unwrap_or_default(), provider.0.or(preset.map(Text::from))))
}

/// Reads the members that one table defines, for a team that has `previous_count` members already.
fn read_members(node: Node, previous_count: usize, presets: KnownPresets) -> Result<Vec<Member>> {
    let table = node.to_table()?;
    table.check_keys("a member", &MEMBER_KEYS)?;
    let MemberConfig { id, count, role, writer, links } = table.deserialize()?;
    let (instructions, provider) = read_profile(&table, presets)?;
    let id = id.0.ok_or_else(|| node.make_error("This member has no `id`. Give one."))?;

    // The member is checked after each field, so that an error is located at its key.
    let locate = |key, refusal| node.locate_field(key).locate_refusal(refusal);
    let check_field = |member: &Member, key| member.check().map_err(|refusal| locate(key, refusal));
    let mut member = Member { writer, ..Member::new(id.as_str()) };
    check_field(&member, "id")?;
    member.role = role.0;
    check_field(&member, "role")?;
    member.links = links;
    check_field(&member, "links")?;
    member.instructions = instructions;
    check_field(&member, "instructions")?;
    member.provider = provider;
    check_field(&member, "provider")?;

    let Ok(added_count @ 1..) = usize::try_from(count.unwrap_or(1)) else {
        let message = "`count` is less than 1. Raise it, or remove the member.";
        return Err(node.locate_field("count").make_error(message));
    };
    limits::check("team", previous_count.saturating_add(added_count), limits::MEMBERS, "members")
        .map_err(|refusal| locate("count", refusal))?;
    if count.is_none() {
        return Ok(vec![member]);
    }
    member.role.get_or_insert_with(|| id.clone());
    let make_member = |number| Member { id: format!("{id}-{number}").into(), ..member.clone() };
    Ok((1..=added_count).map(make_member).collect())
}

/// Rejects a task whose `owner` or `eligible_member_ids` matches no member of `team`.
pub(super) fn check_assignment(
    team: &Team,
    TaskDraft { spec, location, .. }: &TaskDraft,
) -> Result<()> {
    if let Some(owner) = &spec.owner
        && !team.members.iter().any(|member| member.id == *owner)
    {
        let ids = format_list(team.members.iter().map(|member| member.id.as_str()));
        let hint = match team.members.iter().any(|member| member.matches_name(owner.as_str())) {
            true => "To let several members claim the task, put it in `eligible_member_ids`".into(),
            false if team.members.is_empty() => "Add the member".into(),
            false => format!("Use one of: {ids}"),
        };
        let message =
            format!("The owner {} is no member's id. {hint}.", limits::quote(owner.as_str()));
        return Err(location
            .locate_field("owner")
            .locate_refusal(Code::UnknownMember.with_message(message)));
    }
    check_eligibility(team, &spec.eligible_member_ids, *location, "eligible_member_ids")
}

/// Rejects an entry of `names` that matches no member. `names` is the value of `key` in `table`.
pub(super) fn check_eligibility<'a>(
    team: &Team,
    names: &[Text],
    table: impl Into<Location<'a>>,
    key: &str,
) -> Result<()> {
    let is_known =
        |name: &str| name == "*" || team.members.iter().any(|member| member.matches_name(name));
    let Some(name) = names.iter().find(|name| !is_known(name)) else { return Ok(()) };
    let mut known_names = vec!["*"];
    known_names.extend(
        team.members.iter().map(|member| member.role.as_deref().unwrap_or(member.id.as_str())),
    );
    known_names.dedup();
    let (quoted, expected) = (limits::quote(name), format_list(known_names));
    let message = format!("{quoted} is no member's id or role. Use one of: {expected}.");
    Err(table
        .into()
        .locate_field(key)
        .locate_item(name)
        .locate_refusal(Code::UnknownMember.with_message(message)))
}
