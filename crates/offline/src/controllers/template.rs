//! Compares a pod template as someone wrote it with one as the API server stored it.

use serde::Deserialize;
use serde_json::{Map, Value};
use stowage_model::{Pod, Quantity};

/// The label by which a Deployment tells the pods of one template from those of another.
pub const TEMPLATE_HASH: &str = "pod-template-hash";
/// The kinds that keep their pods in a ReplicaSet for each template, each with its label for that.
pub const HASH_LABELS: [(&str, &str); 2] = [("Deployment", TEMPLATE_HASH), ("Rollout", "rollouts-pod-template-hash")];

/// Whether `pod` cannot have come from the template that `wanted` is decoded from. Admission may have added
/// containers and requests to a pod, so only what it lacks tells.
pub fn falls_short(pod: &Pod, wanted: &Pod) -> bool {
    wanted.spec().images.iter().any(|image| !pod.spec().images.contains(image))
        || wanted.spec().requests.iter().any(|(resource, amount)| amount > pod.spec().requests.get(&resource))
}

/// Whether two templates mean the same, so that changing from one to the other would replace no pod.
pub fn same(a: &Value, b: &Value) -> bool {
    normalized("", a) == normalized("", b)
}

/// `value`, which stands under `key`, without what is empty or a default, and with each quantity in one spelling.
fn normalized(key: &str, value: &Value) -> Value {
    match value {
        Value::Array(items) if items.is_empty() => Value::Null,
        Value::Array(items) => items.iter().map(|item| normalized(key, item)).collect(),
        Value::Object(fields) => {
            let field = |(name, field): (&String, &Value)| {
                let is_quantity =
                    matches!(key, "requests" | "limits" | "overhead") || matches!(&**name, "sizeLimit" | "divisor");
                let field = match is_quantity.then(|| Quantity::deserialize(field)) {
                    Some(Ok(quantity)) if !field.is_null() => quantity.to_string().into(),
                    _ if matches!(key, "labels" | "nodeSelector" | "matchLabels") => field.clone(),
                    _ => normalized(name, field),
                };
                (!field.is_null() && !is_filled_in(key, name, &field, value)).then(|| (name.clone(), field))
            };
            let fields: Map<_, _> = fields.iter().filter_map(field).collect();
            // An empty selector selects everything, and an absent one nothing.
            let matters = matches!(key, "labelSelector" | "namespaceSelector");
            if fields.is_empty() && !matters { Value::Null } else { fields.into() }
        }
        Value::String(text) if text.is_empty() => Value::Null,
        other => other.clone(),
    }
}

/// Whether the API server, a controller or kubectl adds `name: value` to `holder`, which stands under `key`.
fn is_filled_in(key: &str, name: &str, value: &Value, holder: &Value) -> bool {
    match (key, name) {
        ("labels", _) => {
            matches!(
                name.trim_start_matches("batch.kubernetes.io/"),
                "pod-template-hash" | "rollouts-pod-template-hash" | "controller-uid" | "job-name"
            )
        }
        ("annotations", _) => name == "kubectl.kubernetes.io/restartedAt",
        ("spec", "restartPolicy") => value == "Always",
        ("spec", "serviceAccount") => holder["serviceAccountName"] == *value,
        ("spec", "volumeMode") => value == "Filesystem",
        ("fieldRef", "apiVersion") => value == "v1",
        ("httpGet", "path") => value == "/",
        (_, "imagePullPolicy") => {
            let image = holder["image"].as_str().unwrap_or_default().rsplit('/').next().unwrap_or_default();
            let is_latest = !image.contains(':') || image.split('@').next().is_some_and(|it| it.ends_with(":latest"));
            value == if is_latest { "Always" } else { "IfNotPresent" }
        }
        (_, "dnsPolicy") => value == "ClusterFirst",
        (_, "schedulerName") => value == "default-scheduler",
        (_, "terminationGracePeriodSeconds") => value == 30,
        (_, "terminationMessagePath") => value == "/dev/termination-log",
        (_, "terminationMessagePolicy") => value == "File",
        (_, "protocol") => value == "TCP",
        (_, "scheme") => value == "HTTP",
        (_, "initialDelaySeconds" | "hostPort") => value == 0,
        (_, "timeoutSeconds" | "successThreshold") => value == 1,
        (_, "periodSeconds") => value == 10,
        (_, "failureThreshold") => value == 3,
        (_, "defaultMode") => value == 0o644,
        (_, "expirationSeconds") => value == 3600,
        (_, "divisor") => value == "0",
        (_, "readOnly" | "hostNetwork" | "hostPID" | "hostIPC" | "stdin" | "stdinOnce" | "tty") => value == false,
        _ => false,
    }
}
