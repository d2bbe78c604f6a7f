use schemars::SchemaGenerator;
use serde_json::json;

use super::{InboxReadResult, MailPart, TaskGetResult};
use crate::{Json, Tool};

#[test]
fn task_page_distinguishes_null_fields_from_absent_fields() {
    let page = Json::from(json!({
        "id": "a", "subject": "s", "priority": 2, "owner": null, "status": "pending",
        "replaced_by": null, "description": "end", "output": null, "next": "reason:0:0",
        "approval": "none", "stage": null, "revision": null, "merge_commit": null,
    }));
    let result: TaskGetResult = page.parse().unwrap();
    assert_eq!((&result.output, &result.reason), (&Some(None), &None));
    assert_eq!(Json::from_result(result), page);
}

#[test]
fn inbox_result_round_trips_complete_and_partial_messages() {
    let page = Json::from(json!({"unread_mail": 1, "mail": [
        {"id": "mail-1", "from": "user", "kind": "message", "text": "a"},
        {"id": "mail-2", "from": "ada", "kind": "message", "text": "b", "part": {"start": 0, "end": 1, "total": 9}},
    ]}));
    let result: InboxReadResult = page.parse().unwrap();
    let parts: Vec<_> = result.mail.iter().map(|message| message.part).collect();
    assert_eq!(parts, [None, Some(MailPart { start: 0, end: 1, total: 9 })]);
    assert_eq!(Json::from_result(result), page);
}

#[test]
fn every_tool_result_schema_has_unread_mail() {
    let mut generator = SchemaGenerator::default();
    for tool in Tool::ALL {
        let schema = tool.result_schema(&mut generator);
        let reference = schema.get("$ref").unwrap().as_str().unwrap();
        let definition = &generator.definitions()[reference.rsplit('/').next().unwrap()];
        assert!(definition["properties"]["unread_mail"].is_object(), "{tool}: {definition}");
    }
}
