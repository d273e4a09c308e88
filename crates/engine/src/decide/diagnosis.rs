//! Confirms that a pod fits nowhere, and words why.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;

use ahash::HashMap;
use stowage_framework::facet::{self, Mask};
use stowage_framework::host::Stage;
use stowage_framework::{Facets, NodeSet, Slot, Write};
use stowage_model::Resources;

use super::objections::Objections;
use super::{CycleContext, Decider, Judge, PreemptionOutcome, Shortage};
use crate::cache::{Cursor, HoldBinding, SchedulerCache};
use crate::equivalence::Rules;

/// The most diagnoses that are kept.
const MOST_KEPT: usize = 256;

/// Judging all nodes by groups costs about as much as judging this many singly.
const NODES_PER_PASS: usize = 128;

/// How many nodes give each reason. It displays as kube-scheduler lists them.
#[derive(Default)]
pub(super) struct Reasons(BTreeMap<String, usize>);

impl Reasons {
    pub fn add(&mut self, reason: &str, nodes: usize) {
        match self.0.get_mut(reason) {
            Some(count) => *count += nodes,
            None if nodes > 0 => _ = self.0.insert(reason.to_owned(), nodes),
            None => {}
        }
    }
}

impl Display for Reasons {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut counted: Vec<_> = self.0.iter().map(|(reason, nodes)| format!("{nodes} {reason}")).collect();
        counted.sort();
        f.write_str(&counted.join(", "))
    }
}

/// The sentence that says that none of `nodes` will do.
pub(crate) fn unavailable(nodes: usize, why: impl Display) -> String {
    match nodes {
        0 => "no nodes available to schedule pods".to_owned(),
        _ => format!("0/{nodes} nodes are available: {why}."),
    }
}

/// What keeps a pod from the nodes.
#[derive(Clone)]
pub(crate) struct Diagnosis {
    pub message: String,
    objections: Objections,
    /// Why preemption helps on no node, once that has been asked.
    pub(super) futility: OnceCell<String>,
    shortage: OnceCell<(Resources, Option<Shortage>)>,
}

/// The latest diagnosis for each set of rules. The next like pod needs only the nodes that have changed since.
#[derive(Default)]
pub(super) struct Diagnoses(HashMap<(Rules, bool, HoldBinding), Kept>);

struct Kept {
    diagnosis: Rc<Diagnosis>,
    version: u64,
    cursor: Cursor,
    holds_version: u64,
    accounts_version: u64,
    /// The node to which its pod was nominated, and which so looked emptier to it than to others.
    nominated: Option<Slot>,
}

impl Kept {
    fn is_current(&self, cache: &SchedulerCache, nominated: Option<Slot>) -> bool {
        self.version == cache.version()
            && self.accounts_version == cache.accounts_version()
            && self.nominated == nominated
    }

    /// The nodes that may judge this pod otherwise, unless they are too many or unknown.
    fn changed_nodes(&self, cycle: CycleContext<'_>, nominated: Option<Slot>) -> Option<Vec<Slot>> {
        let CycleContext { cache, plan, .. } = cycle;
        if self.diagnosis.curable().capacity() != cache.nodes().capacity()
            || self.holds_version != cache.holds().version()
            || plan.filter_counts().iter().any(|count| count.has_moved_since(self.version))
        {
            return None;
        }
        let is_grouped = !plan.facets.meets(facet::Objects::MASK);
        let most = if is_grouped { NODES_PER_PASS + cache.nominations().len() } else { cache.nodes().capacity() };
        let mut slots: Vec<_> = cache.log().since(self.cursor, Mask::ALL, most)?.collect();
        slots.extend(self.nominated.into_iter().chain(nominated));
        if cache.queue_of(&cycle.pod.uid).is_some() {
            // Which nominations it must respect follows its queue's use, on any node.
            slots.extend(cache.nominated_nodes());
        }
        slots.sort_unstable();
        slots.dedup();
        Some(slots)
    }
}

/// A pod's message, and the writes that would give back what an earlier attempt reserved for it.
pub(crate) struct Refused {
    pub message: String,
    pub releases: Vec<Write>,
}

impl Decider {
    /// The message of a pod that fits nowhere, or `None` if the plain path finds that it does or could.
    pub fn word_refusal(&mut self, cycle: CycleContext<'_>, outcome: &PreemptionOutcome) -> Option<Refused> {
        let diagnosis = self.diagnose(cycle)?;
        let (mut remarks, releases) = release(cycle, &diagnosis);
        let evicts = matches!(outcome, PreemptionOutcome::Found(_)) && releases.is_empty();
        if evicts || cycle.cache.nodes().is_empty() {
            remarks.clear();
        } else if releases.is_empty() {
            remarks.push(self.preemption_message(cycle, outcome, &diagnosis)?);
        }
        remarks.retain(|remark| !remark.is_empty());
        let message = format!("{} {}", diagnosis.message, remarks.join(", ")).trim_end().to_owned();
        Some(Refused { message, releases })
    }

    /// Why the pod fits nowhere; or `None` if it does fit, and the cache that said otherwise has been dropped.
    fn diagnose(&mut self, cycle: CycleContext<'_>) -> Option<Rc<Diagnosis>> {
        self.confirm(cycle, 0)
    }

    /// What keeps the pod from the nodes that it does not fit; or `None` if the cache is wrong about which those are.
    pub fn survey(&mut self, cycle: CycleContext<'_>) -> Option<Rc<Diagnosis>> {
        let fitting = self.acceptable(cycle).ok()?.len();
        self.confirm(cycle, fitting)
    }

    /// The diagnosis, if it too finds that so many nodes fit.
    fn confirm(&mut self, cycle: CycleContext<'_>, fitting: usize) -> Option<Rc<Diagnosis>> {
        let judge = Judge::new(cycle);
        let is_shared =
            cycle.extender_verdicts.is_none() && !cycle.plan.has_uncached_filter && !cycle.cache.in_transaction();
        let diagnosis = cycle.cache.citing(|| match (self.cached, is_shared) {
            (false, _) => Rc::new(Diagnosis::new(Objections::node_by_node(&judge), cycle)),
            (true, false) => Rc::new(Diagnosis::new(Objections::filter_by_filter(&judge), cycle)),
            (true, true) => self.diagnoses.caught_up(&judge),
        });
        if diagnosis.objections.fitting.len() != fitting {
            if !cycle.plan.has_uncached_filter {
                self.disagree(cycle, "was wrong about which nodes fit");
            }
            return None;
        }
        Some(diagnosis)
    }
}

impl Diagnoses {
    fn caught_up(&mut self, judge: &Judge<'_>) -> Rc<Diagnosis> {
        let cycle @ CycleContext { cache, pod, plan, .. } = judge.cycle;
        let key = (Rules::of(pod, plan, cache), cycle.skips_improvable_filters, *judge.holds());
        let nominated = cache.nominated_slot(&pod.uid);
        // Taken out, so that a plugin's panic leaves nothing half changed.
        let diagnosis = match self.0.remove(&key) {
            Some(kept) if kept.is_current(cache, nominated) => kept.diagnosis,
            kept => {
                let caught_up = kept.and_then(|kept| {
                    let changed = kept.changed_nodes(cycle, nominated)?;
                    let mut objections = Rc::unwrap_or_clone(kept.diagnosis).objections;
                    objections.judge_again(&changed, judge);
                    Some(objections)
                });
                Rc::new(Diagnosis::new(caught_up.unwrap_or_else(|| Objections::filter_by_filter(judge)), cycle))
            }
        };
        if self.0.len() >= MOST_KEPT {
            self.0.clear();
        }
        let kept = Kept {
            diagnosis: Rc::clone(&diagnosis),
            version: cache.version(),
            cursor: cache.log().end(),
            holds_version: cache.holds().version(),
            accounts_version: cache.accounts_version(),
            nominated,
        };
        self.0.insert(key, kept);
        diagnosis
    }
}

/// Asks the plugins what the pod should give back. Returns their remarks and their writes.
fn release(cycle: CycleContext<'_>, diagnosis: &Diagnosis) -> (Vec<String>, Vec<Write>) {
    let stages = cycle.profile.stages();
    let (mut remarks, mut writes) = (Vec::new(), Vec::new());
    for (place, enabled) in stages.iter().enumerate() {
        if let Stage::Release(release) = &enabled.stage {
            cycle.plan.enter_stage(Some(place));
            let objected = diagnosis.objections.stages().any(|objector| stages[objector].plugin == enabled.plugin);
            let relief = release.release(cycle.pod, cycle.cache.store().objects(), objected);
            remarks.push(relief.message);
            writes.extend(relief.writes);
        }
    }
    (remarks, writes)
}

impl Diagnosis {
    fn new(objections: Objections, cycle: CycleContext<'_>) -> Self {
        let (mut reasons, nodes) = (Reasons::default(), cycle.cache.nodes().len());
        objections.reasons().for_each(|(reason, nodes)| reasons.add(reason, nodes));
        let message = match objections.fitting.len() {
            0 => unavailable(nodes, reasons),
            all if all == nodes => format!("{all}/{all} nodes are available."),
            some => format!("{some}/{nodes} nodes are available: {reasons}."),
        };
        Self { message, objections, futility: OnceCell::new(), shortage: OnceCell::new() }
    }

    /// The nodes that the pod fits, or might after evictions.
    pub(super) fn curable(&self) -> &NodeSet {
        &self.objections.curable
    }

    /// The resource that the nodes which could serve the pod are shortest of.
    pub fn shortage(&self, cycle: CycleContext<'_>) -> Option<Shortage> {
        let requests = &cycle.pod.spec().requests;
        // Pods that share a diagnosis nearly always have the same requests, but no filter need look at those.
        match self.shortage.get_or_init(|| (requests.clone(), Shortage::on(self.curable(), cycle))) {
            (known, shortage) if known == requests => shortage.clone(),
            _ => Shortage::on(self.curable(), cycle),
        }
    }
}
