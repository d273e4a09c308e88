//! The referee as it is shipped, beside the real kube-scheduler.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_e2e::{
    Api, Cluster, Endpoint, Fault, Object, Options, Process, Stowage, free_port, node, pod, program, runtime, stays,
    stowage_binary, until,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::install::{install, kustomize, run_replica};

const CONFIGURATION: &str = "ValidatingWebhookConfiguration";
const TERM_LABEL: &str = "stowage.scheduler/leader-term";
const AT_WORK: &str = "refereeing other schedulers' bindings";
const NODES: usize = 10;
const PLACES_A_NODE: usize = 10;

/// Plays kube-proxy, for a Service with one endpoint. Returns its port, and what keeps it running.
fn forward_to(backend: u16) -> (u16, JoinSet<()>) {
    let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    let accept = async move {
        let mut connections = JoinSet::new();
        while let Ok((mut near, _)) = listener.accept().await {
            connections.spawn(async move {
                let mut far = TcpStream::connect(("127.0.0.1", backend)).await?;
                tokio::io::copy_bidirectional(&mut near, &mut far).await
            });
        }
    };
    let mut task = JoinSet::new();
    task.spawn_on(accept, runtime().handle());
    (port, task)
}

fn bind(api: &Api, name: &str, node: &str) -> Result<Value, String> {
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": node}});
    api.call("POST", &format!("{}/binding", api.path("Pod", name)), &binding).map_err(|refusal| refusal.text)
}

fn for_scheduler(pod: Value, scheduler: &str) -> Value {
    pod.with(json!({"spec": {"schedulerName": scheduler}}))
}

/// Gives each scheduler pods for three quarters of the places on a new set of nodes.
fn race(cluster: &Cluster, round: &str, referee: &Stowage) {
    let api = cluster.in_namespace(round);
    let label = json!({"round": round});
    let pods = (0..NODES * PLACES_A_NODE * 3 / 2).map(|n| {
        let pod = pod(&format!("pod-{n}"), "1").with(json!({"spec": {"nodeSelector": label}}));
        for_scheduler(pod, if n % 2 == 0 { "stowage" } else { "default-scheduler" })
    });
    let nodes = (0..NODES).map(|n| node(&format!("{round}-{n}"), &PLACES_A_NODE.to_string(), "8Gi"));
    api.create_many(nodes.map(|node| node.with(json!({"metadata": {"labels": label}}))));
    api.create_many(pods);
    let loads = || {
        let mut loads = BTreeMap::<String, usize>::new();
        for pod in api.list("Pod").iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
            *loads.entry(pod["spec"]["nodeName"].to_string()).or_default() += 1;
        }
        loads
    };
    until("every place to be filled", || loads().values().filter(|pods| **pods >= PLACES_A_NODE).count() == NODES);
    until("every other pod to be refused", || {
        let is_decided = |pod: &Value| pod["status"]["conditions"].is_array();
        api.list("Pod").iter().all(is_decided)
    });
    stays(Duration::from_secs(1), "no node to be past capacity", || {
        loads().values().all(|pods| *pods == PLACES_A_NODE)
    });
    assert!(referee.metric("stowage_reviews_total", &[r#"result="allowed""#]) > 0.0);

    // Whether kube-scheduler was refused is a matter of timing, so this makes one binding that must be.
    let ours = api
        .list("Pod")
        .into_iter()
        .find(|pod| pod["spec"]["schedulerName"] == "stowage" && pod["spec"]["nodeName"].is_string());
    api.create(for_scheduler(pod("late", "1"), "by-hand"));
    let refusal = bind(&api, "late", ours.unwrap()["spec"]["nodeName"].as_str().unwrap()).unwrap_err();
    assert!(refusal.contains("came first"), "{refusal}");
}

/// Starts stowage as the referee, outside the cluster. Returns it, and the URL of its HTTPS port.
fn start_referee(cluster: &Cluster, settings: Value) -> (Process, String) {
    cluster.create(json!({"kind": CONFIGURATION, "metadata": {"name": "stowage"}}));
    let port = free_port();
    let url = format!("https://127.0.0.1:{port}");
    let mut command = Command::new(stowage_binary());
    command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}"), &format!("--webhook-url={url}")]);
    let stowage = cluster.spawn(command.arg("--config").arg(cluster.configuration(settings)));
    stowage.logs(AT_WORK);
    (stowage, url)
}

#[test]
fn no_pod_is_past_capacity_in_a_race_with_kube_scheduler_before_or_after_a_failover() {
    let cluster = Cluster::shared();
    install(&cluster, kustomize(&cluster, "config/deploy"));
    let mut kube_scheduler = Command::new(program("kube-scheduler"));
    kube_scheduler.args(["--secure-port=0", "--config"]).arg(cluster.configuration(json!({})));
    let _kube_scheduler = cluster.spawn(&mut kube_scheduler).quiet();
    cluster.create_all([node("spare", "1", "8Gi"), for_scheduler(pod("first", "1"), "default-scheduler")]);
    cluster.bound("first");

    // The Service leads only to the standby, which must pass every review on.
    let standby_port = free_port();
    let (service_port, _forwarder) = forward_to(standby_port);
    let mut leader = run_replica(&cluster, "kube-system", free_port(), service_port);
    leader.logs("leading, as");
    let mut standby = run_replica(&cluster, "kube-system", standby_port, service_port);
    standby.wait_until_ready();
    // Until its lists are complete, the leader lets reviews through unjudged.
    leader.wait_until_ready();
    leader.logs(AT_WORK);
    race(&cluster, "before", &leader);

    leader.kill();
    standby.logs(AT_WORK);
    standby.wait_until_ready();
    race(&cluster, "after", &standby);

    standby.stop();
    assert_eq!(cluster.get(CONFIGURATION, "stowage")["webhooks"], Value::Null, "a leader that stops withdraws it");
}

#[test]
fn only_this_leaders_bindings_skip_the_referee() {
    // This server copies a binding's labels to the pod.
    let feature_gates = "PodTopologyLabelsAdmission=true".into();
    let cluster = Cluster::start(Options { feature_gates, without_controllers: true, ..Options::default() });
    cluster.create(node("refereed", "1", "8Gi"));
    let (_stowage, url) = start_referee(&cluster, json!({}));

    cluster.create(pod("ours", "1"));
    cluster.bound("ours");
    assert!(cluster.get("Pod", "ours")["metadata"]["labels"][TERM_LABEL].is_string());
    let metrics = Endpoint::new(&url, Some(cluster.admin_token())).get("/metrics").unwrap();
    assert!(metrics.contains("stowage_review_duration_seconds_count 0\n"), "{metrics}");

    cluster.create(for_scheduler(pod("late", "1"), "by-hand"));
    let metadata = json!({"name": "late", "labels": {TERM_LABEL: "an-earlier-leader"}});
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": "refereed"}});
    let reply = cluster.call("POST", &format!("{}/binding", cluster.path("Pod", "late")), &binding);
    assert!(reply.unwrap_err().text.contains("came first"));
}

#[test]
fn a_stale_binding_is_refused_while_the_watch_of_pods_is_broken() {
    let cluster = Cluster::start(Options { without_controllers: true, ..Options::default() });
    cluster.create(node("refereed", "1", "8Gi"));
    let proxy = cluster.proxy();
    let _stowage = start_referee(&cluster, json!({"clientConnection": {"kubeconfig": proxy.kubeconfig}}));
    cluster.create(pod("ours", "1"));
    cluster.bound("ours");

    let watches_before = proxy.count("/pods?watch=");
    proxy.spoil("/pods?watch=", Fault::Answer(429), usize::MAX);
    cluster.create(for_scheduler(pod("late", "1"), "by-hand"));
    // A muted watch ends once it has lost an event.
    until("the watch to be turned away twice", || {
        proxy.mute_pods();
        cluster.patch("Pod", "late", json!({"metadata": {"labels": {"change": fastrand::u32(..).to_string()}}}));
        std::thread::sleep(Duration::from_millis(100));
        proxy.unmute_pods();
        proxy.count("/pods?watch=") >= watches_before + 2
    });
    let refusal = bind(&cluster, "late", "refereed").unwrap_err();
    assert!(refusal.contains("came first"), "{refusal}");
}

#[test]
fn the_configuration_survives_the_manifests_and_its_holder_cannot_widen_it() {
    let cluster = Cluster::shared();
    let manifests = kustomize(&cluster, "config/deploy");
    let empty = manifests.iter().find(|object| object["kind"] == CONFIGURATION).unwrap().clone();
    install(&cluster, manifests);
    let port = free_port();
    let stowage = run_replica(&cluster, "kube-system", port, port);
    stowage.logs(AT_WORK);
    let stored = || cluster.get(CONFIGURATION, "stowage");
    let webhooks = stored()["webhooks"].take();
    let secret = webhooks[0]["clientConfig"]["service"]["path"].as_str().unwrap();

    let file = cluster.write("configuration.json", &empty.to_string());
    for apply in [&["apply"][..], &["apply", "--server-side", "--force-conflicts"]] {
        cluster.kubectl([apply, &["-f", file.to_str().unwrap()]].concat());
        assert_eq!(stored()["webhooks"], webhooks);
    }
    cluster.kubectl(["replace", "-f", file.to_str().unwrap()]);
    until("the webhooks to be put back", || stored()["webhooks"] == webhooks);

    let account = Endpoint::new(&cluster.url(), Some(&cluster.token("kube-system/stowage")));
    let try_update = |change: &Value| {
        let widened = stored().with(json!({"webhooks": [webhooks[0].clone().with(change.clone())]}));
        let path = format!("{}?dryRun=All", cluster.path(CONFIGURATION, "stowage"));
        runtime().block_on(account.send("PUT", &path, "application/json", widened.to_string()))
    };
    let secrets = json!({"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]});
    for (change, cause) in [
        (json!({"rules": [secrets]}), "only bindings"),
        (json!({"failurePolicy": "Fail"}), "fail open"),
        (json!({"timeoutSeconds": 30}), "fail open"),
        (json!({"clientConfig": {"service": {"name": "other"}}}), "its own Service"),
        (json!({"clientConfig": {"service": null, "url": "https://127.0.0.1:1"}}), "its own Service"),
    ] {
        until(&format!("{change} to be refused"), || try_update(&change).is_err_and(|it| it.text.contains(cause)));
    }
    assert!(try_update(&json!({})).is_ok());
    assert!(!stowage.log().contains(secret));
}

#[test]
fn the_referee_can_be_left_out_and_uninstalling_leaves_nothing_of_it() {
    let cluster = Cluster::shared();
    let is_the_referees = |object: &Value| object["kind"] == CONFIGURATION || object.name() == "stowage-referee";
    let without = crate::install::chart(&cluster, &["--set=referee.enabled=false"]);
    assert!(!without.iter().any(|object| is_the_referees(object) || object.to_string().contains("--webhook")));

    let folder = stowage_e2e::repository("config/deploy");
    cluster.kubectl(["apply", "-k", folder.to_str().unwrap()]);
    cluster.kubectl(["delete", "-k", folder.to_str().unwrap()]);
    let objects = kustomize(&cluster, "config/deploy");
    for object in objects.iter().filter(|object| is_the_referees(object)) {
        let name = format!("kube-system/{}", object.name());
        assert_eq!(cluster.find(object["kind"].as_str().unwrap(), &name), None);
    }
}
