//! Finds misspelt and misplaced fields where they would make a pod look easier to place than it is.
//!
//! They are warned of rather than refused, since a newer Kubernetes may have them.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

use super::containers;
use crate::error::Place;
use crate::records::Record;
use crate::{Error, edit};

const MOST_REPORTED: usize = 20;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

const WORKLOAD: &str = "replicas selector template minReadySeconds ordinals paused persistentVolumeClaimRetentionPolicy \
    podManagementPolicy progressDeadlineSeconds revisionHistoryLimit serviceName strategy updateStrategy \
    volumeClaimTemplates";
const ROLLOUT: &str = "replicas selector template analysis minReadySeconds paused progressDeadlineAbort \
    progressDeadlineSeconds restartAt revisionHistoryLimit rollbackWindow strategy workloadRef";
const JOB: &str = "template activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions managedBy \
    manualSelector maxFailedIndexes parallelism podFailurePolicy podReplacementPolicy selector successPolicy suspend \
    ttlSecondsAfterFinished";
const CRON_JOB: &str = "jobTemplate schedule concurrencyPolicy failedJobsHistoryLimit startingDeadlineSeconds \
    successfulJobsHistoryLimit suspend timeZone";
const POD: &str = "metadata spec apiVersion kind status";
const SPEC: &str = "containers schedulerName nodeName activeDeadlineSeconds affinity automountServiceAccountToken \
    dnsConfig dnsPolicy enableServiceLinks ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers \
    hostname hostnameOverride imagePullSecrets initContainers nodeSelector os overhead preemptionPolicy priority \
    priorityClassName readinessGates resourceClaims resources restartPolicy runtimeClassName schedulingGates \
    schedulingGroup securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace \
    subdomain terminationGracePeriodSeconds tolerations topologySpreadConstraints volumes workloadRef";
const CONTAINER: &str = "name image resources args command env envFrom imagePullPolicy lifecycle livenessProbe ports \
    readinessProbe resizePolicy restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce \
    terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts workingDir";
const PORT: &str = "containerPort name protocol hostPort hostIP";
const RESOURCES: &str = "requests limits claims";
const AFFINITY: &str = "nodeAffinity podAffinity podAntiAffinity";
const RULES: &str = "preferredDuringSchedulingIgnoredDuringExecution requiredDuringSchedulingIgnoredDuringExecution";
const TERM: &str = "labelSelector matchLabelKeys mismatchLabelKeys namespaceSelector namespaces topologyKey";
const SPREAD: &str = "labelSelector matchLabelKeys maxSkew minDomains nodeAffinityPolicy nodeTaintsPolicy topologyKey \
    whenUnsatisfiable";
const SELECTOR: &str = "matchExpressions matchLabels";
const TOLERATION: &str = "effect key operator tolerationSeconds value";

/// Each field that Kubernetes does not have, and where it first stood.
#[derive(Default)]
pub struct UnknownFields(BTreeMap<String, Place>);

impl UnknownFields {
    /// Looks through a pod or a template. `path` is the way to it from the top of its object.
    pub fn find_in_pod(&mut self, pod: &Value, path: &str, place: &Place) {
        let mut check = |value: &Value, within: fmt::Arguments<'_>, known| {
            // A dash too many in YAML makes a list of a map. serde would decode that without an error.
            let keys = edit::entries(value).map(|(key, _)| &**key).chain(value.get(0).map(|_| "[0]"));
            self.check(keys, format_args!("{path}{within}"), known, place);
        };
        let spec = &pod["spec"];
        check(pod, format_args!(""), POD);
        check(spec, format_args!("spec."), SPEC);
        check(&spec["resources"], format_args!("spec.resources."), RESOURCES);
        for container in containers::all(spec) {
            check(container, format_args!("spec.containers[]."), CONTAINER);
            check(&container["resources"], format_args!("spec.containers[].resources."), RESOURCES);
            for port in edit::items(&container["ports"]) {
                check(port, format_args!("spec.containers[].ports[]."), PORT);
            }
        }
        check(&spec["affinity"], format_args!("spec.affinity."), AFFINITY);
        for (name, rules) in edit::entries(&spec["affinity"]) {
            check(rules, format_args!("spec.affinity.{name:.80}."), RULES);
            for term in edit::items(&rules[REQUIRED]) {
                let within = format_args!("spec.affinity.{name:.80}.{REQUIRED}[].");
                check(term, within, TERM);
                check(&term["labelSelector"], format_args!("{within}labelSelector."), SELECTOR);
            }
        }
        for constraint in edit::items(&spec["topologySpreadConstraints"]) {
            let within = format_args!("spec.topologySpreadConstraints[].");
            check(constraint, within, SPREAD);
            check(&constraint["labelSelector"], format_args!("{within}labelSelector."), SELECTOR);
        }
        for toleration in edit::items(&spec["tolerations"]) {
            check(toleration, format_args!("spec.tolerations[]."), TOLERATION);
        }
    }

    /// Looks at the fields beside a workload's template.
    pub fn find_in_workload(&mut self, record: &Record) -> Result<(), Error> {
        let workload: Value = record.read()?;
        let mut check = |value: &Value, path: &str, known| {
            self.check(edit::entries(value).map(|(key, _)| &**key), format_args!("{path}"), known, &record.place);
        };
        let spec = &workload["spec"];
        match record.api.kind {
            "CronJob" => {
                check(spec, "spec.", CRON_JOB);
                check(&spec["jobTemplate"]["spec"], "spec.jobTemplate.spec.", JOB);
            }
            "Rollout" => check(spec, "spec.", ROLLOUT),
            "Job" => check(spec, "spec.", JOB),
            _ => check(spec, "spec.", WORKLOAD),
        }
        Ok(())
    }

    fn check<'a>(&mut self, keys: impl Iterator<Item = &'a str>, path: fmt::Arguments<'_>, known: &str, place: &Place) {
        for key in keys.filter(|key| !known.split(' ').any(|field| field == *key)) {
            if self.0.len() < MOST_REPORTED {
                self.0.entry(format!("{path}{key:.80}")).or_insert_with(|| place.clone());
            }
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .map(|(field, place)| format!("{place}: {field} is not a field that stowage knows, and was ignored"))
    }
}
