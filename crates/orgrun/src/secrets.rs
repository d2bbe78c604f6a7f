//! The secrets that each run's agents must not put in its log.

use std::sync::Arc;

use dashmap::DashMap;
use orgrun_core::{Caller, Redactor, RunId};

/// Holds one redactor for each run that has secrets. They outlive the run's actor.
#[derive(Default)]
pub(crate) struct Secrets {
    by_run: DashMap<RunId, Arc<Redactor>>,
    tokens_only: Arc<Redactor>,
}

impl Secrets {
    pub fn add(&self, run: &RunId, secrets: impl IntoIterator<Item = impl Into<String>>) {
        let mut secrets = secrets.into_iter().peekable();
        if secrets.peek().is_some() {
            Arc::make_mut(&mut self.by_run.entry(run.clone()).or_default()).add_secrets(secrets);
        }
    }

    pub fn remove(&self, run: &RunId) {
        self.by_run.remove(run);
    }

    /// The redactor for the calls of `caller`. The user may give an agent a secret on purpose, so
    /// only access tokens are redacted in the user's calls.
    pub fn get_caller_redactor(&self, run: &RunId, caller: &Caller) -> Arc<Redactor> {
        match caller {
            Caller::User => self.tokens_only.clone(),
            Caller::Turn(_) => self.get_redactor(run),
        }
    }

    /// The redactor for text that comes from the agents of `run`.
    pub fn get_redactor(&self, run: &RunId) -> Arc<Redactor> {
        self.by_run.get(run).map_or_else(|| self.tokens_only.clone(), |redactor| redactor.clone())
    }
}
