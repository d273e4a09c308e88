//! TaintToleration: hard taints rule a node out, and soft ones lower its score.

use stowage_framework::{
    Context, Filter, KeyRange, LikeNodes, MAX_SCORE, NodeSet, Plugin, Prepared, Score, Table, Verdict, facet,
};
use stowage_model::{Effect, Shared, Taint, Toleration, repels};

use crate::{NoArgs, share_of_best};

pub fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations().filter(Taints).score(Taints))
}

struct Taints;

type Tolerations = Shared<Vec<Toleration>>;

impl Filter for Taints {
    type Input = Tolerations;
    type Reads = facet::Taints;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Tolerations> {
        Ok(Some(cx.spec().tolerations.clone()))
    }

    fn check(&self, tolerations: &Tolerations, taints: &[Taint], verdict: &mut Verdict) {
        let repelling = taints.iter().find(|taint| repels(std::slice::from_ref(taint), tolerations));
        if let Some(Taint { key, value, effect }) = repelling {
            let equals = if value.is_empty() { "" } else { "=" };
            verdict
                .rule_out("node(s) had untolerated taint(s)")
                .detail(format_args!("{key}{equals}{value}:{effect:?}"));
        }
    }

    fn check_all(&self, tolerations: &Tolerations, lists: Table<'_, Self::Reads>, fitting: &mut NodeSet) -> bool {
        lists
            .iter()
            .filter(|(taints, _)| repels(taints, tolerations))
            .for_each(|(_, nodes)| nodes.remove_from(fitting));
        true
    }

    fn group_nodes(&self, tolerations: &Tolerations, nodes: Table<'_, Self::Reads>, like: &mut LikeNodes<'_>) -> bool {
        like.split(|fitting| _ = self.check_all(tolerations, nodes, fitting))
    }
}

impl Score for Taints {
    type Input = Tolerations;
    type Reads = facet::Taints;

    const NORMALIZE: Option<fn(i32, KeyRange) -> i32> = Some(|count, range| MAX_SCORE - share_of_best(count, range));

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Tolerations> {
        Filter::prepare(self, cx)
    }

    fn score(&self, tolerations: &Tolerations, taints: &[Taint]) -> i32 {
        taints.iter().filter(|it| it.effect == Effect::PreferNoSchedule && !it.is_tolerated(tolerations)).count() as i32
    }

    fn score_all(&self, tolerations: &Tolerations, lists: Table<'_, Self::Reads>, keys: &mut [i32]) -> bool {
        keys.fill(0);
        for (taints, nodes) in lists.iter() {
            if let count @ 1.. = self.score(tolerations, taints) {
                nodes.iter().for_each(|slot| keys[slot] = count);
            }
        }
        true
    }
}
