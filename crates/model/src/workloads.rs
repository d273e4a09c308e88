//! Namespaces, and the objects whose selectors say which pods belong together.

use crate::decode::{Map, Metadata, from_json};
use crate::{Api, DecodeError, Interner, Labels, Meta, Object, Selector, Shared, Tag};

/// A Namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Namespace {
    /// Its identity.
    pub meta: Meta,
    /// Its labels.
    pub labels: Labels,
}

impl Object for Namespace {
    const API: Api = Api::v1("", "Namespace", "namespaces");

    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        wire! { struct Wire<'a> { metadata: Metadata<'a> } }
        let Wire { metadata } = from_json(json)?;
        Ok(Self { meta: metadata.meta(&Self::API), labels: metadata.labels.labels(interner) })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        self.labels.iter().map(|(key, value)| Tag(Self::BY_LABEL, key.clone(), value.clone())).collect()
    }
}

impl Namespace {
    /// The index of Namespaces by each label's key and value.
    pub const BY_LABEL: &str = "label";
}

macro_rules! selecting {
    ($($name:ident in $group:literal $plural:literal: $wire:ty => $convert:expr, { $($more:item)* })*) => {$(
        #[doc = concat!("A ", stringify!($name), ".")]
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name {
            /// Its identity.
            pub meta: Meta,
            /// `spec.selector`, empty if there is none.
            pub selector: Shared<Selector>,
        }

        impl Object for $name {
            const API: Api = Api::v1($group, stringify!($name), $plural).namespaced();

            fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
                let wire: Selecting<'_, $wire> = from_json(json)?;
                let selector = wire.spec.and_then(|spec| spec.selector).map($convert).unwrap_or_default();
                Ok(Self { meta: wire.metadata.meta(&Self::API), selector: interner.share(selector) })
            }

            fn meta(&self) -> &Meta {
                &self.meta
            }

            $($more)*
        }
    )*};
}

#[derive(serde::Deserialize)]
struct Selecting<'a, S> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    spec: Option<SelectingSpec<S>>,
}

#[derive(serde::Deserialize)]
struct SelectingSpec<S> {
    selector: Option<S>,
}

fn all_of(labels: Map<'_>) -> Selector {
    labels.requirements().collect()
}

selecting! {
    ReplicaSet in "apps" "replicasets": Selector => std::convert::identity, {}
    StatefulSet in "apps" "statefulsets": Selector => std::convert::identity, {}
    ReplicationController in "" "replicationcontrollers": Map<'_> => all_of, {}
    Service in "" "services": Map<'_> => all_of, {
        fn tags(&self) -> Vec<Tag> {
            let values = self.selector.anchors().last().map_or(&[][..], |(_, values)| values);
            values.iter().map(|value| Tag(Self::BY_VALUE, self.meta.namespace.clone(), value.clone())).collect()
        }
    }
}

impl Service {
    /// The index of Services by their namespace and one of the values that their selector asks for.
    pub const BY_VALUE: &str = "value";
}
