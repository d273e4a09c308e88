//! How a workload says that its pods are to be replaced.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Error;
use crate::int_or_percent::IntOrPercent::{self, Int, Percent};
use crate::records::Record;

/// How many pods there may be beyond those wanted, and how many of those wanted may be unavailable.
#[derive(Clone, Copy, PartialEq)]
pub struct Pace {
    pub max_surge: usize,
    pub max_unavailable: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Strategy {
    Deployment(Pace),
    /// An Argo Rollout that keeps all its old pods until all the new ones are ready.
    BlueGreen,
    /// Old pods with an ordinal below the `partition` stay. `in_order` is the policy `OrderedReady`.
    StatefulSet {
        partition: usize,
        in_order: bool,
    },
    /// Old pods stay if there is no pace, as with `OnDelete`.
    DaemonSet(Option<Pace>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    spec: Option<Spec>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    strategy: Option<Update>,
    update_strategy: Option<Update>,
    pod_management_policy: Option<Policy>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Update {
    r#type: Option<Kind>,
    rolling_update: Option<Rolling>,
    canary: Option<Rolling>,
    blue_green: Option<IgnoredAny>,
}

#[derive(Deserialize, PartialEq)]
enum Kind {
    RollingUpdate,
    Recreate,
    OnDelete,
}

#[derive(Deserialize, PartialEq)]
enum Policy {
    OrderedReady,
    Parallel,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rolling {
    max_surge: Option<IntOrPercent>,
    max_unavailable: Option<IntOrPercent>,
    partition: Option<u32>,
    traffic_routing: Option<IgnoredAny>,
    dynamic_stable_scale: Option<bool>,
}

impl Strategy {
    /// That of `workload`, which should have `replicas` pods. None if all its old pods go before any new one comes.
    pub fn of(workload: &Record, replicas: usize) -> Result<Option<Self>, Error> {
        // An Argo Rollout's canary steps end where a Deployment's rolling update does, and keep to the same limits.
        let workload_kind = if workload.api.kind == "Rollout" { "Deployment" } else { workload.api.kind };
        if !["Deployment", "StatefulSet", "DaemonSet"].contains(&workload_kind) {
            return Ok(None);
        }
        let spec = workload.read::<Wire>()?.spec.unwrap_or_default();
        let update = if workload_kind == "Deployment" { spec.strategy } else { spec.update_strategy };
        let Update { r#type: kind, rolling_update, canary, blue_green } = update.unwrap_or_default();
        let Rolling { max_surge, max_unavailable, partition, traffic_routing, dynamic_stable_scale } =
            rolling_update.or(canary).unwrap_or_default();
        if blue_green.is_some() || (traffic_routing.is_some() && dynamic_stable_scale != Some(true)) {
            return Ok(Some(Self::BlueGreen));
        }
        let pace = |max_surge: IntOrPercent, max_unavailable: IntOrPercent, round: fn(IntOrPercent, usize) -> usize| {
            if max_surge.is_zero() && max_unavailable.is_zero() {
                return Err(workload.blame("rollingUpdate: maxSurge and maxUnavailable may not both be 0"));
            }
            let max_surge = max_surge.rounded_up(replicas);
            // Rounding must not bring a rollout to a stop.
            let max_unavailable = round(max_unavailable, replicas).max(usize::from(max_surge == 0));
            Ok(Pace { max_surge, max_unavailable })
        };
        Ok(match (workload_kind, kind.unwrap_or(Kind::RollingUpdate)) {
            ("Deployment", Kind::RollingUpdate) => {
                let [surge, unavailable] = [max_surge, max_unavailable].map(|it| it.unwrap_or(Percent(25)));
                Some(Self::Deployment(pace(surge, unavailable, IntOrPercent::rounded_down)?))
            }
            ("Deployment", Kind::OnDelete) => return Err(workload.blame("spec.strategy.type: it cannot be OnDelete")),
            ("StatefulSet" | "DaemonSet", Kind::Recreate) => {
                return Err(workload.blame("spec.updateStrategy.type: it cannot be Recreate"));
            }
            ("StatefulSet", kind) => Some(Self::StatefulSet {
                partition: if kind == Kind::OnDelete { usize::MAX } else { partition.unwrap_or(0) as usize },
                in_order: spec.pod_management_policy != Some(Policy::Parallel),
            }),
            ("DaemonSet", Kind::RollingUpdate) => {
                let pace =
                    pace(max_surge.unwrap_or(Int(0)), max_unavailable.unwrap_or(Int(1)), IntOrPercent::rounded_up);
                Some(Self::DaemonSet(Some(pace?)))
            }
            ("DaemonSet", Kind::OnDelete) => Some(Self::DaemonSet(None)),
            _ => None,
        })
    }

    /// Strategies that need less spare room, the mildest first, each with the setting that selects it.
    pub fn remedies(self, replicas: usize) -> Vec<(Self, String)> {
        let all_at_once = Self::Deployment(Pace { max_surge: 0, max_unavailable: replicas });
        let all_at_once = (all_at_once, "maxSurge: 0 and maxUnavailable: 100%, or Recreate,".into());
        match self {
            Self::Deployment(pace) => {
                let max_unavailable = pace.max_unavailable + 1;
                let milder = Self::Deployment(Pace { max_unavailable, ..pace });
                vec![(milder, format!("maxUnavailable: {max_unavailable}")), all_at_once]
            }
            Self::BlueGreen => {
                let canary = Self::Deployment(Pace { max_surge: 0, max_unavailable: 1 });
                vec![(canary, "a plain canary with maxSurge: 0 and maxUnavailable: 1".into()), all_at_once]
            }
            Self::DaemonSet(Some(pace)) if pace.max_surge > 0 => {
                let in_place = Self::DaemonSet(Some(Pace { max_surge: 0, max_unavailable: 1 }));
                vec![(in_place, "maxSurge: 0 and maxUnavailable: 1".into())]
            }
            _ => Vec::new(),
        }
    }
}
