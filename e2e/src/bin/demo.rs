//! Schedules `config/examples` on a local control plane, shows the result, and cleans up.

use std::ffi::OsStr;

use stowage_e2e::{Cluster, Options, repository, until};

/// The pod of the example that fits nowhere.
const PENDING: &str = "report";

fn main() {
    println!("Starting etcd, kube-apiserver and kube-controller-manager on 127.0.0.1");
    let cluster = Cluster::start(Options::default());
    let _kubelet = cluster.kubelet();
    apply(&cluster, "config/examples/cluster.yaml");

    println!("\n$ stowage run");
    let mut stowage = cluster.stowage();
    apply(&cluster, "config/examples/workloads.yaml");
    for (kind, name) in [("Deployment", "web"), ("StatefulSet", "db")] {
        until(&format!("every replica of {name}"), || {
            let workload = cluster.get(kind, name);
            workload["status"]["readyReplicas"] == workload["spec"]["replicas"]
        });
    }
    let condition = cluster.pending(PENDING, "");

    show(&cluster, "Where the pods went", "pods", "POD:.metadata.name,STATUS:.status.phase,NODE:.spec.nodeName");
    let disk_columns = "DISK:.metadata.name,CLAIM:.spec.claimRef.name,NODE:.spec.nodeAffinity..values[0]";
    show(&cluster, "Each replica of db is on the node of its disk", "persistentvolumes", disk_columns);
    println!("\nWhy {PENDING} is pending:\n{}", condition["message"].as_str().unwrap_or_default());

    assert!(stowage.stop().success(), "stowage did not stop cleanly");
    println!("\nRemoving the control plane");
}

fn apply(cluster: &Cluster, file: &str) {
    println!("\n$ kubectl apply -f {file}");
    print!("{}", cluster.kubectl([OsStr::new("apply"), OsStr::new("-f"), repository(file).as_os_str()]));
}

fn show(cluster: &Cluster, title: &str, resource: &str, columns: &str) {
    print!("\n{title}:\n{}", cluster.kubectl(["get", resource, &format!("--output=custom-columns={columns}")]));
}
