//! Objects other than pods and nodes: whatever a plugin asks to have watched.

use std::any::{Any, TypeId};
use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::Duration;

use crate::{DecodeError, Interner, Name, Uid, Version};

/// Where the API server keeps a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Api {
    /// The API group, empty for the core one.
    pub group: &'static str,
    /// The versions that can be decoded, best first.
    pub versions: &'static [&'static str],
    /// Such as `PersistentVolume`.
    pub kind: &'static str,
    /// Such as `persistentvolumes`.
    pub plural: &'static str,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// A server may lack it, and scheduling then goes on as if it had no such objects.
    pub optional: bool,
}

impl Api {
    /// Whether the two are one kind, whichever versions they read.
    pub fn is_same(&self, other: &Self) -> bool {
        self.kind == other.kind && self.group == other.group
    }

    /// Pods.
    pub const PODS: Self = Self::v1("", "Pod", "pods").namespaced();
    /// Nodes.
    pub const NODES: Self = Self::v1("", "Node", "nodes");

    /// A cluster-wide kind that every server has in version `v1`.
    pub const fn v1(group: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { group, versions: &["v1"], kind, plural, namespaced: false, optional: false }
    }

    /// The same, living in namespaces.
    pub const fn namespaced(self) -> Self {
        Self { namespaced: true, ..self }
    }

    /// The same, which a server has in one of `versions` or not at all.
    pub const fn optional(self, versions: &'static [&'static str]) -> Self {
        Self { versions, optional: true, ..self }
    }
}

/// An object's identity. It displays as `namespace/name`, or as the name alone.
#[derive(Clone, Debug, Default, Eq)]
pub struct Meta {
    /// `metadata.namespace`, empty for a cluster-wide object.
    pub namespace: Name,
    /// `metadata.name`.
    pub name: Name,
    /// `metadata.uid`.
    pub uid: Uid,
    /// `metadata.resourceVersion`. Equality leaves it out, so a write that changes nothing of interest wakes nobody.
    pub version: Version,
}

impl PartialEq for Meta {
    fn eq(&self, other: &Self) -> bool {
        (&self.namespace, &self.name, &self.uid) == (&other.namespace, &other.name, &other.uid)
    }
}

impl fmt::Display for Meta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{separator}{}", self.namespace, self.name)
    }
}

/// An entry in an index of one kind: the index's name, and two words, of which either may be empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tag(pub &'static str, pub Name, pub Name);

/// How to read a kind that cannot be watched, such as metrics. Each of its objects is a *sample* of the node that it is
/// named after. Samples come late or not at all, so only scores can read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Polling {
    /// The pause between two lists.
    pub period: Duration,
    /// An older sample counts as absent.
    pub lifetime: Duration,
}

impl Polling {
    /// Whether `sample` still counts at `time`, in Unix seconds. One that does not say when it was taken never does.
    pub fn is_fresh(self, sample: &dyn AnyObject, time: i64) -> bool {
        sample.sample_time().is_some_and(|taken| time.saturating_sub(taken) <= self.lifetime.as_secs().cast_signed())
    }
}

/// A kind of object that plugins can read.
pub trait Object: Any + Debug + PartialEq + Send + Sync + Sized {
    /// Where the API server keeps it.
    const API: Api;

    /// Set this for a kind that is polled, and not watched.
    const POLLING: Option<Polling> = None;

    /// Reads one from the API's JSON, keeping only what scheduling needs.
    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError>;

    /// Its identity.
    fn meta(&self) -> &Meta;

    /// The tags under which plugins can find it without a scan.
    fn tags(&self) -> Vec<Tag> {
        Vec::new()
    }

    /// For a kind that is polled, when this sample was taken, in Unix seconds.
    fn sampled_at(&self) -> Option<i64> {
        None
    }
}

/// An [`Object`] of any kind.
pub trait AnyObject: Any + Debug + Send + Sync {
    /// Its kind.
    fn kind(&self) -> Kind;
    /// See [`Object::meta`].
    fn identity(&self) -> &Meta;
    /// See [`Object::tags`].
    fn index_tags(&self) -> Vec<Tag>;
    /// See [`Object::sampled_at`].
    fn sample_time(&self) -> Option<i64>;
    /// Whether `other` is of this kind and equal.
    fn equals(&self, other: &dyn AnyObject) -> bool;
}

impl<T: Object> AnyObject for T {
    fn kind(&self) -> Kind {
        Kind::of::<T>()
    }

    fn identity(&self) -> &Meta {
        self.meta()
    }

    fn index_tags(&self) -> Vec<Tag> {
        self.tags()
    }

    fn sample_time(&self) -> Option<i64> {
        self.sampled_at()
    }

    fn equals(&self, other: &dyn AnyObject) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl dyn AnyObject {
    /// The object itself, if it is a `T`.
    pub fn downcast_ref<T: Object>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

type Decode = fn(&str, &Interner) -> Result<Arc<dyn AnyObject>, DecodeError>;

/// An [`Object`] type as a value. Two types that read one API are two kinds.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    /// Where the API server keeps it.
    pub api: &'static Api,
    /// See [`Object::POLLING`].
    pub polling: Option<&'static Polling>,
    id: TypeId,
    decode: Decode,
}

impl Kind {
    /// The kind of `T`.
    pub fn of<T: Object>() -> Self {
        Self {
            api: const { &T::API },
            polling: const { &T::POLLING }.as_ref(),
            id: TypeId::of::<T>(),
            decode: |json, interner| Ok(Arc::new(T::decode(json, interner)?)),
        }
    }

    /// See [`Object::decode`].
    pub fn decode(&self, json: &str, interner: &Interner) -> Result<Arc<dyn AnyObject>, DecodeError> {
        (self.decode)(json, interner)
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Kind {}
