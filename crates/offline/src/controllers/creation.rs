//! Makes the pods that workloads lack, with the names, labels and owners that their controllers would give them.

use ahash::AHashSet;
use serde_json::{Value, json};
use stowage_model::{Name, Owner, Pod};

use super::factory::{PodFactory, label};
use super::outcome::{Missing, Reconciled, Shortfall};
use super::template;
use super::workload::Workload;
use crate::admission::Admission;
use crate::records::{Record, Records};
use crate::{Error, Progress, edit, kinds};

pub struct PodCreator<'a> {
    records: &'a Records,
    admission: &'a mut Admission,
    progress: &'a Progress,
    /// The namespace and name of each pod whose name ends in a number, as the names of new pods do.
    taken: AHashSet<(Name, Name)>,
    done: &'a mut Reconciled,
}

impl<'a> PodCreator<'a> {
    pub fn new(
        records: &'a Records,
        admission: &'a mut Admission,
        progress: &'a Progress,
        staying: &[&Pod],
        done: &'a mut Reconciled,
    ) -> Self {
        let is_numbered = |pod: &&&Pod| pod.name.rsplit('-').next().is_some_and(|last| last.parse::<u64>().is_ok());
        let taken = staying.iter().filter(is_numbered).map(|pod| (pod.namespace().clone(), pod.name.clone())).collect();
        Self { records, admission, progress, taken, done }
    }

    pub fn create_all(mut self, shortfalls: Vec<Shortfall<'_>>) -> Result<(), Error> {
        shortfalls.into_iter().try_for_each(|Shortfall { workload, kept, missing }| match missing {
            Missing::Replicas(count) => self.replicas(&workload, &kept, count),
            Missing::Ordinals(count) => self.ordinals(&workload, &kept, count),
            Missing::OnNodes(mut daemon, nodes) => {
                for node in nodes {
                    let pod = daemon.make(&node, self.admission)?;
                    self.done.add(pod, workload.record, self.progress);
                }
                self.done.daemons.push(*daemon);
                Ok(())
            }
        })
    }

    fn replicas(&mut self, workload: &Workload<'_>, kept: &[&Pod], count: u64) -> Result<(), Error> {
        let (mut factory, mut numbers, is_indexed) = (self.factory(workload, kept)?, 0.., workload.reads_own_index());
        for index in (kept.len() as u64..).take(count as usize) {
            let name = self.free_name(workload.record, &mut numbers).unwrap_or_default();
            let pod = if is_indexed {
                let key = "batch.kubernetes.io/job-completion-index";
                factory.make_with(name, self.admission, |pod| label(pod, key, &index.to_string()))?
            } else {
                factory.make(name, self.admission)?
            };
            self.done.add(pod, workload.record, self.progress);
        }
        Ok(())
    }

    fn ordinals(&mut self, set: &Workload<'_>, kept: &[&Pod], count: u64) -> Result<(), Error> {
        let first = set.first_ordinal();
        let (mut ordinals, mut factory) = (first..first.saturating_add(count), None);
        while let Some(name) = self.free_name(set.record, &mut ordinals) {
            let factory = match &mut factory {
                Some(factory) => factory,
                None => factory.insert(self.factory(set, kept)?),
            };
            let volumes = self.claim_volumes(set, &name)?;
            let pod = factory.make_with(name.clone(), self.admission, |pod| {
                label(pod, "statefulset.kubernetes.io/pod-name", &name);
                label(pod, "apps.kubernetes.io/pod-index", &(ordinals.start - 1).to_string());
                let is_claimed = |volume: &Value| volumes.iter().any(|claimed| claimed["name"] == volume["name"]);
                let others = edit::items(&pod["spec"]["volumes"]).iter().filter(|volume| !is_claimed(volume));
                *edit::at(pod, &["spec", "volumes"]) = volumes.iter().chain(others).cloned().collect();
            })?;
            self.done.add(pod, set.record, self.progress);
        }
        Ok(())
    }

    /// Takes the first free `NAME-NUMBER`.
    fn free_name(&mut self, Record { meta, .. }: &Record, numbers: &mut impl Iterator<Item = u64>) -> Option<Name> {
        let mut names = numbers.map(|number| smol_str::format_smolstr!("{}-{number}", meta.name));
        names.find(|name| self.taken.insert((meta.namespace.clone(), name.clone())))
    }

    fn factory(&mut self, workload: &Workload<'_>, kept: &[&Pod]) -> Result<PodFactory, Error> {
        let (meta, mut owner) = (&workload.record.meta, workload.owner());
        let labels = match workload.record.api.kind {
            "Deployment" | "Rollout" => {
                let hash;
                (owner, hash) = self.replica_set(workload, kept)?;
                vec![(workload.revision_label(), hash)]
            }
            "StatefulSet" => vec![workload.revision(kept)],
            kind @ ("Job" | "CronJob") => {
                if kind == "CronJob" {
                    owner = Owner { kind: "Job".into(), name: format!("{}-next", meta.name).into(), ..owner };
                    self.done.parents.insert(&meta.namespace, &owner, workload.record);
                }
                let names = ["job-name", "batch.kubernetes.io/job-name"].map(|key| (key, owner.name.clone()));
                let uids = ["controller-uid", "batch.kubernetes.io/controller-uid"]
                    .map(|key| (key, owner.uid.as_str().into()));
                [names, uids].concat()
            }
            _ => Vec::new(),
        };
        PodFactory::new(workload, owner, &labels, self.admission)
    }

    /// The ReplicaSet of a Deployment's template, and its hash. Default spreading needs it, so it is made if absent.
    fn replica_set(&mut self, deployment: &Workload<'_>, kept: &[&Pod]) -> Result<(Owner, Name), Error> {
        let Record { meta, place, .. } = deployment.record;
        let template = deployment.template()?;
        let hash_label = deployment.revision_label();
        for name in self.done.parents.children(deployment.record) {
            let Some(set) = self.records.get(&kinds::REPLICA_SETS, &meta.namespace, name) else { continue };
            let set = Workload::read(set)?;
            let own = set.template()?;
            if let Some(hash) =
                own["metadata"]["labels"][hash_label].as_str().filter(|_| template::same(&own, &template))
            {
                return Ok((set.owner(), hash.into()));
            }
        }
        let (_, hash) = deployment.revision(kept);
        let name: Name = format!("{}-{hash}", meta.name).into();
        let mut selector = deployment.selector_json()?;
        *edit::at(&mut selector, &["matchLabels", hash_label]) = hash.as_str().into();
        self.admission.make(
            &kinds::REPLICA_SETS,
            &meta.namespace,
            &name,
            &json!({"spec": {"selector": selector}}),
            place,
        );
        let uid = kept.last().and_then(|pod| pod.template.owner.as_ref()).map_or(&meta.uid, |owner| &owner.uid).clone();
        Ok((Owner { api_version: "apps/v1".into(), kind: "ReplicaSet".into(), name, uid }, hash))
    }

    /// The volumes of a StatefulSet's `pod` that come from its claim templates. Claims that are absent are made.
    fn claim_volumes(&mut self, set: &Workload<'_>, pod: &str) -> Result<Vec<Value>, Error> {
        let Record { meta, place, .. } = set.record;
        let volume = |(number, template): (usize, &Value)| {
            let volume = edit::text(&template["metadata"]["name"]).ok_or_else(|| {
                set.record.blame(format_args!("spec.volumeClaimTemplates[{number}].metadata.name: it needs a name"))
            })?;
            let claim = format!("{volume}-{pod}");
            if self.records.get(&kinds::CLAIMS, &meta.namespace, &claim).is_none() {
                let new = json!({"metadata": template["metadata"], "spec": template["spec"]});
                self.admission.make(&kinds::CLAIMS, &meta.namespace, &claim, &new, place);
            }
            Ok(json!({"name": volume, "persistentVolumeClaim": {"claimName": claim}}))
        };
        set.claim_templates().iter().enumerate().map(volume).collect()
    }
}
