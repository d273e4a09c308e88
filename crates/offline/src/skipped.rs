//! The objects that no decision reads, and those among them that may yet matter.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::Value;
use stowage_model::decode::from_json;

use crate::error::Place;
use crate::text::some_of;
use crate::{Error, Remarks, edit};

/// The kinds of the groups that pods and workloads are in. Any other kind in those groups is a misspelling.
const BUILT_IN: [&str; 16] = [
    "APIResourceList",
    "Binding",
    "ComponentStatus",
    "Config",
    "ConfigMap",
    "ControllerRevision",
    "Endpoints",
    "Event",
    "List",
    "Namespace",
    "PodTemplate",
    "Secret",
    "Service",
    "ServiceAccount",
    "Status",
    "WatchEvent",
];

#[derive(Default)]
pub struct Skipped {
    by_kind: BTreeMap<String, usize>,
    /// The files with documents that are no objects.
    non_objects: Vec<Arc<str>>,
    /// Kinds that the built-in groups do not have.
    unknown: BTreeSet<String>,
    /// Custom kinds whose controllers probably make pods.
    with_pods: BTreeSet<String>,
    has_kustomization: bool,
}

impl Skipped {
    pub fn add(&mut self, group: &str, version: &str, kind: &str, json: &str, place: &Place) -> Result<(), Error> {
        from_json::<IgnoredAny>(json).map_err(|cause| Error::at(place, cause))?;
        let is_spelt =
            |text: &str, marks: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it));
        if !is_spelt(kind, "-") {
            return Err(Error::at(place, format_args!("kind: {:?} is not the name of a kind", format!("{kind:.80}"))));
        } else if !is_spelt(group, "-.") || !is_spelt(version, "-.") {
            return Err(Error::at(place, format_args!("the apiVersion of this {kind:.80} is not GROUP/VERSION")));
        }
        let name = if group.contains('.') { format!("{kind:.80}.{group:.80}") } else { format!("{kind:.80}") };
        let is_new = || !json.contains("\"uid\"");
        if matches!((group, version), ("", "v1") | ("apps" | "batch", _)) && !BUILT_IN.contains(&kind) {
            self.unknown.insert(name.clone());
        } else if group == "kustomize.config.k8s.io" {
            self.has_kustomization = true;
        } else if group.contains('.')
            && kind != "CustomResourceDefinition"
            && is_new()
            && from_json::<Value>(json).is_ok_and(|object| describes_pods(&object))
        {
            self.with_pods.insert(name.clone());
        }
        *self.by_kind.entry(name).or_default() += 1;
        Ok(())
    }

    pub fn add_non_object(&mut self, place: &Place) {
        // kustomize does not insist on its file's kind.
        self.has_kustomization |= Path::new(&*place.source).file_stem().is_some_and(|name| name == "kustomization");
        if self.non_objects.last() != Some(&place.source) {
            self.non_objects.push(Arc::clone(&place.source));
        }
    }

    pub fn count(&self) -> usize {
        self.by_kind.values().sum()
    }

    /// The kinds of the new objects that were warned of, since they may make pods.
    pub fn possible_workloads(&self) -> Vec<String> {
        let kustomization = self.has_kustomization.then(|| "Kustomization".to_owned());
        self.with_pods.iter().chain(&self.unknown).cloned().chain(kustomization).collect()
    }

    pub fn remarks(&self) -> Remarks {
        let Self { by_kind, non_objects, unknown, with_pods, has_kustomization } = self;
        let kinds = by_kind.iter().map(|(kind, count)| format!("{count} {kind}"));
        let mut remarks = Remarks::default();
        remarks.note(!by_kind.is_empty(), || format!("skipped, as no decision reads them: {}", some_of(kinds, 20)));
        remarks.note(!non_objects.is_empty(), || {
            format!("skipped, as not Kubernetes objects: {}", some_of(non_objects.iter(), 5))
        });
        remarks.warn(!unknown.is_empty(), || format!("Kubernetes has no kind {}", some_of(unknown.iter(), 5)));
        remarks.warn(!with_pods.is_empty(), || {
            format!("any pods of {} are left out, as their controller is not known", some_of(with_pods.iter(), 5))
        });
        remarks.warn(*has_kustomization, || {
            "a kustomization was not applied: pass the output of `kubectl kustomize` instead of its folder".into()
        });
        remarks
    }
}

/// Whether a custom resource has, at any depth, containers, a number of replicas, or requests that only a pod can make.
fn describes_pods(value: &Value) -> bool {
    let is_sign = |key: &str, field: &Value| match key {
        "containers" => edit::items(field).iter().any(|container| container["image"].is_string()),
        "replicas" | "instances" | "numNodes" => field.as_u64() > Some(0),
        "requests" | "limits" => {
            edit::entries(field).any(|(name, _)| name == "cpu" || name == "memory" || name.contains('/'))
        }
        _ => false,
    };
    edit::items(value).iter().any(describes_pods)
        || edit::entries(value).any(|(key, field)| is_sign(key, field) || describes_pods(field))
}
