//! Runs orgrun's real engine and actors in virtual time, with faults, from one seed.
//!
//! A seed selects a team, a plan, a policy and a set of faults. Checkers validate every entry and
//! every reply, and finally require that all work has finished or been escalated to the user. The
//! same seed always produces the same logs, byte for byte.
//!
//! ```
//! use orgrun_sim::Simulation;
//!
//! let simulation = Simulation::of_seed(7);
//! assert_eq!(simulation.violation, None);
//! assert_eq!(simulation.runs[0].entries, Simulation::of_seed(7).runs[0].entries);
//! ```

mod check;
mod coverage;
mod dry_run;
mod environment;
mod phases;
mod report;
mod rng;
mod scenario;
mod shrink;
mod simulation;
mod workload;

pub use check::{Rule, Violation};
pub use coverage::Coverage;
pub use dry_run::{Distribution, DryRunReport, Stall};
pub use report::{Failure, Report};
pub use scenario::{
    AgentConfig, Behaviour, Expectations, ExpectedCount, Fault, GraphConfig, GraphShape,
    RepositoryChange, RunnerKind, Scenario, ScenarioError, Step, StepAction, UserAction,
    WorkConfig,
};
pub use simulation::{SimulatedRun, Simulation};
