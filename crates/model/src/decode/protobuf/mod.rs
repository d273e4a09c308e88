//! Rewrites an object from the API's Protobuf into JSON, so that each kind keeps a single decoder.
//!
//! Protobuf costs the API server a third of what JSON does. Only the fields of a [`Schema`] are rewritten. The others,
//! which are most of an object, are skipped by their length.

mod fields;
mod schemas;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use fields::{Fields, Head, Value};
pub use schemas::{NODE, POD, STATUS};
use serde::Serialize;

use super::DecodeError;

/// The fields of a message that are rewritten: each one's number, its name in JSON, and its type.
#[derive(Clone, Copy)]
pub struct Schema(&'static [(u32, &'static str, Type)]);

#[derive(Clone, Copy)]
enum Type {
    Text,
    Integer,
    Boolean,
    Time,
    Quantity,
    Message(Schema),
    /// A message whose fields JSON has in the enclosing object.
    Inline(Schema),
    List(&'static Type),
    /// Its keys are text.
    Map(&'static Type),
}

impl Schema {
    /// Rewrites `message` into `buffer`, and returns the JSON.
    pub fn to_json<'a>(self, message: &[u8], buffer: &'a mut Vec<u8>) -> Result<&'a str, DecodeError> {
        buffer.clear();
        Json(buffer).object(self, message)?;
        Ok(str::from_utf8(buffer).expect("JSON is text"))
    }
}

/// Every value is written with a comma after it, and a closing bracket takes the place of the last one.
struct Json<'a>(&'a mut Vec<u8>);

impl Json<'_> {
    fn object(&mut self, schema: Schema, message: &[u8]) -> Result<(), DecodeError> {
        self.0.push(b'{');
        self.members(schema, message)?;
        self.close(b'}');
        Ok(())
    }

    fn members(&mut self, schema: Schema, message: &[u8]) -> Result<(), DecodeError> {
        let mut fields = Fields::of(message);
        while let Some((number, value)) = fields.read()? {
            let Some((_, name, kind)) = schema.0.iter().find(|field| field.0 == number) else { continue };
            match (kind, value) {
                // Go writes an empty text where its JSON has no field.
                (Type::Text, Value::Bytes([])) => {}
                (Type::Inline(inner), _) => self.members(*inner, value.bytes()?)?,
                (Type::List(inner) | Type::Map(inner), _) => {
                    let is_map = matches!(kind, Type::Map(_));
                    self.name(name);
                    self.0.push(if is_map { b'{' } else { b'[' });
                    // Go writes the items of a field one after another.
                    let mut next = Some(value);
                    while let Some(item) = next {
                        if is_map { self.entry(inner, item.bytes()?) } else { self.value(inner, item) }?;
                        next = fields.read_if(number)?;
                    }
                    self.close(if is_map { b'}' } else { b']' });
                    self.0.push(b',');
                }
                _ => {
                    self.name(name);
                    self.value(kind, value)?;
                }
            }
        }
        Ok(())
    }

    fn entry(&mut self, kind: &Type, entry: &[u8]) -> Result<(), DecodeError> {
        self.text(Fields::of(entry).bytes(1)?);
        self.0.push(b':');
        self.value(kind, Value::Bytes(Fields::of(entry).bytes(2)?))
    }

    fn value(&mut self, kind: &Type, value: Value<'_>) -> Result<(), DecodeError> {
        match kind {
            Type::Text => self.text(value.bytes()?),
            Type::Integer => self.scalar(value.integer()?),
            Type::Boolean => self.scalar(value.integer()? != 0),
            Type::Time => self.time(value.bytes()?)?,
            Type::Quantity => self.text(Fields::of(value.bytes()?).bytes(1)?),
            Type::Message(schema) => self.object(*schema, value.bytes()?)?,
            Type::Inline(_) | Type::List(_) | Type::Map(_) => unreachable!("only a message has such a field"),
        }
        self.0.push(b',');
        Ok(())
    }

    fn time(&mut self, message: &[u8]) -> Result<(), DecodeError> {
        let seconds = Fields::of(message).find(1)?.map(Value::integer).transpose()?;
        match seconds.map(jiff::Timestamp::from_second) {
            Some(Ok(time)) => self.scalar(format_args!("{time}")),
            // The server's own JSON for a year of five digits cannot be read either.
            Some(Err(_)) => self.scalar("out of range"),
            None => self.scalar(()),
        }
        Ok(())
    }

    /// Like Go's JSON, it replaces bytes that are not UTF-8. The strict check is the quicker, so it comes first.
    fn text(&mut self, text: &[u8]) {
        self.scalar(str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Cow::Borrowed));
    }

    fn scalar(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut *self.0, &value).expect("a scalar, written to memory");
    }

    fn name(&mut self, name: &str) {
        self.0.push(b'"');
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
    }

    fn close(&mut self, bracket: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
    }
}
