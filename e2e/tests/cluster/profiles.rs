//! Each profile under `config/profiles` does what it is for, where the defaults do not.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use stowage_e2e::{Object, deployment, node, pod, repository, stowage_binary};

/// How many pods `simulate` puts on each node.
fn placed(profile: Option<&str>, items: &[Value]) -> BTreeMap<String, u32> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).unwrap();
    let mut command = Command::new(stowage_binary());
    command.args(["simulate", "-o", "json", "-f"]).arg(file.path());
    if let Some(profile) = profile {
        command.arg("--config").arg(repository(&format!("config/profiles/{profile}.yaml")));
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut counts = BTreeMap::new();
    for pod in serde_json::from_slice::<Value>(&output.stdout).unwrap()["pods"].as_array().unwrap() {
        *counts.entry(pod["node"].as_str().unwrap_or("pending").to_owned()).or_default() += 1;
    }
    counts
}

fn in_zone(name: &str, cpu: &str) -> Value {
    node(name, cpu, "64Gi").with(json!({"metadata": {"labels": {"topology.kubernetes.io/zone": name}}}))
}

#[test]
fn packing_leaves_nodes_empty() {
    let items = [in_zone("a", "8"), in_zone("b", "8"), in_zone("c", "8"), deployment(&pod("job", "1"), 6)];
    assert_eq!((placed(None, &items).len(), placed(Some("packing"), &items).len()), (3, 1));
}

#[test]
fn spreading_keeps_replicas_even_on_uneven_nodes() {
    let items = [in_zone("large", "64"), in_zone("small", "8"), deployment(&pod("web", "1"), 12)];
    let on_small = |profile| placed(profile, &items)["small"];
    assert_eq!((on_small(None), on_small(Some("spreading"))), (5, 6));
}

#[test]
fn gpu_packing_keeps_a_gpus_cpu_for_the_pod_that_needs_both() {
    let gpu = json!({"nvidia.com/gpu": "1"});
    let mut training = pod("training", "28");
    training["spec"]["containers"][0]["resources"]["limits"] = gpu.clone();
    let with_gpu = node("gpu", "32", "64Gi").with(json!({"status": {"allocatable": gpu}}));
    let items = [with_gpu, node("plain", "8", "64Gi"), pod("batch", "6"), training];
    assert!(placed(None, &items).contains_key("pending"));
    assert!(!placed(Some("gpu-packing"), &items).contains_key("pending"));
}

#[test]
fn the_names_that_operators_force_are_served_only_by_their_profiles() {
    for (profile, scheduler) in [("volcano", "volcano"), ("kuberay", "scheduler-plugins-scheduler")] {
        let file = repository(&format!("config/profiles/{profile}.yaml"));
        let serves = |arguments: &[&Path]| {
            let output = Command::new(stowage_binary()).arg("config").args(arguments).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            String::from_utf8_lossy(&output.stdout).contains(&format!("schedulerName: {scheduler}"))
        };
        assert_eq!((serves(&[]), serves(&[&file])), (false, true));
    }
}

#[test]
fn gpu_packing_keeps_nodes_whole() {
    let gpus = |count: u32| json!({"nvidia.com/gpu": count.to_string()});
    let mut notebook = pod("notebook", "4");
    notebook["spec"]["containers"][0]["resources"]["limits"] = gpus(1);
    let with_gpus = |number| node(&format!("n{number}"), "96", "1Ti").with(json!({"status": {"allocatable": gpus(8)}}));
    let items = Vec::from_iter((0..64).map(with_gpus).chain([deployment(&notebook, 64)]));
    assert_eq!((placed(None, &items).len(), placed(Some("gpu-packing"), &items).len()), (64, 8));
}
