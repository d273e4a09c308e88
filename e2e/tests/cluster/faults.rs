//! No fault gives a node's room away twice, or strands a pod.

use std::time::Duration;

use serde_json::{Value, json};
use stowage_e2e::{Cluster, Fault, Object, Options, Proxy, Stowage, node, pod, stays, until};

const A_WHILE: Duration = Duration::from_millis(1500);

fn through(proxy: &Proxy) -> Value {
    json!({"clientConnection": {"kubeconfig": proxy.kubeconfig}})
}

fn bound_pods(cluster: &Cluster) -> usize {
    cluster.list("Pod").iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count()
}

/// A replica with a lease in the test's namespace.
fn replica(cluster: &Cluster, proxy: &Proxy, [duration, deadline]: [&str; 2]) -> Stowage {
    let election = json!({
        "leaderElect": true, "resourceNamespace": cluster.namespace(),
        "leaseDuration": duration, "renewDeadline": deadline, "retryPeriod": "200ms",
    });
    cluster.stowage_with(through(proxy).with(json!({"leaderElection": election})))
}

#[test]
fn a_binding_whose_reply_is_lost_keeps_its_room() {
    let cluster = Cluster::shared();
    let proxy = cluster.proxy();
    cluster.create_all([pod("first", "1"), pod("second", "1")]);
    let stowage = cluster.stowage_with(through(&proxy));
    for name in ["first", "second"] {
        cluster.pending(name, "no nodes available");
    }
    // With no watch and no read, nothing can tell it that the binding was stored.
    proxy.mute_pods();
    proxy.spoil("/binding", Fault::LoseReply, usize::MAX);
    proxy.spoil("GET /api/v1/namespaces/", Fault::Answer(503), usize::MAX);
    cluster.create(node("a", "1", "8Gi"));
    until("the binding to be sent again", || proxy.count("/binding") >= 2);
    assert_eq!((bound_pods(&cluster), stowage.metric("stowage_unknown_bindings", &[])), (1, 1.0));

    proxy.heal();
    proxy.unmute_pods();
    until("the binding to be confirmed", || stowage.metric("stowage_unknown_bindings", &[]) == 0.0);
    assert_eq!(bound_pods(&cluster), 1);
}

#[test]
fn what_changed_during_a_gap_in_the_watch_is_found_by_a_list() {
    let cluster = Cluster::shared();
    let proxy = cluster.proxy();
    let on = |node, pod: Value| pod.with(json!({"spec": {"nodeName": node}}));
    cluster.create_all([node("a", "1", "8Gi"), node("b", "1", "8Gi"), on("a", pod("db", "1"))]);
    let stowage = cluster.stowage_with(through(&proxy));

    proxy.mute_pods();
    cluster.delete("Pod", "db");
    cluster.create_all([pod("web", "1"), on("b", pod("db", "1")), pod("surplus", "1")]);
    stays(Duration::from_millis(300), "the changes go unseen", || bound_pods(&cluster) == 1);
    proxy.spoil("/pods?watch=", Fault::Answer(410), 1);
    proxy.unmute_pods();

    until("the freed room to be used", || bound_pods(&cluster) == 2);
    let (placed, left) = if cluster.node_of("web").is_some() { ("web", "surplus") } else { ("surplus", "web") };
    assert_eq!(cluster.bound(placed), "a");
    cluster.pending(left, "2 Insufficient cpu");
    assert_eq!(stowage.metric("stowage_watch_lists_total", &[r#"kind="Pod""#]), 2.0);
}

#[test]
fn a_status_that_cannot_be_written_is_written_later() {
    let cluster = Cluster::shared();
    let proxy = cluster.proxy();
    proxy.spoil("/status", Fault::Answer(403), 3);
    cluster.create_all([node("a", "1", "8Gi"), pod("large", "2")]);
    let _stowage = cluster.stowage_with(through(&proxy));
    cluster.pending("large", "Insufficient cpu");
    assert_eq!(proxy.count("/status"), 4);
}

#[test]
fn a_leader_that_is_cut_off_exits_and_the_standby_lists_before_it_decides() {
    let cluster = Cluster::shared();
    let (near, far) = (cluster.proxy(), cluster.proxy());
    cluster.create(node("a", "2", "8Gi"));
    let mut leader = replica(&cluster, &near, ["4s", "3s"]);
    let _standby = replica(&cluster, &far, ["4s", "3s"]);
    cluster.create(pod("first", "1"));
    cluster.bound("first");

    // The standby's cache misses the leader's last binding.
    far.mute_pods();
    cluster.create(pod("second", "1"));
    cluster.bound("second");
    near.spoil("", Fault::Answer(503), usize::MAX);
    assert_eq!(leader.exit_status().code(), Some(1));
    assert!(leader.log().contains("lost the lease"), "{}", leader.log());
    cluster.create(pod("surplus", "1"));
    until("the standby to list again", || far.count("/pods?watch=") >= 2);
    far.unmute_pods();

    cluster.pending("surplus", "Insufficient cpu");
    assert_eq!(far.count("/binding"), 0);
}

#[test]
fn after_a_clean_stop_the_standby_lists_pods_only_if_it_lacks_a_binding() {
    for lags in [false, true] {
        let cluster = Cluster::shared();
        let (near, far) = (cluster.proxy(), cluster.proxy());
        cluster.create(node("a", "2", "8Gi"));
        let mut leader = replica(&cluster, &near, ["1h", "30m"]);
        let mut standby = replica(&cluster, &far, ["1h", "30m"]);
        standby.wait_until_ready();
        if lags {
            far.mute_pods();
        }
        cluster.create(pod("first", "2"));
        cluster.bound("first");
        // The leader hears of this pod after the binding, so its condition shows that the leader has seen both.
        cluster.create(pod("second", "1"));
        cluster.pending("second", "Insufficient cpu");
        assert!(leader.stop().success());

        let consistent_lists = || far.count("/pods?limit=1000");
        if lags {
            until("the standby to list again", || consistent_lists() > 0);
            far.unmute_pods();
        }
        cluster.create(pod("surplus", "1"));
        cluster.pending("surplus", "Insufficient cpu");
        assert_eq!((consistent_lists() > 0, far.count("/binding")), (lags, 0));
        assert_eq!(far.count("/pods?resourceVersion=0&"), 1, "only its first list is from the server's cache");
    }
}

#[test]
fn a_stop_gives_up_the_lease_unless_a_binding_may_still_land() {
    let cluster = Cluster::shared();
    let (near, far) = (cluster.proxy(), cluster.proxy());
    let holder = || cluster.get("Lease", "stowage")["spec"]["holderIdentity"].clone();
    cluster.create(node("a", "2", "8Gi"));
    let mut first = replica(&cluster, &near, ["1h", "30m"]);
    let mut second = replica(&cluster, &far, ["1h", "30m"]);
    assert!(first.stop().success());
    cluster.create(pod("web", "1"));
    cluster.bound("web");

    far.spoil("/binding", Fault::Answer(504), usize::MAX);
    cluster.create(pod("doubtful", "1"));
    second.logs("outcome is unknown");
    let held_by = holder();
    assert!(second.stop().success());
    assert!(holder() == held_by && held_by != "");
}

#[test]
fn a_restart_of_the_api_server_in_a_burst_fills_the_nodes_exactly() {
    let mut cluster = Cluster::shared();
    cluster.create_many((0..10).map(|number| node(&format!("node-{number}"), "10", "8Gi")));
    cluster.create_many((0..105).map(|number| pod(&format!("pod-{number}"), "1")));
    // The limit makes the burst outlast the wait for its start.
    let mut stowage = cluster.stowage_with(json!({"clientConnection": {"qps": 50, "burst": 10}}));
    until("the burst to start", || stowage.metric("stowage_bindings_total", &[]) >= 10.0);
    cluster.stop_apiserver();
    cluster.start_apiserver();

    until("the nodes to be full", || bound_pods(&cluster) >= 100);
    stays(A_WHILE, "the surplus is pending", || bound_pods(&cluster) == 100);
    let pods = cluster.list("Pod");
    for node in cluster.list("Node") {
        assert_eq!(pods.iter().filter(|pod| pod["spec"]["nodeName"] == node.name()).count(), 10);
    }
    stowage.assert_alive();
}

#[test]
fn a_pod_that_a_restore_of_etcd_has_unbound_is_bound_again() {
    let mut cluster = Cluster::start(Options { without_controllers: true, ..Options::default() });
    cluster.create_all([node("a", "1", "8Gi"), pod("web", "1")]);
    cluster.back_up_etcd();
    // Enough writes that the restored server does not pass its old version by itself.
    cluster.create_many((0..200).map(|number| node(&format!("small-{number}"), "100m", "8Gi")));
    let stowage = cluster.stowage();
    cluster.bound("web");

    cluster.restore_etcd();
    stowage.logs("resource versions have gone back");
    assert_eq!(cluster.bound("web"), "a");
}
