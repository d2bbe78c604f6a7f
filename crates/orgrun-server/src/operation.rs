//! Derives a route's OpenAPI operation from the parameter and return types of its handler.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

pub(crate) const JSON: &str = "application/json";

/// An extractor or a response type that adds itself to an OpenAPI operation.
pub(crate) trait Describe {
    fn describe(operation: &mut Operation<'_>);
}

/// Errors are the same for every route: the operation's `default` response.
impl<T: Describe, E> Describe for Result<T, E> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

/// An async function whose parameters, `Parameters`, and return type all implement [`Describe`].
pub(crate) trait DescribeHandler<Parameters> {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! impl_describe_handler {
    ($($parameter:ident),+) => {
        impl<Handler, Output, $($parameter: Describe),+> DescribeHandler<($($parameter,)+)> for Handler
        where
            Handler: FnOnce($($parameter),+) -> Output,
            Output: Future<Output: Describe>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $(<$parameter as Describe>::describe(operation);)+
                <Output::Output as Describe>::describe(operation);
            }
        }
    };
}

impl_describe_handler!(A);
impl_describe_handler!(A, B);
impl_describe_handler!(A, B, C);
impl_describe_handler!(A, B, C, D);
impl_describe_handler!(A, B, C, D, E);

/// An OpenAPI operation object under construction.
pub(crate) struct Operation<'a> {
    /// Collects the named schemas that the operation refers to.
    schemas: &'a mut SchemaGenerator,
    fields: Value,
}

impl<'a> Operation<'a> {
    /// Creates an operation with a string parameter for each `{name}` in `path`.
    pub fn new(schemas: &'a mut SchemaGenerator, path: &str, id: &str, summary: &str) -> Self {
        let fields = json!({
            "operationId": id,
            "summary": summary,
            "parameters": [],
            "responses": {
                "200": {"description": "Success."},
                "default": {"$ref": "#/components/responses/Refused"},
            },
        });
        let mut operation = Self { schemas, fields };
        for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            operation.add_parameter(name, "path", true, json!({"type": "string"}));
        }
        operation
    }

    pub fn into_json(self) -> Value {
        self.fields
    }

    /// Returns a reference to the schema of `T`, and adds that schema to the components.
    pub fn get_schema<T: JsonSchema>(&mut self) -> Value {
        self.schemas.subschema_for::<T>().into()
    }

    /// Adds a query parameter for each field of `T`.
    pub fn add_query_parameters<T: JsonSchema>(&mut self) {
        let mut query = T::json_schema(self.schemas).to_value();
        query.sort_all_objects();
        let required_names = query["required"].as_array().map_or_default(Vec::as_slice);
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            let is_required = required_names.iter().any(|required| required == name);
            self.add_parameter(name, "query", is_required, schema.clone());
        }
    }

    pub fn add_idempotency_key(&mut self, is_required: bool) {
        let description = "The call id: unique to this call, and repeated only to retry it.";
        let schema = json!({"type": "string", "description": description});
        self.add_parameter("Idempotency-Key", "header", is_required, schema);
    }

    pub fn set_request_body(&mut self, media_type: &str, schema: Value) {
        self.fields["requestBody"] = json!({"content": {media_type: {"schema": schema}}});
    }

    /// Describes the 200 response as a reply whose `result` has `schema`.
    pub fn set_result(&mut self, schema: Value) {
        self.add_response_content(JSON, create_reply_schema(true, "result", schema));
    }

    /// Adds a media type to the 200 response.
    pub fn add_response_content(&mut self, media_type: &str, schema: Value) {
        self.fields["responses"]["200"]["content"][media_type] = json!({"schema": schema});
    }

    pub fn add_no_content_response(&mut self, description: &str) {
        self.fields["responses"]["204"] = json!({"description": description});
    }

    fn add_parameter(&mut self, name: &str, location: &str, is_required: bool, schema: Value) {
        if let Value::Array(parameters) = &mut self.fields["parameters"] {
            parameters.push(
                json!({"name": name, "in": location, "required": is_required, "schema": schema}),
            );
        }
    }
}

/// Creates the schema of a reply whose `field`, `result` or `error`, has `schema`.
pub(crate) fn create_reply_schema(ok: bool, field: &str, schema: Value) -> Value {
    create_object_schema(
        json!({"ok": {"const": ok}, "replayed": {"type": "boolean"}, field: schema}),
    )
}

/// Creates the schema of an object whose `properties` are all required.
pub(crate) fn create_object_schema(mut properties: Value) -> Value {
    properties.sort_all_objects();
    let required = Vec::from_iter(properties.as_object().into_iter().flat_map(Map::keys));
    json!({"type": "object", "required": required, "properties": properties})
}
