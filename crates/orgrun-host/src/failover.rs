//! Hosts several teams independently, and stands by for those that another host runs.

use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use orgrun::{Engine, RunId};
use tokio::time::{sleep, timeout};

use crate::definition::TeamDefinition;
use crate::error::Error;
use crate::host::{AppliedTeam, Host};
use crate::launch::validate_team;

/// A host that has no agents for a run hands it over within this time.
const HANDOVER_TIMEOUT: Duration = Duration::from_millis(2500);
const CLAIM_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The state of one team on this host.
pub enum TeamStatus {
    /// This host runs the team's agents.
    Active(Box<AppliedTeam>),
    /// Another host runs the team's agents, and this host takes over when that one stops.
    Standby,
    /// The team could not be applied. The other teams are unaffected.
    Skipped(Error),
}

/// The teams for which a host is on standby.
#[derive(Default)]
pub struct Failover {
    pending_claims: FuturesUnordered<BoxFuture<'static, TeamDefinition>>,
}

impl Failover {
    /// Applies each team that no other host runs, and puts the others on standby.
    ///
    /// If a definition is invalid, this fails before it applies any team. A team whose run is
    /// archived, failed or unreadable is [skipped](TeamStatus::Skipped) instead.
    pub async fn apply_teams(
        &mut self,
        host: &mut Host,
        definitions: Vec<TeamDefinition>,
    ) -> Result<Vec<(RunId, TeamStatus)>, Error> {
        let engine = host.engine().clone();
        let claims = definitions
            .iter()
            .map(|definition| timeout(HANDOVER_TIMEOUT, engine.claim(definition.run_id())));
        let claims = join_all(claims).await;
        for definition in &definitions {
            match validate_team(&engine, definition).await {
                // These concern the run rather than the definition, and `apply_team` reports them.
                Ok(_)
                | Err(Error::RunEnded { .. })
                | Err(Error::Engine(orgrun::Error::Store(_) | orgrun::Error::Restarted)) => {}
                Err(error) => return Err(error),
            }
        }
        let mut statuses = Vec::new();
        for (definition, claim) in definitions.into_iter().zip(claims) {
            let run_id = definition.run_id().clone();
            let status = match claim {
                Ok(_) => self.apply_team(host, definition).await,
                Err(_) => self.enter_standby(host, definition),
            };
            statuses.push((run_id, status));
        }
        Ok(statuses)
    }

    /// Waits until the host of a standby team stops, and applies that team. The status is never
    /// [`TeamStatus::Standby`]. With no team on standby, this never returns.
    pub async fn wait_for_takeover(&mut self, host: &mut Host) -> (RunId, TeamStatus) {
        while let Some(definition) = self.pending_claims.next().await {
            let run_id = definition.run_id().clone();
            match self.apply_team(host, definition).await {
                TeamStatus::Standby => {}
                status => return (run_id, status),
            }
        }
        std::future::pending().await
    }

    async fn apply_team(&mut self, host: &mut Host, definition: TeamDefinition) -> TeamStatus {
        match host.apply_team(&definition).await {
            Ok(applied) => TeamStatus::Active(Box::new(applied)),
            Err(error) if error.is_run_unavailable() => self.enter_standby(host, definition),
            Err(error) => {
                // Withdraw the claim, so that a host that can run this team is able to take it.
                if let Some(leases) = host.engine().log().leases() {
                    leases.withdraw_claim(definition.run_id());
                }
                TeamStatus::Skipped(error)
            }
        }
    }

    fn enter_standby(&mut self, host: &Host, mut definition: TeamDefinition) -> TeamStatus {
        definition.is_stale = true;
        self.pending_claims.push(wait_for_claim(host.engine().clone(), definition).boxed());
        TeamStatus::Standby
    }
}

async fn wait_for_claim(engine: Engine, definition: TeamDefinition) -> TeamDefinition {
    loop {
        sleep(CLAIM_RETRY_INTERVAL).await;
        let claim = engine.claim(definition.run_id()).await.map_err(Error::from);
        if !claim.is_err_and(|error| error.is_run_unavailable()) {
            return definition;
        }
    }
}
