//! One workload of any kind, read as far as it takes to count its pods.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use stowage_model::decode::{List, Map, Metadata, Text, from_json, or_default};
use stowage_model::{Labels, Name, Owner, Pod, Selector};

use super::template::{self, HASH_LABELS};
use crate::admission::Admission;
use crate::records::Record;
use crate::{Error, edit};

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"), expecting = "a map")]
struct Wire<'a> {
    #[serde(deserialize_with = "or_default")]
    metadata: Metadata<'a>,
    #[serde(deserialize_with = "or_default")]
    spec: Spec<'a>,
    #[serde(deserialize_with = "or_default")]
    status: Status<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "a map")]
struct Spec<'a> {
    replicas: Option<u64>,
    selector: Option<&'a RawValue>,
    template: Option<&'a RawValue>,
    paused: Option<bool>,
    ordinals: Option<Ordinals>,
    volume_claim_templates: List<Value>,
    parallelism: Option<u64>,
    completions: Option<u64>,
    completion_mode: Text<'a>,
    suspend: Option<bool>,
    job_template: Option<Box<Wire<'a>>>,
}

#[derive(Deserialize)]
struct Ordinals {
    start: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"), expecting = "a map")]
struct Status<'a> {
    succeeded: Option<u64>,
    conditions: List<Map<'a, Value>>,
}

pub struct Workload<'a> {
    pub record: &'a Record,
    pub terminating: bool,
    /// The kind and name of its controller.
    pub parent: Option<(Name, Name)>,
    pub labels: Labels,
    /// Empty for a Job, which adopts no pod.
    pub selector: Selector,
    /// For a CronJob, this is the spec in its `jobTemplate`.
    spec: Spec<'a>,
    status: Status<'a>,
    /// The version of this workload that came first in the input, if there are several.
    earlier: Option<Box<Workload<'a>>>,
}

impl<'a> Workload<'a> {
    pub fn read(record: &'a Record) -> Result<Self, Error> {
        let Wire { metadata, mut spec, status } = record.read()?;
        if let Some(job) = spec.job_template.take().filter(|_| record.api.kind == "CronJob") {
            spec = Spec { suspend: spec.suspend.max(job.spec.suspend), ..job.spec };
        }
        let json = spec.selector.map_or("null", RawValue::get);
        let selector = match record.api.kind {
            "Job" | "CronJob" => Ok(Selector::default()),
            "ReplicationController" => from_json::<Map>(json).map(|labels| labels.requirements().collect()),
            _ => from_json::<Option<Selector>>(json).map(Option::unwrap_or_default),
        };
        let controller = metadata.owner_references.iter().find(|owner| owner.controller == Some(true));
        Ok(Self {
            record,
            terminating: metadata.is_terminating(),
            parent: controller.map(|owner| (owner.kind.name(), owner.name.name())),
            labels: metadata.labels.iter().map(|(key, value)| (key, &**value)).collect(),
            selector: selector.map_err(|cause| record.blame(format_args!("spec.selector: {cause}")))?,
            spec,
            status,
            earlier: record.earlier.as_deref().map(Self::read).transpose()?.map(Box::new),
        })
    }

    /// The owner reference that its pods carry.
    pub fn owner(&self) -> Owner {
        let Record { api, meta, .. } = self.record;
        let api_version = if api.group.is_empty() { "v1".into() } else { format!("{}/v1", api.group).into() };
        Owner { api_version, kind: api.kind.into(), name: meta.name.clone(), uid: meta.uid.clone() }
    }

    /// The label that tells the pods of one of its templates from those of another.
    pub fn revision_label(&self) -> &'static str {
        let own = HASH_LABELS.iter().find(|(kind, _)| *kind == self.record.api.kind);
        own.map_or("controller-revision-hash", |(_, label)| label)
    }

    /// The revision label for its new pods: that of the pods that it keeps, or else a new one.
    pub fn revision(&self, kept: &[&Pod]) -> (&'static str, Name) {
        let key = self.revision_label();
        let hash = kept.last().and_then(|pod| pod.template.labels.get(key)).cloned();
        (key, hash.unwrap_or_else(|| format!("new{}", self.record.order).into()))
    }

    /// The path to its template, for errors.
    pub fn template_path(&self) -> &'static str {
        if self.record.api.kind == "CronJob" { "spec.jobTemplate.spec.template." } else { "spec.template." }
    }

    pub fn template_json(&self) -> &str {
        self.spec.template.map_or("{}", RawValue::get)
    }

    pub fn template(&self) -> Result<Value, Error> {
        from_json(self.template_json()).map_err(|cause| self.record.blame(cause))
    }

    pub fn selector_json(&self) -> Result<Value, Error> {
        from_json(self.spec.selector.map_or("{}", RawValue::get)).map_err(|cause| self.record.blame(cause))
    }

    /// A manifest without `replicas` leaves the count to an autoscaler, so it keeps the stored workload's count.
    pub fn replicas(&self) -> u64 {
        let stored = self.earlier.as_ref().filter(|earlier| earlier.record.stored);
        self.spec.replicas.or_else(|| stored?.spec.replicas).unwrap_or(1)
    }

    /// This version or the earlier one, whichever came from a cluster.
    fn stored(&self) -> Option<&Self> {
        [self].into_iter().chain(self.earlier.as_deref()).find(|it| it.record.stored)
    }

    pub fn first_ordinal(&self) -> u64 {
        self.spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0).into()
    }

    pub fn claim_templates(&self) -> &[Value] {
        &self.spec.volume_claim_templates
    }

    /// Why its controller makes no pods now, if so. A paused Deployment rolls out no new template, but still scales.
    pub fn idle(&self, has_pods: bool) -> Option<&'static str> {
        let is_paused = self.spec.paused == Some(true) && (!has_pods || self.has_changed());
        (self.spec.suspend == Some(true)).then_some("suspended").or(is_paused.then_some("paused"))
    }

    /// How many pods a Job runs at once, when the input shows `succeeded` of them. A changed Job starts afresh.
    pub fn at_once(&self, succeeded: u64) -> u64 {
        let (afresh, past) = (self.has_changed(), self.stored().or(self.earlier.as_deref()).unwrap_or(self));
        let succeeded = if afresh { 0 } else { succeeded.max(past.status.succeeded.unwrap_or(0)) };
        let parallelism = self.spec.parallelism.unwrap_or(1);
        match self.spec.completions {
            _ if !afresh && past.has_ended() => 0,
            Some(completions) => parallelism.min(completions.saturating_sub(succeeded)),
            None if succeeded > 0 => 0,
            None => parallelism,
        }
    }

    fn has_ended(&self) -> bool {
        self.status.conditions.iter().any(|condition| {
            let is = |field, value: &str| condition.get(field).is_some_and(|own| own == value);
            is("status", "True")
                && ["Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"].iter().any(|end| is("type", end))
        })
    }

    /// If this is a CronJob's Job and has not ended, the namespace and name of that CronJob.
    pub fn running_for_cron_job(&self) -> Option<(Name, Name)> {
        let (_, name) = self.parent.as_ref().filter(|(kind, _)| kind == "CronJob" && !self.has_ended())?;
        Some((self.record.meta.namespace.clone(), name.clone()))
    }

    /// Whether its pods differ by their completion index in a way that a rule might read.
    pub fn reads_own_index(&self) -> bool {
        &*self.spec.completion_mode == "Indexed" && self.template_json().contains("job-completion-index\"")
    }

    /// Whether its template sets `nodeName`, so that no scheduler sees its pods.
    pub fn names_node(&self) -> bool {
        self.template_json().contains("\"nodeName\"")
            && self.template().is_ok_and(|it| edit::text(&it["spec"]["nodeName"]).is_some())
    }

    fn has_changed(&self) -> bool {
        let Some(earlier) = &self.earlier else { return false };
        !matches!((earlier.template(), self.template()), (Ok(old), Ok(new)) if template::same(&old, &new))
    }

    /// Whether `pods` came from another template than the present one.
    pub fn outdates(&self, pods: &[&Pod], admission: &Admission) -> Result<bool, Error> {
        if self.has_changed() {
            return Ok(true);
        } else if self.stored().is_some() || pods.is_empty() {
            return Ok(false);
        }
        // The old template is not in the input, so only the pods show it.
        let blame = |cause| self.record.blame(format_args!("{}{cause}", self.template_path()));
        let wanted = admission.decoder.pod(self.template_json()).map_err(blame)?;
        Ok(pods.iter().any(|pod| template::falls_short(pod, &wanted)))
    }
}
