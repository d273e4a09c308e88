//! What a scalar means to kubectl, which follows YAML 1.1.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{ScalarStyle, Tag};

/// The scalar's value, unless that is just `text`.
#[inline]
pub fn resolve(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Option<Value> {
    let may_be_typed = match tag {
        Some(tag) if tag.parts() == ("tag:yaml.org,2002:", "binary") => return binary(text),
        Some(tag) => matches!(tag.core_suffix(), Some("null" | "bool" | "int" | "float")),
        None => style.is_plain(),
    };
    match text {
        _ if !may_be_typed => None,
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Some(false.into()),
        _ if !matches!(text.as_bytes()[0], b'0'..=b'9' | b'+' | b'-' | b'.') => None,
        _ if text.contains('_') => number(&text.replace('_', "")).map(Value::Number),
        _ => number(text).map(Value::Number),
    }
}

fn binary(base64: &str) -> Option<Value> {
    let bytes = BASE64_STANDARD.decode(String::from_iter(base64.split_whitespace())).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

fn number(text: &str) -> Option<Number> {
    integer(text).or_else(|| {
        let float: f64 = text.parse().ok()?;
        // kubectl sends `2.0` as `2`, which a field for an integer takes.
        if float == f64::from(float as i32) { Some((float as i32).into()) } else { Number::from_f64(float) }
    })
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Number::from_i128(if text.starts_with('-') { -size } else { size })
}
