//! The state that all handlers share.

use orgrun::Engine;
use orgrun_web::ReplayCache;

use crate::capacity::Capacity;
use crate::config::Config;
use crate::metrics::Metrics;
use crate::token::Tokens;

pub(crate) struct AppState {
    pub engine: Engine,
    pub tokens: Tokens,
    pub config: Config,
    pub capacity: Capacity,
    pub metrics: Metrics,
    pub replay_cache: ReplayCache,
}

impl AppState {
    pub fn new(engine: Engine, config: Config) -> Self {
        Self {
            tokens: Tokens::new(&engine),
            capacity: Capacity::new(&config),
            metrics: Metrics::new(),
            replay_cache: ReplayCache::default(),
            engine,
            config,
        }
    }
}
