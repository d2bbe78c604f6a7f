//! Executes the read-only tools.

use std::collections::BTreeSet;

use super::task_page::get_task_page;
use crate::decide::Actor;
use crate::results::{
    HeldTask, MemberStatus, OmittedCounts, TaskGetResult, TaskListResult, TaskRow, TeamStatusResult,
};
use crate::state::{Node, TaskClaim, TaskIndex};
use crate::tool::result_size::{PageBudget, measure_json, truncate_lists};
use crate::{
    Caller, Json, Query, Refusal, Reply, RequiredTasks, State, TaskFilter, TaskId, TaskStatus,
};

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 500;
const MAX_LISTED_PROBLEMS: usize = 100;

impl Query {
    /// Returns the tasks that must be in memory to execute this query.
    pub fn list_required_tasks(&self, state: &State) -> RequiredTasks {
        match self {
            Self::TaskGet { id, .. } => RequiredTasks::Tasks(vec![id.clone()]),
            Self::TaskList(filter)
                if !state.has_evicted_tasks()
                    || filter.status.is_some_and(|status| status != TaskStatus::Completed) =>
            {
                RequiredTasks::Current
            }
            Self::TaskList(TaskFilter { owner: Some(_), .. }) => RequiredTasks::All,
            Self::TaskList(filter) => {
                let page = state
                    .find_matching_tasks(filter)
                    .into_iter()
                    .flatten()
                    .take(filter.get_page_size());
                RequiredTasks::Tasks(page.map(|index| state.graph.id(index).clone()).collect())
            }
            Self::TeamStatus {} => RequiredTasks::Current,
        }
    }
}

impl TaskFilter {
    fn get_page_size(&self) -> usize {
        self.limit.map_or(DEFAULT_PAGE_SIZE, |limit| limit.get().min(MAX_PAGE_SIZE))
    }
}

impl State {
    /// Executes a read-only tool. A caller other than the user must have a running turn.
    pub fn execute_query(&self, caller: &Caller, query: &Query) -> Reply {
        let result = self.resolve_actor(caller).and_then(|actor| match query {
            Query::TaskGet { id, cursor } => self.query_task(actor, id, cursor.as_deref()),
            Query::TaskList(filter) => self.query_task_list(actor, filter).map(Json::from_result),
            Query::TeamStatus {} => Ok(Json::from_result(self.query_team_status(actor))),
        });
        result.into()
    }

    /// Without a `cursor`, the user gets the complete task, which serializes as a single page.
    fn query_task(&self, actor: Actor, id: &TaskId, cursor: Option<&str>) -> Result<Json, Refusal> {
        let task = self.graph.node(self.resolve_task(id)?).map(|node| &node.task);
        let default_cursor = matches!(actor, Actor::Agent(..)).then_some(Query::FIRST_PAGE);
        let Some((task, cursor)) = task.zip(cursor.or(default_cursor)) else {
            return Ok(Json::from_result(task));
        };
        let unread_mail = self.count_unshown_mail(actor);
        Ok(Json::from_result(TaskGetResult { unread_mail, ..get_task_page(task, cursor)? }))
    }

    fn find_matching_tasks<'a>(
        &'a self,
        filter: &'a TaskFilter,
    ) -> Result<impl Iterator<Item = TaskIndex> + 'a, Refusal> {
        self.check_assignees(filter.owner.as_ref(), &[])?;
        let graph = &self.graph;
        let first_index = filter
            .after
            .as_ref()
            .map(|id| self.resolve_task(id))
            .transpose()?
            .map_or(0, |index| index.0 + 1);
        let candidates: Box<dyn Iterator<Item = TaskIndex>> = match filter.status {
            Some(TaskStatus::Pending | TaskStatus::Submitted) => {
                Box::new(graph.open.range(TaskIndex(first_index)..).copied())
            }
            Some(TaskStatus::InProgress) => {
                let held_tasks =
                    self.iter_running_turns().filter_map(|(_, turn)| turn.claim.task());
                Box::new(
                    held_tasks
                        .filter(|index| index.0 >= first_index)
                        .collect::<BTreeSet<_>>()
                        .into_iter(),
                )
            }
            Some(status) if *{ graph.counts }.get_mut(status) == 0 => Box::new(std::iter::empty()),
            Some(_) | None => Box::new((first_index..graph.slots.len() as u32).map(TaskIndex)),
        };
        Ok(candidates.filter(move |index| {
            filter.status.is_none_or(|status| graph.status(*index) == status)
                && (filter.owner.is_none()
                    || graph.node(*index).is_some_and(|node| node.task.owner == filter.owner))
        }))
    }

    fn query_task_list(
        &self,
        actor: Actor,
        filter: &TaskFilter,
    ) -> Result<TaskListResult, Refusal> {
        let (mut rows, mut budget) = (Vec::new(), PageBudget::new(0));
        let (mut last_id, mut next) = (None, None);
        for index in self.find_matching_tasks(filter)? {
            if rows.len() == filter.get_page_size() {
                next = last_id;
                break;
            }
            let Some(Node { task, .. }) = self.graph.node(index) else { continue };
            let mut row = TaskRow {
                id: task.id.clone(),
                subject: task.subject.clone(),
                status: task.status,
                owner: task.owner.clone(),
                priority: task.priority,
                depends_on: task.depends_on.clone(),
                stage: task.stage,
                omitted: None,
            };
            if !budget.reserve_value(&row) {
                if !rows.is_empty() {
                    next = last_id;
                    break;
                }
                let [depends_on] = truncate_lists(measure_json(&row), [&mut row.depends_on]);
                row.omitted =
                    OmittedCounts { depends_on, ..OmittedCounts::default() }.into_option();
                budget = PageBudget::new(usize::MAX);
            }
            rows.push(row);
            last_id = Some(&task.id);
        }
        Ok(TaskListResult {
            tasks: rows,
            next: next.cloned(),
            unread_mail: self.count_unshown_mail(actor),
        })
    }

    fn query_team_status(&self, actor: Actor) -> TeamStatusResult {
        let members = self.registry.members.iter().map(|index| {
            let view = self.build_agent_view(index);
            let task = view.turn.and_then(|turn| turn.task);
            MemberStatus { id: view.id, role: view.role, state: view.state, task }
        });
        let held_task = if let Actor::Agent(_, turn) = actor
            && let TaskClaim::Holding(index) | TaskClaim::Reviewing(index) = turn.claim
        {
            self.graph.node(index).map(|node| &node.task)
        } else {
            None
        };
        let problems = self.problems.open.values().take(MAX_LISTED_PROBLEMS);
        let unlisted_count =
            self.problems.open.len().checked_sub(MAX_LISTED_PROBLEMS).filter(|count| *count > 0);
        let mut result = TeamStatusResult {
            run: self.run().clone(),
            status: self.status(),
            you: self.get_principal(actor),
            writer: self.get_actor_audience(actor).is_writer(),
            task: held_task
                .map(|task| HeldTask { id: task.id.clone(), subject: task.subject.clone() }),
            can_message: self.list_recipients(actor).map(Into::into).collect(),
            members: members.collect(),
            counts: self.counts(),
            problems: problems.map(|problem| self.describe_problem(problem)).collect(),
            omitted: OmittedCounts { problems: unlisted_count, ..OmittedCounts::default() }
                .into_option(),
            unread_mail: None,
        };
        let [can_message, members, problems] = truncate_lists(
            measure_json(&result),
            [&mut result.can_message, &mut result.members, &mut result.problems],
        );
        let problems = problems.into_iter().chain(unlisted_count).reduce(usize::saturating_add);
        result.omitted =
            OmittedCounts { can_message, members, problems, ..OmittedCounts::default() }
                .into_option();
        result.unread_mail = self.count_unshown_mail(actor);
        result
    }
}
