//! Stores the first violation of a simulation, including panics that an actor's supervisor would
//! hide.

use std::cell::RefCell;
use std::sync::{Arc, Once, OnceLock};

use tokio::sync::Notify;

use crate::{Rule, Violation};

#[derive(Default)]
pub(crate) struct FirstViolation {
    first: OnceLock<Violation>,
    recorded: Notify,
}

thread_local! {
    static ACTIVE_SIMULATION: RefCell<Option<Arc<FirstViolation>>> = const { RefCell::new(None) };
}

impl FirstViolation {
    pub fn record(&self, violation: Violation) {
        self.first.get_or_init(|| violation);
        self.recorded.notify_one();
    }

    pub fn get(&self) -> Option<&Violation> {
        self.first.get()
    }

    pub async fn wait_until_recorded(&self) {
        self.recorded.notified().await;
    }

    /// Records this thread's panics while `simulate` runs. Other threads keep the previous panic
    /// hook.
    pub fn record_panics<T>(self: &Arc<Self>, simulate: impl FnOnce() -> T) -> T {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let previous_hook = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                match ACTIVE_SIMULATION.with_borrow(Clone::clone) {
                    Some(first_violation) => {
                        first_violation.record(Rule::NoPanic.build_violation(panic.to_string()))
                    }
                    None => previous_hook(panic),
                }
            }));
        });
        ACTIVE_SIMULATION.set(Some(self.clone()));
        let outcome = simulate();
        ACTIVE_SIMULATION.set(None);
        outcome
    }
}
