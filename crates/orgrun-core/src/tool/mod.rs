//! The tools that agents and the user call.

mod arguments;
mod catalog;
mod parameter;
mod request;
pub(crate) mod result_size;

pub use catalog::{Audience, Tool, ToolDefinition};
pub use request::{Invocation, Query, TaskFilter, ToolCall};
