//! Lenient stand-ins for strings, lists and maps, which borrow from the JSON and take `null` for empty.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

use crate::{Interner, Labels, Name, Quantity, Resource, Resources};

/// For `#[serde(default, deserialize_with = "or_default")]`: reads `null` as the type's default.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// A string, borrowed unless it has escapes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Text<'a>(Cow<'a, str>);

impl Text<'_> {
    /// As a name of its own. For text that recurs, see [`Interner::name`].
    pub fn name(&self) -> Name {
        Name::new(&self.0)
    }

    /// The text as a UID.
    pub fn uid(&self) -> crate::Uid {
        crate::Uid::from(&**self)
    }

    /// The text, unless it is empty.
    pub fn given(&self) -> Option<&str> {
        Some(&*self.0).filter(|text| !text.is_empty())
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Text<'de>, E> {
        Ok(Text(text.into()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Text<'de>, E> {
        Ok(Text(text.to_owned().into()))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Text<'de>, E> {
        Ok(Text::default())
    }
}

/// A list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> IntoIterator for List<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        or_default(deserializer).map(Self)
    }
}

/// A map, as its entries sorted by key. Of entries with one key, the last wins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Map<'a, V = Text<'a>>(Vec<(Text<'a>, V)>);

impl<V> Map<'_, V> {
    /// The value under `key`.
    pub fn get(&self, key: &str) -> Option<&V> {
        self.0.binary_search_by(|(known, _)| (**known).cmp(key)).ok().map(|at| &self.0[at].1)
    }

    /// Each key and value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &V)> {
        self.0.iter().map(|(key, value)| (&**key, value))
    }

    /// Whether it has no entry.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes the entries of `defaults` whose keys it lacks.
    pub(super) fn complete(&mut self, defaults: &Self)
    where
        V: Clone,
    {
        let lacking: Vec<_> = defaults.0.iter().filter(|(key, _)| self.get(key).is_none()).cloned().collect();
        if !lacking.is_empty() {
            self.0.extend(lacking);
            self.0.sort_by(|a, b| (*a.0).cmp(&b.0));
        }
    }
}

impl Map<'_> {
    /// As labels, whose keys and long values are shared.
    pub fn labels(&self, interner: &Interner) -> Labels {
        let pairs = self.iter().map(|(key, value)| (interner.name(key), interner.name(value)));
        Labels::new(pairs.collect(), |keys| interner.share(keys))
    }
}

impl<V> Default for Map<'_, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de: 'a, 'a, V: Deserialize<'de>> Deserialize<'de> for Map<'a, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MapVisitor(PhantomData)).map(Self)
    }
}

struct MapVisitor<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for MapVisitor<V> {
    type Value = Vec<(Text<'de>, V)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Self::Value::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        // The API server writes keys in order.
        if !entries.is_sorted_by(|a, b| *a.0 < *b.0) {
            entries.reverse();
            entries.sort_by(|a, b| (*a.0).cmp(&b.0));
            entries.dedup_by(|a, b| a.0 == b.0);
        }
        Ok(entries)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(<Map<'de>>::deserialize(deserializer)?.iter().map(|(key, value)| (key, &**value)).collect())
    }
}

/// A quantity that may not be negative: a request, a capacity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size(pub Quantity);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Quantity::deserialize(deserializer)? {
            negative if negative < Quantity::ZERO => Err(de::Error::custom(format_args!("{negative} is negative"))),
            quantity => Ok(Self(quantity)),
        }
    }
}

/// A quantity for each resource, such as `requests` or `allocatable`.
pub type ResourceList<'a> = Map<'a, Size>;

impl ResourceList<'_> {
    /// The quantity of the resource called `name`, 0 if there is none.
    pub fn quantity(&self, name: &str) -> Quantity {
        self.get(name).map_or(Quantity::ZERO, |size| size.0)
    }

    /// Each quantity rounded up, without `pods`.
    pub fn resources(&self, interner: &Interner) -> Resources {
        round_up(self.iter().map(|(name, size)| (name, size.0)), interner)
    }
}

pub(super) fn round_up<'a>(quantities: impl Iterator<Item = (&'a str, Quantity)>, interner: &Interner) -> Resources {
    let amount = |(name, quantity): (&str, Quantity)| {
        let resource = if name.contains('/') { Resource::Scalar(interner.name(name)) } else { Resource::named(name) };
        let amount = quantity.amount(&resource);
        (resource, amount)
    };
    quantities.filter(|(name, _)| *name != "pods").map(amount).collect()
}

/// A time, in Unix seconds. It is `null` in some manifests, so keep it in an `Option`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = &*Text::deserialize(deserializer)?;
        let refuse = |_| de::Error::custom(format_args!("{text:?} is not a time such as 2030-01-31T12:00:00Z"));
        text.parse().map(|time: jiff::Timestamp| Self(time.as_second())).map_err(refuse)
    }
}
