//! The files that hold each turn's full output, and the limits on their size.

mod budget;
mod file;
mod paths;

pub(crate) use budget::OutputLimits;
pub(crate) use file::{OutputFile, OutputStore};
pub use paths::{get_output_path, remove_outputs};
