//! Reads values from query results, and reports an unexpected shape as corruption.

use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use super::error::{create_corruption_error, describe_driver_error};
use crate::StoreError;

pub(super) fn get_column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, StoreError> {
    row.try_get(index).map_err(|error| create_corruption_error(describe_driver_error(&error)))
}

/// The first column of the first row.
pub(super) fn get_scalar<'a, T: FromSql<'a>>(rows: &'a [Row]) -> Result<T, StoreError> {
    get_column(rows.first().ok_or_else(|| create_corruption_error("a row is missing"))?, 0)
}
