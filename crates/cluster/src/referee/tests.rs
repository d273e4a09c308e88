use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::Full;
use parking_lot::Mutex;
use serde_json::{Value, json};
use stowage_engine::{Engine, Event, Review, Settings, Time};
use tokio::time::{Instant, sleep};

use super::desk::MOST_PODS;
use super::keeper::PATIENCE;
use super::webhook::{DEADLINE, LARGEST_REVIEW};
use super::*;
use crate::batching::{MANY_WRITES, OpenWrites};
use crate::client::Client;
use crate::decode::{ObjectDecoder, WatchedKind};
use crate::lease_deadline::LeaseDeadline;
use crate::metrics::Metrics;
use crate::mock::cluster::{FakeCluster, node, pod};
use crate::mock::{Mock, Reply};

fn decoder() -> Arc<ObjectDecoder> {
    Arc::new(ObjectDecoder {
        decoder: Default::default(),
        groupings: Default::default(),
        metrics: Metrics::new(&["stowage"]),
    })
}

fn webhook_with(client: Client) -> (Arc<Webhook>, Desk) {
    let (desk, desk_client) = Desk::new();
    (Webhook::new(&WebhookAddress::service("a/b").unwrap(), desk_client, client, decoder()).unwrap(), desk)
}

fn binding_review(pod: &Value, is_dry_run: bool) -> String {
    let object = json!({"metadata": pod["metadata"], "target": {"name": "n"}});
    let namespace = &pod["metadata"]["namespace"];
    let request = json!({"uid": "1", "kind": {"kind": "Binding"}, "namespace": namespace, "object": object, "dryRun": is_dry_run});
    json!({"request": request}).to_string()
}

/// A webhook, its path, and a review that it answers without an engine.
pub(crate) async fn webhook_and_probe() -> (Arc<Webhook>, String, String) {
    let Harness { webhook, .. } = Harness::start().await;
    let (path, probe) = (webhook.path.clone(), binding_review(&pod(&webhook.term), true));
    (webhook, path, probe)
}

fn theirs(name: &str) -> Value {
    let mut pod = pod(name);
    pod["spec"]["schedulerName"] = "other".into();
    pod
}

/// A webhook and an engine, which knows one node with room for one pod.
struct Harness {
    cluster: FakeCluster,
    webhook: Arc<Webhook>,
    desk: Desk,
    settings: Settings,
    engine: Engine,
}

impl Harness {
    async fn start() -> Self {
        let cluster = FakeCluster::start().await;
        let (webhook, desk) = webhook_with(cluster.server.client_in_memory(cluster.server.config()));
        let profile = stowage_plugins::default_profile("stowage", &stowage_plugins::registry(), &json!({})).unwrap();
        let settings = Settings::new(vec![profile]);
        let mut harness = Self { cluster, webhook, desk, engine: Engine::new(settings.clone()), settings };
        harness.watch(WatchedKind::Nodes, &node("n"));
        harness
    }

    fn watch(&mut self, kind: WatchedKind, object: &Value) {
        let event = decoder().changed(kind, &object.to_string()).unwrap();
        self.desk.observe(&event, &self.settings);
        self.engine.handle(event, Time::ZERO);
    }

    fn fill_the_node(&mut self) {
        self.watch(WatchedKind::Pods, &pod("ours"));
        self.engine.step(Time::ZERO).unwrap();
    }

    /// Sends a request while the engine is at hand, and returns whether it is allowed.
    async fn send(&mut self, path: &str, body: String, is_synced: bool) -> Result<bool, StatusCode> {
        let answer = self.webhook.answer(path, Full::new(Bytes::from(body)));
        let engine = async {
            loop {
                std::future::poll_fn(|cx| self.desk.poll_work(cx)).await;
                self.desk.answer(&mut self.engine, is_synced, Time::ZERO);
            }
        };
        tokio::select! {
            answer = answer => Ok(is_allowed(&answer?)),
            never = engine => never,
        }
    }

    async fn bind(&mut self, pod: &Value) -> bool {
        self.send(&self.webhook.path.clone(), binding_review(pod, false), true).await.unwrap()
    }

    fn approvals(&self) -> usize {
        self.engine.stats().approvals
    }

    fn counts(&self, result: &str, count: u32) -> bool {
        self.webhook.metrics().render().contains(&format!("stowage_reviews_total{{result=\"{result}\"}} {count}\n"))
    }
}

fn is_allowed(answer: &str) -> bool {
    serde_json::from_str::<Value>(answer).unwrap()["response"]["allowed"].as_bool().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_and_a_dry_run_hold_no_room() {
    let mut harness = Harness::start().await;
    harness.watch(WatchedKind::Pods, &theirs("web"));
    let (path, good) = (harness.webhook.path.clone(), binding_review(&theirs("web"), false));
    for (path, body, expected) in [
        ("/review/", good.clone(), StatusCode::NOT_FOUND),
        (&path[..path.len() - 1], good.clone(), StatusCode::NOT_FOUND),
        (&path, good[..good.len() - 1].to_owned(), StatusCode::BAD_REQUEST),
        (&path, good.replace("Binding", "Secret"), StatusCode::BAD_REQUEST),
        (&path, good.replace("target", "other"), StatusCode::BAD_REQUEST),
        (&path, good.clone() + &" ".repeat(LARGEST_REVIEW), StatusCode::PAYLOAD_TOO_LARGE),
    ] {
        assert_eq!(harness.send(path, body, true).await, Err(expected));
    }
    assert_eq!(harness.send(&path, binding_review(&theirs("web"), true), true).await, Ok(true));
    assert!(harness.approvals() == 0 && harness.counts("invalid", 6));

    assert!(harness.bind(&theirs("web")).await && harness.approvals() == 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_pod_that_the_watch_has_not_shown_is_read() {
    let mut harness = Harness::start().await;
    harness.fill_the_node();
    harness.watch(WatchedKind::Pods, &theirs("known"));
    harness.cluster.put("pods", theirs("new"));
    assert!(!harness.bind(&theirs("known")).await && !harness.bind(&theirs("new")).await);
    assert!(harness.bind(&theirs("absent")).await);
    assert_eq!(["known", "new"].map(|name| harness.cluster.server.count(&format!("/pods/{name}"))), [0, 1]);

    harness.cluster.set_fault(|_| Some(Reply::Never));
    assert!(harness.bind(&theirs("new")).await && harness.counts("unjudged", 1));
}

#[tokio::test(start_paused = true)]
async fn what_is_not_judged_in_time_goes_through_and_holds_its_room() {
    let mut harness = Harness::start().await;
    harness.fill_the_node();
    for name in ["late", "unsynced"] {
        harness.watch(WatchedKind::Pods, &theirs(name));
    }
    let path = harness.webhook.path.clone();
    let began = Instant::now();
    let answer = harness.webhook.answer(&path, Full::new(Bytes::from(binding_review(&theirs("late"), false)))).await;
    assert!(is_allowed(&answer.unwrap()) && began.elapsed() == DEADLINE);
    harness.desk.answer(&mut harness.engine, true, Time::ZERO);
    assert_eq!(harness.approvals(), 1);

    assert_eq!(harness.send(&path, binding_review(&theirs("unsynced"), false), false).await, Ok(true));
    assert!(harness.approvals() == 2 && harness.counts("unjudged", 2));
}

#[tokio::test]
async fn a_review_ends_a_pause_of_the_engines_thread() {
    let (give, client) = tokio::sync::oneshot::channel();
    let engine_thread = std::thread::spawn(|| {
        let (desk, client) = Desk::new();
        give.send(client).ok();
        let open_writes = Arc::<OpenWrites>::default();
        let _open = [(); MANY_WRITES].map(|()| open_writes.open());
        let pause = open_writes.clone().pause_if_many(Duration::from_secs(3600));
        pause();
        while !desk.has_work() {
            pause();
        }
    });
    let review = Review::Binding { pod: decoder().pod(&theirs("a").to_string()).unwrap(), node: "n".into() };
    let client = client.await.unwrap();
    // The desk is dropped as soon as the thread has seen the review.
    assert_eq!(tokio::time::timeout(Duration::from_secs(60), client.ask(review, false)).await, Ok(None));
    engine_thread.join().unwrap();
}

#[tokio::test]
async fn the_table_holds_other_schedulers_pending_pods_up_to_its_bound() {
    let settings = Harness::start().await.settings;
    let (desk, client) = Desk::new();
    let first = decoder().pod(&theirs("first").to_string()).unwrap();
    let copy = |n: usize| Arc::new(stowage_model::Pod { uid: n.to_string().into(), ..(*first).clone() });
    let has = |n: usize| client.pending_pod(&n.to_string().into()).is_some();
    desk.observe(&Event::Pods((0..=MOST_PODS).map(copy).collect()), &settings);
    assert!(has(0) && has(MOST_PODS - 1) && !has(MOST_PODS));

    let bound = stowage_model::Pod { node: Some("n".into()), ..(*copy(0)).clone() };
    desk.observe(&Event::Pod(bound.into()), &settings);
    desk.observe(&Event::PodDeleted("1".into()), &settings);
    assert!(!has(0) && !has(1) && has(2));

    let ours = decoder().pod(&pod("ours").to_string()).unwrap();
    desk.observe(&Event::Pods(vec![ours.clone()]), &settings);
    assert!(!has(2) && client.pending_pod(&ours.uid).is_none());
}

#[tokio::test(start_paused = true)]
async fn the_webhook_is_registered_only_while_the_server_reaches_it() {
    let empty = json!({"metadata": {"name": "stowage"}});
    let stored = Arc::new(Mutex::new(empty.clone()));
    let is_reachable = Arc::new(AtomicBool::new(true));
    let target = Arc::new(std::sync::OnceLock::<Arc<Webhook>>::new());
    let server = Mock::start({
        let (stored, is_reachable, target) = (stored.clone(), is_reachable.clone(), target.clone());
        move |line, body| {
            if line.starts_with("PUT") {
                *stored.lock() = body.clone();
                stored.lock().as_object_mut().unwrap().retain(|_, value| *value != json!([]));
            } else if line.starts_with("POST") {
                if is_reachable.load(SeqCst) && stored.lock()["webhooks"].is_array() {
                    let webhook = target.get().unwrap();
                    let probe = json!({"metadata": {"name": body["metadata"]["name"], "namespace": "default"}});
                    let call = webhook.answer(&webhook.path, Full::new(Bytes::from(binding_review(&probe, true))));
                    futures::FutureExt::now_or_never(call).unwrap().unwrap();
                }
                return Reply::With(404, json!({}));
            }
            Reply::With(200, stored.lock().clone())
        }
    });
    let server = server.await;
    let client = server.client_in_memory(server.config());
    let (webhook, _desk) = webhook_with(client.clone());
    target.set(webhook.clone()).ok();
    let address = WebhookAddress::service("a/b").unwrap();
    let options = RefereeOptions { configuration: "stowage".into(), address, peer_address: None };
    let keeper = Keeper::new(options, webhook.clone(), true, client, &LeaseDeadline::new(false));
    tokio::spawn(async move { keeper.lead().await });
    let is_registered = || stored.lock()["webhooks"].is_array();
    let is_withdrawn = || webhook.metrics().render().contains("stowage_referee_withdrawn 1\n");
    let pass = |seconds| sleep(Duration::from_secs(seconds));

    pass(100).await;
    assert!(is_registered() && !is_withdrawn() && server.count("PUT") == 1);
    stored.lock()["webhooks"][0]["namespaceSelector"] = json!({"matchLabels": {"added": "by the provider"}});
    pass(10).await;
    assert_eq!(server.count("PUT"), 1);
    *stored.lock() = empty;
    pass(3).await;
    assert!(is_registered());

    is_reachable.store(false, SeqCst);
    pass(30 + PATIENCE.as_secs() + 2).await;
    assert!(!is_registered() && is_withdrawn());
    pass(3600).await;
    assert!(is_withdrawn() && server.count("PUT") < 50);
    is_reachable.store(true, SeqCst);
    pass(310).await;
    assert!(is_registered() && !is_withdrawn());
}
