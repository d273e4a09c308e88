//! InterPodAffinity: a pod's rules about the pods near it, and their rules about it.

use serde::Deserialize;
use smallvec::SmallVec;
use stowage_framework::{
    Context, Count, CountFilter, CountScore, Domains, Groups, MAX_SCORE, Objects, Outsider, Plugin, PodQuery, Prepared,
    Refusal, Scope, Totals, Verdict,
};
use stowage_model::workloads::Namespace;
use stowage_model::{AffinityRole, AffinityTerm, Labels, Name, PodAffinityRule, Shared};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Args {
    hard_pod_affinity_weight: Option<i32>,
    ignore_preferred_terms_of_existing_pods: bool,
}

pub fn plugin(args: Args) -> Result<Plugin, String> {
    let hard_weight = args.hard_pod_affinity_weight.unwrap_or(1);
    if !(0..=100).contains(&hard_weight) {
        return Err(format!("hardPodAffinityWeight: {hard_weight} is not between 0 and 100"));
    }
    let score = Preferred { hard_weight, needs_own_wish: args.ignore_preferred_terms_of_existing_pods };
    Ok(Plugin::new().ignores_annotations().watches::<Namespace>().count_filter(Required).count_score(score))
}

/// The namespaces that `term` covers, sorted; or none, for all.
fn namespaces(term: &AffinityTerm, objects: Objects<'_>) -> Result<Option<Box<[Name]>>, Refusal> {
    let Some(selector) = &term.namespace_selector else { return Ok(Some(term.namespaces.clone())) };
    if selector.is_empty() {
        return Ok(None);
    }
    objects.need::<Namespace>()?;
    let candidates = match selector.anchors().next() {
        Some((key, values)) => {
            values.iter().flat_map(|value| objects.tagged(Namespace::BY_LABEL, key, value)).collect()
        }
        None => objects.all::<Namespace>(),
    };
    let selected = candidates.into_iter().filter(|it| selector.matches(&it.labels)).map(|it| &it.meta.name);
    let mut names: Vec<Name> = selected.chain(&term.namespaces).cloned().collect();
    names.sort_unstable();
    names.dedup();
    Ok(Some(names.into()))
}

/// The pods that every one of `terms` selects.
fn selected_by(terms: &[&AffinityTerm], objects: Objects<'_>) -> Result<PodQuery, Refusal> {
    let mut common: Option<Box<[Name]>> = None;
    for term in terms {
        common = match (common, namespaces(term, objects)?) {
            (Some(old), Some(new)) => Some(old.into_iter().filter(|name| new.binary_search(name).is_ok()).collect()),
            (old, new) => old.or(new),
        };
    }
    let selector = Shared::new(terms.iter().flat_map(|term| term.selector.requirements()).cloned().collect());
    Ok(PodQuery::Matching { namespaces: common, selector, terminating: true })
}

fn near(pods: PodQuery, topology_key: &Name) -> Count {
    Count { pods, domains: Domains::ByLabel(topology_key.clone()), scope: Scope::default() }
}

/// Whether a placed pod's rule, which selects this pod's labels, covers its namespace too.
fn covers(rule: &PodAffinityRule, cx: &Context<'_>) -> bool {
    static NO_LABELS: std::sync::LazyLock<Labels> = std::sync::LazyLock::new(Labels::default);
    let pod = cx.pod();
    let its_labels = || cx.objects().get::<Namespace>("", &pod.namespace).map_or(&*NO_LABELS, |it| &it.labels);
    rule.term.covers(&pod.namespace, its_labels)
}

struct Required;

/// The counts come in three runs: the pod's affinity, its anti-affinity, and placed pods' anti-affinity.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Rules {
    keys: SmallVec<[Name; 2]>,
    affinity_end: usize,
    anti_affinity_end: usize,
    /// The pod matches its own affinity terms, and so may be the first of its kind.
    may_lead: bool,
}

impl CountFilter for Required {
    type Input = Rules;

    /// That covers anti-affinity alone, since unmet affinity rules a node out.
    const GUARDS_ROOM: bool = true;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<(Rules, Vec<Count>)> {
        let own = |role| cx.spec().pod_affinity.iter().filter(move |rule| rule.role == role).map(|rule| &rule.term);
        let (mut counts, mut keys, mut may_lead) = (Vec::new(), SmallVec::new(), false);
        let mut declare = |pods, key: &Name| {
            counts.push(near(pods, key));
            keys.push(key.clone());
        };

        let wanted: SmallVec<[_; 2]> = own(AffinityRole::Requires).collect();
        if !wanted.is_empty() {
            let companions = selected_by(&wanted, cx.objects())?;
            may_lead = companions.weight(cx.pod(), false) > 0;
            wanted.iter().for_each(|term| declare(companions.clone(), &term.topology_key));
        }
        let mut anti_affinity_end = wanted.len();
        for term in own(AffinityRole::Forbids) {
            declare(selected_by(&[term], cx.objects())?, &term.topology_key);
            anti_affinity_end += 1;
        }
        let mut outsiders = SmallVec::<[Outsider; 2]>::new();
        for rule in cx.placed_rules_with(|role| role == AffinityRole::Forbids) {
            if rule.term.namespace_selector.as_ref().is_some_and(|selector| !selector.is_empty()) {
                cx.objects().need::<Namespace>()?;
            }
            if !covers(rule, cx) {
                continue;
            }
            let key = &rule.term.topology_key;
            if Outsider::is_exclusive(rule) {
                let at = outsiders.iter().position(|known| known.topology_key() == key).unwrap_or_else(|| {
                    outsiders.push(Outsider::new(cx.pod(), key));
                    outsiders.len() - 1
                });
                outsiders[at].show(rule, cx.pod());
            } else {
                declare(PodQuery::Carrying(rule.clone()), key);
            }
        }
        for outsider in outsiders {
            let key = outsider.topology_key().clone();
            declare(PodQuery::Excluding(outsider.into()), &key);
        }
        Ok((!counts.is_empty())
            .then(|| (Rules { keys, affinity_end: wanted.len(), anti_affinity_end, may_lead }, counts)))
    }

    fn check(&self, rules: &Rules, index: usize, here: Option<u32>, totals: &[Totals], verdict: &mut Verdict) {
        const UNMET: &str = "node(s) didn't match pod affinity rules";
        let key = &rules.keys[index];
        let leads = || rules.may_lead && totals[..rules.affinity_end].iter().all(|total| total.pods == 0);
        match (here, index < rules.affinity_end) {
            (None, true) => verdict.rule_out(UNMET).detail(format_args!("has no label {key}")),
            (Some(0), true) if !leads() => {
                verdict.rule_out(UNMET).detail(format_args!("no wanted pod shares its {key}"))
            }
            (Some(pods @ 1..), false) if index < rules.anti_affinity_end => verdict
                .reject("node(s) didn't match pod anti-affinity rules")
                .detail(format_args!("shares its {key} with {pods} unwanted pod(s)")),
            (Some(pods @ 1..), false) => verdict
                .reject("node(s) didn't satisfy existing pods anti-affinity rules")
                .detail(format_args!("shares its {key} with {pods} pod(s) that shun this one")),
            _ => {}
        }
    }

    fn placements_may_help(&self, rules: &Rules) -> bool {
        rules.affinity_end > 0
    }
}

struct Preferred {
    /// What a placed pod's required affinity to this pod is worth.
    hard_weight: i32,
    needs_own_wish: bool,
}

impl CountScore for Preferred {
    /// What a pod of each count is worth.
    type Input = SmallVec<[i32; 4]>;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<(Self::Input, Vec<Count>)> {
        let (mut weights, mut counts) = (SmallVec::new(), Vec::new());
        for rule in &cx.spec().pod_affinity {
            if let AffinityRole::Prefers(weight) = rule.role {
                weights.push(weight);
                counts.push(near(selected_by(&[&rule.term], cx.objects())?, &rule.term.topology_key));
            }
        }
        if self.needs_own_wish && counts.is_empty() {
            return Ok(None);
        }
        for rule in cx.placed_rules_with(|role| role != AffinityRole::Forbids) {
            let weight = match rule.role {
                AffinityRole::Prefers(weight) => weight,
                AffinityRole::Requires => self.hard_weight,
                AffinityRole::Forbids => 0,
            };
            if weight != 0 && covers(rule, cx) {
                weights.push(weight);
                counts.push(near(PodQuery::Carrying(rule.clone()), &rule.term.topology_key));
            }
        }
        Ok((!counts.is_empty()).then_some((weights, counts)))
    }

    fn score(&self, weights: &Self::Input, groups: &Groups<'_>, scores: &mut [i64]) {
        let (mut least, mut most) = (i64::MAX, i64::MIN);
        for (counts, score) in groups.iter().zip(&mut *scores) {
            *score = counts.iter().zip(weights).map(|(pods, it)| i64::from(pods.unwrap_or(0)) * i64::from(*it)).sum();
            (least, most) = (least.min(*score), most.max(*score));
        }
        for score in scores {
            let share = if most > least { (*score - least) as f64 / (most - least) as f64 } else { 0.0 };
            *score = (f64::from(MAX_SCORE) * share) as i64;
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::{Value, json};
    use stowage_model::{Decoder, Pod};

    use super::*;
    use crate::world::{With, World, node, pod};

    const NODES: usize = 100;
    const HOST: &str = "kubernetes.io/hostname";

    /// A pod of some tenant, whose rules often keep other tenants away.
    fn tenant(name: &str, rng: &mut Rng) -> Value {
        let labels = json!({"tenant": rng.u8(..40).to_string(), "tier": rng.u8(..2).to_string(), "name": name});
        let term = |rng: &mut Rng| {
            let key = rng.choice(["tenant", "tenant", "tier", "absent"]).unwrap();
            let others = json!({"key": key, "operator": "NotIn", "values": [labels[key].as_str().unwrap_or("x")]});
            let tier = json!({"key": "tier", "operator": "In", "values": ["0"]});
            json!({
                "topologyKey": rng.choice([HOST, HOST, "rack"]),
                "namespaceSelector": rng.bool().then(|| json!({})),
                "labelSelector": {"matchExpressions": rng.choice([json!([others]), json!([others, tier]), json!([tier])])},
            })
        };
        let terms: Vec<_> = (0..rng.usize(..3)).map(|_| term(rng)).collect();
        pod(name, 0)
            .with("spec affinity podAntiAffinity requiredDuringSchedulingIgnoredDuringExecution", terms)
            .with("metadata namespace", rng.choice(["default", "other"]))
            .with("metadata labels", labels)
    }

    fn shuns(pod: &Pod, other: &Pod, shares: impl Fn(&str) -> bool) -> bool {
        let no_labels = Labels::default();
        let mut terms = pod.spec().pod_affinity.iter().map(|rule| &rule.term);
        terms.any(|it| shares(&it.topology_key) && it.selects(&other.template.labels, other.namespace(), || &no_labels))
    }

    #[test]
    fn exclusive_rules_that_are_counted_together_close_the_nodes_that_each_would() {
        let (mut open, mut closed) = (0, 0);
        for seed in 0..4 {
            let rng = &mut Rng::with_seed(seed);
            let nodes = (0..NODES).map(|n| node(&format!("n{n}")).with("metadata labels rack", (n / 2).to_string()));
            let mut world =
                World::with_profile(crate::default_profile("stowage", &crate::registry(), &json!({})).unwrap(), nodes);
            let mut placed = Vec::new();
            for number in 0..120 {
                let json = tenant(&format!("p{number}"), rng);
                let incoming = Decoder::default().pod(&json.to_string()).unwrap();
                for judged in world.explain(json.clone()).nodes {
                    let here: usize = judged.name[1..].parse().unwrap();
                    let clashes = placed.iter().any(|(pod, there): &(Pod, usize)| {
                        let shares = |key: &str| if key == HOST { here == *there } else { here / 2 == there / 2 };
                        shuns(pod, &incoming, shares) || shuns(&incoming, pod, shares)
                    });
                    assert_eq!(!judged.rejections.is_empty(), clashes, "seed {seed}, p{number} on n{here}");
                    *if clashes { &mut closed } else { &mut open } += 1;
                }
                let there = rng.usize(..NODES);
                world.put(json.with("spec nodeName", format!("n{there}")));
                placed.push((incoming, there));
            }
        }
        assert!(open > 5_000 && closed > 5_000, "{open} open, {closed} closed");
    }
}
