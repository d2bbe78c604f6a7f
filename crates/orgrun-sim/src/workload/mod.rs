//! The simulated agents, user and fault injector that drive a run.

mod additional_runs;
mod agent;
mod client;
mod decisions;
mod executor;
mod faults;
mod gated_turn;
mod invalid_calls;
mod liveness_monitor;
mod plan;
mod runner;
mod upgrade;
mod user;
mod writer;

pub(crate) use client::SimulatedClient;
pub(crate) use executor::{CHECK_TIMEOUT_FACTOR, SimulatedExecutor};
pub(crate) use faults::{inject_faults, run_scripted_steps};
pub(crate) use liveness_monitor::monitor_liveness;
pub(crate) use runner::SimulatedRunner;
pub(crate) use upgrade::inject_upgrade;
pub(crate) use user::User;
