//! The kinds that the API server and the controllers read, whether or not a plugin does.

use stowage_model::Api;

pub const NAMESPACES: Api = Api::v1("", "Namespace", "namespaces");
pub const LIMIT_RANGES: Api = Api::v1("", "LimitRange", "limitranges").namespaced();
pub const PRIORITY_CLASSES: Api = Api::v1("scheduling.k8s.io", "PriorityClass", "priorityclasses");
pub const RUNTIME_CLASSES: Api = Api::v1("node.k8s.io", "RuntimeClass", "runtimeclasses");

pub const DEPLOYMENTS: Api = Api::v1("apps", "Deployment", "deployments").namespaced();
pub const REPLICA_SETS: Api = Api::v1("apps", "ReplicaSet", "replicasets").namespaced();
pub const CONTROLLERS: Api = Api::v1("", "ReplicationController", "replicationcontrollers").namespaced();
pub const STATEFUL_SETS: Api = Api::v1("apps", "StatefulSet", "statefulsets").namespaced();
pub const DAEMON_SETS: Api = Api::v1("apps", "DaemonSet", "daemonsets").namespaced();
pub const JOBS: Api = Api::v1("batch", "Job", "jobs").namespaced();
pub const CRON_JOBS: Api = Api::v1("batch", "CronJob", "cronjobs").namespaced();

pub const CLAIMS: Api = Api::v1("", "PersistentVolumeClaim", "persistentvolumeclaims").namespaced();
pub const VOLUMES: Api = Api::v1("", "PersistentVolume", "persistentvolumes");
pub const STORAGE_CLASSES: Api = Api::v1("storage.k8s.io", "StorageClass", "storageclasses");
pub const CSI_NODES: Api = Api::v1("storage.k8s.io", "CSINode", "csinodes");

pub const DEVICE_CLAIMS: Api = device_api("ResourceClaim", "resourceclaims").namespaced();
pub const DEVICE_CLAIM_TEMPLATES: Api = device_api("ResourceClaimTemplate", "resourceclaimtemplates").namespaced();
pub const SLICES: Api = device_api("ResourceSlice", "resourceslices");

const fn device_api(kind: &'static str, plural: &'static str) -> Api {
    Api::v1("resource.k8s.io", kind, plural).optional(&["v1", "v1beta2"])
}

/// Those that make pods. StatefulSets come first, since their pods' names are not free to choose.
pub const WORKLOADS: [&Api; 7] =
    [&STATEFUL_SETS, &DEPLOYMENTS, &REPLICA_SETS, &CONTROLLERS, &DAEMON_SETS, &JOBS, &CRON_JOBS];

/// The others that shape new pods and claims.
pub const SUPPORTING: [&Api; 9] = [
    &NAMESPACES,
    &LIMIT_RANGES,
    &PRIORITY_CLASSES,
    &RUNTIME_CLASSES,
    &CLAIMS,
    &VOLUMES,
    &STORAGE_CLASSES,
    &DEVICE_CLAIMS,
    &DEVICE_CLAIM_TEMPLATES,
];

/// Whether the two are one kind, whichever versions they read.
pub fn same(a: &Api, b: &Api) -> bool {
    a.kind == b.kind && a.group == b.group
}
