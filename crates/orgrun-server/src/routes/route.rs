//! One row of the route table: a handler together with its OpenAPI description.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter, on};
use http::Method;
use orgrun::Audience;
use schemars::SchemaGenerator;
use serde_json::Value;

use crate::operation::{DescribeHandler, JSON, Operation};
use crate::state::AppState;

pub(crate) struct Route {
    method: Method,
    path: &'static str,
    handler: MethodRouter<Arc<AppState>>,
    description: Description,
}

enum Description {
    /// One operation, whose parameters and responses `describe` adds.
    Single { id: &'static str, summary: &'static str, describe: fn(&mut Operation<'_>) },
    /// One operation for each tool, with the tool's name in place of `{tool}`.
    PerTool,
}

impl Route {
    /// Creates the route of the operation `id`. It compiles only if every parameter of `handler`,
    /// and its return type, can describe itself.
    pub fn new<H, Extractors: 'static, Parameters>(
        method: Method,
        path: &'static str,
        id: &'static str,
        summary: &'static str,
        handler: H,
    ) -> Self
    where
        H: Handler<Extractors, Arc<AppState>> + DescribeHandler<Parameters>,
    {
        let filter = MethodFilter::try_from(method.clone()).expect("a standard HTTP method");
        let description = Description::Single { id, summary, describe: H::describe };
        Self { method, path, handler: on(filter, handler), description }
    }

    /// Creates the `POST` route that calls tools. Their definitions describe it.
    pub fn per_tool<Extractors: 'static>(
        path: &'static str,
        handler: impl Handler<Extractors, Arc<AppState>>,
    ) -> Self {
        let handler = on(MethodFilter::POST, handler);
        Self { method: Method::POST, path, handler, description: Description::PerTool }
    }

    pub fn add_to_router(self, router: Router<Arc<AppState>>) -> Router<Arc<AppState>> {
        router.route(self.path, self.handler)
    }

    /// Adds this route to `paths`, an OpenAPI paths object.
    pub fn add_operations(&self, paths: &mut Value, schemas: &mut SchemaGenerator) {
        let method = self.method.as_str().to_lowercase();
        match self.description {
            Description::Single { id, summary, describe } => {
                let mut operation = Operation::new(schemas, self.path, id, summary);
                describe(&mut operation);
                paths[self.path][&method] = operation.into_json();
            }
            Description::PerTool => {
                let mut definitions = Audience::Writer.tools();
                let review_tools = Audience::Reviewer.tools().into_iter();
                let review_tools = review_tools
                    .filter(|review| definitions.iter().all(|known| known.name != review.name));
                definitions.extend(Vec::from_iter(review_tools));
                for definition in definitions {
                    let (tool, summary) = (definition.name, &definition.description);
                    let path = self.path.replace("{tool}", tool.as_str());
                    let result = tool.result_schema(schemas).into();
                    let mut operation = Operation::new(schemas, &path, tool.as_str(), summary);
                    operation.set_request_body(JSON, definition.input_schema);
                    operation.set_result(result);
                    if !tool.is_read_only() {
                        operation.add_idempotency_key(true);
                    }
                    paths[&path][&method] = operation.into_json();
                }
            }
        }
    }
}
