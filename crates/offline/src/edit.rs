//! Edits to JSON that cannot panic, whatever its shape. What has the wrong shape is refused when it is decoded.

use serde_json::{Map, Value};

/// The value at `path`, which is made null if it is absent. Whatever is in the way becomes a map.
pub fn at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, key| {
        if !value.is_object() {
            *value = Map::new().into();
        }
        &mut value[*key]
    })
}

/// Sets the value at `path`, unless there is one.
pub fn fill(value: &mut Value, path: &[&str], default: impl Into<Value>) {
    let slot = at(value, path);
    if slot.is_null() {
        *slot = default.into();
    }
}

/// Adds `item` to the list at `path`.
pub fn push(value: &mut Value, path: &[&str], item: Value) {
    match at(value, path) {
        Value::Array(items) => items.push(item),
        other => *other = vec![item].into(),
    }
}

/// Takes out the value at `pointer`, leaving null.
pub fn take(value: &mut Value, pointer: &str) -> Value {
    value.pointer_mut(pointer).map(Value::take).unwrap_or_default()
}

/// The items of a list; none of anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The items of the list at `pointer`.
pub fn items_mut<'a>(value: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// The entries of a map; none of anything else.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A string that is not empty.
pub fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// `value` as text. This is several times faster than `Display`, and cannot fail for a `Value`.
pub fn json(value: &Value) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
