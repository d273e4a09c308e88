//! The numbers that Kubernetes' `generated.proto` files give to the fields that we read. A number is never reused.
//!
//! They are listed here because `k8s-pb` lags behind Kubernetes, and would drop a newer field without a word.

use super::Schema;
use super::Type::{self, Boolean, Inline, Integer, List, Map, Message, Quantity, Text, Time};

/// A message that is read only for being there.
const PRESENT: Type = Message(Schema(&[]));
const TEXTS: Type = List(&Text);
const RESOURCES: Type = Map(&Quantity);

/// A `Status`, which a server sends in place of what was asked for.
pub const STATUS: Schema = Schema(&[(3, "message", Text), (4, "reason", Text), (6, "code", Integer)]);

const METADATA: Schema = Schema(&[
    (1, "name", Text),
    (3, "namespace", Text),
    (5, "uid", Text),
    (6, "resourceVersion", Text),
    (8, "creationTimestamp", Time),
    (9, "deletionTimestamp", Time),
    (11, "labels", Map(&Text)),
    (12, "annotations", Map(&Text)),
    (13, "ownerReferences", List(&Message(OWNER_REFERENCE))),
    (14, "finalizers", TEXTS),
]);
const OWNER_REFERENCE: Schema = Schema(&[
    (1, "kind", Text),
    (3, "name", Text),
    (4, "uid", Text),
    (5, "apiVersion", Text),
    (6, "controller", Boolean),
]);

/// What [`Decoder::node`](crate::Decoder::node) reads.
pub const NODE: Schema =
    Schema(&[(1, "metadata", Message(METADATA)), (2, "spec", Message(NODE_SPEC)), (3, "status", Message(NODE_STATUS))]);
const NODE_SPEC: Schema = Schema(&[(4, "unschedulable", Boolean), (5, "taints", List(&Message(TAINT)))]);
const TAINT: Schema = Schema(&[(1, "key", Text), (2, "value", Text), (3, "effect", Text)]);
const NODE_STATUS: Schema = Schema(&[
    (1, "capacity", RESOURCES),
    (2, "allocatable", RESOURCES),
    (8, "images", List(&Message(Schema(&[(1, "names", TEXTS), (2, "sizeBytes", Integer)])))),
    (14, "declaredFeatures", TEXTS),
]);

/// What [`Decoder::pod`](crate::Decoder::pod) reads.
pub const POD: Schema =
    Schema(&[(1, "metadata", Message(METADATA)), (2, "spec", Message(POD_SPEC)), (3, "status", Message(POD_STATUS))]);
const POD_SPEC: Schema = Schema(&[
    (1, "volumes", List(&Message(Schema(&[(1, "name", Text), (2, "", Inline(VOLUME_SOURCE))])))),
    (2, "containers", List(&Message(CONTAINER))),
    (3, "restartPolicy", Text),
    (4, "terminationGracePeriodSeconds", Integer),
    (5, "activeDeadlineSeconds", Integer),
    (7, "nodeSelector", Map(&Text)),
    (10, "nodeName", Text),
    (11, "hostNetwork", Boolean),
    (18, "affinity", Message(AFFINITY)),
    (19, "schedulerName", Text),
    (20, "initContainers", List(&Message(CONTAINER))),
    (22, "tolerations", List(&Message(TOLERATION))),
    (24, "priorityClassName", Text),
    (25, "priority", Integer),
    (31, "preemptionPolicy", Text),
    (32, "overhead", RESOURCES),
    (33, "topologySpreadConstraints", List(&Message(SPREAD_CONSTRAINT))),
    (37, "hostUsers", Boolean),
    (38, "schedulingGates", List(&Message(Schema(&[(1, "name", Text)])))),
    (39, "resourceClaims", List(&Message(Schema(&[(1, "name", Text), (3, "resourceClaimName", Text)])))),
    (40, "resources", Message(REQUIREMENTS)),
    (42, "workloadRef", PRESENT),
    (43, "schedulingGroup", Message(Schema(&[(1, "podGroupName", Text)]))),
]);
const TOLERATION: Schema = Schema(&[(1, "key", Text), (2, "operator", Text), (3, "value", Text), (4, "effect", Text)]);

const CONTAINER: Schema = Schema(&[
    (1, "name", Text),
    (2, "image", Text),
    (6, "ports", List(&Message(PORT))),
    (8, "resources", Message(REQUIREMENTS)),
    (9, "volumeMounts", List(&Message(Schema(&[(8, "bindMountOptions", TEXTS)])))),
    (24, "restartPolicy", Text),
    (25, "restartPolicyRules", List(&Message(Schema(&[(1, "action", Text)])))),
]);
const PORT: Schema =
    Schema(&[(2, "hostPort", Integer), (3, "containerPort", Integer), (4, "protocol", Text), (5, "hostIP", Text)]);
const REQUIREMENTS: Schema = Schema(&[(1, "limits", RESOURCES), (2, "requests", RESOURCES)]);

const VOLUME_SOURCE: Schema = Schema(&[
    (3, "gcePersistentDisk", Message(Schema(&[(1, "pdName", Text), (4, "readOnly", Boolean)]))),
    (4, "awsElasticBlockStore", Message(Schema(&[(1, "volumeID", Text), (4, "readOnly", Boolean)]))),
    (8, "iscsi", Message(Schema(&[(2, "iqn", Text), (6, "readOnly", Boolean)]))),
    (10, "persistentVolumeClaim", Message(Schema(&[(1, "claimName", Text)]))),
    (11, "rbd", Message(RBD)),
    (13, "cinder", Message(Schema(&[(1, "volumeID", Text), (3, "readOnly", Boolean)]))),
    (22, "azureDisk", Message(Schema(&[(2, "diskURI", Text), (5, "readOnly", Boolean)]))),
    (24, "portworxVolume", Message(Schema(&[(1, "volumeID", Text), (3, "readOnly", Boolean)]))),
    (29, "ephemeral", PRESENT),
]);
const RBD: Schema = Schema(&[(1, "monitors", TEXTS), (2, "image", Text), (4, "pool", Text), (8, "readOnly", Boolean)]);

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const AFFINITY: Schema = Schema(&[
    (1, "nodeAffinity", Message(NODE_AFFINITY)),
    (2, "podAffinity", Message(POD_AFFINITY)),
    (3, "podAntiAffinity", Message(POD_AFFINITY)),
]);
const NODE_AFFINITY: Schema = Schema(&[
    (1, REQUIRED, Message(Schema(&[(1, "nodeSelectorTerms", List(&Message(NODE_TERM)))]))),
    (2, PREFERRED, List(&Message(Schema(&[(1, "weight", Integer), (2, "preference", Message(NODE_TERM))])))),
]);
const NODE_TERM: Schema = Schema(&[(1, "matchExpressions", EXPRESSIONS), (2, "matchFields", EXPRESSIONS)]);
const POD_AFFINITY: Schema = Schema(&[
    (1, REQUIRED, List(&Message(POD_TERM))),
    (2, PREFERRED, List(&Message(Schema(&[(1, "weight", Integer), (2, "podAffinityTerm", Message(POD_TERM))])))),
]);
const POD_TERM: Schema = Schema(&[
    (1, "labelSelector", Message(SELECTOR)),
    (2, "namespaces", TEXTS),
    (3, "topologyKey", Text),
    (4, "namespaceSelector", Message(SELECTOR)),
]);
const SPREAD_CONSTRAINT: Schema = Schema(&[
    (1, "maxSkew", Integer),
    (2, "topologyKey", Text),
    (3, "whenUnsatisfiable", Text),
    (4, "labelSelector", Message(SELECTOR)),
    (5, "minDomains", Integer),
    (6, "nodeAffinityPolicy", Text),
    (7, "nodeTaintsPolicy", Text),
    (8, "matchLabelKeys", TEXTS),
]);
const SELECTOR: Schema = Schema(&[(1, "matchLabels", Map(&Text)), (2, "matchExpressions", EXPRESSIONS)]);
const EXPRESSIONS: Type = List(&Message(Schema(&[(1, "key", Text), (2, "operator", Text), (3, "values", TEXTS)])));

const POD_STATUS: Schema = Schema(&[
    (1, "phase", Text),
    (2, "conditions", List(&Message(CONDITION))),
    (7, "startTime", Time),
    (8, "containerStatuses", List(&Message(CONTAINER_STATUS))),
    (10, "initContainerStatuses", List(&Message(CONTAINER_STATUS))),
    (11, "nominatedNodeName", Text),
    (15, "resourceClaimStatuses", List(&Message(Schema(&[(1, "name", Text), (2, "resourceClaimName", Text)])))),
    (18, "extendedResourceClaimStatus", Message(Schema(&[(2, "resourceClaimName", Text)]))),
    (19, "allocatedResources", RESOURCES),
    (20, "resources", Message(REQUIREMENTS)),
    (21, "nodeAllocatableResourceClaimStatuses", List(&PRESENT)),
]);
const CONDITION: Schema = Schema(&[(1, "type", Text), (2, "status", Text), (5, "reason", Text), (6, "message", Text)]);
const CONTAINER_STATUS: Schema =
    Schema(&[(1, "name", Text), (10, "allocatedResources", RESOURCES), (11, "resources", Message(REQUIREMENTS))]);
