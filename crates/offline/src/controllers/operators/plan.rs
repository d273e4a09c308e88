//! The pods that an operator would make for one object, in terms that all operators share.

use std::ops::Range;

use serde_json::{Value, json};
use stowage_model::{Meta, Owner, Pod};

use crate::records::Record;
use crate::{Error, edit, limits};

#[derive(Default)]
pub struct Plan {
    pub sets: Vec<PodSet>,
    pub is_suspended: bool,
    /// How many of its pods must start together, if the manifest asks the operator for a gang.
    pub gang_size: Option<u64>,
    /// Settings of the manifest that constrain its pods, and that are not applied here.
    pub ignored: Vec<&'static str>,
}

/// Pods of one template and one owner.
pub struct PodSet {
    /// Each pod is named `PREFIX-INDEX`.
    pub prefix: String,
    pub indexes: Range<u64>,
    /// The label that holds a pod's index, if there is one.
    pub index_label: Option<&'static str>,
    pub owner: Owner,
    /// The owner that its pods have in a cluster, if that is another.
    pub stored_owner: Option<Owner>,
    /// Tells its pods from the others of the same owner.
    pub includes: Box<dyn Fn(&Pod) -> bool>,
    /// With the operator's labels and rules added.
    pub template: Value,
    /// The way to the template from the top of its object, for errors.
    pub path: String,
}

impl PodSet {
    /// `count` pods that are all that `owner` has.
    pub fn new(prefix: String, count: u64, owner: Owner, template: &Value, path: String) -> Self {
        let includes = Box::new(|_: &Pod| true);
        let template = template.clone();
        Self { prefix, indexes: 0..count, index_label: None, owner, stored_owner: None, includes, template, path }
    }

    pub fn owner_in_cluster(&self) -> &Owner {
        self.stored_owner.as_ref().unwrap_or(&self.owner)
    }

    pub fn count(&self) -> u64 {
        self.indexes.end.saturating_sub(self.indexes.start)
    }

    pub fn label(&mut self, key: &str, value: impl ToString) {
        *edit::at(&mut self.template, &["metadata", "labels", key]) = value.to_string().into();
    }

    /// Keeps the pods whose `label` is `group` in one domain of `topology_key`, and other groups out of it.
    pub fn keep_exclusive(&mut self, topology_key: &str, label: &str, group: &str, in_all_namespaces: bool) {
        let own = json!([{"key": label, "operator": "In", "values": [group]}]);
        let others =
            json!([{"key": label, "operator": "Exists"}, {"key": label, "operator": "NotIn", "values": [group]}]);
        for (rules, expressions) in [("podAffinity", own), ("podAntiAffinity", others)] {
            let mut term = json!({"topologyKey": topology_key, "labelSelector": {"matchExpressions": expressions}});
            if in_all_namespaces {
                term["namespaceSelector"] = json!({});
            }
            let list = ["spec", "affinity", rules, "requiredDuringSchedulingIgnoredDuringExecution"];
            edit::push(&mut self.template, &list, term);
        }
    }
}

/// The owner reference of the pods that `record`'s operator makes directly.
pub fn itself(Record { api, meta, .. }: &Record) -> Owner {
    let api_version = format!("{}/{}", api.group, api.versions[0]).into();
    Owner { api_version, kind: api.kind.into(), name: meta.name.clone(), uid: meta.uid.clone() }
}

/// The owner reference of the pods that the operator makes through a Job or a StatefulSet called `name`.
pub fn child(parent: &Meta, api_version: &str, kind: &str, name: &str) -> Owner {
    let uid = format!("{}-{name}", parent.uid.as_str()).into();
    Owner { api_version: api_version.into(), kind: kind.into(), name: name.into(), uid }
}

/// The label value by which JobSet and LeaderWorkerSet tell one group of pods from all others in the cluster.
pub fn group_key(namespace: &str, name: &str) -> String {
    let digest =
        ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, format!("{namespace}/{name}").as_bytes());
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Refuses an object with more Jobs or groups than the limit, since each takes a copy of a template.
pub fn check_groups(record: &Record, groups: u64) -> Result<(), Error> {
    if groups > limits::POD_GROUPS {
        return Err(record.blame(format_args!("its {groups} replicas are past the limit of {}", limits::POD_GROUPS)));
    }
    Ok(())
}

/// The annotation `key` of an object or a template, unless it is empty.
pub fn annotation<'a>(metadata: &'a Value, key: &str) -> Option<&'a str> {
    edit::text(&metadata["annotations"][key])
}
