//! How to reach the API server, and how replicas take turns.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::DEFAULT_NAME;

/// Reads and writes a [`Duration`] as `1m30s`.
pub(super) mod go_duration {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use stowage_model::decode::GoDuration;

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        GoDuration(*duration).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        Ok(GoDuration::deserialize(deserializer)?.0)
    }
}

/// Files that are written out in full spell an absent text as an empty one.
pub(super) fn given<'de, D: Deserializer<'de>, T: From<String>>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(Some(String::deserialize(deserializer)?).filter(|text| !text.is_empty()).map(T::from))
}

/// `clientConnection`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(from = "ClientConnectionFile")]
pub struct ClientConnection {
    /// The kubeconfig file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig: Option<PathBuf>,
    /// The most requests a second, if there is a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qps: Option<f32>,
    /// How many requests may go at once under that limit; at least 1.
    pub burst: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map")]
struct ClientConnectionFile {
    #[serde(deserialize_with = "given")]
    kubeconfig: Option<PathBuf>,
    qps: f32,
    burst: u32,
    #[serde(rename = "acceptContentTypes")]
    _accept_content_types: String,
    #[serde(rename = "contentType")]
    _content_type: String,
}

impl From<ClientConnectionFile> for ClientConnection {
    fn from(ClientConnectionFile { kubeconfig, qps, burst, .. }: ClientConnectionFile) -> Self {
        Self { kubeconfig, qps: (qps > 0.0).then_some(qps), burst: if burst == 0 { 100 } else { burst } }
    }
}

impl Default for ClientConnection {
    fn default() -> Self {
        ClientConnectionFile::default().into()
    }
}

/// `leaderElection`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields, expecting = "a map")]
pub struct LeaderElection {
    /// Whether to schedule only while holding the lease.
    pub leader_elect: bool,
    /// How long a standby waits for a lease that is not renewed.
    #[serde(with = "go_duration")]
    pub lease_duration: Duration,
    /// How long the leader goes on without a renewal.
    #[serde(with = "go_duration")]
    pub renew_deadline: Duration,
    /// The time between attempts to take or renew the lease.
    #[serde(with = "go_duration")]
    pub retry_period: Duration,
    /// Always `leases`.
    pub resource_lock: String,
    /// The lease's name.
    pub resource_name: String,
    /// The lease's namespace.
    pub resource_namespace: String,
}

impl Default for LeaderElection {
    fn default() -> Self {
        Self {
            leader_elect: true,
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            resource_lock: "leases".into(),
            resource_name: DEFAULT_NAME.into(),
            resource_namespace: "kube-system".into(),
        }
    }
}

impl LeaderElection {
    /// Refuses timings under which two replicas could lead at once, or none could keep the lease.
    pub fn check(&self) -> Result<(), String> {
        let Self { lease_duration, renew_deadline, retry_period, resource_lock, .. } = self;
        let cause = if !self.leader_elect {
            return Ok(());
        } else if resource_lock != "leases" {
            format!("resourceLock: only leases is supported, not {resource_lock:?}")
        } else if lease_duration <= renew_deadline {
            format!("leaseDuration: {lease_duration:?} must be longer than renewDeadline, {renew_deadline:?}")
        } else if retry_period.is_zero() || *renew_deadline <= retry_period.mul_f64(1.2) {
            format!("retryPeriod: {retry_period:?} must be above 0, and fit 1.2 times into renewDeadline")
        } else {
            return Ok(());
        };
        Err(format!("leaderElection.{cause}"))
    }

    /// A zero or an empty text means the default.
    pub(super) fn fill_defaults(&mut self) {
        fn fill<T: Default + PartialEq>(field: &mut T, default: T) {
            if *field == T::default() {
                *field = default;
            }
        }
        let defaults = Self::default();
        fill(&mut self.lease_duration, defaults.lease_duration);
        fill(&mut self.renew_deadline, defaults.renew_deadline);
        fill(&mut self.retry_period, defaults.retry_period);
        fill(&mut self.resource_lock, defaults.resource_lock);
        fill(&mut self.resource_name, defaults.resource_name);
        fill(&mut self.resource_namespace, defaults.resource_namespace);
    }
}
