//! Finds misspelt and misplaced fields where they would make a pod look easier to place than it is.
//!
//! They are warned of rather than refused, since a newer Kubernetes may have them.

use serde_json::Value;

use super::containers;
use crate::edit;

pub const MOST_REPORTED: usize = 20;

const SPEC: &str = "containers schedulerName nodeName activeDeadlineSeconds affinity automountServiceAccountToken \
    dnsConfig dnsPolicy enableServiceLinks ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers \
    hostname hostnameOverride imagePullSecrets initContainers nodeSelector os overhead preemptionPolicy priority \
    priorityClassName readinessGates resourceClaims resources restartPolicy runtimeClassName schedulingGates \
    schedulingGroup securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace \
    subdomain terminationGracePeriodSeconds tolerations topologySpreadConstraints volumes workloadRef";
const CONTAINER: &str = "name image resources args command env envFrom imagePullPolicy lifecycle livenessProbe ports \
    readinessProbe resizePolicy restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce \
    terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts workingDir";
const RESOURCES: &str = "requests limits claims";
const AFFINITY: &str = "nodeAffinity podAffinity podAntiAffinity";
const RULES: &str = "preferredDuringSchedulingIgnoredDuringExecution requiredDuringSchedulingIgnoredDuringExecution";
const TERM: &str = "labelSelector matchLabelKeys mismatchLabelKeys namespaceSelector namespaces topologyKey";
const SPREAD: &str = "labelSelector matchLabelKeys maxSkew minDomains nodeAffinityPolicy nodeTaintsPolicy topologyKey \
    whenUnsatisfiable";
const SELECTOR: &str = "matchExpressions matchLabels";
const TOLERATION: &str = "effect key operator tolerationSeconds value";

/// Reports the path, below `spec`, of each unknown field.
pub fn unknown(spec: &Value, report: &mut dyn FnMut(String)) {
    let mut check = |value: &Value, path: &str, known: &str| {
        let unknown = edit::entries(value).filter(|(key, _)| !known.split(' ').any(|field| field == *key));
        unknown.for_each(|(key, _)| report(format!("{path}{key:.80}")));
    };
    check(spec, "", SPEC);
    check(&spec["resources"], "resources.", RESOURCES);
    for container in containers::all(spec) {
        check(container, "containers[].", CONTAINER);
        check(&container["resources"], "containers[].resources.", RESOURCES);
    }
    check(&spec["affinity"], "affinity.", AFFINITY);
    for (name, rules) in edit::entries(&spec["affinity"]) {
        let path = format!("affinity.{name:.80}.");
        check(rules, &path, RULES);
        for term in edit::items(&rules["requiredDuringSchedulingIgnoredDuringExecution"]) {
            let path = format!("{path}requiredDuringSchedulingIgnoredDuringExecution[].");
            check(term, &path, TERM);
            check(&term["labelSelector"], &format!("{path}labelSelector."), SELECTOR);
        }
    }
    for constraint in edit::items(&spec["topologySpreadConstraints"]) {
        check(constraint, "topologySpreadConstraints[].", SPREAD);
        check(&constraint["labelSelector"], "topologySpreadConstraints[].labelSelector.", SELECTOR);
    }
    edit::items(&spec["tolerations"]).iter().for_each(|toleration| check(toleration, "tolerations[].", TOLERATION));
}
