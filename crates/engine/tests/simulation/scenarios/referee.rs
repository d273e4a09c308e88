//! Stories of another scheduler's bindings.

use serde_json::{Value, json};
use stowage_engine::{Command, Review, Ruling};

use super::{Story, node, with};
use crate::checks::accounts;
use crate::generate::{DRIVER, HOST, REQUIRED, ZONE, object, plain_pod, volume};

fn theirs(name: &str, millicores: u32) -> Value {
    with(plain_pod(name, millicores), "schedulerName", "other".into())
}

fn on(pod: Value, node: &str) -> Value {
    with(pod, "nodeName", node.into())
}

fn labelled(mut pod: Value, app: &str) -> Value {
    pod["metadata"]["labels"] = json!({"app": app});
    pod
}

fn near(kind: &str, app: &str, key: &str) -> Value {
    json!({kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}})
}

impl Story {
    fn binding(&self, pod: &str, node: &str) -> Review {
        Review::Binding { pod: self.server.decode(self.server.get("Pod", pod).expect("a pod")), node: node.into() }
    }

    /// The message with which the binding is refused, if it is.
    fn review(&mut self, pod: &str, node: &str) -> Option<String> {
        let ruling = self.engine.review(&self.binding(pod, node), self.now);
        self.tell([]);
        if let Ruling::Refused(message) = ruling { Some(message) } else { None }
    }

    /// Takes the engine's reads, and returns the server's replies undelivered.
    fn read_approved_pods(&mut self) -> Vec<stowage_engine::Event> {
        let reads: Vec<_> = self.others.extract_if(.., |command| matches!(command, Command::Write { .. })).collect();
        reads.into_iter().flat_map(|read| self.server.answer(read)).collect()
    }
}

#[test]
fn each_kind_of_room_is_guarded_and_the_refusal_names_the_pod_that_came_first() {
    let port = |mut pod: Value| {
        pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
        pod
    };
    let disk = |pod: Value, claim: &str| {
        with(pod, "volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]))
    };
    let shunning = |pod| with(pod, "affinity", near("podAntiAffinity", "db", ZONE));
    for (ours, late, reason) in [
        (on(plain_pod("first", 600), "a"), theirs("late", 600), "Insufficient cpu"),
        (on(port(plain_pod("first", 0)), "a"), port(theirs("late", 0)), "free ports"),
        (on(disk(plain_pod("first", 0), "one"), "a"), disk(theirs("late", 0), "two"), "max volume count"),
        (on(labelled(plain_pod("first", 0), "db"), "b"), shunning(theirs("late", 0)), "pod anti-affinity"),
        (on(shunning(plain_pod("first", 0)), "b"), labelled(theirs("late", 0), "db"), "existing pods anti-affinity"),
    ] {
        let mut story = Story::new(&[]);
        story.add([("a", "east"), ("b", "east"), ("c", "west")].map(|(name, zone)| {
            let mut node = node(name);
            node["metadata"]["labels"][ZONE] = zone.into();
            node
        }));
        let driver = json!({"name": DRIVER, "nodeID": "a", "allocatable": {"count": 1}});
        story.add([object("CSINode", "", "a", json!({"spec": {"drivers": [driver]}}))]);
        for name in ["one", "two"] {
            let claim = object("PersistentVolumeClaim", "a", name, json!({"spec": {"volumeName": name}}));
            story.add([volume(name, "local", HOST, "a"), claim]);
        }
        story.add([on(plain_pod("bystander", 0), "a"), ours, late]);
        let message = story.review("late", "a").expect(reason);
        assert!(message.contains("pod a/first came first") && message.contains(reason), "{message}");
        assert_eq!(story.review("late", "c"), None);
    }
}

#[test]
fn nothing_else_is_refused() {
    let mut story = Story::new(&["a", "b", "c", "d"]);
    let mut nominee = with(plain_pod("nominee", 1000), "schedulingGates", json!([{"name": "wait"}]));
    nominee["status"]["nominatedNodeName"] = "d".into();
    story.add([on(plain_pod("ours-a", 100), "a"), on(theirs("resident", 1000), "b"), nominee]);
    story.add([on(labelled(plain_pod("ours-c", 100), "db"), "c"), on(plain_pod("ours-d", 0), "d")]);
    let misplaced = with(theirs("misplaced", 100), "affinity", near("podAffinity", "absent", HOST));
    story.add([theirs("huge", 2000), theirs("second", 500), theirs("whole", 1000)]);
    story.add([with(misplaced, "nodeSelector", json!({HOST: "a"}))]);
    for (pod, node) in [("huge", "a"), ("second", "b"), ("misplaced", "c"), ("whole", "d"), ("second", "unknown")] {
        assert_eq!(story.review(pod, node), None, "{pod} on {node}");
    }
}

#[test]
fn unmet_affinity_does_not_hide_a_conflict() {
    let mut story = Story::new(&["a"]);
    story.add([on(labelled(plain_pod("db", 600), "db"), "a")]);
    story.add([with(theirs("late", 600), "affinity", near("podAffinity", "db", HOST))]);
    assert!(story.review("late", "a").is_some());
}

#[test]
fn an_approval_holds_room_until_a_read_that_began_after_the_servers_deadline() {
    let mut story = Story::new(&["a"]);
    story.add([theirs("theirs", 1000)]);
    assert_eq!(story.engine.judge(&story.binding("theirs", "a"), story.now), Ruling::Allowed);
    assert_eq!(accounts(&story.engine)["a"].0, 0, "a dry run takes no room");

    assert_eq!(story.review("theirs", "a"), None);
    story.add([with(plain_pod("ours", 1000), "priority", 100.into())]);
    story.wait(34);
    assert!(story.sent().is_empty() && story.victims().is_empty() && story.read_approved_pods().is_empty());

    story.wait(1);
    let reply_about_the_first = story.read_approved_pods();
    assert_eq!(story.review("theirs", "a"), None, "a pod is not in its own way");
    story.wait(35);
    story.tell(reply_about_the_first);
    assert!(story.sent().is_empty());

    let reply = story.read_approved_pods();
    story.tell(reply);
    assert_eq!(story.sent(), ["ours>a"]);
}

#[test]
fn a_binding_that_has_landed_keeps_its_room_however_late_the_watch_is() {
    let mut story = Story::new(&["a"]);
    story.add([theirs("theirs", 1000), theirs("second", 0)]);
    story.review("theirs", "a");
    story.add([plain_pod("ours", 1000)]);
    let stale_list = story.server.list("Pod");
    story.server.bind("theirs", "a");
    story.tell(stale_list);
    story.wait(35);
    let reply = story.read_approved_pods();
    story.tell(reply);
    assert!(story.sent().is_empty());

    story.sync();
    assert_eq!((accounts(&story.engine)["a"].0, story.engine.stats().approvals), (1, 0));
}

#[test]
fn a_failed_approval_cannot_excuse_a_binding_that_takes_our_room() {
    let mut story = Story::new(&["a"]);
    story.add([on(plain_pod("ours", 500), "a"), theirs("failed", 500), theirs("whole", 1000)]);
    assert_eq!(story.review("failed", "a"), None);
    assert!(story.review("whole", "a").is_some());
}

#[test]
fn an_earlier_leaders_binding_is_judged_like_a_strangers_and_an_extenders_is_ours() {
    let mut story = Story::new(&["a", "b"]);
    story.add([on(plain_pod("resident", 1000), "b"), plain_pod("ours", 1000)]);
    assert_eq!(story.sent(), ["ours>a"]);
    assert_eq!((story.review("ours", "a"), story.engine.stats().approvals), (None, 0));
    assert!(story.review("ours", "b").is_some());
}

#[test]
fn a_scheduler_that_insists_on_what_it_can_see_gets_its_way() {
    let mut story = Story::new(&["a"]);
    story.add([plain_pod("ours", 1000), theirs("stubborn", 1000)]);
    assert!(story.review("stubborn", "a").is_some());
    story.wait(600);
    assert!(story.review("stubborn", "a").is_some(), "it cannot see an assumed pod");

    story.accept();
    for (seconds, is_refused) in [(0, true), (119, true), (1, false)] {
        story.wait(seconds);
        assert_eq!(story.review("stubborn", "a").is_some(), is_refused);
    }
}
