//! What the operators of JobSet, LeaderWorkerSet, Kubeflow and KubeRay would do.
//!
//! Each kind is read into a [`Plan`], and the pods that the plan lacks are made. This comes after Kubernetes' own
//! controllers, so the pods that they made for an operator's Jobs and StatefulSets count as present.

mod job_set;
mod kubeflow;
mod leader_worker_set;
mod plan;
mod ray;

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use plan::{Plan, PodSet};
use serde_json::Value;
use stowage_model::{Name, Phase, Pod, Uid};

use super::factory::{PodFactory, label};
use super::outcome::{Changed, Reconciled};
use super::template;
use crate::admission::Admission;
use crate::input_pod::InputPod;
use crate::records::{Record, Records};
use crate::{Error, Progress, completeness, edit, kinds, limits};

pub const GANG_SIZE: &str = "stowage.scheduler/gang-size";

/// Brings each operator's objects in `records` to the pods that they should have.
pub fn reconcile(
    records: &Records,
    pods: &[InputPod],
    admission: &mut Admission,
    progress: &Progress,
    done: &mut Reconciled,
) -> Result<(), Error> {
    let objects: Vec<_> = kinds::OPERATED.iter().flat_map(|api| records.all(api)).collect();
    if objects.is_empty() {
        return Ok(());
    }
    let present = Present::new(pods, &done.made);
    let mut operators = Operators { records, present, replaced: AHashSet::new(), admission, progress, done };
    objects.into_iter().try_for_each(|record| operators.reconcile(record))?;
    let Operators { replaced, done, .. } = operators;
    done.made.retain(|made| !replaced.contains(&made.pod.uid));
    Ok(())
}

fn plan(record: &Record) -> Result<Plan, Error> {
    match record.api.kind {
        "JobSet" => job_set::plan(record),
        "LeaderWorkerSet" => leader_worker_set::plan(record),
        "RayCluster" => ray::plan(record),
        _ => kubeflow::plan(record),
    }
}

/// A pod that exists, with its index among the input's pods unless a controller has only just made it.
#[derive(Clone)]
struct Member {
    pod: Arc<Pod>,
    index: Option<usize>,
}

/// The pods that there are, but for those that have failed or are being deleted, which an operator replaces.
struct Present {
    /// By namespace, and by the kind and name of their owner.
    by_owner: AHashMap<[Name; 3], Vec<Member>>,
    names: AHashSet<(Name, Name)>,
}

impl Present {
    fn new(input: &[InputPod], made: &[InputPod]) -> Self {
        let mut present = Self { by_owner: AHashMap::new(), names: AHashSet::new() };
        for (index, InputPod { pod, .. }) in input.iter().chain(made).enumerate() {
            if pod.phase == Phase::Failed {
                continue;
            }
            present.names.insert((pod.namespace().clone(), pod.name.clone()));
            if let Some(owner) = pod.template.owner.as_ref().filter(|_| !pod.terminating) {
                let member = Member { pod: Arc::clone(pod), index: (index < input.len()).then_some(index) };
                let key = [pod.namespace(), &owner.kind, &owner.name].map(Name::clone);
                present.by_owner.entry(key).or_default().push(member);
            }
        }
        present
    }

    fn members(&self, namespace: &Name, set: &PodSet) -> Vec<Member> {
        let owner = set.owner_in_cluster();
        let owned = self.by_owner.get(&[namespace, &owner.kind, &owner.name].map(Name::clone));
        owned.into_iter().flatten().filter(|member| (set.includes)(&member.pod)).cloned().collect()
    }
}

struct Operators<'a> {
    records: &'a Records,
    present: Present,
    /// The pods that Kubernetes' controllers made from a template that the operator has since replaced.
    replaced: AHashSet<Uid>,
    admission: &'a mut Admission,
    progress: &'a Progress,
    done: &'a mut Reconciled,
}

impl Operators<'_> {
    fn reconcile(&mut self, record: &Record) -> Result<(), Error> {
        let Record { api, meta, place, .. } = record;
        if record.metadata()?.is_terminating() {
            return Ok(());
        }
        let Plan { sets, is_suspended, gang_size, ignored } = plan(record)?;
        let earlier = record.earlier.as_deref().map(plan).transpose()?;
        let mut members: Vec<_> = sets.iter().map(|set| self.present.members(&meta.namespace, set)).collect();
        for set in &sets {
            self.done.parents.insert(&meta.namespace, set.owner_in_cluster(), record);
        }
        let has_changed = match &earlier {
            Some(earlier) => differ(&earlier.sets, &sets),
            None => !record.stored && self.any_outdated(record, &sets, &members)?,
        };
        if is_suspended {
            self.done.idle.push(format!("{} {meta} (suspended)", api.kind));
            return Ok(());
        } else if has_changed {
            self.replace(record, members.iter_mut().flat_map(std::mem::take));
        } else if has_ended(record.earlier.as_deref().unwrap_or(record))? {
            return Ok(());
        }

        // A Job that is in the input knows its own completions, and its controller has made what it lacks.
        let starts_afresh = has_changed || earlier.is_some_and(|earlier| earlier.is_suspended);
        let lacking = |(set, members): (&PodSet, &Vec<Member>)| {
            let owner = set.owner_in_cluster();
            let job = self.records.get(&kinds::JOBS, &meta.namespace, &owner.name).filter(|_| owner.kind == "Job");
            if job.is_some() && !starts_afresh { 0 } else { set.count().saturating_sub(members.len() as u64) }
        };
        let lacking: Vec<u64> = sets.iter().zip(&members).map(lacking).collect();
        let more = lacking.iter().copied().fold(0, u64::saturating_add);
        limits::check_new_pods(record, self.done.made.len() as u64, more)?;
        if more > 0 && !ignored.is_empty() {
            self.done.warnings.push(format!("{place}: {} of {} {meta} was ignored", ignored.join(" and "), api.kind));
        }
        // Pods that join a running job wait for no others.
        let gang_size = gang_size.filter(|size| *size > 1 && members.iter().all(Vec::is_empty));
        for ((set, members), count) in sets.into_iter().zip(&members).zip(lacking) {
            if count > 0 {
                self.create(record, set, members, count, gang_size)?;
            }
        }
        Ok(())
    }

    fn any_outdated(&self, record: &Record, sets: &[PodSet], members: &[Vec<Member>]) -> Result<bool, Error> {
        for (set, members) in sets.iter().zip(members).filter(|(_, members)| !members.is_empty()) {
            let wanted = self.admission.decoder.pod(&edit::json(&set.template));
            let wanted = wanted.map_err(|cause| record.blame(format_args!("{}{cause}", set.path)))?;
            if members.iter().any(|member| template::falls_short(&member.pod, &wanted)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes away `members`, which came from an earlier template of `record`.
    fn replace(&mut self, record: &Record, members: impl Iterator<Item = Member>) {
        let mut pods = Vec::new();
        for Member { pod, index } in members {
            self.present.names.remove(&(pod.namespace().clone(), pod.name.clone()));
            match index {
                Some(_) if pod.is_finished() => {}
                Some(index) => pods.push(index),
                None => _ = self.replaced.insert(pod.uid.clone()),
            }
        }
        if pods.is_empty() {
            return;
        }
        if record.api.kind == "LeaderWorkerSet" {
            let name = &record.meta;
            self.done.warnings.push(format!("the groups of LeaderWorkerSet {name} were replaced at once, not in turn"));
        }
        self.done.outdated.extend(&pods);
        self.done.changed.push(Changed { record: record.clone(), pods });
    }

    fn create(
        &mut self,
        record: &Record,
        mut set: PodSet,
        members: &[Member],
        count: u64,
        gang_size: Option<u64>,
    ) -> Result<(), Error> {
        if record.may_be_edited() {
            completeness::check_pod(&set.template, &set.path).map_err(|cause| record.blame(cause))?;
        }
        if let Some(size) = gang_size {
            edit::fill(&mut set.template, &["metadata", "annotations", GANG_SIZE], size.to_string());
        }
        let owner = members.first().and_then(|member| member.pod.template.owner.clone()).unwrap_or(set.owner);
        let json = edit::json(&set.template);
        let mut factory = PodFactory::from_template(record, &json, set.path, owner, &[], self.admission)?;
        let index_of = |member: &Member| member.pod.template.labels.get(set.index_label?)?.parse::<u64>().ok();
        let used: AHashSet<u64> = members.iter().filter_map(index_of).collect();
        let named = (set.indexes.start..).filter(|index| !used.contains(index));
        let named = named.map(|index| (index, smol_str::format_smolstr!("{}-{index}", set.prefix)));
        let free = named.filter(|(_, name)| self.present.names.insert((record.meta.namespace.clone(), name.clone())));
        for (index, name) in free.take(count as usize) {
            let pod = match set.index_label {
                Some(key) => factory.make_with(name, self.admission, |pod| label(pod, key, &index.to_string()))?,
                None => factory.make(name, self.admission)?,
            };
            self.done.add(pod, record, self.progress);
        }
        Ok(())
    }
}

/// Whether the template of any set that both plans have has changed. Scaling changes none.
fn differ(old: &[PodSet], new: &[PodSet]) -> bool {
    let old: AHashMap<_, _> = old.iter().map(|set| ((&set.prefix, set.indexes.start), &set.template)).collect();
    new.iter()
        .any(|set| old.get(&(&set.prefix, set.indexes.start)).is_some_and(|old| !template::same(old, &set.template)))
}

fn has_ended(record: &Record) -> Result<bool, Error> {
    let object: Value = record.read()?;
    let is_end = |condition: &Value| {
        condition["status"] == "True"
            && matches!(condition["type"].as_str(), Some("Completed" | "Succeeded" | "Failed"))
    };
    Ok(edit::items(&object["status"]["conditions"]).iter().any(is_end))
}
