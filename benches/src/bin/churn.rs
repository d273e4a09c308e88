//! Takes a million pods with ever new names, owners, labels and claims through the decoder and the engine, and fails
//! if the process then holds a tenth more memory than it did after 100,000. It reads `/proc`, so it needs Linux.

use std::collections::VecDeque;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;
use stowage_apiserver::Observer;
use stowage_benches::{Cluster, fixtures, workloads};
use stowage_e2e::Object;
use stowage_engine::Command;

/// How many pods exist at a time.
const ALIVE: usize = 5_000;

#[derive(Clone, Copy, Default)]
struct Counts {
    bindings: usize,
    reports: usize,
}

impl Observer for Counts {
    fn commanded(&mut self, command: &Command) {
        self.bindings += usize::from(matches!(command, Command::Bind { .. }));
        self.reports += usize::from(matches!(command, Command::Report(_)));
    }
}

fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("a resident size");
    line.trim().trim_end_matches(" kB").parse().expect("a number")
}

fn main() -> ExitCode {
    let mut cluster = Cluster::new(workloads::basic, 1_000, 0, &json!({}));
    let mut sandbox = cluster.sandbox();
    let mut alive = VecDeque::new();
    let mut sizes = Vec::new();
    let mut counts = Counts::default();
    for n in 1..=1_000_000_usize {
        let set = n / 4;
        let app = format!("a-rather-long-name-for-the-set-{set}");
        let mut pod = fixtures::pod(&format!("{app}-{n}"), 10 + set as u32 % 997);
        pod["metadata"]["labels"] = json!({"app": app, format!("example.com/key-{set}"): n.to_string()});
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Job", "name": app, "uid": app, "controller": true}]);
        match set % 10 {
            0 => pod["spec"]["nodeSelector"] = json!({"nowhere": app}),
            1 => {
                pod["spec"]["volumes"] =
                    json!([{"name": "data", "persistentVolumeClaim": {"claimName": format!("absent-{n}")}}])
            }
            2..6 => pod = pod.with(fixtures::keep_apart(&app)),
            _ => {}
        }
        let pod = cluster.decode_pod(pod);
        alive.push_back(pod.uid.clone());
        if alive.len() > ALIVE
            && let Some(oldest) = alive.pop_front()
        {
            sandbox.server.store.delete_pod(&oldest);
        }
        sandbox.server.advance_to(Duration::from_millis(10 * n as u64));
        sandbox.submit(&[pod]);
        sandbox.run(&mut counts).expect("the pods come to rest");
        if n == 100_000 || n == 1_000_000 {
            sizes.push(resident_kib());
            let Counts { bindings, reports } = counts;
            println!("after {n} pods ({bindings} bound, {reports} reports): {} KiB resident", resident_kib());
        }
    }
    if sizes[1] * 10 <= sizes[0] * 11 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
