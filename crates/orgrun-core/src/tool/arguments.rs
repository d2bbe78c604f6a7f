//! Normalizes loosely typed arguments into the canonical form that the typed requests deserialize.

use serde_json::{Map, Value};

use super::parameter::{Kind, NEW_TASK, Parameter, Requirement};
use crate::{Code, Refusal, limits};

pub(super) fn normalize_arguments(
    parameters: &[Parameter],
    arguments: Value,
) -> Result<Value, Refusal> {
    let fields = match decode_json_string(arguments) {
        Value::Object(fields) => fields,
        empty if is_empty_argument(&empty) => Map::new(),
        _ => return Err(create_refusal("The arguments must be a JSON object.".into())),
    };
    let mut normalized = Map::new();
    for (name, value) in fields {
        let Some(Parameter { kind, .. }) =
            parameters.iter().find(|parameter| parameter.name == name)
        else {
            let known_names: Vec<_> = parameters.iter().map(|parameter| parameter.name).collect();
            let known_names =
                if known_names.is_empty() { "no arguments".into() } else { known_names.join(", ") };
            return Err(create_refusal(format!(
                "Unknown argument {}. This takes {known_names}.",
                limits::quote(&name)
            )));
        };
        if !is_empty_argument(&value) {
            let value = coerce_value(&name, *kind, value)?;
            normalized.extend((!is_empty_argument(&value)).then_some((name, value)));
        }
    }
    match parameters.iter().find(|parameter| {
        parameter.requirement == Requirement::Required && !normalized.contains_key(parameter.name)
    }) {
        Some(Parameter { name, .. }) => {
            Err(create_refusal(format!("`{name}` is missing or empty. Give it and call again.")))
        }
        None => Ok(Value::Object(normalized)),
    }
}

fn coerce_value(name: &str, kind: Kind, value: Value) -> Result<Value, Refusal> {
    let create_type_refusal =
        |expected: &str| create_refusal(format!("`{name}` must be {expected}."));
    let coerce_items =
        |value, kind| split_list(value).map(move |item| coerce_value(name, kind, item));
    match (kind, value) {
        (Kind::Text | Kind::Id, text @ Value::String(_)) => Ok(text),
        // The ids 1.1 and 1.10 are indistinguishable as numbers.
        (Kind::Id, Value::Number(number)) if number.is_f64() && to_integer(&number).is_none() => {
            Err(create_refusal(format!(
                "The number {number} in `{name}` could mean \"{number}\" or \"{number}0\". Give the id as a string."
            )))
        }
        (Kind::Text | Kind::Id, Value::Number(number)) => {
            Ok(to_integer(&number).map_or(number.to_string(), |integer| integer.to_string()).into())
        }
        (Kind::Text | Kind::Id, _) => Err(create_type_refusal("a string")),
        (Kind::Ids, value) => coerce_items(value, Kind::Id).collect(),
        (Kind::Status | Kind::Approval, Value::String(text)) => {
            Ok(text.trim().to_lowercase().into())
        }
        (Kind::Status | Kind::Approval, _) => Err(create_type_refusal("a string")),
        (Kind::Fields, value) => {
            match coerce_items(value, Kind::Status).collect::<Result<Vec<_>, _>>()? {
                fields if fields.iter().any(|field| field == "metadata") => Err(create_refusal(
                    "`metadata` can't be cleared whole. Set each of its keys to null.".into(),
                )),
                fields => Ok(fields.into()),
            }
        }
        (Kind::Priority | Kind::Count, value) => decode_json_string(value)
            .as_number()
            .and_then(to_integer)
            .map(Value::from)
            .ok_or_else(|| create_type_refusal("a whole number")),
        (Kind::Flag, Value::String(text)) => text
            .trim()
            .to_lowercase()
            .parse()
            .map(Value::Bool)
            .map_err(|_| create_type_refusal("true or false")),
        (Kind::Flag, value) => {
            value.as_bool().map(Value::Bool).ok_or_else(|| create_type_refusal("true or false"))
        }
        (Kind::Object, value) => match decode_json_string(value) {
            value if value.is_object() || is_empty_argument(&value) => {
                limits::check_depth(name, &value).map(|()| value)
            }
            _ => Err(create_type_refusal("a JSON object")),
        },
        (Kind::Tasks, value) => {
            let normalize_task = |(index, task)| {
                normalize_arguments(NEW_TASK, task)
                    .map_err(|refusal| refusal.with_context(format_args!("tasks[{index}]")))
            };
            split_list(value).enumerate().map(normalize_task).collect()
        }
    }
}

/// Accepts an array, a string that contains a JSON array, or a single item.
fn split_list(value: Value) -> impl Iterator<Item = Value> {
    let list = match value {
        Value::String(text) => {
            serde_json::from_str(&text).unwrap_or_else(|_| vec![Value::String(text)])
        }
        Value::Array(list) => list,
        item @ (Value::Null | Value::Bool(_) | Value::Number(_) | Value::Object(_)) => vec![item],
    };
    list.into_iter().filter(|item| !is_empty_argument(item))
}

fn decode_json_string(value: Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}

/// Some clients pass every number as a float.
fn to_integer(number: &serde_json::Number) -> Option<i64> {
    let is_integral = |float: &f64| float.fract() == 0.0 && float.abs() < 1e15;
    number.as_i64().or_else(|| number.as_f64().filter(is_integral).map(|float| float as i64))
}

pub(super) fn is_empty_argument(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

fn create_refusal(message: String) -> Refusal {
    Code::InvalidArguments.with_message(message)
}
