//! The part of a kubelet that controllers wait for: bound pods become ready, and deleted ones go.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::{Value, json};

use crate::{Api, Cluster, Object};

const PERIOD: Duration = Duration::from_millis(50);

/// Tends the pods of every node until dropped.
pub struct Kubelet {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Cluster {
    /// Starts a [`Kubelet`].
    #[must_use = "dropping it stops it"]
    pub fn kubelet(&self) -> Kubelet {
        let api = Api::clone(self);
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                tend(&api);
            }
        });
        Kubelet { stop, thread: Some(thread) }
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Whatever fails, by a conflict or for want of a server, is tried again in the next round.
fn tend(api: &Api) {
    let bound = api.call("GET", "/api/v1/pods?fieldSelector=spec.nodeName!%3D", &Value::Null).unwrap_or_default();
    bound["items"].as_array().into_iter().flatten().for_each(|pod| api.tend(pod));
}

impl Api {
    /// Does once what its kubelet would do to a bound pod. It does nothing if the pod has changed meanwhile.
    pub fn tend(&self, pod: &Value) {
        let metadata = &pod["metadata"];
        let path = self.path("Pod", &format!("{}/{}", metadata["namespace"].as_str().unwrap_or_default(), pod.name()));
        if metadata["deletionTimestamp"].is_string() {
            let now = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
            let _ = self.call("DELETE", &path, &now);
        } else if pod["status"]["phase"] == "Pending" {
            let mut conditions = pod["status"]["conditions"].as_array().cloned().unwrap_or_default();
            conditions
                .push(json!({"type": "Ready", "status": "True", "lastTransitionTime": metadata["creationTimestamp"]}));
            let running = json!({
                "metadata": {"resourceVersion": metadata["resourceVersion"]},
                "status": {"phase": "Running", "conditions": conditions},
            });
            let _ = self.call("PATCH", &format!("{path}/status"), &running);
        }
    }
}
