//! Opens lists, and finds each object's type.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use stowage_model::decode::{List, Map, Text, from_json};

use super::messages::json_cause;
use crate::error::Place;
use crate::{Error, limits};

/// One object. Its JSON is not checked yet. The items of a typed list, such as a PodList, have no `apiVersion` and
/// `kind` in their JSON.
pub struct Found<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub json: &'a str,
    pub place: &'a Place,
}

/// Receives the objects as they are read.
pub trait Sink {
    fn object(&mut self, found: Found<'_>) -> Result<(), Error>;

    /// A document in a folder that is no object, such as a chart's values.
    fn non_object(&mut self, place: &Place);
}

/// Turns documents into objects. A reader gives it each top-level field and each of the `items`, and then calls `end`.
pub struct Unpacker<'a> {
    pub sink: &'a mut dyn Sink,
    skips_non_objects: bool,
    /// The top-level fields so far, other than `items`, as the JSON text `,"key":value,"key":value`.
    fields: String,
    has_kind: bool,
    is_list: bool,
    /// The `apiVersion` and `kind` of a typed list's items, once the list's own are known.
    item_type: Option<(String, String)>,
    /// Items that must wait for `item_type`, because the list's `kind` comes after them, as it does in kubectl's YAML.
    untyped: Vec<(String, Place)>,
}

impl<'a> Unpacker<'a> {
    pub fn new(sink: &'a mut dyn Sink, skips_non_objects: bool) -> Self {
        Self {
            sink,
            skips_non_objects,
            fields: String::new(),
            has_kind: false,
            is_list: false,
            item_type: None,
            untyped: Vec::new(),
        }
    }

    pub fn field(&mut self, key: &str, json: &str, document: &Place) -> Result<(), Error> {
        // The later object's fields would otherwise hide the earlier one's.
        if key == "kind" && std::mem::replace(&mut self.has_kind, true) {
            return Err(Error::at(document, "kind is given twice: is a `---` missing between two objects?"));
        }
        self.fields.extend([",", &json!(key).to_string(), ":", json]);
        if self.fields.len() > limits::OBJECT_BYTES { Err(Error::at(document, limits::too_large())) } else { Ok(()) }
    }

    pub fn begin_items(&mut self) {
        self.is_list = true;
        self.item_type = Type::of(&self.document()).ok().and_then(|list| list.of_items());
    }

    pub fn item(&mut self, json: &str, place: &Place) -> Result<(), Error> {
        let own = Type::of(json).map_err(|cause| Error::at(place, cause));
        match own {
            Ok(own) if own.is_whole() => self.object(&own.api_version, &own.kind, json, place),
            Ok(own) if let Some((api_version, kind)) = &self.item_type => {
                self.sink.object(Found { api_version, kind: own.kind.given().unwrap_or(kind), json, place })
            }
            Ok(_) => {
                self.untyped.push((json.into(), place.clone()));
                Ok(())
            }
            Err(_) => self.untyped_object(json, place),
        }
    }

    pub fn end(&mut self, place: &Place) -> Result<(), Error> {
        let (document, is_list) = (self.document(), std::mem::take(&mut self.is_list));
        self.fields.clear();
        (self.has_kind, self.item_type) = (false, None);
        let own = Type::of(&document).unwrap_or_default();
        if !is_list && own.is_whole() {
            return self.object(&own.api_version, &own.kind, &document, place);
        } else if !is_list {
            return if document == "{}" { Ok(()) } else { self.untyped_object(&document, place) };
        }
        let item_type = own.of_items();
        std::mem::take(&mut self.untyped).into_iter().try_for_each(|(json, place)| match &item_type {
            Some((api_version, kind)) => self.sink.object(Found { api_version, kind, json: &json, place: &place }),
            None => self.untyped_object(&json, &place),
        })
    }

    /// Refuses or skips something that has no type.
    pub fn untyped_object(&mut self, json: &str, place: &Place) -> Result<(), Error> {
        if json.trim_end() == "null" {
            return Ok(());
        }
        let value: Value = from_json(json).map_err(|cause| Error::at(place, cause))?;
        if self.skips_non_objects && value.get("metadata").is_none() {
            self.sink.non_object(place);
            return Ok(());
        }
        let cause = match Type::of(json) {
            Ok(own) if own.kind.is_empty() => "it has no kind".into(),
            Ok(own) => format!("this {} has no apiVersion", &*own.kind),
            Err(cause) => cause,
        };
        Err(Error::at(place, format_args!("not a Kubernetes object: {cause:.200}")))
    }

    fn document(&self) -> String {
        ["{", self.fields.get(1..).unwrap_or_default(), "}"].concat()
    }

    fn object(&mut self, api_version: &str, kind: &str, json: &str, place: &Place) -> Result<(), Error> {
        if kind.ends_with("List") {
            let blame = |cause| Error::at(place, cause);
            if let Some(items) = from_json::<Map<&RawValue>>(json).map_err(blame)?.get("items") {
                // A list within a list, or one whose items are null.
                let mut inner = Unpacker::new(self.sink, self.skips_non_objects);
                inner.field("apiVersion", &json!(api_version).to_string(), place)?;
                inner.field("kind", &json!(kind).to_string(), place)?;
                inner.begin_items();
                let items = from_json::<List<&RawValue>>(items.get()).map_err(blame)?;
                items.iter().try_for_each(|item| inner.item(item.get(), place))?;
                return inner.end(place);
            }
        }
        self.sink.object(Found { api_version, kind, json, place })
    }
}

#[derive(Default)]
struct Type<'a> {
    api_version: Text<'a>,
    kind: Text<'a>,
}

impl<'a> Type<'a> {
    /// Stops as soon as it has `apiVersion` and `kind`, which are usually the first two fields.
    fn of(json: &'a str) -> Result<Self, String> {
        let mut found = Self::default();
        match serde_json::Deserializer::from_str(json).deserialize_map(&mut found) {
            Err(error) if !found.is_whole() => Err(json_cause(&error)),
            _ => Ok(found),
        }
    }

    fn is_whole(&self) -> bool {
        !self.api_version.is_empty() && !self.kind.is_empty()
    }

    fn of_items(&self) -> Option<(String, String)> {
        let kind = self.kind.strip_suffix("List").filter(|kind| !kind.is_empty())?;
        Some((self.api_version.given()?.into(), kind.into()))
    }
}

impl<'de> Visitor<'de> for &mut Type<'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map with apiVersion and kind")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while !self.is_whole()
            && let Some(key) = map.next_key::<Text>()?
        {
            match &*key {
                "apiVersion" => self.api_version = map.next_value()?,
                "kind" => self.kind = map.next_value()?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}
