//! kube-scheduler's command line, HTTPS serving, and what Prometheus finds there.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use stowage_e2e::{
    Cluster, Endpoint, Object, Stowage, documents, free_port, node, pod, program, repository, stowage_binary, until,
};

use crate::queue_definition::{define_queues, queue};

/// Starts stowage as a Deployment written for kube-scheduler would, and returns its port too.
fn start_with_flags(cluster: &Cluster, patch: Value, flags: &[&str]) -> (Stowage, u16) {
    let port = free_port();
    let mut command = Command::new(stowage_binary());
    command.arg("--config").arg(cluster.configuration(patch));
    command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}")]).args(flags);
    (Stowage::new(cluster.spawn(&mut command), https(port, None)), port)
}

fn https(port: u16, token: Option<&str>) -> Endpoint {
    Endpoint::new(&format!("https://127.0.0.1:{port}"), token)
}

/// The token of a new account that may read `/metrics`.
fn reader(cluster: &Cluster) -> String {
    let metadata = json!({"name": "metrics-reader"});
    let rules = json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]);
    cluster.apply(json!({"kind": "ServiceAccount", "metadata": metadata}));
    cluster.apply(json!({"kind": "ClusterRole", "metadata": metadata, "rules": rules}));
    cluster.apply(json!({
        "kind": "ClusterRoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "metrics-reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "metrics-reader", "namespace": cluster.namespace()}],
    }));
    cluster.token("metrics-reader")
}

#[test]
fn probes_are_open_and_metrics_need_permission() {
    let cluster = Cluster::shared();
    let (permitted, other) = (reader(&cluster), cluster.token("default"));
    let (mut stowage, port) = start_with_flags(&cluster, json!({}), &[]);
    stowage.wait_until_ready();
    for (token, expected) in [(None, 401), (Some("false"), 401), (Some(&other), 403), (Some(&permitted), 200)] {
        // The second answer comes from the caches.
        let statuses = [(); 2].map(|()| https(port, token).status("/metrics"));
        assert_eq!(statuses, [expected; 2]);
        assert_eq!(https(port, token).status("/healthz"), 200);
    }
}

#[test]
fn flags_outrank_the_file_and_one_without_meaning_gets_one_warning() {
    let cluster = Cluster::shared();
    cluster.create_all([node("a", "4", "8Gi"), pod("web", "1")]);
    let flags = [
        "--leader-elect",
        "--leader-elect-resource-name=second",
        "--authorization-always-allow-paths=/healthz,/metrics",
        "--profiling=false",
        "--logging-format=json",
    ];
    let (mut stowage, _) = start_with_flags(&cluster, json!({"leaderElection": {"resourceName": "first"}}), &flags);
    assert_eq!(cluster.bound("web"), "a");
    assert_eq!(stowage.metric("leader_election_master_status", &[r#"name="second""#]), 1.0);
    assert!(cluster.find("Lease", "kube-system/first").is_none());

    assert!(stowage.stop().success());
    assert_eq!(stowage.log().matches("--profiling").count(), 1);
    assert!(stowage.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
}

#[test]
fn a_profile_named_default_scheduler_does_not_race_the_real_one() {
    let cluster = Cluster::shared();
    let spec = |seconds: u32| json!({"spec": {"holderIdentity": "real", "leaseDurationSeconds": seconds}});
    let lease = json!({"kind": "Lease", "metadata": {"name": "kube-scheduler", "namespace": "kube-system"}});
    let unnamed = pod("web", "1").with(json!({"spec": {"schedulerName": null}}));
    cluster.create_all([lease.with(spec(15)), node("a", "4", "8Gi"), unnamed]);
    let profile = json!({"profiles": [{"schedulerName": "default-scheduler"}]});

    let (mut refused, _) = start_with_flags(&cluster, profile.clone(), &[]);
    let mut renewals = 0;
    until("stowage to see a renewal and exit", || {
        renewals += 1;
        let renewed = json!({"spec": {"renewTime": format!("2030-01-01T00:00:00.{renewals:06}Z")}});
        cluster.patch("Lease", "kube-system/kube-scheduler", renewed);
        !refused.is_alive()
    });
    assert_eq!(refused.exit_status().code(), Some(1));
    refused.logs("would race kube-scheduler");
    assert_eq!(cluster.node_of("web"), None);

    let same_lease = ["--leader-elect", "--leader-elect-resource-name=kube-scheduler"];
    start_with_flags(&cluster, profile.clone(), &same_lease).0.wait_until_ready();

    cluster.patch("Lease", "kube-system/kube-scheduler", spec(1));
    let _after_it_lapsed = start_with_flags(&cluster, profile, &[]);
    assert_eq!(cluster.bound("web"), "a");
}

/// The selectors in a query, each of which is written as `name{...}`.
fn selectors(query: &str) -> Vec<&str> {
    let pieces = query.split_inclusive('}').filter_map(|piece| Some((piece, piece.find('{')?)));
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    pieces.map(|(piece, brace)| &piece[piece[..brace].trim_end_matches(is_in_name).len()..]).collect()
}

fn expressions<'a>(parents: &'a Value, children: &str) -> Vec<&'a str> {
    let children = parents.as_array().unwrap().iter().flat_map(|parent| parent[children].as_array().unwrap());
    children.map(|child| child["expr"].as_str().unwrap()).collect()
}

fn has_results(prometheus: &Endpoint, query: &str) -> bool {
    let form = query.bytes().fold("query=".to_owned(), |form, byte| format!("{form}%{byte:02x}"));
    let reply = prometheus.get(&format!("/api/v1/query?{form}")).unwrap_or_else(|refusal| panic!("{query}: {refusal}"));
    serde_json::from_str::<Value>(&reply).unwrap()["data"]["result"] != json!([])
}

#[test]
fn prometheus_finds_the_series_of_every_alert_and_panel() {
    let cluster = Cluster::shared();
    define_queues(&cluster);
    cluster.create(queue("default", json!({"guarantee": {"cpu": 2}})));
    let read = |name| fs::read_to_string(repository("config/monitoring").join(name)).unwrap();
    let rules = documents(&read("alerts.yaml")).remove(0)["spec"].take();
    let dashboard: Value = serde_json::from_str(&read("dashboard.json").replace("$__rate_interval", "1m")).unwrap();

    let (certificate, key) = cluster.key_pair();
    let tls =
        [format!("--tls-cert-file={}", certificate.display()), format!("--tls-private-key-file={}", key.display())];
    let (_stowage, port) = start_with_flags(&cluster, json!({}), &["--leader-elect", &tls[0], &tls[1]]);
    let config = json!({
        "global": {"scrape_interval": "500ms"},
        "rule_files": [cluster.write("rules.json", &rules.to_string())],
        "scrape_configs": [{
            "job_name": "stowage", "scheme": "https", "tls_config": {"ca_file": certificate},
            "bearer_token": reader(&cluster), "static_configs": [{"targets": [format!("127.0.0.1:{port}")]}],
        }],
    });
    let (config, address) =
        (cluster.write("prometheus.json", &config.to_string()), format!("127.0.0.1:{}", free_port()));
    let mut command = Command::new(program("prometheus"));
    command.args(["--web.listen-address", &address, "--config.file"]).arg(&config);
    let mut server = cluster.spawn(command.arg("--storage.tsdb.path").arg(config.with_extension("data")));
    let prometheus = Endpoint::new(&format!("http://{address}"), None);

    cluster.create(node("a", "4", "8Gi"));
    cluster.create_many((0..20).map(|n| pod(&format!("web-{n}"), "500m")));
    until("Prometheus to be ready", || {
        server.assert_alive();
        prometheus.status("/-/ready") == 200
    });
    for panel in expressions(&dashboard["panels"], "targets") {
        until(&format!("results of {panel}"), || has_results(&prometheus, panel));
    }
    for alert in expressions(&rules["groups"], "rules") {
        assert!(!selectors(alert).is_empty(), "no selector in {alert}");
        for selector in selectors(alert) {
            assert!(has_results(&prometheus, selector), "no series {selector}");
        }
        assert!(!has_results(&prometheus, alert), "a healthy scheduler meets {alert}");
    }
}
