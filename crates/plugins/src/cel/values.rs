//! The values of variables.

use std::any::Any;
use std::collections::HashMap;

use ::cel::ExecutionError;
use ::cel::common::traits::{Container, Indexer, Iterable, Sizer};
use ::cel::common::types::{CelBool, CelInt, CelMap, CelMapKey, CelString, MAP_TYPE, Type};
use ::cel::common::value::{CowVal, StaticVal, Val};
use stowage_model::Quantity;

use super::ordered::{CelQuantity, CelVersion};

/// What a variable holds.
#[derive(Clone, Debug)]
pub struct Value(pub(super) Box<dyn Val>);

/// A string.
pub fn text(text: &str) -> Value {
    Value(Box::new(CelString::from(text.to_owned())))
}

/// An integer.
pub fn int(number: i64) -> Value {
    Value(Box::new(CelInt::from(number)))
}

/// A boolean.
pub fn boolean(holds: bool) -> Value {
    Value(Box::new(CelBool::from(holds)))
}

/// A quantity.
pub fn quantity(quantity: Quantity) -> Value {
    Value(Box::new(CelQuantity(quantity.nanos())))
}

/// A semantic version, if `text` is one.
pub fn version(text: &str) -> Option<Value> {
    Some(Value(Box::new(CelVersion::parse(text, false).ok()?)))
}

/// A map, which also serves as an object with fields.
pub fn map<K: AsRef<str>>(entries: impl IntoIterator<Item = (K, Value)>) -> Value {
    Value(Box::new(plain_map(entries)))
}

/// A map in which any other key gives an empty map, as a device's domains do.
pub fn map_of_maps<K: AsRef<str>>(entries: impl IntoIterator<Item = (K, Value)>) -> Value {
    Value(Box::new(MapOfMaps(plain_map(entries))))
}

fn plain_map<K: AsRef<str>>(entries: impl IntoIterator<Item = (K, Value)>) -> CelMap<'static> {
    let entries = entries.into_iter().map(|(key, value)| (CelMapKey::from(key.as_ref().to_owned()), value.0));
    CelMap::from(HashMap::from_iter(entries))
}

#[derive(Clone, Debug)]
pub(super) struct MapOfMaps(pub(super) CelMap<'static>);

impl StaticVal for MapOfMaps {}

impl Val for MapOfMaps {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &MAP_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(&self.0)
    }

    fn as_indexer<'b, 'v>(&'b self) -> Option<&'b (dyn Indexer + 'v)>
    where
        Self: 'v,
    {
        Some(self)
    }

    fn as_iterable<'b, 'v>(&'b self) -> Option<&'b (dyn Iterable + 'v)>
    where
        Self: 'v,
    {
        Some(&self.0)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        Some(&self.0)
    }

    fn equals(&self, other: &dyn Val) -> bool {
        self.0.equals(other.downcast_ref::<Self>().map_or(other, |other| &other.0))
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl Indexer for MapOfMaps {
    fn get<'b, 'v>(&'b self, key: &dyn Val) -> Result<CowVal<'b, 'v>, ExecutionError>
    where
        Self: 'v,
    {
        match Indexer::get(&self.0, key) {
            Err(ExecutionError::NoSuchKey(_)) => Ok(CowVal::owned(CelMap::from(HashMap::new()))),
            found => found,
        }
    }

    fn steal<'v>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        self.get(key).map(CowVal::into_owned)
    }
}

/// Makes a type that has `Clone` and `Ord` into a value of CEL, under the name that Kubernetes gives it.
macro_rules! opaque {
    ($type:ty, $name:literal) => {
        const _: () = {
            use ::cel::common::traits::Comparer;
            use ::cel::common::types::{Kind, Type};
            use ::cel::common::value::{StaticVal, Val};

            impl StaticVal for $type {}

            impl Val for $type {
                fn get_type(&self) -> &Type {
                    Self::cel_type()
                }

                fn cel_type() -> &'static Type {
                    static TYPE: Type = Type::simple_type(Kind::Opaque, $name);
                    &TYPE
                }

                fn as_comparer(&self) -> Option<&dyn Comparer> {
                    Some(self)
                }

                fn equals(&self, other: &dyn Val) -> bool {
                    other.downcast_ref() == Some(self)
                }

                fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                    Box::new(self.clone())
                }

                fn as_any(&self) -> Option<&dyn std::any::Any> {
                    Some(self)
                }
            }

            impl Comparer for $type {
                fn compare(&self, other: &dyn Val) -> Result<std::cmp::Ordering, ::cel::ExecutionError> {
                    other.downcast_ref().map(|other| self.cmp(other)).ok_or_else(|| {
                        ::cel::ExecutionError::UnexpectedType {
                            got: other.get_type().name().into(),
                            want: $name.into(),
                        }
                    })
                }
            }
        };
    };
}

pub(super) use opaque;
