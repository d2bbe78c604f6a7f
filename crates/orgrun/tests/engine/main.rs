//! The engine's behaviour, through its public interface.

mod atomicity;
mod authority;
mod embedding;
mod export_input;
mod loading;
mod progress;
mod races;
mod receipts;
mod redaction;
mod supervision;
mod support;
mod transcript;
mod verification;
