//! The kinds that the API server and the controllers read, whether or not a plugin does.

use stowage_model::devices::{ResourceClaim, ResourceSlice};
use stowage_model::storage::{Claim, CsiNode, StorageClass, Volume};
use stowage_model::workloads::{Namespace, ReplicaSet, ReplicationController, StatefulSet};
use stowage_model::{Api, DisruptionBudget, Object};

pub const NAMESPACES: Api = Namespace::API;
pub const BUDGETS: Api = DisruptionBudget::API;
pub const LIMIT_RANGES: Api = Api::v1("", "LimitRange", "limitranges").namespaced();
pub const QUOTAS: Api = Api::v1("", "ResourceQuota", "resourcequotas").namespaced();
pub const PRIORITY_CLASSES: Api = Api::v1("scheduling.k8s.io", "PriorityClass", "priorityclasses");
pub const RUNTIME_CLASSES: Api = Api::v1("node.k8s.io", "RuntimeClass", "runtimeclasses");

pub const DEPLOYMENTS: Api = Api::v1("apps", "Deployment", "deployments").namespaced();
pub const REPLICA_SETS: Api = ReplicaSet::API;
pub const CONTROLLERS: Api = ReplicationController::API;
pub const STATEFUL_SETS: Api = StatefulSet::API;
pub const DAEMON_SETS: Api = Api::v1("apps", "DaemonSet", "daemonsets").namespaced();
pub const JOBS: Api = Api::v1("batch", "Job", "jobs").namespaced();
pub const CRON_JOBS: Api = Api::v1("batch", "CronJob", "cronjobs").namespaced();

pub const ROLLOUTS: Api = custom("argoproj.io", "Rollout", "rollouts", &["v1alpha1"]);
const LEADER_WORKER_SETS: Api = custom("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets", &["v1"]);

pub const CLAIMS: Api = Claim::API;
pub const VOLUMES: Api = Volume::API;
pub const STORAGE_CLASSES: Api = StorageClass::API;
pub const CSI_NODES: Api = CsiNode::API;

pub const DEVICE_CLAIMS: Api = ResourceClaim::API;
pub const DEVICE_CLAIM_TEMPLATES: Api = Api {
    kind: "ResourceClaimTemplate",
    plural: "resourceclaimtemplates",
    versions: &["v1", "v1beta2"],
    ..DEVICE_CLAIMS
};
pub const SLICES: Api = ResourceSlice::API;

/// The kinds that make pods. StatefulSets come first, since their pods' names are not free to choose.
pub const WORKLOADS: [&Api; 8] =
    [&STATEFUL_SETS, &DEPLOYMENTS, &ROLLOUTS, &REPLICA_SETS, &CONTROLLERS, &DAEMON_SETS, &JOBS, &CRON_JOBS];

/// The kinds whose operators make pods from several templates.
pub const OPERATED: [&Api; 9] = [
    &LEADER_WORKER_SETS,
    &custom("jobset.x-k8s.io", "JobSet", "jobsets", &["v1alpha2"]),
    &custom("ray.io", "RayCluster", "rayclusters", &["v1", "v1alpha1"]),
    &custom("kubeflow.org", "PyTorchJob", "pytorchjobs", &["v1"]),
    &custom("kubeflow.org", "TFJob", "tfjobs", &["v1"]),
    &custom("kubeflow.org", "MPIJob", "mpijobs", &["v2beta1", "v1"]),
    &custom("kubeflow.org", "XGBoostJob", "xgboostjobs", &["v1"]),
    &custom("kubeflow.org", "PaddleJob", "paddlejobs", &["v1"]),
    &custom("kubeflow.org", "JAXJob", "jaxjobs", &["v1"]),
];

/// The kinds that set a workload's least number of replicas.
pub const AUTOSCALERS: [&Api; 2] = [
    &custom("autoscaling", "HorizontalPodAutoscaler", "horizontalpodautoscalers", &["v2", "v1"]),
    &custom("keda.sh", "ScaledObject", "scaledobjects", &["v1alpha1"]),
];

/// The kinds that those can scale.
pub const SCALABLE: [&Api; 6] =
    [&DEPLOYMENTS, &STATEFUL_SETS, &ROLLOUTS, &REPLICA_SETS, &CONTROLLERS, &LEADER_WORKER_SETS];

/// The kinds that admission reads or makes, which shape new pods and claims, and hold up evictions.
pub const SUPPORTING: [&Api; 11] = [
    &BUDGETS,
    &NAMESPACES,
    &LIMIT_RANGES,
    &QUOTAS,
    &PRIORITY_CLASSES,
    &RUNTIME_CLASSES,
    &CLAIMS,
    &VOLUMES,
    &STORAGE_CLASSES,
    &DEVICE_CLAIMS,
    &DEVICE_CLAIM_TEMPLATES,
];

/// A namespaced kind that a cluster may not serve.
const fn custom(
    group: &'static str,
    kind: &'static str,
    plural: &'static str,
    versions: &'static [&'static str],
) -> Api {
    Api::v1(group, kind, plural).namespaced().optional(versions)
}

/// kubectl's short names, and the operators' own.
const SHORT_NAMES: [(&str, &str); 9] = [
    ("po", "Pod"),
    ("deploy", "Deployment"),
    ("rs", "ReplicaSet"),
    ("rc", "ReplicationController"),
    ("sts", "StatefulSet"),
    ("ds", "DaemonSet"),
    ("cj", "CronJob"),
    ("ro", "Rollout"),
    ("lws", "LeaderWorkerSet"),
];

/// The kind that `word` stands for in `WORD/NAME`, as in `deploy`, `deployments` or `deployment.apps`.
pub fn named(word: &str) -> Option<&'static str> {
    let word = word.split('.').next().unwrap_or_default().to_lowercase();
    let is_named = |api: &&Api| {
        api.kind.eq_ignore_ascii_case(&word) || api.plural == word || SHORT_NAMES.contains(&(&word, api.kind))
    };
    [&Api::PODS].into_iter().chain(WORKLOADS).chain(OPERATED).find(is_named).map(|api| api.kind)
}
