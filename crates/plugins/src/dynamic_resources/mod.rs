//! DynamicResources: finds devices for a pod's ResourceClaims, and records them in the claims before it is bound.
//!
//! A device is in use while any claim lists it, be that the watched claim or a reservation's overlay. Nothing else is
//! remembered about allocations, so a restart cannot forget one.

mod counting;
mod demand;
mod extended;
mod first_fit;
mod inventory;
mod like_nodes;
mod lookahead;
mod referee;
mod reserve;
mod search;
mod selector;
mod shares;
#[cfg(test)]
mod tests;
mod vacancies;
mod wanted;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use stowage_framework::{
    Admit, Context, Digested, Filter, KeyRange, LikeNodes, Plugin, Prepared, Refusal, Score, Table, Verdict, View,
};
use stowage_model::decode::GoDuration;
use stowage_model::devices::{DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice};

pub(crate) use counting::DeviceCounter;
pub(crate) use demand::Site;
use demand::{Claims, Demand, Reads, site};
pub(crate) use extended::{left_to_devices, served};
use search::Failure;
pub(crate) use shares::{Take, visit_devices};
use vacancies::Vacancies;
pub(crate) use wanted::{Catalog, Wanted};

pub(crate) const NAME: &str = "DynamicResources";
const DEFAULT_BINDING_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Args {
    /// The search is bounded by steps instead, so that a verdict does not depend on the machine's load.
    #[serde(rename = "filterTimeout")]
    _filter_timeout: Option<GoDuration>,
    binding_timeout: Option<GoDuration>,
}

pub(crate) fn plugin(args: Args) -> Result<Plugin, String> {
    let binding_timeout = args.binding_timeout.map_or(DEFAULT_BINDING_TIMEOUT, |timeout| timeout.0);
    if binding_timeout < Duration::from_secs(1) {
        return Err("bindingTimeout must be at least 1s".into());
    }
    let stages = DynamicResources { catalog: Arc::default(), binding_timeout };
    Ok(Plugin::new()
        .watches::<ResourceClaim>()
        .watches::<ResourceSlice>()
        .watches::<DeviceClass>()
        .watches::<DeviceTaintRule>()
        .ignores_annotations()
        .admit(stages.clone())
        .filter(stages.clone())
        .release(stages.clone())
        .score(stages.clone())
        .reserve(stages))
}

#[derive(Clone)]
struct DynamicResources {
    catalog: Arc<Catalog>,
    binding_timeout: Duration,
}

fn claims<'a>(cx: &Context<'a>) -> Result<Claims<'a>, Refusal> {
    demand::claims(cx.pod(), || cx.uid(), cx.objects())
}

impl Admit for DynamicResources {
    fn admit(&self, cx: &Context<'_>) -> Result<(), Refusal> {
        claims(cx).map(drop)
    }
}

impl Filter for DynamicResources {
    type Input = Demand;
    type Reads = (Reads, Digested<'static, Vacancies>);

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Demand> {
        Demand::new(&self.catalog, cx.pod(), || cx.uid(), &claims(cx)?, cx.objects())
    }

    /// Devices are freed by their claims, so as in kube-scheduler no objection leaves a plain pod hope for preemption.
    fn check(&self, demand: &Demand, (node, vacancies): View<'_, Self::Reads>, verdict: &mut Verdict) {
        const UNAVAILABLE: &str = "resourceclaim not available on the node";
        let site = site(node);
        if demand.has_leftover {
            let verdict = verdict.rule_out("cannot schedule extended resource claim");
            return verdict.detail("an earlier attempt left a claim behind, which is being deleted");
        }
        if let Some(condition) = &demand.failed_condition {
            return verdict.rule_out(UNAVAILABLE).detail(format_args!("an allocated device reports {condition}"));
        }
        if !demand.bounds.iter().all(|nodes| nodes.matches(site.name, site.labels)) {
            return verdict.rule_out(UNAVAILABLE).detail("a claim's devices were allocated elsewhere");
        }
        let contested = demand.beside_nominees(&self.catalog, site);
        let demand = contested.as_ref().unwrap_or(demand);
        match vacancies::settle(demand, &vacancies).unwrap_or_else(|| demand.allocate(site, |_| ())) {
            Ok(()) => {}
            Err(Failure::Error(error)) => _ = verdict.fail(error),
            Err(failure) => verdict.rule_out(failure.reason()).unless_objects_are_freed().detail(failure),
        }
    }

    fn group_nodes(
        &self,
        demand: &Demand,
        ((names, labels, ..), ()): Table<'_, Self::Reads>,
        like: &mut LikeNodes<'_>,
    ) -> bool {
        like_nodes::group(demand, names, labels, like)
    }
}

impl Score for DynamicResources {
    type Input = Demand;
    type Reads = Reads;

    const NORMALIZE: Option<fn(i32, KeyRange) -> i32> = Some(crate::share_of_best);

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Demand> {
        let has_choices =
            |claim: &&ResourceClaim| claim.allocation.is_none() && claim.spec.requests.iter().any(|it| it.ranked);
        if claims(cx)?.iter().any(has_choices) { Filter::prepare(self, cx) } else { Ok(None) }
    }

    fn score(&self, demand: &Demand, node: View<'_, Reads>) -> i32 {
        demand.allocate(site(node), |found| found.merit()).unwrap_or(0)
    }
}
