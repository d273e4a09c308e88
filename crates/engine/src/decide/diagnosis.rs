//! The plain pass that confirms that a pod fits nowhere, and words why.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;

use ahash::HashMap;
use stowage_framework::host::Stage;
use stowage_framework::{NodeSet, Outcome, Verdict, Write};
use stowage_model::Resources;

use super::{CycleContext, Decider, Judge, PreemptionOutcome, Shortage};
use crate::cache::HoldBinding;
use crate::equivalence::Rules;

/// The most diagnoses that are kept.
const MOST_KEPT: usize = 1024;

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

    pub fn add_findings(&mut self, verdict: &Verdict) {
        verdict.findings().iter().for_each(|finding| self.add(&finding.reason, 1));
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
pub(crate) struct Diagnosis {
    pub message: String,
    /// How many nodes it fits.
    fitting: usize,
    /// The stages that turned a node down.
    objectors: Vec<usize>,
    /// The nodes that it fits, or might after evictions.
    pub(super) curable: NodeSet,
    /// Why it helps on none, once that has been asked.
    pub(super) futility: OnceCell<String>,
    shortage: OnceCell<(Resources, Option<Shortage>)>,
}

/// Diagnoses since the cluster last changed, so that a burst of like pods needs one.
#[derive(Default)]
pub(super) struct Diagnoses {
    version: u64,
    by_rules: HashMap<(Rules, bool, HoldBinding), Rc<Diagnosis>>,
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

    /// The diagnosis, if the plain pass too finds that so many nodes fit.
    fn confirm(&mut self, cycle: CycleContext<'_>, fitting: usize) -> Option<Rc<Diagnosis>> {
        let kept = &mut self.diagnoses;
        if kept.version != cycle.cache.version() || kept.by_rules.len() >= MOST_KEPT {
            *kept = Diagnoses { version: cycle.cache.version(), ..Diagnoses::default() };
        }
        let is_shared = cycle.nominated.is_none()
            && cycle.extender_verdicts.is_none()
            && !cycle.plan.has_uncached_filter
            && !cycle.cache.in_transaction();
        let key = is_shared.then(|| {
            let holds = cycle.cache.binding_of(cycle.pod, cycle.profile);
            (Rules::of(cycle.pod, cycle.plan, cycle.cache), cycle.skips_improvable_filters, holds)
        });
        if let Some(known) = key.as_ref().and_then(|key| kept.by_rules.get(key)).filter(|it| it.fitting == fitting) {
            return Some(Rc::clone(known));
        }
        let diagnosis = Rc::new(cycle.cache.citing(|| Diagnosis::of(cycle)));
        if diagnosis.fitting != fitting {
            if !cycle.plan.has_uncached_filter {
                self.disagree(cycle, "was wrong about which nodes fit");
            }
            return None;
        }
        kept.by_rules.extend(key.map(|key| (key, Rc::clone(&diagnosis))));
        Some(diagnosis)
    }
}

/// Asks the plugins what the pod should give back. Returns their remarks and their writes.
fn release(cycle: CycleContext<'_>, diagnosis: &Diagnosis) -> (Vec<String>, Vec<Write>) {
    let stages = cycle.profile.stages();
    let (mut remarks, mut writes) = (Vec::new(), Vec::new());
    for (place, enabled) in stages.iter().enumerate() {
        if let Stage::Release(release) = &enabled.stage {
            cycle.plan.enter_stage(Some(place));
            let objected = diagnosis.objectors.iter().any(|objector| stages[*objector].plugin == enabled.plugin);
            let relief = release.release(cycle.pod, cycle.cache.store().objects(), objected);
            remarks.push(relief.message);
            writes.extend(relief.writes);
        }
    }
    (remarks, writes)
}

impl Diagnosis {
    fn of(cycle: CycleContext<'_>) -> Self {
        let (judge, nodes) = (Judge::new(cycle), cycle.cache.nodes());
        let (mut reasons, mut verdict) = (Reasons::default(), Verdict::with_reasons());
        let (mut objectors, mut curable) = (Vec::new(), NodeSet::with_capacity(nodes.capacity()));
        let mut fitting = 0;
        for slot in nodes.live().iter() {
            if let Some(stage) = judge.judge(slot, &mut verdict) {
                reasons.add_findings(&verdict);
                if !objectors.contains(&stage) {
                    objectors.push(stage);
                }
                curable.set(slot, verdict.outcome() == Outcome::Rejected);
                continue;
            }
            match cycle.extender_verdicts.map(|verdicts| verdicts.get(&cycle.cache.node(slot).name)) {
                Some(Some(Err(reason))) => reasons.add(reason, 1),
                Some(None) => reasons.add("node(s) were not put to the extenders", 1),
                Some(Some(Ok(_))) | None => {
                    fitting += 1;
                    curable.set(slot, true);
                }
            }
        }
        let message = match fitting {
            0 => unavailable(nodes.len(), reasons),
            all if all == nodes.len() => format!("{all}/{all} nodes are available."),
            some => format!("{some}/{} nodes are available: {reasons}.", nodes.len()),
        };
        Self { message, fitting, objectors, curable, futility: OnceCell::new(), shortage: OnceCell::new() }
    }

    /// The resource that the nodes which could serve the pod are shortest of.
    pub fn shortage(&self, cycle: CycleContext<'_>) -> Option<Shortage> {
        let requests = &cycle.pod.spec().requests;
        // Pods that share a diagnosis nearly always have the same requests, but no filter need look at those.
        match self.shortage.get_or_init(|| (requests.clone(), Shortage::on(&self.curable, cycle))) {
            (known, shortage) if known == requests => shortage.clone(),
            _ => Shortage::on(&self.curable, cycle),
        }
    }
}
