//! Notices an object that comes back at a lower `resourceVersion`, which means that etcd was restored from a backup.
//!
//! The version of a whole list does not always show a restore: `etcdutl snapshot restore --bump-revision` raises it on
//! purpose, and a busy cluster soon passes the old one.
//! The objects in it keep the versions that they had in the backup.

use std::hash::Hash;

use ahash::{AHashMap, RandomState};
use stowage_engine::Event;
use stowage_model::{Kind, Meta, Version};

/// The version of each object, by a hash of its identity, which keeps an entry to 16 bytes.
#[derive(Default)]
struct Table {
    hasher: RandomState,
    versions: AHashMap<u64, Version>,
}

impl Table {
    /// Returns whether the object was known at a higher version.
    fn set(&mut self, identity: impl Hash, version: Version) -> bool {
        self.versions.insert(self.hasher.hash_one(identity), version).is_some_and(|known| is_lower(version, known))
    }

    fn remove(&mut self, identity: impl Hash) {
        self.versions.remove(&self.hasher.hash_one(identity));
    }

    /// Returns whether any of `objects` was known at a higher version.
    fn replace(&mut self, objects: impl ExactSizeIterator<Item = (impl Hash, Version)>) -> bool {
        let earlier = std::mem::replace(&mut self.versions, AHashMap::with_capacity(objects.len()));
        let mut went_back = false;
        for (identity, version) in objects {
            let key = self.hasher.hash_one(identity);
            went_back |= earlier.get(&key).is_some_and(|&known| is_lower(version, known));
            self.versions.insert(key, version);
        }
        went_back
    }
}

/// The version 0 stands for one that could not be read, and proves nothing.
fn is_lower(version: Version, known: Version) -> bool {
    version != 0 && version < known
}

/// The versions that lists and watches have shown. Nodes are left out, since the engine does not compare theirs.
#[derive(Default)]
pub(super) struct SeenVersions {
    pods: Table,
    others: Vec<(Kind, Table)>,
}

impl SeenVersions {
    /// Records `event`, and returns whether it shows an object at a lower version than before.
    pub(super) fn went_back(&mut self, event: &Event) -> bool {
        match event {
            Event::Pod(pod) => self.pods.set(&pod.uid, pod.version),
            Event::Pods(pods) => self.pods.replace(pods.iter().map(|pod| (&pod.uid, pod.version))),
            Event::PodDeleted(uid) => {
                self.pods.remove(uid);
                false
            }
            Event::Object(object) => self.table(object.kind()).set(name(object.identity()), object.identity().version),
            Event::Objects(kind, objects) => {
                let versions = objects.iter().map(|object| (name(object.identity()), object.identity().version));
                self.table(*kind).replace(versions)
            }
            Event::ObjectDeleted(kind, meta) => {
                self.table(*kind).remove(name(meta));
                false
            }
            // A read may be ahead of the watch, so it is not recorded.
            _ => false,
        }
    }

    fn table(&mut self, kind: Kind) -> &mut Table {
        let position = self.others.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            self.others.push((kind, Table::default()));
            self.others.len() - 1
        });
        &mut self.others[position].1
    }
}

/// The engine knows objects other than pods by name. One that is made anew has a higher version than its forerunner.
fn name(meta: &Meta) -> impl Hash {
    (&meta.namespace, &meta.name)
}
