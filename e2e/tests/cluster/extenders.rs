//! Extenders, called by a real `stowage run`.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, Server, node, pod, until};

#[test]
fn an_extender_filters_scores_and_binds() {
    let cluster = Cluster::shared();
    let api = cluster.in_namespace(cluster.namespace());
    let extender = Server::json(move |verb, request| match verb {
        "/filter" => {
            let nodes = request["Nodes"]["items"].as_array().unwrap().iter().filter(|node| node.name() != "a");
            json!({"Nodes": {"items": Vec::from_iter(nodes)}})
        }
        "/prioritize" => json!([{"Host": "a", "Score": 10}, {"Host": "b", "Score": 9}]),
        _ => {
            let metadata = json!({"name": request["PodName"], "uid": request["PodUID"], "annotations": {"by": "it"}});
            let binding = json!({"metadata": metadata, "target": {"name": request["Node"]}});
            api.call("POST", &format!("{}/binding", api.path("Pod", "web")), &binding).unwrap();
            json!({})
        }
    });
    cluster.create_all([node("a", "8", "8Gi"), node("b", "2", "8Gi"), node("c", "8", "8Gi"), pod("web", "1")]);
    let verbs = json!({"filterVerb": "filter", "prioritizeVerb": "prioritize", "bindVerb": "bind", "weight": 5});
    let _stowage = cluster.stowage_with(json!({"extenders": [verbs.with(json!({"urlPrefix": extender.url}))]}));
    assert_eq!(cluster.bound("web"), "b");
    assert_eq!(cluster.get("Pod", "web")["metadata"]["annotations"]["by"], "it");
}

#[test]
fn a_slow_extender_holds_up_only_its_own_pods() {
    let cluster = Cluster::shared();
    let gate = Arc::new(Mutex::new(()));
    let (closed, shared) = (gate.lock(), gate.clone());
    let extender = Server::json(move |path, request| {
        if path == "/slow/filter" {
            drop(shared.lock());
        }
        json!({"NodeNames": request["NodeNames"]})
    });
    let config = |path| {
        let url = format!("{}/{path}", extender.url);
        json!({"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "10m"})
    };
    let licences = json!({"managedResources": [{"name": "example.com/licence", "ignoredByScheduler": true}]});
    cluster.create(node("a", "4", "8Gi"));
    // More than can be asked about at once.
    cluster.create_many((0..20).map(|number| {
        let mut licensed = pod(&format!("cad-{number}"), "10m");
        licensed["spec"]["containers"][0]["resources"]["limits"] = json!({"example.com/licence": "1"});
        licensed
    }));
    let _stowage = cluster.stowage_with(json!({"extenders": [config("quick"), config("slow").with(licences)]}));
    cluster.create(pod("web", "1"));
    cluster.bound("web");
    let bound = || cluster.list("Pod").iter().filter(|pod| pod["spec"]["nodeName"] == "a").count();
    assert_eq!(bound(), 1);
    drop(closed);
    until("the other pods to be bound", || bound() == 21);
}

#[test]
fn an_extender_chooses_among_whole_victims() {
    let cluster = Cluster::shared();
    let extender = Server::json(|_, request| {
        let victim = &request["NodeNameToVictims"]["b"]["Pods"][0];
        json!({"NodeNameToMetaVictims": {"b": {"Pods": [{"UID": victim["metadata"]["uid"]}]}}})
    });
    let class = |name: &str, value| json!({"kind": "PriorityClass", "metadata": {"name": name}, "value": value});
    let ranked = |name, class: &str, node: Value| {
        pod(name, "1").with(json!({"spec": {"priorityClassName": class, "nodeName": node}}))
    };
    cluster.create_all([class("vetted-low", 1), class("vetted-mid", 2), class("vetted-high", 3)]);
    cluster.create_all([node("a", "1", "8Gi"), node("b", "1", "8Gi"), ranked("urgent", "vetted-high", Value::Null)]);
    cluster.create_all([ranked("spared", "vetted-low", json!("a")), ranked("chosen", "vetted-mid", json!("b"))]);
    let _stowage = cluster.stowage_with(json!({"extenders": [{"urlPrefix": extender.url, "preemptVerb": "preempt"}]}));
    let is_evicted = |name| cluster.get("Pod", name)["metadata"]["deletionTimestamp"].is_string();
    until("the extender's choice to be evicted", || is_evicted("chosen"));
    assert!(!is_evicted("spared"));
}
