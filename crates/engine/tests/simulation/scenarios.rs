//! Single stories, each the smallest that shows one rule.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_engine::{
    Advice, BindOutcome, Command, Engine, Event, Extender, Setback, Settings, Ticket, Time, WriteOutcome,
};
use stowage_framework::host::NodeState;
use stowage_framework::{Context, Filter, NodeSet, Plugin, Prepared, Table, Verdict, View, facet};
use stowage_model::{Name, Pod};
use stowage_plugins::NoArgs;

use crate::checks::accounts;
use crate::generate::{GROUP, HOST, ZONE, object, plain_pod, volume};
use crate::server::Server;
use crate::world::PROFILES;

/// One engine and a server, with every delivery made by hand.
struct Story {
    engine: Engine,
    server: Server,
    now: Time,
    attempts: usize,
    bindings: Vec<(Ticket, Arc<Pod>, Name)>,
    others: Vec<Command>,
}

impl Story {
    /// With nodes of one core each.
    fn new(nodes: &[&str]) -> Self {
        Self::with(Settings::new(PROFILES.clone()), nodes)
    }

    fn with(settings: Settings, nodes: &[&str]) -> Self {
        let (server, engine) = (Server::new(settings.kinds()), Engine::new(settings));
        let mut story = Self { engine, server, now: Time::ZERO, attempts: 0, bindings: Vec::new(), others: Vec::new() };
        story.add(nodes.iter().map(|name| node(name)));
        story
    }

    fn with_filter(filter: impl Filter + Copy, nodes: &[&str]) -> Self {
        let mut registry = stowage_plugins::registry();
        registry.register("Custom", move |_: NoArgs| Ok(Plugin::new().filter(filter)));
        let profile = stowage_plugins::default_profile("stowage", &registry, &json!({"Custom": {}})).expect("valid");
        Self::with(Settings::new(vec![profile]), nodes)
    }

    fn add(&mut self, objects: impl IntoIterator<Item = Value>) {
        objects.into_iter().for_each(|object| _ = self.server.put(object));
        self.sync();
    }

    /// Lets the watches catch up.
    fn sync(&mut self) {
        let events: Vec<_> = self.server.watches.values_mut().flat_map(|events| events.drain(..)).collect();
        self.tell(events);
    }

    fn tell(&mut self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.engine.handle(event, self.now));
        self.attempts += std::iter::from_fn(|| self.engine.step(self.now)).count();
        for command in self.engine.commands() {
            match command {
                Command::Bind { ticket, pod, node, .. } => self.bindings.push((ticket, pod, node)),
                other => self.others.push(other),
            }
        }
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.tell([]);
    }

    /// The bindings that have not been answered, as `pod>node`.
    fn sent(&self) -> Vec<String> {
        self.bindings.iter().map(|(_, pod, node)| format!("{}>{node}", pod.name)).collect()
    }

    fn answer(&mut self, outcome: BindOutcome) -> Arc<Pod> {
        let (ticket, pod, _) = self.bindings.remove(0);
        self.tell([Event::Bound(ticket, outcome)]);
        pod
    }

    fn accept(&mut self) {
        let (_, pod, node) = self.bindings[0].clone();
        self.server.bind(&pod.name, &node);
        self.answer(BindOutcome::Bound);
        self.sync();
    }

    fn victims(&self) -> Vec<&str> {
        let victims = self.others.iter().filter_map(|command| match command {
            Command::Evict { victim, .. } => Some(victim.name.as_str()),
            _ => None,
        });
        victims.collect()
    }

    fn message(&self, name: &str) -> Option<&str> {
        self.others.iter().rev().find_map(|command| match command {
            Command::Report(report) if report.pod.name == name => Some(&*report.condition.as_ref()?.message),
            _ => None,
        })
    }
}

fn node(name: &str) -> Value {
    let status = json!({"allocatable": {"cpu": 1, "memory": "1Gi", "pods": 1000}});
    object("Node", "", name, json!({"metadata": {"labels": {HOST: name}}, "status": status}))
}

fn with(mut pod: Value, field: &str, value: Value) -> Value {
    pod["spec"][field] = value;
    pod
}

fn member(gang: &str, name: &str, millicores: u32) -> Value {
    let mut pod = plain_pod(name, millicores);
    pod["metadata"]["labels"][GROUP] = gang.into();
    pod
}

/// A group, and then its members of one core each.
fn gang(name: &str, size: usize) -> Vec<Value> {
    let group = object("PodGroup", "a", name, json!({"spec": {"minMember": size, "scheduleTimeoutSeconds": 20}}));
    [group].into_iter().chain((0..size).map(|n| member(name, &format!("{name}-{n}"), 1000))).collect()
}

/// kube-scheduler once kept the assumed copy here, and exited on the update with its cache corrupted.
#[test]
fn a_pod_assumed_on_one_node_and_added_on_another_counts_there_alone() {
    let mut story = Story::new(&["a", "b"]);
    story.add([with(plain_pod("web", 400), "nodeSelector", json!({HOST: "a"}))]);
    assert_eq!((story.sent(), accounts(&story.engine)["a"]), (vec!["web>a".to_owned()], (1, 400, 0)));

    story.server.bind("web", "b");
    story.server.edit("Pod", "web", |pod| {
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "700m".into();
        pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
    });
    story.sync();
    story.answer(BindOutcome::Refused(Setback::default()));
    assert_eq!(accounts(&story.engine), [("a".into(), (0, 0, 0)), ("b".into(), (1, 700, 1))].into());
}

#[test]
fn an_unknown_binding_keeps_its_room_until_it_is_fenced() {
    let mut story = Story::new(&["a"]);
    story.add([plain_pod("first", 1000), plain_pod("second", 1000)]);
    story.answer(BindOutcome::Unknown(Setback::default()));
    story.wait(1);
    assert_eq!(story.sent(), ["first>a"]);

    let first = story.answer(BindOutcome::Refused(Setback::default()));
    story.tell([story.server.read(&first)]);
    assert!(!story.engine.is_settled() && story.sent().is_empty(), "neither a refusal nor a read is proof");
    assert!(story.message("first").is_some_and(|message| message.contains("unknown outcome")));

    story.server.edit("Pod", "first", |pod| pod["status"]["message"] = "changed".into());
    story.sync();
    story.wait(2);
    story.answer(BindOutcome::Refused(Setback::default()));
    assert_eq!(story.sent(), ["second>a"]);
}

#[test]
fn expiry_asks_the_server_and_frees_nothing() {
    let mut story = Story::new(&["a"]);
    story.add([plain_pod("first", 1000), plain_pod("second", 1000)]);
    let first = story.answer(BindOutcome::Bound);
    story.wait(3600);
    assert!(matches!(story.others.last(), Some(Command::Read(pod)) if pod.name == "first"));
    assert!(story.sent().is_empty());

    story.tell([Event::PodDeleted(first.uid.clone()), Event::PodRead(first)]);
    assert_eq!(story.sent(), ["second>a"], "and a late read does not bring the first back");
}

#[test]
fn stuck_replicas_are_all_told_and_then_cost_one_attempt() {
    let mut story = Story::new(&["a"]);
    story.add((0..500).map(|n| plain_pod(&format!("web-{n}"), 2000)));
    assert!((0..500).all(|n| {
        story
            .message(&format!("web-{n}"))
            .is_some_and(|it| it.starts_with("0/1 nodes are available: 1 Insufficient cpu."))
    }));

    story.attempts = 0;
    story.add([node("b")]);
    story.wait(60);
    assert_eq!((story.attempts, story.engine.stats().parked_classes), (1, 1));
    assert!(story.message("web-499").is_some_and(|message| message.starts_with("0/2 nodes")));
}

#[test]
fn a_late_urgent_pod_waits_only_for_a_slot() {
    let mut story = Story::with(Settings { binding_slots: 1, ..Settings::new(PROFILES.clone()) }, &["a"]);
    story.add((0..5).map(|n| plain_pod(&format!("bulk-{n}"), 100)));
    story.add([with(plain_pod("urgent", 100), "priority", 9.into())]);
    story.accept();
    assert_eq!(story.sent(), ["urgent>a"]);
}

#[test]
fn a_slow_extender_holds_up_only_the_pods_that_need_it() {
    let serving = |resource: &str, binds: bool| Extender {
        managed_resources: vec![resource.into()],
        advises: !binds,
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
    let extenders = vec![Extender { advises: true, ..Extender::default() }];
    let mut story = Story::with(Settings { extenders, ..Settings::new(PROFILES.clone()) }, &["a", "b"]);
    story.add([plain_pod("web", 100)]);
    story.server.edit("Pod", "web", |pod| pod["metadata"]["labels"]["tier"] = "gold".into());
    story.sync();
    let [Command::Consult { ticket: old, .. }, Command::Consult { ticket: new, .. }] = story.others[..] else {
        panic!("not asked twice");
    };
    let only = |node: &str| Ok(Advice { accepted: vec![(node.into(), 0)], rejected: Vec::new() });
    story.tell([Event::Advised(old, only("a"))]);
    story.tell([Event::Advised(new, only("b"))]);
    assert_eq!(story.sent(), ["web>b"]);
}

#[test]
fn a_group_has_one_write_of_its_status_open_at_a_time() {
    let writes = |story: &Story| -> Vec<Ticket> {
        let tickets = story.others.iter().map(|command| match command {
            Command::Write { ticket, .. } => Some(*ticket),
            _ => None,
        });
        tickets.flatten().collect()
    };
    let mut story = Story::new(&["a", "b"]);
    story.add(gang("train", 2));
    for _ in 0..2 {
        story.wait(1);
        story.accept();
    }
    story.wait(1);
    let [open] = writes(&story)[..] else { panic!("not one write") };
    story.tell([Event::Written(open, WriteOutcome { versions: Vec::new(), error: Some("refused".into()) })]);
    story.wait(1);
    assert_eq!(writes(&story).len(), 2);
}

#[test]
fn a_collision_with_another_scheduler_is_counted() {
    let mut story = Story::new(&["a"]);
    let theirs = |name, cpu| with(with(plain_pod(name, cpu), "schedulerName", "other".into()), "nodeName", "a".into());
    story.add([plain_pod("ours", 600)]);
    story.add([theirs("fits", 400)]);
    assert_eq!(story.engine.stats().totals.collisions, 0);
    story.add([theirs("collides", 100)]);
    assert_eq!(story.engine.stats().totals.collisions, 1);
}

#[test]
fn a_gang_member_whose_binding_is_refused_keeps_its_node() {
    let mut story = Story::new(&["a", "b"]);
    story.add(gang("train", 2));
    story.accept();
    let sent = story.sent();
    story.answer(BindOutcome::Refused(Setback::default()));
    story.add([plain_pod("single", 1000)]);
    story.wait(1);
    assert_eq!(story.sent(), sent);
}

#[test]
fn a_surplus_member_is_placed_after_its_gang_has_started_without_it() {
    let mut story = Story::new(&["a", "b", "c"]);
    story.add([member("train", "small", 100)].into_iter().chain(gang("train", 2)));
    assert_eq!(story.sent().len(), 3);
}

/// A gang of two on the nodes `a` and `b`, of which one waits for a volume.
fn gang_awaiting_a_volume() -> Story {
    let mut story = Story::new(&["a", "b"]);
    let class = json!({"provisioner": "example.com", "volumeBindingMode": "WaitForFirstConsumer"});
    let claim = json!({"spec": {"storageClassName": "slow", "resources": {"requests": {"storage": "1Gi"}}}});
    story.add([object("StorageClass", "", "slow", class), object("PersistentVolumeClaim", "a", "data", claim)]);
    let mut objects = gang("train", 2);
    objects[1]["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    story.add(objects);
    story
}

#[test]
fn a_gang_whose_node_goes_bad_while_it_waits_binds_nobody() {
    let mut story = gang_awaiting_a_volume();
    let write = story.others.iter().find_map(|command| match command {
        Command::Write { ticket, writes } => Some(Event::Written(*ticket, story.server.write(writes, usize::MAX))),
        _ => None,
    });
    story.tell(write);
    let has_no_claim = |node: &&NodeState| node.pods().iter().all(|pod| pod.template.claims.is_empty());
    let spoilt = story.engine.nodes().find(has_no_claim).expect("a node").node().name.clone();
    story.server.edit("Node", &spoilt, |node| node["spec"]["unschedulable"] = true.into());
    story.sync();
    story.server.put(volume("disk", "slow", HOST, if spoilt == "a" { "b" } else { "a" }));
    story.server.edit("PersistentVolumeClaim", "data", |claim| {
        claim["spec"]["volumeName"] = "disk".into();
        claim["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes".into();
    });
    story.sync();
    assert_eq!((story.engine.stats().assumed_pods, story.sent().len()), (0, 0));
}

#[test]
fn the_replacement_of_a_lost_member_goes_before_older_pods() {
    let mut story = Story::new(&["a", "b"]);
    story.add(gang("train", 2));
    story.accept();
    story.accept();
    story.server.edit("Pod", "train-0", |pod| pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into());
    story.add([plain_pod("older", 1000)]);
    story.add([member("train", "train-2", 1000)]);
    story.server.delete("Pod", "train-0");
    story.sync();
    assert!(matches!(&story.sent()[..], [only] if only.starts_with("train-2>")));
}

#[test]
fn a_stuck_gang_is_not_tried_again_in_an_idle_cluster() {
    let mut story = Story::new(&["a"]);
    story.add(gang("train", 3));
    story.attempts = 0;
    (0..5).for_each(|_| story.wait(60));
    assert_eq!((story.attempts, story.engine.stats().unschedulable), (0, 3));
}

#[test]
fn more_than_a_few_parked_gangs_rest_before_they_are_tried_again() {
    for (gangs, at_once) in [(8, 2), (9, 0)] {
        let mut story = Story::new(&["a"]);
        story.add((0..gangs).flat_map(|n| gang(&format!("job{n}"), 2)));
        story.add([node("b")]);
        assert_eq!(story.sent().len(), at_once, "{gangs} gangs");
        story.wait(1);
        assert_eq!(story.sent().len(), 2, "{gangs} gangs");
    }
}

/// An urgent gang that spreads over zones. Each node is filled by a pod of its name, of which `a` is the least important.
fn gang_that_must_preempt(size: usize) -> Story {
    let mut story = Story::new(&[]);
    for (priority, (name, zone)) in [("a", "east"), ("b", "east"), ("c", "west")].into_iter().enumerate() {
        let mut node = node(name);
        node["metadata"]["labels"][ZONE] = zone.into();
        story.add([node, with(with(plain_pod(name, 1000), "nodeName", name.into()), "priority", priority.into())]);
    }
    let peers = json!({"matchLabels": {GROUP: "train"}});
    let spread =
        json!([{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": peers}]);
    let mut objects = gang("train", size);
    for member in &mut objects[1..] {
        *member = with(with(member.take(), "priority", 9.into()), "topologySpreadConstraints", spread.clone());
    }
    story.add(objects);
    story
}

#[test]
fn a_gang_preempts_on_the_cheapest_nodes_that_its_earlier_members_leave_open() {
    assert_eq!(gang_that_must_preempt(2).victims(), ["a", "c"], "the first member closes b");
    assert_eq!(gang_that_must_preempt(3).victims(), ["a", "c", "b"], "the second opens it again");
    assert!(gang_that_must_preempt(4).victims().is_empty());
}

#[test]
fn a_gang_keeps_the_room_of_its_victims_past_its_timeout() {
    let mut story = gang_that_must_preempt(2);
    story.server.delete("Pod", "a");
    story.add([plain_pod("replacement", 1000)]);
    story.wait(30);
    assert!(story.sent().is_empty());
    story.server.delete("Pod", "c");
    story.sync();
    assert_eq!(story.sent(), ["train-0>a", "train-1>c"]);
    assert_eq!(story.victims(), ["a", "c"]);
}

#[test]
fn an_extenders_unknown_binding_lets_go_of_a_cordoned_node_in_the_end() {
    let extenders = vec![Extender { binds: true, ..Extender::default() }];
    let mut story = Story::with(Settings { extenders, ..Settings::new(PROFILES.clone()) }, &["a"]);
    story.add([plain_pod("web", 100)]);
    story.answer(BindOutcome::Unknown(Setback::default()));
    story.add([with(node("a"), "unschedulable", true.into()), node("b")]);
    story.wait(110);
    assert!(story.sent().is_empty());
    story.wait(10);
    story.wait(0);
    assert_eq!(story.sent(), ["web>b"]);
}

#[test]
fn a_gang_that_waits_too_long_for_a_volume_gives_all_its_room_back() {
    let mut story = gang_awaiting_a_volume();
    story.add([member("train", "surplus", 0)]);
    story.wait(19);
    assert_eq!((story.engine.stats().assumed_pods, story.sent().len()), (2, 0));
    story.wait(1);
    assert_eq!((story.engine.stats().assumed_pods, story.sent().len()), (0, 0));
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
