//! Resolves the caller and the ids in a request, with the refusals that the handlers share.

use super::decision_context::QUOTED_BYTES;
use crate::state::{AgentIndex, Node, RunLifecycle, TaskIndex, Turn, TurnRecord};
use crate::{
    AgentId, Audience, Caller, Code, Principal, Refusal, State, TaskId, Text, TurnRef, limits,
};

/// A validated caller: the user, or an agent with a running turn.
#[derive(Clone, Copy)]
pub(crate) enum Actor<'a> {
    User,
    Agent(AgentIndex, &'a Turn),
}

impl State {
    /// Returns the record of `turn`, or a refusal if the turn belongs to another session.
    pub(crate) fn validate_turn_ref(&self, turn: &TurnRef) -> Result<&TurnRecord, Refusal> {
        let record = self
            .find_turn_record(turn.turn)
            .filter(|record| self.sessions[record.session as usize] == turn.session);
        record.ok_or_else(|| {
            Code::InvalidContext.with_message("This session and turn don't belong together in this run. Use the pair that the turn was given.")
        })
    }

    pub(crate) fn resolve_actor(&self, caller: &Caller) -> Result<Actor<'_>, Refusal> {
        let Caller::Turn(turn) = caller else { return Ok(Actor::User) };
        self.validate_turn_ref(turn)?;
        let (agent, turn) = self.find_running_turn(turn.turn).ok_or_else(|| {
            Code::StaleTurn
                .with_message("This turn has ended, so nothing was done. Stop working now.")
        })?;
        Ok(Actor::Agent(agent, turn))
    }

    pub(crate) fn get_turn_audience(&self, agent: AgentIndex, is_review: bool) -> Audience {
        if is_review {
            Audience::Reviewer
        } else if agent == AgentIndex::COORDINATOR {
            Audience::Coordinator
        } else if self.registry[agent].profile.writer {
            Audience::Writer
        } else {
            Audience::Member
        }
    }

    pub(crate) fn get_actor_audience(&self, actor: Actor) -> Audience {
        match actor {
            Actor::User => Audience::User,
            Actor::Agent(agent, turn) => {
                self.get_turn_audience(agent, turn.reason == crate::TurnReason::Review)
            }
        }
    }

    pub(crate) fn get_principal(&self, actor: Actor) -> Principal {
        match actor {
            Actor::User => Principal::User,
            Actor::Agent(agent, _) => Principal::Agent(self.registry[agent].id().clone()),
        }
    }

    pub(crate) fn resolve_task(&self, id: &TaskId) -> Result<TaskIndex, Refusal> {
        self.graph.find(id).ok_or_else(|| {
            let id = limits::quote(id.as_str());
            Code::UnknownTask
                .with_message(format!("There is no task {id}. Find its id with task_list."))
        })
    }

    pub(crate) fn resolve_open_task(&self, id: &TaskId) -> Result<&Node, Refusal> {
        let index = self.resolve_task(id)?;
        self.graph
            .node(index)
            .filter(|node| node.task.status.is_open())
            .ok_or_else(|| self.create_terminal_refusal(index))
    }

    pub(crate) fn create_terminal_refusal(&self, task: TaskIndex) -> Refusal {
        let (id, status) = (self.graph.id(task), self.graph.status(task));
        Code::TaskTerminal.with_message(format!(
            "Task {id} is already {status}, and takes only notes. More work needs a new task."
        ))
    }

    /// Returns the index of a member, or of the coordinator if it has an agent.
    pub(crate) fn resolve_agent(&self, id: &AgentId) -> Result<AgentIndex, Refusal> {
        let agents = self.registry.get_all_agents();
        self.registry.find(id.as_str()).filter(|index| agents.contains(*index)).ok_or_else(|| {
            let (id, known_ids) = (
                limits::quote(id.as_str()),
                limits::format_list(self.registry.iter_ids(agents), 40),
            );
            Code::UnknownMember
                .with_message(format!("This run has no agent {id}. Its agents are: {known_ids}."))
        })
    }

    /// Refuses an `owner` that is not a member, and an entry of `eligible` that matches no member.
    pub(crate) fn check_assignees(
        &self,
        owner: Option<&AgentId>,
        eligible: &[Text],
    ) -> Result<(), Refusal> {
        let owner = owner.map(AgentId::as_str).filter(|id| self.registry.find_member(id).is_none());
        let matches_no_member =
            |name: &&str| self.registry.find_pools_by_name(name).next().is_none();
        let Some(name) =
            owner.or_else(|| eligible.iter().map(Text::as_str).find(matches_no_member))
        else {
            return Ok(());
        };
        let cause = match owner {
            _ if name == AgentId::COORDINATOR.as_str() => "The coordinator can't take tasks".into(),
            Some(_) => format!("The owner {} is not a member's id", limits::quote(name)),
            None => format!("{} is not a member's id, a role or \"*\"", limits::quote(name)),
        };
        Err(Code::UnknownMember
            .with_message(format!("{cause}. The members are: {}.", self.member_list_text)))
    }

    pub(crate) fn create_lifecycle_refusal(&self) -> Refusal {
        Code::RunNotAccepting.with_message(match &self.lifecycle {
            RunLifecycle::Starting => "The run is still starting. Call again once its agents are ready.".into(),
            RunLifecycle::Paused { .. } => "The run is paused, so its tasks can't be changed until the user resumes it. An agent should end its turn without completing its task; it will be asked again.".into(),
            RunLifecycle::Failed { reason } => format!("The run failed to start ({}). Delete it and launch it again.", limits::truncate_end(reason, QUOTED_BYTES)),
            RunLifecycle::Archived => "The run is archived, and can't change. Launch a new one.".into(),
            RunLifecycle::Idle | RunLifecycle::Working => format!("The run is {}, and can't do that now.", self.status()),
        })
    }

    /// Refuses the deletion of a run that is neither archived nor failed.
    pub fn check_deletable(&self) -> Result<(), Refusal> {
        if self.status().is_final() {
            return Ok(());
        }
        let (run, status) = (self.run(), self.status());
        Err(Code::RunNotAccepting.with_message(format!("Run {run} is {status}. Only an archived or failed run can be deleted, so archive it first.")))
    }
}
