//! Lists a kind that cannot be watched, again and again, and gives the engine the samples that are fresh.
//!
//! After a failure the last samples serve until their lifetime ends. Nothing here reports a status, so no decision waits.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stowage_engine::Event;
use stowage_model::{AnyObject, Kind, Polling};
use tokio::time::{sleep, timeout};

use crate::client::CallError;
use crate::decode::WatchedKind;
use crate::watch::{WatchContext, list};

/// How long one poll may take in all.
const POLL_TIMEOUT: Duration = Duration::from_secs(20);

/// A sample from further in the future, in seconds, comes from a wrong clock. It would make all others look stale.
const MOST_SKEW: i64 = 60;

type Samples = Vec<Arc<dyn AnyObject>>;

pub(crate) async fn run(context: Arc<WatchContext>, kind: Kind, polling: Polling) {
    let wall_clock = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
    run_by(context, kind, polling, wall_clock).await;
}

/// `clock` gives Unix seconds.
async fn run_by(context: Arc<WatchContext>, kind: Kind, polling: Polling, clock: impl Fn() -> i64) {
    let name = kind.api.kind;
    let mut samples = Samples::new();
    let mut had_samples = true;
    loop {
        let mut failure = None;
        match timeout(POLL_TIMEOUT, fetch(&context, kind)).await.unwrap_or(Err(CallError::TimedOut)) {
            Ok(listed) => samples = listed,
            Err(cause) => failure = Some(cause.to_string()),
        }
        let now = clock();
        samples.retain(|sample| polling.is_fresh(&**sample, now) && sample.sample_time() <= Some(now + MOST_SKEW));
        if had_samples && samples.is_empty() {
            let cause = failure.as_deref().unwrap_or("the server has none that are fresh");
            tracing::warn!("scoring without {name}: {cause}");
        } else if !had_samples && !samples.is_empty() {
            tracing::info!("scoring with {name} again");
        }
        had_samples = !samples.is_empty();
        context.inbox.event(Event::Objects(kind, samples.clone())).await;
        sleep(polling.period).await;
    }
}

async fn fetch(context: &WatchContext, kind: Kind) -> Result<Samples, CallError> {
    let WatchContext { client, discovery, decoder, .. } = context;
    let mut samples = Samples::new();
    if let Some(resource) = discovery.resolve(kind.api).await? {
        let add = |json: &str| match decoder.object(kind, json) {
            Ok(sample) => {
                samples.extend(sample);
                Ok(())
            }
            Err(cause) => decoder.skip(WatchedKind::Other(kind), json, cause),
        };
        list(client, resource, POLL_TIMEOUT, add).await?;
    }
    Ok(samples)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stowage_model::NodeMetrics;
    use tokio::sync::mpsc::Receiver;
    use tokio::time::Instant;

    use super::*;
    use crate::inbox::{Inbox, Input};
    use crate::mock::Reply;
    use crate::mock::cluster::FakeCluster;

    /// Answers as metrics-server does: its lists have no version, and it cannot watch.
    fn metrics_server(line: &str) -> Reply {
        let sample = |name, time| json!({"metadata": {"name": name}, "timestamp": time, "usage": {"cpu": "5000n"}});
        let items = [
            sample("fresh", "1970-01-01T00:59:50Z"),
            sample("stale", "1970-01-01T00:50:00Z"),
            sample("ahead", "1970-01-01T02:00:00Z"),
            sample("odd", "noon"),
        ];
        let versions = json!([{"version": "v1beta1", "resources": [{"resource": "nodes"}]}]);
        match line {
            "GET /apis" => {
                Reply::With(200, json!({"items": [{"metadata": {"name": "metrics.k8s.io"}, "versions": versions}]}))
            }
            "GET /apis/metrics.k8s.io/v1beta1/nodes?limit=1000" => {
                Reply::With(200, json!({"metadata": {}, "items": items}))
            }
            _ => Reply::With(405, json!({})),
        }
    }

    /// Starts to poll at one o'clock.
    fn start(context: Arc<WatchContext>) {
        let (kind, started) = (Kind::of::<NodeMetrics>(), Instant::now());
        let clock = move || 3600 + started.elapsed().as_secs().cast_signed();
        tokio::spawn(run_by(context, kind, *kind.polling.unwrap(), clock));
    }

    async fn next_names(inputs: &mut Receiver<Input>) -> Vec<String> {
        let Some(Input::Event(Event::Objects(_, samples))) = inputs.recv().await else { panic!("not a list") };
        samples.iter().map(|sample| sample.identity().name.to_string()).collect()
    }

    #[tokio::test]
    async fn a_loopback_server_that_cannot_watch_gives_its_fresh_samples() {
        let cluster = FakeCluster::start().await;
        cluster.set_fault(|line| Some(metrics_server(line)));
        let (inbox, mut inputs) = Inbox::new();
        let mut context = Arc::into_inner(cluster.watch_context(inbox)).unwrap();
        context.client = cluster.server.client();
        start(Arc::new(context));
        assert_eq!(next_names(&mut inputs).await, ["fresh"]);
        assert_eq!(cluster.server.count("watch"), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn samples_outlast_a_failure_only_for_their_lifetime() {
        let failures: [fn() -> Reply; 3] =
            [|| Reply::With(503, json!({})), || Reply::With(403, json!({})), || Reply::Never];
        for failure in failures {
            let cluster = FakeCluster::start().await;
            cluster.set_fault(|line| Some(metrics_server(line)));
            let (inbox, mut inputs) = Inbox::new();
            let started = Instant::now();
            start(cluster.watch_context(inbox));
            assert_eq!(next_names(&mut inputs).await, ["fresh"]);
            cluster.set_fault(move |_| Some(failure()));
            while !next_names(&mut inputs).await.is_empty() {}
            assert!((171..=205).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
        }
    }
}
