//! The permissions that the scheduler uses. `config/deploy` grants these.

use std::fmt;

use k8s_openapi::api::authorization::v1::{ResourceAttributes, ResourceRule, SelfSubjectAccessReview};

use crate::lease::Lease;

const WATCH: &[&str] = &["list", "watch"];
const EDIT: &[&str] = &["get", "list", "watch", "update"];
const STORAGE: &str = "storage.k8s.io";
const DEVICES: &str = "resource.k8s.io";

/// An API group, resources in it, and the verbs used on each.
type Rule = (&'static str, &'static [&'static str], &'static [&'static str]);

/// The permissions that kube-scheduler 1.34 needs too.
const ESSENTIAL: &[Rule] = &[
    ("", &["nodes", "namespaces", "services", "replicationcontrollers"], WATCH),
    ("", &["pods"], &["get", "list", "watch", "delete"]),
    ("", &["pods/binding"], &["create"]),
    ("", &["pods/status"], &["patch"]),
    ("", &["persistentvolumes", "persistentvolumeclaims"], EDIT),
    ("apps", &["replicasets", "statefulsets"], WATCH),
    ("events.k8s.io", &["events"], &["create"]),
    ("policy", &["poddisruptionbudgets"], WATCH),
    (STORAGE, &["storageclasses", "csinodes", "csidrivers", "csistoragecapacities", "volumeattachments"], WATCH),
    (DEVICES, &["deviceclasses", "resourceslices"], WATCH),
    (DEVICES, &["resourceclaims"], EDIT),
    (DEVICES, &["resourceclaims/status"], &["update"]),
];

/// The permissions that only one feature needs, each with the name of that feature.
const OPTIONAL: &[(&str, Rule)] = &[
    ("device claims", (DEVICES, &["devicetaintrules"], WATCH)),
    ("device claims, from Kubernetes 1.36", (DEVICES, &["resourceclaims/binding"], &["update"])),
    ("extended resources that devices serve", (DEVICES, &["resourceclaims"], &["create", "delete"])),
    ("extended resources that devices serve", ("", &["pods/status"], &["update"])),
    ("gangs", ("scheduling.x-k8s.io", &["podgroups"], &["get", "list", "watch"])),
    ("gangs", ("scheduling.x-k8s.io", &["podgroups/status"], &["update"])),
    // Volcano's definition may have no status subresource.
    ("gangs", ("scheduling.volcano.sh", &["podgroups"], &["get", "list", "watch", "update"])),
    ("gangs", ("scheduling.volcano.sh", &["podgroups/status"], &["update"])),
    ("gangs", ("scheduling.k8s.io", &["podgroups"], WATCH)),
    ("queues", ("stowage.scheduler", &["queues"], &["get", "list", "watch"])),
    ("queues", ("stowage.scheduler", &["queues/status"], &["update"])),
    ("the plugin LoadAware", ("metrics.k8s.io", &["nodes"], &["list"])),
    ("/metrics over HTTPS", ("authentication.k8s.io", &["tokenreviews"], &["create"])),
    ("/metrics over HTTPS", ("authorization.k8s.io", &["subjectaccessreviews"], &["create"])),
];

/// One verb on one resource.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Permission {
    verb: &'static str,
    pub(super) group: &'static str,
    /// With its subresource, as in `pods/binding`.
    resource: &'static str,
    lease: Option<Lease>,
    /// The feature that needs it, unless it is essential.
    pub(super) only_for: Option<&'static str>,
}

pub(super) fn all(lease: Option<&Lease>) -> Vec<Permission> {
    let rules = ESSENTIAL.iter().map(|rule| (None, rule)).chain(OPTIONAL.iter().map(|(why, rule)| (Some(*why), rule)));
    let mut permissions = Vec::new();
    for (only_for, &(group, resources, verbs)) in rules {
        for &resource in resources {
            permissions.extend(verbs.iter().map(|&verb| Permission { verb, group, resource, lease: None, only_for }));
        }
    }
    if lease.is_some() {
        let (group, resource) = ("coordination.k8s.io", "leases");
        let permission = |verb| Permission { verb, group, resource, lease: lease.cloned(), only_for: None };
        permissions.extend(["create", "get", "update"].map(permission));
    }
    permissions
}

/// Whether kube-scheduler, too, cannot work without reading `api`.
pub(crate) fn is_essential(api: &stowage_model::Api) -> bool {
    ESSENTIAL.iter().any(|(group, resources, _)| *group == api.group && resources.contains(&api.plural))
}

impl Permission {
    /// The resource and its subresource, which may be empty.
    pub(super) fn split(&self) -> (&str, &str) {
        self.resource.split_once('/').unwrap_or((self.resource, ""))
    }

    /// Whether `rule`, of a rules review, grants it for every object.
    pub(super) fn follows_from(&self, rule: &ResourceRule) -> bool {
        let lists = |listed: &[String], wanted: &str| listed.iter().any(|it| it == wanted || it == "*");
        lists(&rule.verbs, self.verb)
            && lists(rule.api_groups.as_deref().unwrap_or_default(), self.group)
            && lists(rule.resources.as_deref().unwrap_or_default(), self.resource)
            && rule.resource_names.as_ref().is_none_or(Vec::is_empty)
    }

    /// The review that asks whether our account has it.
    pub(super) fn review(&self) -> SelfSubjectAccessReview {
        let (resource, subresource) = self.split();
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(self.group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            namespace: self.lease.as_ref().map(|lease| lease.namespace.clone()),
            // A request to create carries no name for a role to match.
            name: self.lease.as_ref().filter(|_| self.verb != "create").map(|lease| lease.name.clone()),
            ..ResourceAttributes::default()
        });
        review
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(f, " in {}", self.group)?;
        }
        self.lease.iter().try_for_each(|lease| write!(f, " ({lease})"))
    }
}
