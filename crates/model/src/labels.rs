//! Labels, and the selectors that match them.

use crate::{Name, Shared};

/// Labels or annotations, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels {
    /// Apart from the values, since most nodes, and the pods of a Job or StatefulSet, differ only in those.
    keys: Shared<Box<[Name]>>,
    values: Box<[Name]>,
}

impl Labels {
    /// The value under `key`.
    pub fn get(&self, key: &str) -> Option<&Name> {
        // Equality compares lengths first, so a scan beats a search until there are many labels.
        let at = match &**self.keys {
            few if few.len() <= 16 => few.iter().position(|known| known == key),
            many => many.binary_search_by(|known| known.as_str().cmp(key)).ok(),
        };
        self.values.get(at?)
    }

    /// Each key and value, in the order of the keys.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, &Name)> {
        self.keys.iter().zip(&self.values)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Of pairs with one key, the last wins. `share` stores the list of keys.
    pub(crate) fn new(mut pairs: Vec<(Name, Name)>, share: impl FnOnce(Box<[Name]>) -> Shared<Box<[Name]>>) -> Self {
        if !pairs.is_sorted_by(|a, b| a.0 < b.0) {
            pairs.reverse();
            pairs.sort_by(|a, b| a.0.cmp(&b.0));
            pairs.dedup_by(|a, b| a.0 == b.0);
        }
        let mut keys_and_values = (Vec::with_capacity(pairs.len()), Vec::with_capacity(pairs.len()));
        keys_and_values.extend(pairs);
        let (keys, values) = keys_and_values;
        Self { keys: share(keys.into()), values: values.into() }
    }
}

/// Of pairs with one key, the last wins.
impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self::new(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect(), Shared::new)
    }
}

/// What a requirement asks of a label's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Operator {
    /// It is one of these. With none, nothing matches.
    In(Box<[Name]>),
    /// It is absent, or none of these.
    NotIn(Box<[Name]>),
    /// It is present.
    Exists,
    /// It is absent.
    DoesNotExist,
    /// It is an integer above this.
    Gt(i64),
    /// It is an integer below this.
    Lt(i64),
}

impl Operator {
    /// Whether `value`, or its absence, is as asked.
    pub fn accepts(&self, value: Option<&Name>) -> bool {
        let number = || value.and_then(|text| text.parse::<i64>().ok());
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => !value.is_some_and(|value| values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::Gt(bound) => number().is_some_and(|number| number > *bound),
            Self::Lt(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

/// One condition on one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Requirement {
    /// The label's key.
    pub key: Name,
    /// What is asked of its value.
    pub operator: Operator,
}

impl Requirement {
    /// The label `key` has this value.
    pub fn equals(key: impl Into<Name>, value: impl Into<Name>) -> Self {
        Self { key: key.into(), operator: Operator::In([value.into()].into()) }
    }
}

/// Requirements that must all hold. The default has none, and so matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Selector(Box<[Requirement]>);

impl Selector {
    /// The selector that matches nothing, which is what an absent one means.
    pub fn nothing() -> Self {
        Self([Requirement { key: Name::default(), operator: Operator::In([].into()) }].into())
    }

    /// Whether `labels` meet every requirement.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.operator.accepts(labels.get(&requirement.key)))
    }

    /// The requirements, sorted.
    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    /// Whether it has no requirement.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each key that must have one of some values. Any one of them serves to file the selector in an index.
    pub fn anchors(&self) -> impl Iterator<Item = (&Name, &[Name])> {
        self.0.iter().filter_map(|requirement| match &requirement.operator {
            Operator::In(values) => Some((&requirement.key, &**values)),
            _ => None,
        })
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        let mut requirements: Vec<_> = requirements.into_iter().collect();
        requirements.sort();
        requirements.dedup();
        Self(requirements.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_value_of_a_key_wins() {
        let labels: Labels = [("b", "1"), ("a", "2"), ("b", "3")].into_iter().collect();
        assert_eq!(labels, [("a", "2"), ("b", "3")].into_iter().collect());
    }

    #[test]
    fn many_labels_are_searched() {
        let labels: Labels = (0..100).map(|n| (format!("key-{n}"), n.to_string())).collect();
        assert_eq!(labels.get("key-42").map(Name::as_str), Some("42"));
        assert_eq!(labels.get("key-100"), None);
    }

    #[test]
    fn operators_treat_absence_and_numbers_as_kubernetes_does() {
        let seven = Name::new("07");
        assert!(Operator::NotIn([seven.clone()].into()).accepts(None));
        assert!(Operator::Gt(6).accepts(Some(&seven)) && !Operator::Gt(7).accepts(Some(&seven)));
        assert!(!Operator::Lt(9).accepts(Some(&"7.5".into())) && !Operator::Lt(9).accepts(None));
    }

    #[test]
    fn an_empty_selector_differs_from_an_absent_one() {
        assert!(Selector::default().matches(&Labels::default()));
        assert!(!Selector::nothing().matches(&Labels::default()));
    }
}
