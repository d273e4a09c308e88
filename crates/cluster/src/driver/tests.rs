use serde_json::{Value, json};
use stowage_engine::{Review, Ruling};
use stowage_model::Decoder;
use tokio::task::JoinHandle;

use super::watches::{OTHER_LISTS_TIMEOUT, REFEREE_PATIENCE};
use super::*;
use crate::inbox::Inbox;
use crate::mock::Reply;
use crate::mock::cluster::{FakeCluster, node, pod};
use crate::referee::DeskClient;

/// A driver with the default plugins, and a cluster that has one node with room for one pod.
struct Harness {
    cluster: FakeCluster,
    inbox: Inbox,
    health: Arc<Health>,
    referee: DeskClient,
    driver: JoinHandle<Ending>,
}

impl Harness {
    async fn start(role: Role) -> Self {
        let cluster = FakeCluster::start().await;
        cluster.put("nodes", node("n"));
        let (inbox, inputs) = Inbox::new();
        let watch = cluster.watch_context(inbox.clone());
        let health = Health::new();
        health.set_missing_permissions(Vec::new());
        let (desk, referee) = Desk::new();
        let dependencies = Dependencies {
            write: WriteContext::for_tests(watch.client.clone(), inbox.clone()),
            watch,
            supervisor: Supervisor::new(),
            lease_deadline: LeaseDeadline::new(false),
            metrics: Metrics::new(&["stowage"]),
            health: health.clone(),
            desk: Some(desk),
        };
        let profile = stowage_plugins::default_profile("stowage", &stowage_plugins::registry(), &json!({})).unwrap();
        let driver = tokio::task::spawn_local(Driver::new(Settings::new(vec![profile]), dependencies).run(inputs));
        inbox.send(Input::Role(role)).await;
        Self { cluster, inbox, health, referee, driver }
    }

    fn is_bound(&self, name: &str) -> bool {
        self.cluster.pod(name)["spec"]["nodeName"].is_string()
    }

    fn message(&self, name: &str) -> String {
        self.cluster.pod(name)["status"]["conditions"][0]["message"].to_string()
    }

    fn is_ready(&self) -> bool {
        self.health.ready().is_ok()
    }

    /// How many lists were asked of the server's cache, and how many were consistent.
    fn lists(&self, resource: &str) -> [usize; 2] {
        ["resourceVersion=0&", ""].map(|query| self.cluster.server.count(&format!("/{resource}?{query}limit=1000")))
    }

    /// Whether another scheduler's dry run of a binding to the node is refused.
    async fn refuses_a_binding(&self) -> bool {
        let mut theirs = pod("theirs");
        theirs["spec"]["schedulerName"] = "other".into();
        let pod = Decoder::default().pod(&theirs.to_string()).unwrap().into();
        matches!(self.referee.ask(Review::Binding { pod, node: "n".into() }, true).await, Some(Ruling::Refused(_)))
    }

    /// Returns whether it was settled.
    async fn stop(self) -> bool {
        self.end().await != Ending::InDoubt
    }

    async fn end(self) -> Ending {
        self.inbox.send(Input::Role(Role::Stopping)).await;
        self.driver.await.unwrap()
    }
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

fn bound(name: &str) -> Value {
    let mut pod = pod(name);
    pod["spec"]["nodeName"] = "n".into();
    pod
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_standby_writes_nothing_and_as_leader_lists_again_if_it_cannot_catch_up() {
    let harness = Harness::start(Role::Standby).await;
    harness.cluster.put("pods", pod("web"));
    pass(60).await;
    assert!(harness.is_ready() && harness.cluster.server.count("/pods/web") == 0);

    harness.cluster.set_fault(|line| line.contains("/pods?").then(|| Reply::With(504, json!({}))));
    harness.inbox.send(Input::Role(Role::Leader(None))).await;
    pass(60).await;
    assert!(!harness.is_ready() && !harness.is_bound("web"));

    harness.cluster.heal();
    pass(11).await;
    assert!(harness.is_ready() && harness.is_bound("web"));
    assert!(harness.stop().await);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_standby_that_lags_decides_nothing_until_it_has_the_last_leaders_bindings() {
    for gets_bookmark in [true, false] {
        let harness = Harness::start(Role::Standby).await;
        harness.cluster.put("pods", pod("web"));
        pass(2).await;
        harness.cluster.freeze_watches();
        harness.cluster.put("pods", bound("db"));
        harness.cluster.put("leases", json!({"metadata": {"name": "stowage"}}));
        let is_ignored = move |line: &str| !gets_bookmark && line.contains("timeoutSeconds=3&");
        harness.cluster.set_fault(move |line| is_ignored(line).then_some(Reply::Never));
        harness.inbox.send(Input::Role(Role::Leader(None))).await;
        pass(2).await;
        assert_eq!(harness.is_ready(), gets_bookmark);

        pass(2).await;
        assert!(harness.message("web").contains("Insufficient cpu"), "{}", harness.message("web"));
        assert_eq!(["pods", "nodes"].map(|it| harness.lists(it)), [[1, usize::from(!gets_bookmark)]; 2]);
        harness.cluster.put("nodes", node("other"));
        pass(1).await;
        assert!(harness.is_bound("web"));
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_new_leader_takes_pods_from_the_servers_cache_only_if_that_has_the_last_leaders_bindings() {
    // The pod `db` is stored at version 3.
    for (handover, cached_version, lists) in [(Some(3), 3, [1, 0]), (Some(3), 2, [1, 1]), (None, 3, [0, 1])] {
        let harness = Harness::start(Role::Leader(handover.map(Handover))).await;
        harness.cluster.put("pods", pod("web"));
        harness.cluster.put("pods", bound("db"));
        let cached = ["web", "db"].map(|name| harness.cluster.pod(name));
        let cached =
            json!({"metadata": {"resourceVersion": cached_version.to_string()}, "items": cached[..cached_version - 1]});
        harness.cluster.set_fault(move |line| match line {
            _ if line.contains("/pods?resourceVersion=0") => Some(Reply::With(200, cached.clone())),
            _ if line.contains("/pods?watch") => Some(Reply::Stream(Box::pin(futures::stream::pending()))),
            _ => None,
        });
        pass(2).await;
        assert!(harness.message("web").contains("Insufficient cpu"), "{}", harness.message("web"));
        assert_eq!(harness.lists("pods"), lists);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_leader_hands_over_only_once_it_has_seen_its_bindings() {
    for has_seen in [true, false] {
        let harness = Harness::start(Role::Leader(None)).await;
        pass(1).await;
        harness.cluster.put("pods", pod("web"));
        if !has_seen {
            harness.cluster.freeze_watches();
        }
        pass(1).await;
        assert!(harness.is_bound("web"));
        let version = harness.cluster.pod("web")["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
        assert_eq!(harness.end().await, Ending::Settled(has_seen.then_some(Handover(version))));
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn nothing_is_decided_while_the_pod_watch_is_broken() {
    let harness = Harness::start(Role::Leader(None)).await;
    pass(2).await;
    harness.cluster.put("pods", bound("db"));
    harness.cluster.put("pods", pod("web"));
    pass(2).await;
    harness.cluster.set_fault(|line| line.contains("/pods?").then_some(Reply::HangUp));
    harness.cluster.reset_watches();
    harness.cluster.put("nodes", node("other"));
    pass(60).await;
    assert!(!harness.is_bound("web"));
    harness.cluster.heal();
    pass(11).await;
    assert!(harness.is_bound("web"));
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn the_referee_judges_for_a_while_after_a_watch_breaks_or_a_standby_takes_over() {
    for role in [Role::Leader(None), Role::Standby] {
        let harness = Harness::start(role).await;
        harness.cluster.put("pods", bound("db"));
        pass(60).await;
        harness.cluster.set_fault(|line| line.contains("/pods?").then_some(Reply::HangUp));
        match role {
            Role::Standby => harness.inbox.send(Input::Role(Role::Leader(None))).await,
            _ => harness.cluster.reset_watches(),
        }
        pass(REFEREE_PATIENCE.as_secs() - 1).await;
        assert!(harness.refuses_a_binding().await);
        pass(2).await;
        assert!(!harness.refuses_a_binding().await);
        harness.cluster.heal();
        pass(11).await;
        assert!(harness.refuses_a_binding().await);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_kind_that_cannot_be_listed_holds_up_only_the_pods_that_need_it() {
    for code in [Some(404), Some(429), Some(502), Some(504), None] {
        let harness = Harness::start(Role::Leader(None)).await;
        let reply = move || code.map_or(Reply::Never, |code| Reply::With(code, json!({})));
        harness.cluster.set_fault(move |line| line.contains("/persistentvolumeclaims?").then(reply));
        let mut db = pod("db");
        db["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        harness.cluster.put("pods", db);
        harness.cluster.put("pods", pod("web"));
        pass(OTHER_LISTS_TIMEOUT.as_secs() - 1).await;
        assert!(!harness.is_ready() && !harness.is_bound("web"), "{code:?}");
        pass(2).await;
        assert!(harness.is_ready() && harness.is_bound("web"), "{code:?}");
        assert!(harness.message("db").contains("cannot watch persistentvolumeclaims"), "{}", harness.message("db"));

        pass(100).await;
        harness.cluster.put("nodes", node("other"));
        harness.cluster.put("pods", pod("later"));
        pass(1).await;
        assert!(harness.is_bound("later"), "{code:?}");

        harness.cluster.heal();
        pass(120).await;
        assert!(harness.message("db").contains("not found"), "{}", harness.message("db"));
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_pod_that_a_restore_has_unbound_is_bound_again() {
    for bumps_version in [false, true] {
        let harness = Harness::start(Role::Leader(None)).await;
        harness.cluster.put("pods", pod("web"));
        let mut backup = harness.cluster.backup();
        pass(2).await;
        assert!(harness.is_bound("web"));
        if bumps_version {
            // With `--bump-revision` and `--mark-compacted`, only the pod's own version goes back.
            backup.version += 1_000_000;
            let mut gone = Some(Reply::With(410, json!({})));
            harness.cluster.set_fault(move |line| gone.take_if(|_| line.contains("/pods?watch=")));
        }
        harness.cluster.restore(backup);
        harness.cluster.reset_watches();
        pass(2).await;
        assert!(harness.is_bound("web") && harness.is_ready(), "bumps_version: {bumps_version}");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn after_a_restore_the_room_of_a_binding_in_flight_is_not_given_away() {
    let harness = Harness::start(Role::Leader(None)).await;
    harness.cluster.put("pods", pod("first"));
    let backup = harness.cluster.backup();
    harness.cluster.set_fault(|line| line.ends_with("/first/binding").then_some(Reply::Never));
    for _ in 0..5 {
        harness.cluster.put("nodes", node("n"));
    }
    pass(2).await;
    assert_eq!(harness.cluster.server.count("/binding"), 1);

    harness.cluster.restore(backup);
    let mut urgent = pod("urgent");
    urgent["spec"]["priority"] = 10.into();
    urgent["spec"]["preemptionPolicy"] = "Never".into();
    harness.cluster.put("pods", urgent);
    harness.cluster.reset_watches();
    pass(30).await;
    assert!(!harness.is_ready());
    // The server stores the old binding at last.
    harness.cluster.put("pods", bound("first"));
    pass(10).await;
    assert!(harness.message("urgent").contains("Insufficient cpu"), "{}", harness.message("urgent"));
    assert_eq!(harness.cluster.server.count("/binding"), 1);
    assert!(harness.stop().await);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_stop_waits_a_little_for_a_binding_and_says_whether_it_may_still_land() {
    for (seconds, is_settled) in [(2, true), (20, false)] {
        let harness = Harness::start(Role::Leader(None)).await;
        let slowly = move || Reply::After(Duration::from_secs(seconds), Box::new(Reply::With(201, json!({}))));
        harness.cluster.set_fault(move |line| line.ends_with("/binding").then(slowly));
        harness.cluster.put("pods", pod("web"));
        pass(1).await;
        assert_eq!(harness.stop().await, is_settled);
    }
}
