//! Reading and editing JSON whose shape nobody has checked.

use serde_json::{Map, Value};

/// The items of a list; none of anything else.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Sets the field at `path`. Whatever is in the way becomes a map.
pub(super) fn set(object: &mut Value, path: &[&str], new: impl Into<Value>) {
    let mut place = object;
    for key in path {
        if !place.is_object() {
            *place = Map::new().into();
        }
        place = &mut place[*key];
    }
    *place = new.into();
}
