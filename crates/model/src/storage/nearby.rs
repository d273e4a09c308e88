//! Files free volumes and capacities so that a node finds those within its reach without a scan.

use super::volume::{BETA_ZONE, ZONE};
use crate::{Labels, Name, Operator, Selector, Tag};

/// Indexes by storage class and by a label value that a node must have.
///
/// A tag has no room for the label's key, so a lookup may find too much, but never too little.
pub enum Nearby {}

impl Nearby {
    /// The label by which local volumes name their node.
    pub const HOSTNAME: &str = "kubernetes.io/hostname";
    const ON_HOST: &str = "on host";
    const BY_LABEL: &str = "by label";
    /// The index, by class alone, of those that any node might reach.
    pub const ANYWHERE: &str = "anywhere";
    /// The index, by class alone, of those that are filed under something other than a hostname.
    pub const BY_SOME_LABEL: &str = "by some label";
    /// The index, by class alone, of those that are filed under a hostname.
    pub const ON_SOME_HOST: &str = "on some host";

    /// The indexes and values under which to look for a node. `by_every_label` may be false for a class that has
    /// nothing in [`Nearby::BY_SOME_LABEL`].
    pub fn lookups<'a>(
        name: &'a Name,
        labels: &'a Labels,
        by_every_label: bool,
    ) -> impl Iterator<Item = (&'static str, &'a Name)> {
        static NONE: Name = Name::new_inline("");
        let values = by_every_label.then(|| labels.iter().map(|(_, value)| value).chain([name]));
        (labels.get(Self::HOSTNAME).into_iter().map(|host| (Self::ON_HOST, host)))
            .chain([(Self::ANYWHERE, &NONE)])
            .chain(values.into_iter().flatten().map(|value| (Self::BY_LABEL, value)))
    }

    pub(super) fn anywhere(class: &Name) -> Tag {
        Tag(Self::ANYWHERE, class.clone(), Name::default())
    }

    /// The tags of an object that a node reaches by meeting one of `terms`, each some tests of labels and of the name.
    pub(super) fn tags<'a>(class: &Name, terms: impl Iterator<Item = (&'a Selector, &'a [Operator])>) -> Vec<Tag> {
        let mut tags = Vec::new();
        for (labels, name) in terms {
            let names = name.iter().filter_map(|test| match test {
                Operator::In(names) => Some(("", &**names)),
                _ => None,
            });
            let anchors = names.chain(labels.anchors().map(|(key, values)| (key.as_str(), values)));
            let Some((key, values)) = anchors.min_by_key(|(key, _)| breadth(key)) else {
                return vec![Self::anywhere(class)];
            };
            let index = if key == Self::HOSTNAME { Self::ON_HOST } else { Self::BY_LABEL };
            tags.extend(values.iter().map(|value| Tag(index, class.clone(), value.clone())));
        }
        for (index, summary) in [(Self::BY_LABEL, Self::BY_SOME_LABEL), (Self::ON_HOST, Self::ON_SOME_HOST)] {
            if tags.iter().any(|tag| tag.0 == index) {
                tags.push(Tag(summary, class.clone(), Name::default()));
            }
        }
        tags
    }
}

/// A guess at how many nodes share a value of `key`, for choosing the narrowest. It decides speed only.
fn breadth(key: &str) -> u8 {
    match key {
        Nearby::HOSTNAME => 0,
        ZONE | BETA_ZONE => 2,
        _ if key.contains("kubernetes.io/") => 3,
        _ => 1,
    }
}
