//! VolumeZone: a volume that is labelled with zones or regions serves only nodes there.

use stowage_framework::{Context, Filter, LabelIndex, NodeSet, Plugin, Prepared, Verdict, facet};
use stowage_model::storage::{Claim, Volume, ZONE_LABELS, Zones};
use stowage_model::{Labels, Operator};

use super::{distinct_claims, require};

pub(crate) fn plugin() -> Plugin {
    Plugin::new().ignores_annotations().watches::<Claim>().watches::<Volume>().filter(VolumeZone)
}

struct VolumeZone;

impl Filter for VolumeZone {
    type Input = Vec<Zones>;
    type Reads = facet::Labels;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input> {
        let mut zones = Vec::new();
        for mounted in distinct_claims(cx.pod()).filter(|mounted| !mounted.ephemeral) {
            let claim: &Claim = require(cx.objects(), &cx.pod().namespace, &mounted.name)?;
            if let Some(volume) = &claim.volume {
                zones.extend_from_slice(&require::<Volume>(cx.objects(), "", volume)?.zones);
            }
        }
        zones.sort();
        zones.dedup();
        Ok((!zones.is_empty()).then_some(zones))
    }

    fn check(&self, zones: &Self::Input, labels: &Labels, verdict: &mut Verdict) {
        // A cluster with one zone need not label its nodes.
        if ZONE_LABELS.iter().all(|(key, _)| labels.get(key).is_none()) {
            return;
        }
        let value = |zones: &Zones| labels.get(zones.key).or_else(|| labels.get(zones.current_key));
        if let Some(missed) = zones.iter().find(|zones| !zones.values.accepts(value(zones))) {
            verdict
                .rule_out("node(s) had no available volume zone")
                .detail(format_args!("a volume needs another {}", missed.key));
        }
    }

    fn check_all(&self, zones: &Self::Input, labels: &LabelIndex, fitting: &mut NodeSet) -> bool {
        let mut unlabelled = fitting.clone();
        ZONE_LABELS.iter().for_each(|(key, _)| labels.keep(key, &Operator::DoesNotExist, &mut unlabelled));
        for zones in zones {
            let mut by_current_key = fitting.clone();
            labels.keep(zones.key, &Operator::DoesNotExist, &mut by_current_key);
            labels.keep(zones.current_key, &zones.values, &mut by_current_key);
            labels.keep(zones.key, &zones.values, fitting);
            fitting.unite(&by_current_key);
        }
        fitting.unite(&unlabelled);
        true
    }
}
