//! The generated files in `schema/` match the code. `UPDATE_SCHEMAS=1` regenerates them.

use std::path::Path;

use orgrun::replay::ExportLine;
use orgrun::{Alert, Audience, LogEntry, RunView, TurnInput};
use schemars::schema_for;
use serde_json::json;

#[test]
fn stored_schemas_match_the_generated_ones() {
    let schemas = [
        ("alert", json!(schema_for!(Alert))),
        ("commit", json!(schema_for!(LogEntry))),
        ("export-line", json!(schema_for!(ExportLine))),
        ("run-view", json!(schema_for!(RunView))),
        (
            "team-file",
            json!(orgrun_plan::TeamFile::generate_schema(&orgrun_agents::list_presets())),
        ),
        ("tools", json!(Audience::Writer.tools())),
        ("review-tools", json!(Audience::Reviewer.tools())),
        ("turn-input", json!(schema_for!(TurnInput))),
    ];
    for (name, mut schema) in schemas {
        schema.sort_all_objects();
        let (path, text) = (
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../schema/{name}.json")),
            format!("{schema:#}\n"),
        );
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).is_ok_and(|stored| stored == text),
            "schema/{name}.json is out of date"
        );
    }
}
