use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::{Value, json};
use stowage_engine::{BindOutcome, Binder, Event, Report, WriteOutcome};
use stowage_framework::Write;
use stowage_model::{Api, Condition, Decoder, Meta, Pod, Reason};
use tokio::sync::mpsc::Receiver;

use super::*;
use crate::inbox::{Inbox, Input};
use crate::mock::{Mock, Reply};

struct Harness {
    writers: Writers,
    inputs: Receiver<Input>,
    server: Arc<Mock>,
}

impl Harness {
    async fn new(script: impl Fn(&str, &Value) -> Reply + Send + Sync + 'static) -> Self {
        let server = Mock::start(script).await;
        let (inbox, inputs) = Inbox::new();
        Self {
            writers: Writers::new(WriteContext::for_tests(server.client(), inbox), 4, &Supervisor::new()),
            inputs,
            server,
        }
    }

    /// Carries out `commands` to their end, and returns the events and the requests.
    async fn run(mut self, commands: impl IntoIterator<Item = Command>) -> (Vec<Event>, Vec<(String, Value)>) {
        self.writers.carry_out(commands.into_iter());
        while !self.writers.is_idle() {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        let inputs = std::iter::from_fn(|| self.inputs.try_recv().ok());
        let events = inputs.filter_map(|input| if let Input::Event(event) = input { Some(event) } else { None });
        (events.collect(), self.server.requests.lock().clone())
    }
}

fn stored(uid: &str, version: u64, node: Option<&str>) -> Value {
    let metadata = json!({"name": "web", "namespace": "a", "uid": uid, "resourceVersion": version.to_string()});
    json!({"metadata": metadata, "spec": {"nodeName": node, "containers": [{"name": "main"}]}})
}

fn pod() -> Arc<Pod> {
    Arc::new(Decoder::default().pod(&stored("u", 1, None).to_string()).unwrap())
}

fn report(message: &str) -> Command {
    let condition = Some(Condition { reason: Reason::Unschedulable, message: message.into() });
    Command::Report(Report { pod: pod(), condition, warns: true, nominated_node: None })
}

fn bind() -> Command {
    Command::Bind { ticket: 7, pod: pod(), node: "n".into(), binder: Binder::Api(Default::default()) }
}

fn methods(requests: &[(String, Value)]) -> Vec<&str> {
    requests.iter().filter_map(|(line, _)| line.split(' ').next()).collect()
}

/// Refuses writes that rest on version 1, and shows `now` to reads.
fn moved_on(now: Value) -> impl Fn(&str, &Value) -> Reply {
    move |_, body| Reply::With(if body["metadata"]["resourceVersion"] == "1" { 409 } else { 200 }, now.clone())
}

#[tokio::test]
async fn a_binding_that_meets_a_namesake_reports_the_pod_gone_first() {
    let (events, requests) = Harness::new(moved_on(stored("other", 2, None))).await.run([bind()]).await;
    assert!(
        matches!(&events[..], [Event::PodDeleted(uid), Event::Bound(7, BindOutcome::Refused(_))] if uid.as_str() == "u")
    );
    assert_eq!(requests[0].1["metadata"], json!({"name": "web", "uid": "u", "resourceVersion": "1"}));
}

#[tokio::test]
async fn only_the_last_report_is_written_and_a_conflict_does_not_drop_it() {
    let (_, requests) = Harness::new(moved_on(stored("u", 2, None))).await.run([report("old"), report("new")]).await;
    assert_eq!(methods(&requests), ["PATCH", "GET", "PATCH", "POST"]);
    assert_eq!(requests[2].1["status"]["conditions"][0]["message"], "new");
    assert_eq!(requests[3].1["note"], "new");
}

#[tokio::test]
async fn an_error_or_a_nomination_overtakes_reports_that_only_reword() {
    let told = |number: usize, reason, message: &str, nominated_node: Option<&str>| {
        let old = Some(Condition { reason, message: "old".into() });
        let pod = Arc::new(Pod { uid: number.to_string().into(), condition: old, ..Pod::clone(&pod()) });
        let condition = Some(Condition { reason, message: message.into() });
        Command::Report(Report { pod, condition, warns: false, nominated_node: nominated_node.map(Into::into) })
    };
    let harness = Harness::new(|_, _| Reply::With(200, stored("u", 2, None))).await;
    let rewordings = (0..30).map(|number| told(number, Reason::Unschedulable, "reworded", None));
    let news = [told(28, Reason::SchedulerError, "news", None), told(29, Reason::Unschedulable, "news", Some("n"))];
    harness.writers.carry_out(rewordings.chain(news).chain([told(30, Reason::Unschedulable, "last", None)]));
    let written = || {
        let message = |(_, body): &(_, Value)| body["status"]["conditions"][0]["message"].clone();
        Vec::from_iter(harness.server.requests.lock().iter().map(message))
    };
    while written().len() < 31 || !written().contains(&json!("last")) || !harness.writers.is_idle() {
        tokio::time::sleep(std::time::Duration::from_millis(1)).await;
    }
    let written = written();
    assert_eq!(written.len(), 31, "a report that was replaced is not written");
    assert_eq!(written[..16].iter().filter(|message| *message == "news").count(), 2, "{written:?}");
}

#[tokio::test]
async fn a_report_reaches_no_pod_that_is_bound_or_being_bound() {
    let (_, requests) = Harness::new(moved_on(stored("u", 2, Some("n")))).await.run([report("late")]).await;
    assert_eq!(methods(&requests), ["PATCH", "GET"]);
    let (_, requests) = Harness::new(|_, _| Reply::With(201, json!({}))).await.run([report("void"), bind()]).await;
    assert_eq!(methods(&requests), ["POST"]);
}

/// Labels an object on a server that answers the first write with a 504, shows `later` from its third read on, and
/// forbids further writes.
async fn write_in_doubt(later: Value) -> WriteOutcome {
    let (reads, writes) = (AtomicU64::new(0), AtomicU64::new(0));
    let harness = Harness::new(move |line, _| match line.starts_with("GET") {
        true => Reply::With(200, if reads.fetch_add(1, SeqCst) < 2 { stored("u", 1, None) } else { later.clone() }),
        false => Reply::With(if writes.fetch_add(1, SeqCst) == 0 { 504 } else { 403 }, json!({})),
    });
    let write = Write::update(&Api::NODES, &Meta { name: "web".into(), ..Meta::default() }, |object| {
        object["marked"] = true.into();
        Ok(())
    });
    match harness.await.run([Command::Write { ticket: 1, writes: vec![write] }]).await.0.pop() {
        Some(Event::Written(1, outcome)) => outcome,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_write_in_doubt_is_not_failed_until_the_object_has_moved_on() {
    let mut landed = stored("u", 2, None);
    landed["marked"] = true.into();
    assert_eq!(write_in_doubt(landed).await, WriteOutcome { versions: vec![2], error: None });
    assert!(write_in_doubt(stored("u", 2, None)).await.error.unwrap().contains("403"));
}
