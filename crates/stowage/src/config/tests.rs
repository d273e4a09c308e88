//! What configurations mean, and how mistakes in them are reported.

use super::*;

fn parse(body: &str) -> Result<Config, ConfigError> {
    Config::parse(&format!("apiVersion: {API_VERSION}\nkind: {KIND}\n{body}"), &crate::registry())
}

fn profile(body: &str) -> Config {
    parse(&format!("profiles: [{{{body}}}]")).unwrap()
}

/// The plugins at `point`, each once, with a score's weight.
fn lineup(config: &Config, point: Point) -> String {
    let stages = config.profiles[0].stages().iter().filter(|stage| stage.point == point);
    let mut names: Vec<_> = stages.map(|it| format!("{}*{}", it.plugin, it.weight).replace("*0", "")).collect();
    names.dedup();
    names.join(" ")
}

#[test]
fn the_defaults_are_kube_schedulers_under_stowages_name() {
    let config = Config::load(None, &crate::registry()).unwrap();
    assert_eq!((config.profiles[0].name().as_str(), &*config.leader_election.resource_name), ("stowage", "stowage"));
    assert_eq!((config.leader_election.leader_elect, config.client_connection.qps), (true, None));
    assert_eq!(
        lineup(&config, Point::Filter),
        "NodeUnschedulable TaintToleration NodeAffinity NodePorts NodeResourcesFit VolumeRestrictions NodeVolumeLimits \
         VolumeBinding VolumeZone PodTopologySpread InterPodAffinity DynamicResources NodeDeclaredFeatures Backfill \
         Coscheduling"
    );
    assert_eq!(
        lineup(&config, Point::Score),
        "TaintToleration*3 NodeAffinity*2 NodeResourcesFit*1 PodTopologySpread*2 InterPodAffinity*2 DynamicResources*2 \
         NodeResourcesBalancedAllocation*1 ImageLocality*1 PlannedNode*1000"
    );
    assert!(!config.decoder().annotations && config.warnings.is_empty());
}

#[test]
fn a_points_own_entries_override_multi_point() {
    let only = "multiPoint: {disabled: [{name: '*'}], enabled: [{name: PrioritySort}, {name: DefaultBinder}, \
        {name: TaintToleration}, {name: NodeAffinity, weight: 5}, {name: NodeResourcesFit, weight: 6}]}";
    let scores = |score| lineup(&profile(&format!("plugins: {{{only}, score: {score}}}")), Point::Score);
    assert_eq!(scores("null"), "TaintToleration*1 NodeAffinity*5 NodeResourcesFit*6");
    assert_eq!(
        scores("{enabled: [{name: ImageLocality, weight: 2}, {name: NodeResourcesFit, weight: 9}]}"),
        "NodeResourcesFit*9 TaintToleration*1 NodeAffinity*5 ImageLocality*2"
    );
    assert_eq!(
        scores("{disabled: [{name: NodeAffinity}, {name: SelectorSpread}]}"),
        "TaintToleration*1 NodeResourcesFit*6"
    );
    assert_eq!(scores("{disabled: [{name: '*'}], enabled: [{name: NodeAffinity}]}"), "NodeAffinity*1");
}

#[test]
fn a_default_that_is_enabled_again_keeps_its_place() {
    let config = profile("plugins: {multiPoint: {enabled: [{name: NodeAffinity, weight: 7}]}}");
    assert!(lineup(&config, Point::Score).starts_with("TaintToleration*3 NodeAffinity*7 NodeResourcesFit*1"));
}

#[test]
fn files_for_other_releases_and_for_coscheduling_load() {
    let config = profile(
        "plugins: {multiPoint: {enabled: [{name: GangScheduling}, {name: NodeDeclaredFeatures}]}, podGroupPostFilter: {}, \
         placementScore: {enabled: [{name: PodGroupPodsCount}, {name: NodeResourcesFit}]}, \
         queueSort: {enabled: [{name: Coscheduling}], disabled: [{name: '*'}]}}, \
         pluginConfig: [{name: DynamicResources, args: {bindingTimeout: 10m0s}}, {name: NodeResourceFit}]",
    );
    assert_eq!(lineup(&config, Point::QueueSort), "PrioritySort");
    assert_eq!(config.warnings.len(), 3, "{:?}", config.warnings);
}

#[test]
fn a_near_miss_under_disabled_is_warned_of_and_a_retired_name_is_not() {
    let warnings = |name| profile(&format!("plugins: {{score: {{disabled: [{{name: '{name}'}}]}}}}")).warnings.join("");
    let misses = [
        ("DefaultPremption", "DefaultPreemption"),
        ("imagelocality", "ImageLocality"),
        ("NodeResourceFit", "NodeResourcesFit"),
        ("TopologySpread", "PodTopologySpread"),
    ];
    for (written, meant) in misses {
        let warning = warnings(written);
        assert!(warning.starts_with("profiles[0].plugins.score.disabled[0]"), "{warning}");
        assert!(warning.ends_with(&format!("Did you mean {meant}?")), "{warning}");
    }
    for harmless in ["*", "NodeAffinity", "NodeLabel", "SelectorSpread", "NodeResourcesLeastAllocated", "EBSLimits"] {
        assert_eq!(warnings(harmless), "");
    }
}

#[test]
fn the_effective_form_loads_to_the_same_effect() {
    let config = parse(
        "extenders: [{urlPrefix: 'https://x.invalid', filterVerb: f, tlsConfig: {keyData: c2VjcmV0}, httpTimeout: 1m30s, \
         managedResources: [{name: a.io/slice, ignoredByScheduler: true}]}]
profiles: [{plugins: {score: {disabled: [{name: ImageLocality}]}}, \
         pluginConfig: [{name: NodeResourcesFit, args: {kind: NodeResourcesFitArgs, ignoredResources: [b.io/x]}}]}]",
    );
    let config = config.unwrap();
    let effective = config.effective();
    assert_eq!(
        effective["profiles"][0]["pluginConfig"][0]["args"],
        json!({"ignoredResources": ["b.io/x", "a.io/slice"]})
    );
    assert!(!effective.to_string().contains("c2VjcmV0"));
    assert_eq!(Config::parse(&effective.to_string(), &crate::registry()).unwrap().effective(), effective);
    assert_eq!(config.extenders[0].http_timeout, Duration::from_secs(90));
    assert!(config.decoder().pod_json && config.decoder().node_json);
}

#[test]
fn a_configuration_is_found_in_a_config_map_in_any_encoding() {
    let inner = format!("apiVersion: {API_VERSION}\nkind: {KIND}\nprofiles: [{{schedulerName: packer}}]");
    let map = json!({"kind": "ConfigMap", "data": {"notes": format!("a {KIND}: [ of ours"), "settings": inner}});
    let text = format!("\u{feff}---\r\n---\r\nkind: ServiceAccount\r\n---\r\n{map}\r\n");
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        assert_eq!(source::find(&bytes[..]).unwrap()["profiles"][0]["schedulerName"], "packer");
    }
    assert!(source::find(format!("{inner}\n---\n{map}").as_bytes()).unwrap_err().contains("there are 2"));
    assert!(
        source::find(inner.replace("/v1", "/v1beta3").as_bytes()).unwrap_err().contains("v1beta3 is not supported")
    );
    assert!(source::find(&b"kind: Pod"[..]).unwrap_err().contains("no document"));
}

#[test]
fn mistakes_are_refused_by_name() {
    let args = |name, args| format!("profiles: [{{pluginConfig: [{{name: {name}, args: {args}}}]}}]");
    let plugins = |sets| format!("profiles: [{{plugins: {sets}}}]");
    let cases = [
        ("profile: []".into(), "unknown field `profile`"),
        ("profiles: [{}, {}]".into(), "profiles[0].schedulerName"),
        ("profiles: [{schedulerName: a}, {schedulerName: a}]".into(), "profiles[1].schedulerName"),
        ("percentageOfNodesToScore: 101".into(), "101 is above 100"),
        ("podInitialBackoffSeconds: 11".into(), "podInitialBackoffSeconds"),
        ("leaderElection: {leaseDuration: 10s}".into(), "leaderElection.leaseDuration"),
        ("leaderElection: {retryPeriod: soon}".into(), "leaderElection.retryPeriod: \"soon\""),
        ("extenders: [{urlPrefix: 'http://x.invalid', prioritizeVerb: p}]".into(), "extenders[0].weight"),
        ("extenders: [{managedResources: [{name: cpu}]}]".into(), "\"cpu\" is not an extended resource"),
        (plugins("{scores: {}}"), "`scores`"),
        (plugins("{preBind: {enabled: [{name: TideTable}]}}"), "no plugin called \"TideTable\""),
        (plugins("{score: {enabled: [{name: NodePorts}]}}"), "NodePorts has nothing to do"),
        (plugins("{score: {enabled: [{name: NodeAffinity, weight: -1}]}}"), "the weight of NodeAffinity is -1"),
        (plugins("{filter: {enabled: [{name: NodePorts}, {name: NodePorts}]}}"), "enabled twice"),
        (plugins("{multiPoint: {disabled: [{name: DefaultBinder}]}}"), "plugins.bind"),
        (plugins("{queueSort: {disabled: [{name: PrioritySort}]}}"), "plugins.queueSort"),
        (args("NodePorts", "{strict: true}"), "unknown field `strict`"),
        (args("NodeResourcesFit", "{kind: NodeAffinityArgs}"), "is not NodeResourcesFitArgs"),
        (args("NodeResourcesFit", "{scoringStrategy: {type: Fullest}}"), "`Fullest`"),
        (args("NodeResourcesFit", "{scoringStrategy: {type: RequestedToCapacityRatio}}"), "at least one point"),
        (args("NodeResourcesFit", "{ignoredResourceGroups: [a.io/x]}"), "is not a group"),
        (args("NodeResourcesBalancedAllocation", "{resources: [{name: cpu, weight: 2}]}"), "resources[0].weight"),
        (args("InterPodAffinity", "{hardPodAffinityWeight: 101}"), "hardPodAffinityWeight"),
        (
            args("PodTopologySpread", "{defaultingType: List, defaultConstraints: [{labelSelector: {}}]}"),
            "labelSelector",
        ),
        (
            args("NodeAffinity", "{addedAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {terms: []}}}"),
            "terms",
        ),
        (
            args(
                "NodeAffinity",
                "{addedAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, \
            preference: {matchExpressions: [{key: a, operator: Exists}], matchField: []}}]}}",
            ),
            "`matchField`",
        ),
        (args("Expressions", "{scores: [{expression: '1 +'}]}"), "scores[0].expression: line 1, column 4"),
    ];
    for (body, expected) in cases {
        let error = parse(&body).err().unwrap_or_else(|| panic!("accepted: {body}")).to_string();
        assert!(error.contains(expected), "{body}: {error}");
    }
}
