//! stowage with a plugin that has arguments, a custom resource and a score. Each site has a `Tariff`, the price of its
//! power. Pods prefer cheap sites, and one annotated `example.com/max-price` waits while all are dearer than that.

use stowage_scheduler::framework::{
    Context, Filter, KeyRange, MAX_SCORE, Plugin, Prepared, Refusal, Registry, Score, Verdict, View, facet,
};
use stowage_scheduler::model::decode::from_json;
use stowage_scheduler::model::{Api, DecodeError, Interner, Meta, Object};
use stowage_scheduler::serde::Deserialize;

/// The custom resource, with only the fields that matter here: a change to any other wakes no pod.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(crate = "stowage_scheduler::serde")]
struct Tariff {
    metadata: Meta,
    spec: TariffSpec,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(crate = "stowage_scheduler::serde")]
struct TariffSpec {
    price: u16,
}

impl Object for Tariff {
    const API: Api = Api::v1("example.com", "Tariff", "tariffs").optional(&["v1"]);

    fn decode(json: &str, _: &Interner) -> Result<Self, DecodeError> {
        from_json(json)
    }

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

/// The plugin, which is also its `args` in `pluginConfig`.
#[derive(Clone, Deserialize)]
#[serde(crate = "stowage_scheduler::serde", rename_all = "camelCase", deny_unknown_fields)]
struct Tariffs {
    /// The node label whose value names the node's tariff.
    site_label: String,
    /// The price on a node that has no tariff.
    default_price: u16,
}

type Reads = (facet::Labels, facet::Objects);

impl Tariffs {
    /// The read is recorded, so the node is judged again when its tariff comes, changes or goes.
    fn price(&self, (labels, objects): View<'_, Reads>) -> u16 {
        let tariff = labels.get(&self.site_label).and_then(|site| objects.get::<Tariff>("", site));
        tariff.map_or(self.default_price, |tariff| tariff.spec.price)
    }
}

impl Filter for Tariffs {
    type Input = u16;
    type Reads = Reads;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<u16> {
        let Some(limit) = cx.pod().annotations.get("example.com/max-price") else { return Ok(None) };
        cx.objects().need::<Tariff>()?;
        limit.parse().map(Some).map_err(|error| Refusal::Error(format!("example.com/max-price: {error}")))
    }

    fn check(&self, limit: &u16, node: View<'_, Reads>, verdict: &mut Verdict) {
        let price = self.price(node);
        if price > *limit {
            verdict.rule_out("node(s) were too dear").detail(format_args!("costs {price}, the limit is {limit}"));
        }
    }
}

impl Score for Tariffs {
    /// Nothing of the pod matters, so all pods share one column of prices.
    type Input = ();
    type Reads = Reads;

    /// The cheapest of the fitting nodes scores 100, and the dearest 0.
    const NORMALIZE: Option<fn(i32, KeyRange) -> i32> =
        Some(|price, KeyRange { min, max }| MAX_SCORE * (max - price) / (max - min).max(1));

    fn prepare(&self, _: &Context<'_>) -> Prepared<()> {
        Ok(Some(()))
    }

    fn score(&self, (): &(), node: View<'_, Reads>) -> i32 {
        self.price(node).into()
    }
}

fn registry() -> Registry {
    let mut registry = stowage_scheduler::registry();
    registry.register("Tariffs", |it: Tariffs| Ok(Plugin::new().watches::<Tariff>().filter(it.clone()).score(it)));
    registry
}

fn main() -> std::process::ExitCode {
    stowage_scheduler::main(registry())
}

#[test]
fn pods_follow_the_price() {
    let configuration = include_str!("../../tariff/config.yaml");
    let mut rehearsal = stowage_scheduler::testing::Rehearsal::new(&registry(), Some(configuration));
    rehearsal.apply(include_str!("../../tariff/cluster.yaml"));
    assert_eq!((rehearsal.node_of("web"), rehearsal.node_of("batch")), (Some("windy"), None));

    rehearsal.apply("{kind: Tariff, metadata: {name: city}, spec: {price: 5}}");
    assert_eq!(rehearsal.node_of("batch"), Some("urban"));
    rehearsal.shuffle(1, 200);
}
