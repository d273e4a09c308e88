//! Takes the API server's calls: checks the secret, reads the review, and has the engine judge it in time.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};
use stowage_engine::{Review, Ruling};
use stowage_model::devices::ResourceClaim;
use stowage_model::{Api, Kind, Object, Pod};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::certificate::ServingCertificate;
use super::desk::DeskClient;
use super::options::WebhookAddress;
use super::wire::{self, AdmissionRequest, AdmissionReview, Binding, Reference};
use crate::client::{Call, Client};
use crate::decode::ObjectDecoder;
use crate::error::ServeError;
use crate::metrics::{Metrics, ReviewResult};
use crate::paths::Resource;

/// How long the API server waits for an answer, before it lets the request through.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);
/// We give up sooner, so that a refusal that we count on is one that the API server still hears.
pub(super) const DEADLINE: Duration = Duration::from_millis(1500);
/// The largest review. A binding's has about 1 KiB, and a claim's holds the claim twice.
pub(super) const LARGEST_REVIEW: usize = 1 << 20;
/// The most reads of unknown pods in flight.
const MOST_READS: usize = 16;

/// The webhook's endpoint.
pub(crate) struct Webhook {
    /// What marks our own writes, which skip the webhook. A process leads only once, so it names a term.
    pub(crate) term: String,
    pub(crate) certificate: Arc<ServingCertificate>,
    /// The API server shows no credentials. This holds a secret, which only those who can read the configuration know.
    pub(super) path: String,
    desk: DeskClient,
    client: Client,
    decoder: Arc<ObjectDecoder>,
    reads: Semaphore,
    probes_arrived: AtomicU64,
    /// On a standby, where the leader is.
    leader: Mutex<Option<SocketAddr>>,
    leader_missed: Notify,
}

/// A review that has been read, and may still lack its pod.
enum Question {
    Binding(Binding),
    Write(Review),
}

impl Webhook {
    pub(crate) fn new(
        address: &WebhookAddress,
        desk: DeskClient,
        client: Client,
        decoder: Arc<ObjectDecoder>,
    ) -> Result<Arc<Self>, ServeError> {
        let secret = generate(&SystemRandom::new()).map_err(|_| ServeError::Tls("no source of randomness".into()))?;
        Ok(Arc::new(Self {
            term: format!("stowage-{:016x}", fastrand::u64(..)),
            certificate: Arc::new(ServingCertificate::new(address.host())?),
            path: format!("/review/{:032x}", u128::from_le_bytes(secret.expose())),
            desk,
            client,
            decoder,
            reads: Semaphore::new(MOST_READS),
            probes_arrived: AtomicU64::new(0),
            leader: Mutex::default(),
            leader_missed: Notify::new(),
        }))
    }

    pub(super) fn metrics(&self) -> &Arc<Metrics> {
        &self.decoder.metrics
    }

    /// Where a standby is to pass the API server's connections on to.
    pub(crate) fn leader(&self) -> Option<SocketAddr> {
        *self.leader.lock()
    }

    pub(super) fn set_leader(&self, address: Option<SocketAddr>) {
        *self.leader.lock() = address;
    }

    /// Notes that the leader is not at its address, which is then looked up again soon.
    pub(crate) fn miss_leader(&self) {
        self.leader_missed.notify_one();
    }

    pub(super) async fn leader_is_missed(&self) {
        self.leader_missed.notified().await;
    }

    pub(super) fn probes_arrived(&self) -> u64 {
        self.probes_arrived.load(Relaxed)
    }

    /// Whether `path` holds the secret. Digests are compared, so that the time taken gives none of it away.
    pub(crate) fn is_at(&self, path: &str) -> bool {
        digest(&SHA256, path.as_bytes()).as_ref() == digest(&SHA256, self.path.as_bytes()).as_ref()
    }

    /// Answers a request to `path` with JSON. The API server takes any other status as leave to go on.
    pub(crate) async fn answer<B>(&self, path: &str, body: B) -> Result<String, StatusCode>
    where
        B: Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>>,
    {
        let arrived = Instant::now();
        let answer = if self.is_at(path) { self.review(body, arrived).await } else { Err(StatusCode::NOT_FOUND) };
        if answer.is_err() {
            self.metrics().referee.reviewed(ReviewResult::Invalid, None);
        }
        answer
    }

    async fn review<B>(&self, body: B, arrived: Instant) -> Result<String, StatusCode>
    where
        B: Body<Error: Into<Box<dyn std::error::Error + Send + Sync>>>,
    {
        let deadline = arrived + DEADLINE;
        let body = match timeout_at(deadline, Limited::new(body, LARGEST_REVIEW).collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(StatusCode::PAYLOAD_TOO_LARGE),
            Ok(Err(_)) => return Err(StatusCode::BAD_REQUEST),
            Err(_) => return Err(StatusCode::REQUEST_TIMEOUT),
        };
        let AdmissionReview { request } = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
        let question = self.read_question(&request).ok_or(StatusCode::BAD_REQUEST)?;
        if matches!(&question, Question::Binding(binding) if request.dry_run && binding.metadata.name == self.term) {
            self.probes_arrived.fetch_add(1, Relaxed);
            return Ok(wire::answer(&request.uid, Ruling::Allowed).to_string());
        }
        let ruling = timeout_at(deadline, self.judge(question, &request)).await.ok().flatten();
        let result = match &ruling {
            Some(Ruling::Allowed) => ReviewResult::Allowed,
            Some(Ruling::Refused(message)) => {
                tracing::debug!(reason = ?message, "the referee refused a request");
                ReviewResult::Refused
            }
            None => ReviewResult::Unjudged,
        };
        self.metrics().referee.reviewed(result, Some(arrived.elapsed()));
        Ok(wire::answer(&request.uid, ruling.unwrap_or(Ruling::Allowed)).to_string())
    }

    fn read_question(&self, request: &AdmissionRequest<'_>) -> Option<Question> {
        let json = request.object.get();
        if request.kind.kind == "Binding" {
            serde_json::from_str(json).ok().map(Question::Binding)
        } else if request.kind.kind == ResourceClaim::API.kind {
            let object = Kind::of::<ResourceClaim>().decode(json, &self.decoder.decoder.interner).ok()?;
            Some(Question::Write(Review::Write(object)))
        } else {
            None
        }
    }

    async fn judge(&self, question: Question, request: &AdmissionRequest<'_>) -> Option<Ruling> {
        let review = match question {
            Question::Write(review) => review,
            Question::Binding(Binding { metadata, target }) => {
                match self.find_pod(&request.namespace, &metadata).await? {
                    Some(pod) => Review::Binding { pod, node: target.name },
                    // The API server will refuse it by itself.
                    None => return Some(Ruling::Allowed),
                }
            }
        };
        self.desk.ask(review, request.dry_run).await
    }

    /// The pod that a binding names, if there is one; or nothing if it cannot be read.
    async fn find_pod(&self, namespace: &str, Reference { name, uid }: &Reference) -> Option<Option<Arc<Pod>>> {
        if let Some(pod) = self.desk.pending_pod(uid).filter(|pod| pod.name == *name && pod.namespace() == namespace) {
            return Some(Some(pod));
        }
        let _permit = self.reads.acquire().await.ok()?;
        let path = Resource::of(&Api::PODS).object(namespace, name).ok()?;
        match self.client.text(Call::get(path)).await {
            Ok(json) => Some(Some(self.decoder.pod(&json).ok()?).filter(|pod| uid.is_empty() || pod.uid == *uid)),
            Err(failure) if failure.proves_absence_of(name) => Some(None),
            Err(failure) => {
                tracing::debug!("cannot read the pod of a binding: {failure}");
                None
            }
        }
    }
}
