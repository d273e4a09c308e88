//! The numbers themselves are tested against a real API server, in `e2e`.

use std::collections::BTreeSet;
use std::iter::once;

use prost::encoding::{bytes, int64};
use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Visitor};
use serde_json::json;

use super::*;
use crate::decode::node::WireNode;
use crate::decode::pod_wire::WirePod;

/// Leads a type's `Deserialize` down a path of fields, and fails with the names of the fields that it asks for there.
struct Probe<'a>(&'a [String]);

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(de::Error::custom(""))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(once(self)))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: &[&str], visitor: V) -> Result<V::Value, Error> {
        let Some((field, rest)) = self.0.split_first() else { return Err(de::Error::custom(fields.join(" "))) };
        visitor.visit_map(MapDeserializer::new(once((field.as_str(), Probe(rest)))))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct map enum identifier ignored_any
    }
}

impl IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn field_of(kind: &'static Type, name: &str) -> Option<&'static Type> {
    match kind {
        Type::List(item) => field_of(item, name),
        Type::Message(schema) | Type::Inline(schema) => schema.0.iter().find_map(|(_, own, kind)| match kind {
            Type::Inline(_) => field_of(kind, name),
            _ => (*own == name).then_some(kind),
        }),
        _ => None,
    }
}

/// The paths that `T` reads below `path`, and that `kind` would drop.
fn dropped<T: Deserialize<'static>>(kind: &'static Type, path: &[String]) -> BTreeSet<String> {
    let asked = T::deserialize(Probe(path)).err().expect("a probe always fails").to_string();
    let below = |name: &str| {
        let path = [path, &[name.to_owned()]].concat();
        field_of(kind, name).map_or_else(|| [path.join(".")].into(), |kind| dropped::<T>(kind, &path))
    };
    asked.split_whitespace().flat_map(below).collect()
}

#[test]
fn no_field_that_a_decoder_reads_is_dropped() {
    // Some wire types serve several messages, none of which has all their fields.
    let is_of_another_message = |path: &String| {
        let is_of_a_disk = path.starts_with("spec.volumes.") && path.split('.').count() == 4;
        is_of_a_disk && !path.ends_with("readOnly") && !path.ends_with("claimName")
    };
    let mut of_pods = dropped::<WirePod<'_>>(&Type::Message(POD), &[]);
    of_pods.retain(|path| !is_of_another_message(path));
    assert_eq!(Vec::from_iter(of_pods), ["status.extendedResourceClaimStatus.name"]);
    assert_eq!(Vec::from_iter(dropped::<WireNode<'_>>(&Type::Message(NODE), &[])), ["spec.taints.operator"]);
}

fn field(number: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut message = Vec::new();
    bytes::encode(number, &value.as_ref().to_vec(), &mut message);
    message
}

fn integer(number: u32, value: i64) -> Vec<u8> {
    let mut message = Vec::new();
    int64::encode(number, &value, &mut message);
    message
}

fn odd_pod() -> Vec<u8> {
    let label = |key: &str, value: &[u8]| field(11, [field(1, key), field(2, value)].concat());
    let times = [field(8, ""), field(9, integer(1, i64::MAX))].concat();
    let metadata = [field(1, "web"), field(3, ""), times, label("a", b""), label("b", b"\"\xff\n"), field(99, "new")];
    let group = field(43, field(1, "training"));
    [field(1, metadata.concat()), field(2, [integer(25, -5), group].concat()), field(3, field(7, integer(1, 60)))]
        .concat()
}

#[test]
fn odd_values_come_out_as_in_the_servers_json() {
    let json: serde_json::Value = POD.to_json(&odd_pod(), &mut Vec::new()).unwrap().parse().unwrap();
    let labels = json!({"a": "", "b": "\"\u{fffd}\n"});
    let metadata =
        json!({"name": "web", "creationTimestamp": null, "deletionTimestamp": "out of range", "labels": labels});
    let spec = json!({"priority": -5, "schedulingGroup": {"podGroupName": "training"}});
    assert_eq!(json, json!({"metadata": metadata, "spec": spec, "status": {"startTime": "1970-01-01T00:01:00Z"}}));
}

#[test]
fn a_damaged_message_gives_an_error_or_valid_json() {
    let (mut dice, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let mut message = odd_pod();
        let at = dice.usize(..message.len());
        if dice.bool() {
            message.truncate(at)
        } else {
            message[at] = dice.u8(..)
        }
        match POD.to_json(&message, &mut Vec::new()) {
            Ok(json) => assert!(json.parse::<serde_json::Value>().is_ok(), "{json}"),
            Err(_) => refused += 1,
        }
    }
    assert!((1..20_000).contains(&refused));
}
