//! Gathers what is read. Stored pods and nodes, which are nearly all of a dump, are decoded at once.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use ahash::AHashMap;
use memchr::memmem;
use serde_json::Value;
use stowage_engine::Settings;
use stowage_model::decode::from_json;
use stowage_model::{Api, Decoder, Kind, Meta, Name, Node, Object, Queue};

use crate::error::{Cause, Place};
use crate::identity::{Identity, name_or_generated};
use crate::input_pod::InputPod;
use crate::pod_traits::PodTraits;
use crate::read::{self, Found, Sink};
use crate::records::{Record, Records, Uids};
use crate::skipped::Skipped;
use crate::unadmitted::UnadmittedPods;
use crate::{Error, Progress, completeness, kinds, queue_spec, timing};

/// The objects of any number of files and a cluster. A later one replaces an earlier one of its name.
pub struct Input<'a> {
    pub(crate) progress: &'a Progress,
    pub(crate) decoder: Decoder,
    pub(crate) kinds: Vec<Kind>,
    /// The scheduler names that the settings serve.
    pub(crate) profiles: Vec<Name>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) pods: Vec<InputPod>,
    pub(crate) unadmitted: UnadmittedPods,
    pub(crate) records: Records,
    pub(crate) uids: Uids,
    pub(crate) unavailable: Vec<(Api, String)>,
    pub(crate) warnings: Vec<String>,
    pub(crate) skipped: Skipped,
    pub(crate) traits: PodTraits,
    /// Whether some file has objects without a UID and no stored pod, and so is no dump.
    pub(crate) has_manifests: bool,
    /// The files that held no object.
    empty: Vec<String>,
    /// How many objects other than nodes have no UID. Nodes that were written by hand seldom have one, and
    /// their metrics never do.
    without_uid: usize,
    namespace: Name,
    apis: Vec<&'static Api>,
    /// The kinds to list in a cluster even if no decision reads them.
    also_listed: &'static [&'static Api],
    node_indexes: AHashMap<Name, usize>,
    /// Text searches, which spare most pods a second parse.
    mirror_mark: memmem::Finder<'static>,
    uid_mark: memmem::Finder<'static>,
    /// How many objects have been added.
    count: usize,
    checks_times: bool,
}

const MIRROR: &str = "kubernetes.io/config.mirror";

impl<'a> Input<'a> {
    /// Empty, for the plugins of `settings`.
    pub fn new(settings: &Settings, progress: &'a Progress) -> Self {
        let kinds = settings.kinds();
        let mut apis = vec![&Api::PODS, &Api::NODES];
        let others = [&kinds::WORKLOADS[..], &kinds::OPERATED, &kinds::AUTOSCALERS, &kinds::SUPPORTING].concat();
        for api in kinds.iter().map(|kind| kind.api).chain(others) {
            if !apis.iter().any(|known| known.is_same(api)) {
                apis.push(api);
            }
        }
        Self {
            progress,
            decoder: Decoder { quota_use: true, ..settings.decoder() },
            kinds,
            profiles: settings.profiles.iter().map(|profile| profile.name().clone()).collect(),
            nodes: Vec::new(),
            pods: Vec::new(),
            unadmitted: UnadmittedPods::default(),
            records: Records::default(),
            uids: Uids::default(),
            unavailable: Vec::new(),
            warnings: Vec::new(),
            namespace: "default".into(),
            apis,
            also_listed: &[],
            node_indexes: AHashMap::new(),
            skipped: Skipped::default(),
            traits: PodTraits::default(),
            has_manifests: false,
            empty: Vec::new(),
            without_uid: 0,
            mirror_mark: memmem::Finder::new(MIRROR),
            uid_mark: memmem::Finder::new(r#""uid""#),
            count: 0,
            checks_times: false,
        }
    }

    /// The same for a [`Replay`](crate::Replay), which also needs to know when pods arrive and how long they run.
    pub fn for_replay(settings: &Settings, progress: &'a Progress) -> Self {
        let mut input = Self { checks_times: true, ..Self::new(settings, progress) };
        input.decoder.pod_annotations.push(timing::RUNS_FOR);
        input
    }

    /// The same for a plan of moves, which depends on what allows evictions.
    pub fn for_moves(settings: &Settings, progress: &'a Progress) -> Self {
        Self { also_listed: &[&kinds::BUDGETS, &kinds::JOBS], ..Self::new(settings, progress) }
    }

    /// Puts the objects that come from now on in `namespace`, if they name none.
    pub fn use_namespace(&mut self, namespace: &str) {
        self.namespace = namespace.into();
    }

    /// The namespace of objects that name none.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The kinds to list in a cluster: those that decisions read and, for `new_pods`, those that make and shape pods.
    pub fn apis(&self, new_pods: bool) -> Vec<&'static Api> {
        let decides = |api: &Api| {
            [&Api::PODS, &Api::NODES, &kinds::DEVICE_CLAIM_TEMPLATES].contains(&api)
                || self.also_listed.contains(&api)
                || self.kinds.iter().any(|kind| kind.api.is_same(api))
        };
        self.apis.iter().filter(|api| new_pods || decides(api)).copied().collect()
    }

    /// Reads a file, a folder, or standard input for `-`.
    pub fn read_path(&mut self, path: &Path) -> Result<(), Error> {
        let before = self.count + self.skipped.count();
        self.read(|input| read::path(path, input))?;
        // This is what a command that failed leaves in a pipe or a file.
        if self.count + self.skipped.count() == before {
            self.warnings.push(format!("-f {} has no objects", path.display()));
            self.empty.push(path.display().to_string());
        }
        Ok(())
    }

    /// Reads YAML or JSON documents, which errors call `name`.
    pub fn read_stream(&mut self, name: &str, bytes: impl Read) -> Result<(), Error> {
        self.read(|input| read::stream(name, bytes, false, input))
    }

    fn read(&mut self, read: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        let (stored_pods, without_uid) = (self.pods.len(), self.without_uid);
        read(self)?;
        self.has_manifests |= self.pods.len() == stored_pods && self.without_uid > without_uid;
        Ok(())
    }

    /// Fails if a path held no object, since a check of nothing would pass.
    pub fn refuse_empty_paths(&self) -> Result<(), Error> {
        match self.empty.first() {
            Some(path) => Err(Error::at(format_args!("-f {path}"), "it has no objects, so there is nothing to judge")),
            None => Ok(()),
        }
    }

    /// Adds an object that a cluster listed.
    pub fn add_listed(&mut self, api: &Api, json: &str) -> Result<(), Error> {
        let Some(api) = self.apis.iter().copied().find(|known| known.is_same(api)) else { return Ok(()) };
        let added = self.add(api, json, &Place { source: "the cluster".into(), line: 0 });
        // The user cannot correct a pod in the cluster that fails to decode, so it is no error. It still takes room.
        if let Err(error) = &added
            && *api == Api::PODS
            && let Err(cause) = self.decoder.pod(json)
            && let Some(pod) = self.decoder.salvage_pod(json, &cause)
        {
            self.warnings.push(format!("{error}; if it has a node, that counts as full"));
            self.pods.push(InputPod { pod: Arc::new(pod), order: self.count, mirror: false });
            return Ok(());
        }
        added
    }

    /// Notes that a cluster would not list a kind.
    pub fn add_unavailable(&mut self, api: Api, cause: String) {
        self.warnings.push(format!("the answer may be wrong: {cause}"));
        self.unavailable.push((api, cause));
    }

    fn add(&mut self, api: &'static Api, json: &str, place: &Place) -> Result<(), Error> {
        self.count += 1;
        self.progress.tick(self.count, format_args!("Reading {}: {} objects", place.source, self.count));
        let added = match api.kind {
            "Pod" if api.group.is_empty() => self.add_pod(json, place),
            "Node" if api.group.is_empty() => self.add_node(json),
            _ => self.add_record(api, json, place),
        };
        let added = added.and_then(|()| if self.checks_times { timing::check(json) } else { Ok(()) });
        added.map_err(|cause| {
            let identity = Identity::of(json).unwrap_or_default();
            if identity.name.is_empty() {
                return place.blame(api.kind, "without a name", cause);
            }
            let namespace = self.namespace_of(api, &identity);
            place.blame(api.kind, Meta { name: identity.name.name(), namespace, ..Meta::default() }, cause)
        })
    }

    fn namespace_of(&self, api: &Api, identity: &Identity<'_>) -> Name {
        if api.namespaced { identity.namespace.given().unwrap_or(&self.namespace).into() } else { Name::default() }
    }

    fn add_pod(&mut self, json: &str, place: &Place) -> Result<(), Cause> {
        let mirror = self.mirror_mark.find(json.as_bytes()).is_some()
            && !from_json::<Value>(json)?["metadata"]["annotations"][MIRROR].is_null();
        if self.uid_mark.find(json.as_bytes()).is_some() {
            let pod = self.decoder.pod(json)?;
            if !pod.uid.is_empty() && !pod.name.is_empty() {
                if pod.node.is_none() && pod.template.device_claims.iter().any(|claim| claim.name.is_none()) {
                    self.unadmitted.add_awaiting_claims(self.pods.len(), json, place);
                }
                self.traits.read(&pod, json);
                self.pods.push(InputPod { pod: Arc::new(pod), order: self.count, mirror });
                return Ok(());
            }
        }
        self.unadmitted.add(json, &self.namespace, place, self.count, mirror)
    }

    fn add_node(&mut self, json: &str) -> Result<(), Cause> {
        let node = self.decoder.node(json)?;
        match *self.node_indexes.entry(node.name.clone()).or_insert(self.nodes.len()) {
            at if at < self.nodes.len() => self.nodes[at] = node,
            _ => self.nodes.push(node),
        }
        Ok(())
    }

    fn add_record(&mut self, api: &'static Api, json: &str, place: &Place) -> Result<(), Cause> {
        let identity = Identity::of(json)?;
        let name = name_or_generated(&identity.name, &identity.generate_name, self.count)?;
        let namespace = self.namespace_of(api, &identity);
        let stored = !identity.uid.is_empty();
        if !stored && kinds::WORKLOADS.iter().any(|workload| workload.is_same(api)) {
            completeness::check(api.kind, &from_json(json)?)?;
        }
        // A cluster may have a newer definition, but a file may be an export that someone has edited.
        if place.line > 0 && Queue::API.is_same(api) {
            queue_spec::check(&from_json(json)?)?;
        }
        let replaced = self.records.get(api, &namespace, &name);
        // Applying a manifest again does not unbind a stored claim or volume, so the stored one stays.
        let is_binding = [&kinds::CLAIMS, &kinds::VOLUMES, &kinds::DEVICE_CLAIMS].iter().any(|it| it.is_same(api));
        if is_binding && !stored && replaced.is_some_and(|replaced| replaced.stored) {
            return Ok(());
        }
        let uid = match replaced {
            _ if stored => identity.uid.uid(),
            Some(replaced) => replaced.meta.uid.clone(),
            None => self.uids.next(),
        };
        let meta = Meta { namespace, name, uid, version: 0 };
        // The first version is kept, to tell later whether a template has changed. A stored object that follows a
        // manifest is not a change to that manifest, so nothing is kept then.
        let first = replaced.map(|replaced| replaced.earlier.as_deref().unwrap_or(replaced));
        let earlier = first.filter(|first| first.stored || !stored).cloned().map(Box::new);
        let (json, place) = (json.into(), place.clone());
        self.records.put(Record { api, meta, stored, json, place, order: self.count, earlier });
        Ok(())
    }
}

impl Sink for Input<'_> {
    fn object(&mut self, Found { api_version, kind, json, place }: Found<'_>) -> Result<(), Error> {
        self.without_uid +=
            usize::from(!matches!(kind, "Node" | "NodeMetrics") && self.uid_mark.find(json.as_bytes()).is_none());
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let exact = self.apis.iter().find(|api| api.kind == kind && api.group == group);
        if let Some(api) = exact.filter(|api| api.versions.contains(&version)) {
            return self.add(api, json, place);
        }
        // A known kind in a retired group or version is refused: if it were skipped, its pods would seem to fit.
        // A group without a dot is one of Kubernetes' own, so the kind cannot be a custom resource of the same name.
        let meant = || self.apis.iter().find(|api| !group.contains('.') && api.kind.eq_ignore_ascii_case(kind));
        if let Some(api) = exact.or_else(meant) {
            let current = [api.group, api.versions[0]].join("/");
            let current = current.trim_start_matches('/');
            let cause = format!("{api_version:.80} {kind} cannot be read: write it as {current} {}", api.kind);
            return Err(Error::at(place, cause));
        }
        self.skipped.add(group, version, kind, json, place)
    }

    fn non_object(&mut self, place: &Place) {
        self.skipped.add_non_object(place);
    }
}
