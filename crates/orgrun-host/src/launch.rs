//! The steps that bring a run in line with a team definition, before any agent is attached.

use orgrun::results::{ReconcileResult, SyncResult};
use orgrun::{
    AgentId, Agents, Caller, Code, Control, Digest, Engine, Principal, Run, SyncScope, ToolCall,
};
use orgrun_git::RepositoryReport;

use crate::changes::TeamChanges;
use crate::definition::TeamDefinition;
use crate::error::Error;
use crate::workspace::inspect_repository;

/// Checks that `definition` can be applied. It writes nothing to the run's log. Returns its
/// repository, if it has a workspace.
pub(crate) async fn validate_team(
    engine: &Engine,
    definition: &TeamDefinition,
) -> Result<Option<RepositoryReport>, Error> {
    let run_id = definition.run_id();
    if let Some(entry) = engine.log().get_run(run_id).await? {
        let status = entry.listing.status;
        if status.is_final() {
            return Err(Error::RunEnded { run: run_id.clone(), status });
        }
        let run = engine.run(run_id);
        if definition.goal.is_some() && run.summary().await?.coordinator.is_none() {
            return Err(Error::NoCoordinator { run: run_id.clone() });
        }
        definition.create_sync_request().check_identity(&run).await?;
    } else if definition.goal.is_some() && definition.file.team.coordinator.is_none() {
        return Err(Error::NoCoordinator { run: run_id.clone() });
    }
    orgrun_agents::prepare_programs(&definition.file)?;
    inspect_repository(&definition.file).await
}

/// Launches the team, or reconciles its existing run with a definition that has changed.
pub(crate) async fn launch_or_reconcile(
    engine: &Engine,
    definition: &TeamDefinition,
    changes: &mut TeamChanges,
) -> Result<Run, Error> {
    let team = &definition.file.team;
    match engine.launch(team.clone(), Agents::new()).await {
        Err(orgrun::Error::Refused(refusal)) if refusal.code == Code::RunExists => {
            let run = engine.run(&team.name);
            run.attach(Agents::new()).await?;
            let result = run.perform(Control::Reconcile(team.clone())).await?;
            let ReconcileResult { added, policy, ignored } = result.parse()?;
            changes.added_members = added;
            changes.policy = policy.parse()?;
            changes.ignored = ignored;
            Ok(run)
        }
        launched => Ok(launched?),
    }
}

/// Sets `goal`, and sends it to the coordinator. The message's call id is derived from the text, so
/// a repeat is a replay.
pub(crate) async fn send_goal(run: &Run, goal: &str, confirm_plan: bool) -> Result<(), Error> {
    run.perform(Control::SetGoal { goal: goal.into(), confirm_plan }).await?;
    let call_id = format!("goal-{}", Digest::compute(goal));
    let message = ToolCall::MessageSend {
        to: Principal::Agent(AgentId::COORDINATOR),
        text: goal.into(),
        quiet: false,
    };
    run.request(Caller::User, Some(call_id.into()), message).await?.result?;
    Ok(())
}

/// Applies the plan's changes to the run.
pub(crate) async fn sync_plan(
    run: &Run,
    definition: &TeamDefinition,
    changes: &mut TeamChanges,
) -> Result<(), Error> {
    let outcome = match definition.is_stale {
        // A sync with an older version of the plan would revert edits and reopen finished tasks.
        true => run.import(definition.tasks.iter().cloned()).await.map(|_| SyncResult::default()),
        false => definition.create_sync_request().apply(run, SyncScope::All).await,
    };
    match outcome {
        Ok(result) => changes.plan = result,
        Err(orgrun::Error::Refused(refusal))
            if refusal.code == Code::RunNotAccepting
                && run.summary().await?.pause_cause.is_some() =>
        {
            changes.import_deferred = true;
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
