//! Nodes, pods and gangs in the few terms that these tests vary, and the manifests that say the same.

use serde_json::{Value, json};

use crate::generate::{GROUP, HOST, REQUIRED, object, plain_pod};

pub const BLOCK: &str = "example.com/block";
pub const RACK: &str = "example.com/rack";
pub const GPU: &str = "example.com/gpu";

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub block: &'static str,
    /// Rack names repeat between blocks.
    pub rack: Option<&'static str>,
    pub cores: u32,
    pub gpus: u32,
}

/// Selects the pods of `app` that share a value of the node label `key`.
#[derive(Clone, Debug)]
pub struct Term {
    pub key: &'static str,
    pub app: String,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub app: String,
    pub priority: i32,
    pub cores: u32,
    pub gpus: u32,
    pub has_host_port: bool,
    pub affinity: Option<Term>,
    pub anti_affinity: Option<Term>,
    /// With a `maxSkew` of 1.
    pub spread: Option<Term>,
    /// Its gang's place among all gangs.
    pub gang: Option<usize>,
    pub task: &'static str,
    pub rank: usize,
    pub required_topology: Option<&'static str>,
    pub preferred_topology: Option<&'static str>,
    /// Each so many members share a rack.
    pub slice_size: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    PodGroup,
    Volcano,
    GangSize,
}

#[derive(Clone, Debug)]
pub struct Gang {
    pub name: String,
    pub source: Source,
    pub min_members: usize,
    /// Only Volcano's groups have any. Their sum is at most `min_members`.
    pub min_tasks: Vec<(&'static str, usize)>,
    /// The pod that its controller makes for each rank.
    pub templates: Vec<Pod>,
}

impl Node {
    pub fn label(&self, key: &str) -> Option<&str> {
        match key {
            BLOCK => Some(self.block),
            RACK => self.rack,
            HOST => Some(&self.name),
            other => panic!("the label {other} is never generated"),
        }
    }

    pub fn manifest(&self) -> Value {
        let mut labels = json!({HOST: self.name, BLOCK: self.block});
        if let Some(rack) = self.rack {
            labels[RACK] = rack.into();
        }
        let allocatable = json!({"cpu": self.cores, "memory": "8Gi", "pods": 110, GPU: self.gpus});
        object("Node", "", &self.name, json!({"metadata": {"labels": labels}, "status": {"allocatable": allocatable}}))
    }
}

impl Term {
    fn manifest(&self) -> Value {
        json!({"topologyKey": self.key, "labelSelector": {"matchLabels": {"app": self.app}}})
    }
}

impl Pod {
    pub fn manifest(&self, gang: Option<&Gang>) -> Value {
        let mut pod = plain_pod(&self.name, self.cores * 1000);
        pod["metadata"]["labels"]["app"] = self.app.clone().into();
        let spec = &mut pod["spec"];
        spec["priority"] = self.priority.into();
        if self.gpus > 0 {
            spec["containers"][0]["resources"]["requests"][GPU] = self.gpus.into();
        }
        if self.has_host_port {
            spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
        }
        if let Some(term) = &self.affinity {
            spec["affinity"]["podAffinity"][REQUIRED] = json!([term.manifest()]);
        }
        if let Some(term) = &self.anti_affinity {
            spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([term.manifest()]);
        }
        if let Some(term) = &self.spread {
            let mut constraint = term.manifest();
            constraint["maxSkew"] = 1.into();
            constraint["whenUnsatisfiable"] = "DoNotSchedule".into();
            spec["topologySpreadConstraints"] = json!([constraint]);
        }
        if let Some(gang) = gang {
            self.join(gang, &mut pod["metadata"]);
        }
        pod
    }

    fn join(&self, gang: &Gang, metadata: &mut Value) {
        metadata["labels"]["batch.kubernetes.io/job-completion-index"] = self.rank.to_string().into();
        metadata["ownerReferences"] =
            json!([{"apiVersion": "batch/v1", "kind": "Job", "name": gang.name, "uid": gang.name, "controller": true}]);
        if gang.source == Source::PodGroup {
            metadata["labels"][GROUP] = gang.name.clone().into();
        }
        let mut annotate = |key: &str, value: Option<String>| {
            if let Some(value) = value {
                metadata["annotations"][key] = value.into();
            }
        };
        let is_volcanos = gang.source == Source::Volcano;
        annotate("scheduling.k8s.io/group-name", is_volcanos.then(|| gang.name.clone()));
        annotate("volcano.sh/task-spec", is_volcanos.then(|| self.task.into()));
        annotate(
            "stowage.scheduler/gang-size",
            (gang.source == Source::GangSize).then(|| gang.min_members.to_string()),
        );
        annotate("kueue.x-k8s.io/podset-required-topology", self.required_topology.map(String::from));
        annotate("kueue.x-k8s.io/podset-preferred-topology", self.preferred_topology.map(String::from));
        annotate("kueue.x-k8s.io/podset-slice-required-topology", self.slice_size.map(|_| RACK.into()));
        annotate("kueue.x-k8s.io/podset-slice-size", self.slice_size.map(|size| size.to_string()));
    }
}

impl Gang {
    /// Its PodGroup, if it has one.
    pub fn manifest(&self) -> Option<Value> {
        let mut spec = json!({"minMember": self.min_members});
        for (task, least) in &self.min_tasks {
            spec["minTaskMember"][task] = (*least).into();
        }
        let version = match self.source {
            Source::PodGroup => "scheduling.x-k8s.io/v1alpha1",
            Source::Volcano => "scheduling.volcano.sh/v1beta1",
            Source::GangSize => return None,
        };
        Some(object("PodGroup", "a", &self.name, json!({"apiVersion": version, "spec": spec})))
    }

    /// Whether `members` make up its minimum.
    pub fn is_met_by(&self, members: &[&Pod]) -> bool {
        let count = |task| members.iter().filter(|pod| pod.task == task).count();
        members.len() >= self.min_members && self.min_tasks.iter().all(|(task, least)| count(*task) >= *least)
    }
}
