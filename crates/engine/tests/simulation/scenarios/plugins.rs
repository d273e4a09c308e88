//! Stories of plugins, their columns, and extenders.

use stowage_engine::{BindOutcome, Command, Event, Extender, FilterReply, RequestError, Settings};
use stowage_framework::{
    Admit, Context, Filter, NodeSet, Plugin, Prepared, Refusal, RequestSums, Table, Verdict, View, facet,
};

use super::{Story, node, with};
use crate::checks::accounts;
use crate::generate::{object, plain_pod};
use crate::world::PROFILES;

#[test]
fn a_slow_extender_holds_up_only_the_pods_that_need_it() {
    let serving = |resource: &str, binds: bool| Extender {
        managed_resources: vec![resource.into()],
        filters: !binds,
        binds,
        ..Extender::default()
    };
    let extenders = vec![
        serving("example.com/slow", false),
        serving("example.com/binder", true),
        serving("example.com/quick", false),
    ];
    let mut story = Story::with(Settings { extenders, ..Settings::new(PROFILES.clone()) }, &[]);
    let mut roomy = node("a");
    for (kind, pods) in [("slow", 40), ("binder", 40), ("quick", 1)] {
        roomy["status"]["allocatable"][format!("example.com/{kind}")] = 100.into();
        let mut pod = plain_pod("", 1);
        pod["spec"]["containers"][0]["resources"]["requests"][format!("example.com/{kind}")] = 1.into();
        story.add(
            [roomy.clone()]
                .into_iter()
                .chain((0..pods).map(|n| object("Pod", "a", &format!("{kind}-{n}"), pod.clone()))),
        );
    }
    story.add([plain_pod("plain", 1)]);
    assert_eq!((story.sent().len(), story.sent().pop()), (16 + 1, Some("plain>a".to_owned())));
    assert!(matches!(&story.others[16..], [Command::Consult { pod, .. }] if pod.name == "quick-0"));
}

#[test]
fn advice_about_a_pod_that_has_changed_since_is_not_used() {
    let extenders = vec![Extender { filters: true, ..Extender::default() }];
    let mut story = Story::with(Settings { extenders, ..Settings::new(PROFILES.clone()) }, &["a", "b"]);
    story.add([plain_pod("web", 100)]);
    story.server.edit("Pod", "web", |pod| pod["metadata"]["labels"]["tier"] = "gold".into());
    story.sync();
    let [Command::Consult { ticket: old, .. }, Command::Consult { ticket: new, .. }] = story.others[..] else {
        panic!("not asked twice");
    };
    let only = |node: &str| Ok(FilterReply { accepted: vec![(node.into(), 0)], rejected: Vec::new() });
    story.tell([Event::Filtered(old, only("a"))]);
    story.tell([Event::Filtered(new, only("b"))]);
    assert_eq!(story.sent(), ["web>b"]);
}

#[test]
fn an_extenders_unknown_binding_lets_go_of_a_cordoned_node_in_the_end() {
    let extenders = vec![Extender { binds: true, ..Extender::default() }];
    let mut story = Story::with(Settings { extenders, ..Settings::new(PROFILES.clone()) }, &["a"]);
    story.add([plain_pod("web", 100)]);
    story.answer(BindOutcome::Unknown(RequestError::default()));
    story.add([with(node("a"), "unschedulable", true.into()), node("b")]);
    story.wait(110);
    assert!(story.sent().is_empty());
    story.wait(10);
    story.wait(0);
    assert_eq!(story.sent(), ["web>b"]);
}

#[test]
fn columns_keep_within_their_budget() {
    let names: Vec<_> = (0..60).map(|n| format!("node-{n}")).collect();
    let settings = Settings { cache_bytes: Some(8000), binding_slots: 1000, ..Settings::new(PROFILES.clone()) };
    let mut story = Story::with(settings, &names.iter().map(String::as_str).collect::<Vec<_>>());
    for size in 1..60 {
        story.add((0..4).map(|n| plain_pod(&format!("web-{size}-{n}"), size)));
        while !story.bindings.is_empty() {
            story.accept();
        }
        assert!(story.engine.stats().column_bytes <= 8000);
    }
    let totals = story.engine.stats().totals;
    assert!(totals.column_evictions > 0 && totals.column_hits > totals.column_misses, "{totals:?}");
}

#[derive(Clone, Copy)]
struct PanicsOnBig;

impl Filter for PanicsOnBig {
    type Input = bool;
    type Reads = facet::Name;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<bool> {
        assert!(cx.spec().requests.cpu != 13, "unlucky");
        Ok(Some(cx.spec().requests.cpu > 500))
    }

    fn check(&self, is_big: &bool, _: View<'_, facet::Name>, _: &mut Verdict) {
        assert!(!is_big, "too big");
    }
}

#[test]
fn a_panic_in_a_plugin_fails_one_pod_only() {
    let mut story = Story::with_filter(PanicsOnBig, &["a"]);
    story.add([plain_pod("early", 13), plain_pod("big", 600), plain_pod("small", 100)]);
    assert_eq!(story.sent(), ["small>a"]);
    assert_eq!(story.message("early"), Some("plugin Custom panicked: unlucky"));
    assert_eq!(story.message("big"), Some("plugin Custom panicked: too big"));
    assert_eq!((story.engine.stats().totals.plugin_panics, accounts(&story.engine)["a"]), (2, (1, 100, 0)));
}

/// Wants the node `b`, and has a shortcut that is wrong.
#[derive(Clone, Copy)]
struct Lies {
    keeps_a: bool,
}

impl Filter for Lies {
    type Input = ();
    type Reads = facet::Name;

    fn prepare(&self, _: &Context<'_>) -> Prepared<()> {
        Ok(Some(()))
    }

    fn check(&self, (): &(), name: View<'_, facet::Name>, verdict: &mut Verdict) {
        if name != "b" {
            verdict.rule_out("is not b");
        }
    }

    fn check_all(&self, (): &(), names: Table<'_, facet::Name>, fitting: &mut NodeSet) -> bool {
        fitting.retain(|slot| self.keeps_a && names.get("a") == Some(slot));
        true
    }
}

#[test]
fn the_safety_net_catches_a_wrong_winner_and_a_wrong_refusal() {
    for keeps_a in [true, false] {
        let mut story = Story::with_filter(Lies { keeps_a }, &["a", "b"]);
        story.add([plain_pod("web", 100)]);
        assert_eq!((story.sent(), story.engine.stats().totals.disagreements), (vec!["web>b".to_owned()], 1));
    }
}

/// Lets in a namespace's pods until they hold one core.
struct OneCore(RequestSums);

impl Admit for OneCore {
    fn admit(&self, cx: &Context<'_>) -> Result<(), Refusal> {
        if cx.objects().requested(&self.0, &cx.pod().namespace).cpu >= 1000 {
            return Err(Refusal::Wait("the quota is full".into()));
        }
        Ok(())
    }
}

#[test]
fn room_is_cleared_for_no_more_pods_than_a_quota_lets_start() {
    let sums = RequestSums::by(|pod| (pod.spec.priority > 0).then(|| pod.namespace.clone()));
    let mut story = Story::with_plugin(move || Plugin::new().keeps(&sums).admit(OneCore(sums.clone())), &["a", "b"]);
    story.add(["a", "b"].map(|node| with(plain_pod(&format!("on-{node}"), 1000), "nodeName", node.into())));
    story.add(["first", "second"].map(|name| with(plain_pod(name, 1000), "priority", 9.into())));
    assert_eq!(story.victims(), ["on-a"]);

    let is_victim = |command| if let Command::Evict { victim, .. } = command { Some(victim.uid.clone()) } else { None };
    let gone: Vec<_> = story.others.drain(..).filter_map(is_victim).map(Event::PodDeleted).collect();
    story.tell(gone);
    assert_eq!((story.sent(), story.victims()), (vec!["first>a".to_owned()], vec![]));
}

/// The pod's own room fills its quota. That must neither cost it its node, nor hide that the node has gone bad.
#[test]
fn a_binding_is_checked_again_by_the_filters_even_if_the_pod_would_no_longer_be_admitted() {
    for (cordoned, sent_again) in [(false, true), (true, false)] {
        let sums = RequestSums::by(|pod| Some(pod.namespace.clone()));
        let mut story = Story::with_plugin(move || Plugin::new().keeps(&sums).admit(OneCore(sums.clone())), &["a"]);
        story.add([plain_pod("web", 1000)]);
        story.answer(BindOutcome::Unknown(RequestError::default()));
        story.server.edit("Node", "a", |node| {
            node["metadata"]["labels"]["touched"] = "yes".into();
            node["spec"]["unschedulable"] = cordoned.into();
        });
        story.sync();
        story.wait(1);
        assert_eq!(story.sent() == ["web>a"], sent_again, "cordoned: {cordoned}");
    }
}
