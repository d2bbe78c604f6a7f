//! Generates the OpenAPI document from the route table.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::operation::{JSON, create_object_schema, create_reply_schema};
use crate::routes::list_routes;

/// Returns the OpenAPI 3.1 description of the routes under `/v1`.
pub fn openapi() -> Value {
    let mut schemas = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let mut paths = json!({});
    for route in list_routes() {
        route.add_operations(&mut paths, &mut schemas);
    }

    let string = json!({"type": "string"});
    let error = create_object_schema(json!({"code": string, "message": string}));
    let refused = json!({
        "description": "A refusal. The message gives the cause and the next step.",
        "content": {JSON: {"schema": create_reply_schema(false, "error", error)}},
    });
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {"title": "orgrun", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Refused": refused},
            "schemas": schemas.take_definitions(true),
        },
    });
    document.sort_all_objects();
    document
}
