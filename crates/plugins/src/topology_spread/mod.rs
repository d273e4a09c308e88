//! PodTopologySpread: keeps the numbers of like pods even across zones, nodes or any other domains.

mod defaults;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use defaults::{Args, Defaults};
use smallvec::SmallVec;
use stowage_framework::{
    Context, Count, CountFilter, CountScore, Domains, Groups, MAX_SCORE, Plugin, PodQuery, Prepared, Refusal, Scope,
    Totals, Verdict,
};
use stowage_model::{Name, Selector, Shared, SpreadConstraint};

const HOSTNAME: &str = "kubernetes.io/hostname";

pub fn plugin(args: Args) -> Result<Plugin, String> {
    let spread = Spread(Arc::new(Defaults::new(args)?));
    Ok(spread.0.watched_by(Plugin::new().ignores_annotations()).count_filter(spread.clone()).count_score(spread))
}

#[derive(Clone)]
struct Spread(Arc<Defaults>);

impl Spread {
    /// The pod's hard or soft constraints. The defaults apply only if it has none of either kind.
    fn constraints<'a>(&self, cx: &Context<'a>, hard: bool) -> Result<Cow<'a, [SpreadConstraint]>, Refusal> {
        let own = &*cx.spec().spread;
        Ok(match own.iter().filter(|it| it.hard == hard).count() {
            _ if own.is_empty() => self.0.constraints(cx, hard)?.into(),
            count if count == own.len() => own.into(),
            _ => own.iter().filter(|it| it.hard == hard).cloned().collect(),
        })
    }
}

fn counted_pods(cx: &Context<'_>, constraint: &SpreadConstraint) -> PodQuery {
    static NOTHING: LazyLock<Shared<Selector>> = LazyLock::new(|| Selector::nothing().into());
    let selector = if constraint.selector.is_empty() { &NOTHING } else { &constraint.selector }.clone();
    PodQuery::Matching { namespaces: Some([cx.pod().namespace.clone()].into()), selector, terminating: false }
}

/// Counts the pods by domain, on the nodes that pass the policies and have the keys of all of `peers`.
fn count(cx: &Context<'_>, constraint: &SpreadConstraint, peers: &[SpreadConstraint]) -> Count {
    let spec = cx.spec();
    let keys = peers.iter().map(|peer| &peer.topology_key).filter(|key| **key != constraint.topology_key);
    let scope = Scope {
        keys: keys.cloned().collect(),
        affinity: spec.node_affinity.as_ref().filter(|_| constraint.honors_affinity).cloned(),
        tolerations: constraint.honors_taints.then(|| spec.tolerations.clone()),
    };
    Count { pods: counted_pods(cx, constraint), domains: Domains::ByLabel(constraint.topology_key.clone()), scope }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Limit {
    key: Name,
    max_skew: i32,
    min_domains: i32,
    counts_itself: bool,
}

impl CountFilter for Spread {
    type Input = SmallVec<[Limit; 2]>;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<(Self::Input, Vec<Count>)> {
        let all = self.constraints(cx, true)?;
        let limit = |it: &SpreadConstraint| Limit {
            key: it.topology_key.clone(),
            max_skew: it.max_skew,
            min_domains: it.min_domains,
            counts_itself: it.selector.matches(&cx.pod().labels),
        };
        Ok((!all.is_empty()).then(|| all.iter().map(|it| (limit(it), count(cx, it, &all))).unzip()))
    }

    fn check(&self, limits: &Self::Input, index: usize, here: Option<u32>, totals: &[Totals], verdict: &mut Verdict) {
        const REASON: &str = "node(s) didn't match pod topology spread constraints";
        let (Limit { key, max_skew, min_domains, counts_itself }, totals) = (&limits[index], totals[index]);
        let Some(here) = here else {
            verdict
                .rule_out(format_args!("{REASON} (missing required label)"))
                .detail(format_args!("has no label {key}"));
            return;
        };
        let least = if i64::from(totals.domains) < i64::from(*min_domains) { 0 } else { totals.least };
        let skew = i64::from(here) + i64::from(*counts_itself) - i64::from(least);
        if skew > i64::from(*max_skew) {
            verdict.reject(REASON).detail(format_args!("the skew over {key} would be {skew}, {max_skew} is allowed"));
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Wishes {
    max_skews: SmallVec<[i32; 4]>,
    /// A node that lacks a key only goes without that term, where otherwise it would score 0.
    lenient: bool,
}

impl CountScore for Spread {
    type Input = Wishes;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<(Wishes, Vec<Count>)> {
        let all = self.constraints(cx, false)?;
        if all.is_empty() {
            return Ok(None);
        }
        let lenient = self.0.are_the_systems && cx.spec().spread.is_empty();
        let counts = all.iter().map(|it| match &it.topology_key {
            key if key == HOSTNAME => {
                Count { pods: counted_pods(cx, it), domains: Domains::PerNode(key.clone()), scope: Scope::default() }
            }
            _ => count(cx, it, if lenient { &[] } else { &all }),
        });
        Ok(Some((Wishes { max_skews: all.iter().map(|it| it.max_skew).collect(), lenient }, counts.collect())))
    }

    fn score(&self, wishes: &Wishes, groups: &Groups<'_>, scores: &mut [i64]) {
        const IGNORED: i64 = -1;
        // A pod weighs more where there are many domains, since each then holds fewer.
        let domains = |index| if wishes.lenient { groups.domains(index) } else { groups.complete_domains(index) };
        let weights: SmallVec<[f64; 4]> =
            (0..wishes.max_skews.len()).map(|it| ((domains(it) + 2) as f64).ln()).collect();
        let (mut least, mut most) = (i64::MAX, 0);
        for (counts, score) in groups.iter().zip(&mut *scores) {
            if !wishes.lenient && counts.contains(&None) {
                *score = IGNORED;
                continue;
            }
            let terms = counts.iter().zip(&weights).zip(&wishes.max_skews);
            let terms =
                terms.filter_map(|((pods, weight), skew)| Some(f64::from((*pods)?) * weight + f64::from(skew - 1)));
            *score = terms.sum::<f64>().round() as i64;
            (least, most) = (least.min(*score), most.max(*score));
        }
        for score in scores {
            *score = match (*score, most) {
                (IGNORED, _) => 0,
                (_, 0) => MAX_SCORE.into(),
                (crowding, _) => i64::from(MAX_SCORE) * (most + least - crowding) / most,
            };
        }
    }
}
