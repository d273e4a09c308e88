use serde_json::json;
use stowage_model::Kind;
use stowage_model::groups::PodGroup;
use tokio::sync::mpsc::Receiver;

use super::*;
use crate::mock::Reply;
use crate::mock::cluster::{FakeCluster, pod};

struct Harness {
    cluster: FakeCluster,
    inputs: Receiver<Input>,
}

impl Harness {
    /// Watches `kind` in a cluster that has the pod `first`.
    async fn start(kind: WatchedKind) -> Self {
        let cluster = FakeCluster::start().await;
        cluster.put("pods", pod("first"));
        let (inbox, inputs) = Inbox::new();
        tokio::spawn(Watch::new(cluster.watch_context(inbox), kind, 0, None).run());
        Self { cluster, inputs }
    }

    async fn synced_on_pods() -> Self {
        let mut harness = Self::start(WatchedKind::Pods).await;
        assert_eq!(harness.sent_within(2).await, ["list of 1", "Synced"]);
        harness
    }

    async fn sent_within(&mut self, seconds: u64) -> Vec<String> {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        let describe = |input| match input {
            Input::Event(Event::Pods(pods)) => format!("list of {}", pods.len()),
            Input::Event(Event::Objects(_, objects)) => format!("list of {}", objects.len()),
            Input::Event(Event::Pod(pod)) => pod.name.to_string(),
            Input::Event(Event::Unavailable(_, cause)) => cause,
            Input::Watch(_, status) => format!("{status:?}"),
            Input::VersionWentBack => "went back".to_owned(),
            _ => panic!("an input that no test expects"),
        };
        std::iter::from_fn(|| self.inputs.try_recv().ok()).map(describe).collect()
    }

    fn lists(&self) -> usize {
        self.cluster.server.count("limit=1000")
    }

    /// Gives `reply` to the next request that has `text` in it.
    fn fail_once(&self, text: &'static str, reply: Reply) {
        let mut reply = Some(reply);
        self.cluster.set_fault(move |line| reply.take_if(|_| line.contains(text)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_ends_or_breaks_resumes_after_its_last_event() {
    let mut harness = Harness::synced_on_pods().await;
    harness.cluster.put("pods", pod("second"));
    assert_eq!(harness.sent_within(60).await, ["second"]);
    harness.cluster.reset_watches();
    harness.cluster.put("pods", pod("third"));
    assert_eq!(harness.sent_within(2).await, ["Stale", "third", "Synced"]);
    assert_eq!(harness.lists(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_the_server_ends_early_resumes_at_once_if_it_brought_anything() {
    let mut harness = Harness::synced_on_pods().await;
    let moment = || tokio::time::sleep(Duration::from_millis(10));
    let names = Vec::from_iter((0..2 * MOST_RESUMES).map(|number| format!("burst-{number}")));
    for name in &names {
        harness.cluster.put("pods", pod(name));
        harness.cluster.end_watches();
        moment().await;
    }
    assert_eq!(harness.sent_within(0).await, names);

    harness.cluster.end_watches();
    assert_eq!(harness.sent_within(2).await, ["Stale", "Synced"]);
    assert_eq!(harness.lists(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_version_that_the_server_has_forgotten_leads_to_a_list() {
    let mut harness = Harness::synced_on_pods().await;
    harness.fail_once("watch=true", Reply::With(410, json!({})));
    harness.cluster.reset_watches();
    harness.cluster.put("pods", pod("second"));
    assert_eq!(harness.sent_within(2).await, ["Stale", "list of 2", "Synced"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_outlives_its_timeout_is_replaced() {
    let mut harness = Harness::start(WatchedKind::Pods).await;
    harness.fail_once("watch=true", Reply::Stream(Box::pin(futures::stream::pending())));
    assert_eq!(harness.sent_within(1).await, ["list of 1", "Synced"]);
    harness.cluster.put("pods", pod("second"));
    assert_eq!(harness.sent_within(28).await, [""; 0]);
    assert_eq!(harness.sent_within(2).await, ["Stale", "second", "Synced"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_sheds_load_is_never_asked_for_a_list() {
    let mut harness = Harness::synced_on_pods().await;
    harness.cluster.set_fault(|line| line.contains("watch=true").then(|| Reply::With(429, json!({}))));
    assert_eq!(harness.sent_within(300).await, ["Stale"]);
    harness.cluster.heal();
    assert_eq!(harness.sent_within(11).await, ["Synced"]);
    assert_eq!(harness.lists(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_timed_out_gets_longer_the_next_time() {
    let mut harness = Harness::start(WatchedKind::Pods).await;
    let empty = json!({"metadata": {"resourceVersion": "1"}, "items": []});
    let slowly = move || Reply::After(Duration::from_secs(50), Box::new(Reply::With(200, empty.clone())));
    harness.cluster.set_fault(move |line| line.contains("limit=1000").then(&slowly));
    assert_eq!(harness.sent_within(72).await, [r#"Listing(Some("no reply in time"))"#, "list of 0", "Synced"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_went_back_is_noticed_before_the_watch_is_trusted_again() {
    for needs_list in [false, true] {
        let mut harness = Harness::synced_on_pods().await;
        harness.cluster.restore(Default::default());
        if needs_list {
            // The check of the version is turned away, so that a list has to show it.
            harness.fail_once("limit=1", Reply::With(504, json!({})));
        }
        harness.cluster.reset_watches();
        assert_eq!(harness.sent_within(60).await, ["Stale", "went back"]);
        assert_eq!(harness.lists(), 1 + usize::from(needs_list));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_went_back_with_no_failure_is_noticed_by_its_silence() {
    let mut harness = Harness::synced_on_pods().await;
    harness.cluster.restore(Default::default());
    assert_eq!(harness.sent_within(25).await, ["went back"]);
}

#[tokio::test(start_paused = true)]
async fn an_optional_kind_is_empty_until_it_is_served_and_unavailable_while_forbidden() {
    let mut harness = Harness::start(WatchedKind::Other(Kind::of::<PodGroup>())).await;
    assert_eq!(harness.sent_within(10).await, ["list of 0", "Synced"]);
    harness.cluster.set_fault(|line| {
        let versions = json!([{"version": "v1alpha1", "resources": [{"resource": "podgroups"}]}]);
        let groups = json!({"items": [{"metadata": {"name": "scheduling.x-k8s.io"}, "versions": versions}]});
        Some(if line == "GET /apis" { Reply::With(200, groups) } else { Reply::With(403, json!({"message": "no"})) })
    });
    assert_eq!(harness.sent_within(60).await, ["cannot watch podgroups: 403 Forbidden: no", "Synced"]);
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_takes_over_before_its_first_list_does_not_trust_the_servers_cache() {
    let cluster = FakeCluster::start().await;
    let ((inbox, inputs), (takeover, is_told)) = (Inbox::new(), tokio::sync::watch::channel(None));
    takeover.send_replace(None);
    tokio::spawn(Watch::new(cluster.watch_context(inbox), WatchedKind::Pods, 0, Some(0)).stand_by(is_told));
    let mut harness = Harness { cluster, inputs };
    assert_eq!(harness.sent_within(1).await, ["StartingOver", "list of 0", "Synced"]);
    assert_eq!(harness.cluster.server.count("resourceVersion=0&limit"), 0);
}
