//! Notes when each pod is created and decided, through one watch, which costs the API server the same for every contestant.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, TryStreamExt};
use http::Request;
use kube::Client;
use parking_lot::Mutex;
use serde_json::Value;
use stowage_e2e::{Api, Object, runtime, within};
use tokio::task::JoinHandle;

const DEADLINE: Duration = Duration::from_secs(3600);

type Times = Arc<Mutex<HashMap<String, Seen>>>;

/// When the watch showed a decided pod's steps.
#[derive(Clone, Copy)]
pub struct Seen {
    /// None if it is older than the watch.
    pub created: Option<Instant>,
    pub decided: Instant,
}

pub struct Observer {
    times: Times,
    task: JoinHandle<()>,
}

pub fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

pub fn is_refused(pod: &Value) -> bool {
    pod["status"]["conditions"].as_array().into_iter().flatten().any(|found| found["reason"] == "Unschedulable")
}

impl Observer {
    /// From now on, notes when each `pod-N` is first seen `decided`.
    pub fn start(api: &Api, decided: fn(&Value) -> bool) -> Self {
        let (path, client, times) = (api.path("Pod", ""), api.endpoint().client(), Times::default());
        let list = api.call("GET", &format!("{path}?limit=1"), &Value::Null).expect("a list of pods");
        let mut watch =
            Watch { version: version_of(&list), path, client, decided, created: HashMap::new(), times: times.clone() };
        let task = runtime().spawn(async move {
            loop {
                watch.follow().await.expect("an unbroken watch of pods");
            }
        });
        Self { times, task }
    }

    /// How many pods are decided so far.
    pub fn count(&self) -> usize {
        assert!(!self.task.is_finished(), "the watch of pods ended");
        self.times.lock().len()
    }

    /// When the latest of them was.
    pub fn last_decision(&self) -> Option<Instant> {
        self.times.lock().values().map(|seen| seen.decided).max()
    }

    /// When each of them was, by name.
    pub fn times(&self) -> HashMap<String, Seen> {
        self.times.lock().clone()
    }

    /// Waits until `count` pods are decided. `meanwhile` may panic to give up.
    pub fn wait_for(&self, count: usize, mut meanwhile: impl FnMut()) {
        within(DEADLINE, &format!("{count} decisions"), || {
            meanwhile();
            (self.count() >= count).then_some(())
        });
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Watch {
    client: Client,
    path: String,
    version: String,
    decided: fn(&Value) -> bool,
    created: HashMap<String, Instant>,
    times: Times,
}

impl Watch {
    async fn follow(&mut self) -> Result<(), Box<dyn Error + Send + Sync>> {
        let request = Request::get(format!("{}?watch=true&resourceVersion={}", self.path, self.version));
        let mut lines = Box::pin(self.client.request_stream(request.body(Vec::new())?).await?).lines();
        while let Some(line) = lines.try_next().await? {
            let (now, event) = (Instant::now(), serde_json::from_str::<Value>(&line)?);
            if event["type"] == "ERROR" {
                return Err(line.into());
            }
            let pod = &event["object"];
            self.version = version_of(pod);
            if event["type"] == "ADDED" {
                self.created.insert(pod.name().to_owned(), now);
            } else if pod.name().starts_with("pod-") && (self.decided)(pod) {
                let seen = Seen { created: self.created.remove(pod.name()), decided: now };
                self.times.lock().entry(pod.name().to_owned()).or_insert(seen);
            }
        }
        Ok(())
    }
}

fn version_of(object: &Value) -> String {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned()
}
