//! Takes a million pods with ever new names, owners, labels and claims through the decoder and the engine, and fails
//! if the process then holds a tenth more memory than it did after 100,000. It reads `/proc`, so it needs Linux.

use std::collections::VecDeque;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use stowage_benches::{Cluster, fixtures, workloads};
use stowage_e2e::Object;
use stowage_engine::{BindOutcome, Command, Event};
use stowage_model::Pod;

/// How many pods exist at a time.
const ALIVE: usize = 5_000;

fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("a resident size");
    line.trim().trim_end_matches(" kB").parse().expect("a number")
}

fn main() -> ExitCode {
    let mut cluster = Cluster::new(workloads::basic, 1_000, 0, &json!({}));
    cluster.settings.offline = false;
    let (mut engine, mut alive, mut sizes) = (cluster.engine(), VecDeque::new(), Vec::new());
    let (mut bound, mut refused) = (0, 0);
    for n in 1..=1_000_000_usize {
        let (now, set) = (Duration::from_millis(10 * n as u64), n / 4);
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
        let Event::Pod(pod) = cluster.decode(pod) else { unreachable!() };
        alive.push_back(pod.uid.clone());
        let gone = (alive.len() > ALIVE).then(|| alive.pop_front()).flatten();
        let mut events: Vec<_> = gone.map(Event::PodDeleted).into_iter().chain([Event::Pod(pod)]).collect();
        while !events.is_empty() {
            events.drain(..).for_each(|event| engine.handle(event, now));
            while engine.step(now).is_some() {}
            for command in engine.commands() {
                if let Command::Bind { ticket, pod, node, .. } = command {
                    let pod = Arc::new(Pod { node: Some(node), ..Pod::clone(&pod) });
                    events.extend([Event::Bound(ticket, BindOutcome::Bound), Event::Pod(pod)]);
                    bound += 1;
                } else {
                    refused += usize::from(matches!(command, Command::Report(_)));
                }
            }
        }
        if n == 100_000 || n == 1_000_000 {
            sizes.push(resident_kib());
            println!("after {n} pods ({bound} bound, {refused} reports): {} KiB resident", resident_kib());
        }
    }
    if sizes[1] * 10 <= sizes[0] * 11 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
