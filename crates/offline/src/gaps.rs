//! Signs that the input lacks something that the answer depends on.

use std::collections::BTreeSet;

use ahash::AHashSet;
use stowage_model::storage::{Claim, StorageClass};
use stowage_model::{Interner, Name, Pod};

use crate::records::Records;
use crate::text::some_of;
use crate::{Error, kinds};

/// A warning if pending pods name a scheduler that may not exist, in which case no scheduler would ever take them.
///
/// A scheduler is known to exist if it is the default one, is among `profiles`, or is named by a pod that has a node.
pub fn unknown_schedulers<'a>(profiles: &[Name], pods: impl Iterator<Item = &'a Pod>) -> Option<String> {
    let mut known: AHashSet<&str> = profiles.iter().map(Name::as_str).chain(["default-scheduler"]).collect();
    let mut unknown = BTreeSet::new();
    for pod in pods {
        let scheduler = pod.spec().scheduler_name.as_str();
        if pod.node.is_some() {
            known.insert(scheduler);
        } else if !pod.is_finished() {
            unknown.insert(scheduler);
        }
    }
    unknown.retain(|scheduler| !known.contains(scheduler));
    if unknown.is_empty() {
        return None;
    }
    let names = some_of(unknown.iter().map(|name| format!("{name:?}")), 5);
    Some(format!(
        "no profile or running pod has the schedulerName {names}: pods that name it were placed here, \
         but in a cluster they wait until such a scheduler runs"
    ))
}

/// A warning if the input has no volumes, and has a claim for which no StorageClass would make one.
pub fn missing_volumes(records: &Records, interner: &Interner) -> Result<Option<String>, Error> {
    if !records.all(&kinds::VOLUMES).is_empty() {
        return Ok(None);
    }
    let mut provisioning = AHashSet::new();
    for class in records.all(&kinds::STORAGE_CLASSES) {
        if class.decode::<StorageClass>(interner)?.provisioner.is_some() {
            provisioning.insert(&class.meta.name);
        }
    }
    for claim in records.all(&kinds::CLAIMS) {
        let claim: Claim = claim.decode(interner)?;
        if claim.volume.is_some() || !provisioning.contains(&claim.terms.class) {
            let warning = "the input has claims but no volumes: add `kubectl get pv,storageclass -o json` to it";
            return Ok(Some(warning.into()));
        }
    }
    Ok(None)
}
