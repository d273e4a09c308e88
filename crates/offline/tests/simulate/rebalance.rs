//! Plans of moves.

use std::collections::{BTreeMap, BTreeSet};

use stowage_offline::{Goal, History, Planner, Rebalance};

use super::*;

fn with_planner<T>(documents: &[String], then: impl FnOnce(&mut Planner<'_>) -> Result<T, Error>) -> Result<T, Error> {
    with_input(documents, |input| then(&mut Planner::new(input, &settings(), &mut History::default())?))
}

#[track_caller]
fn plan(documents: &[String], goal: &Goal) -> Rebalance {
    with_planner(documents, |planner| planner.plan(goal)).unwrap()
}

/// Such as `web:a>b db:a>c`.
fn moves(plan: &Rebalance) -> String {
    plan.moves().iter().map(|it| format!("{}:{}>{}", it.pod.name, it.from, it.to)).collect::<Vec<_>>().join(" ")
}

/// A pod of a ReplicaSet that is named by the part of `name` before a dash. `metadata` and `spec` end in a comma.
fn running_with(name: &str, node: &str, cpu: u32, metadata: &str, spec: &str) -> String {
    let app = name.split('-').next().unwrap();
    let metadata = format!("{}, {metadata}", owned(name, &format!("ReplicaSet/{app}"), &format!("app: {app}")));
    pod(&metadata, &format!("nodeName: {node}, {spec} {}", needs(&cpu.to_string())))
}

fn running(name: &str, node: &str, cpu: u32) -> String {
    running_with(name, node, cpu, "", "")
}

fn bare(node: &str, cpu: u32) -> String {
    pod(&format!("bare-{node}"), &format!("nodeName: {node}, {}", needs(&cpu.to_string())))
}

fn budget(name: &str, selector: &str, allowed: u32) -> String {
    let rest = format!("spec: {{selector: {selector}}}, status: {{disruptionsAllowed: {allowed}}}");
    object("policy/v1", "PodDisruptionBudget", name, &rest)
}

fn room_for(pod: &str) -> Goal {
    Goal { room_for: Some(pod.into()), ..Goal::default() }
}

#[test]
fn each_rule_keeps_a_pod_and_says_why() {
    let annotated =
        |annotation: &str, spec| running_with("web", "a", 1, &format!("annotations: {{{annotation}}},"), spec);
    let safe = |value| format!("cluster-autoscaler.kubernetes.io/safe-to-evict: '{value}'");
    let (disk, ours) = ("volumes: [{name: v, emptyDir: {}}],", "{matchLabels: {app: web}}");
    let job = pod(&owned("web", "Job/web", "app: web"), &format!("nodeName: a, {}", needs("1")));
    let fragile = workload("Job", "web, uid: uid-web", "backoffLimit: 0,", &needs("1"));
    let web = running("web", "a", 1);
    for (objects, reason) in [
        (vec![bare("a", 1)], Some("no controller")),
        (vec![annotated(&safe(false), "")], Some("safe-to-evict")),
        (vec![annotated("karpenter.sh/do-not-disrupt: 'true'", "")], Some("do-not-disrupt")),
        (vec![annotated("karpenter.sh/do-not-disrupt: 'false'", "")], None),
        (vec![annotated("stowage.scheduler/gang-size: '1'", "")], Some("member of the gang")),
        (vec![annotated("", disk)], Some("emptyDir on disk")),
        (vec![annotated("", "volumes: [{name: v, hostPath: {path: /x}}],")], Some("hostPath")),
        (vec![annotated("", "volumes: [{name: v, emptyDir: {medium: Memory}}],")], None),
        (vec![annotated(&safe(true), disk)], None),
        (vec![annotated("", "resourceClaims: [{name: gpu, resourceClaimName: gpu}],")], Some("device claim")),
        (vec![annotated("", "nodeSelector: {kubernetes.io/hostname: a},")], Some("node affinity")),
        (vec![running("web", "a", 4)], Some("has room")),
        (vec![web.clone(), budget("web", ours, 0)], Some("default/web allows no disruption")),
        (vec![web.clone(), budget("all", "{}", 0)], Some("default/all allows no disruption")),
        (vec![web.clone(), budget("none", "null", 0), budget("web", ours, 1)], None),
        (vec![web.clone(), budget("all", "{}", 1), budget("web", ours, 1)], Some("several")),
        (vec![job, fragile], Some("fails the Job")),
    ] {
        let plan = plan(&[&[node("a", 4), node("b", 4), bare("b", 1)], &objects[..]].concat(), &Goal::default());
        let answer: Value = serde_json::from_str(&written(|out| plan.write_json(out))).unwrap();
        let kept = &answer["blocked"][0];
        match reason {
            Some(reason) => {
                assert!(kept["node"] == "a" && kept["reason"].as_str().unwrap().contains(reason), "{answer}")
            }
            None => assert_eq!(moves(&plan), "web:a>b", "{answer}"),
        }
    }
}

#[test]
fn a_pod_makes_way_and_every_form_shows_the_plan_and_its_bound() {
    let nodes = [node("a", 6), node("b", 10), node("c", 10)];
    let pods = [running("big", "a", 6), running("small", "b", 3), bare("b", 4), bare("c", 7)];
    let plan = plan(&[&nodes[..], &pods].concat(), &Goal::default());
    assert_eq!(moves(&plan), "small:b>c big:a>b");
    let verdict = "1 of 3 nodes empty after 2 moves. No plan could empty more than 1.";
    assert_has(&written(|out| plan.write_table(out)), &["default/small b c", "a 1", "2 nodes kept: b by", verdict]);
    assert_has(&written(|out| plan.write_html(out)), &["stowage rebalance", r#"["default/big","a","b"]"#, verdict]);
}

#[test]
fn an_empty_node_is_filled_only_if_that_empties_more() {
    let small = [node("a", 2), node("b", 2), node("large", 8), running("x", "a", 2)];
    assert_eq!(moves(&plan(&small, &Goal::default())), "");
    assert_eq!(moves(&plan(&[&small[..], &[running("z", "b", 2)]].concat(), &Goal::default())), "x:a>large z:b>large");
}

#[test]
fn room_is_made_with_the_fewest_moves_for_a_whole_gang_in_one_zone_or_not_at_all() {
    let annotations =
        "stowage.scheduler/gang-size: '2', kueue.x-k8s.io/podset-required-topology: topology.kubernetes.io/zone";
    let member = |name| pod(&format!("{}, annotations: {{{annotations}}}", owned(name, "Job/train", "")), &needs("4"));
    let cluster = [
        ["a1", "a2", "b1", "b2", "c1"].map(|name| node(name, 4)).to_vec(),
        vec![running("p", "a1", 1), bare("a2", 1), running("q", "b1", 1), running("r", "b2", 1), running("s", "b2", 1)],
        vec![member("train-0"), member("train-1")],
    ]
    .concat();
    let made = plan(&cluster, &room_for("default/train-1"));
    assert_eq!(made.moves().iter().map(|it| it.pod.name.as_str()).collect::<BTreeSet<_>>(), ["q", "r", "s"].into());
    let cut = plan(&cluster, &Goal { max_moves: Some(2), ..room_for("train-0") });
    assert_eq!(cut.verdict(), "No room is made for default/train-0: no plan of at most 2 moves was found.");
    let absent = with_planner(&cluster, |planner| planner.plan(&room_for("nobody"))).err().unwrap();
    assert_eq!(absent.to_string(), "--for: there is no pending pod default/nobody");
}

#[test]
fn a_plan_is_checked_whole_against_a_later_look() {
    let ours = |name, node| running_with(name, node, 1, "", "schedulerName: stowage,");
    let nodes = [node("a", 2), node("b", 2), node("c", 2), bare("b", 1), bare("c", 1)];
    let at_once = |pods: &[String], news: &[String]| {
        let made = plan(&[&nodes, pods].concat(), &Goal::default());
        with_planner(&[&nodes, pods, news].concat(), |planner| Ok(planner.check(&made))).unwrap()
    };
    let pods = [ours("x", "a"), ours("z", "a")];
    assert_eq!(at_once(&pods, &[]), 2);
    assert_eq!(at_once(&[ours("x-0", "a"), ours("x-1", "a")], &[]), 1, "replicas move one by one");
    assert_eq!(at_once(&[running("x", "a", 1), running("z", "a", 1)], &[]), 1, "so do another scheduler's pods");
    for news in [running("new", "a", 0), running("new", "c", 1), budget("z", "{matchLabels: {app: z}}", 0)] {
        assert_eq!(at_once(&pods, &[news]), 0);
    }
}

/// A pod of a random cluster.
#[derive(Clone)]
struct Replica {
    app: usize,
    node: String,
}

/// Nodes and pods, with the test's own account of the filters.
struct Model {
    cpus: BTreeMap<String, u32>,
    pods: BTreeMap<String, Replica>,
}

impl Model {
    /// The apps, by their cpu. Some have a rule.
    const CPUS: [u32; 8] = [1, 1, 2, 1, 2, 3, 4, 5];
    const BARE: usize = 0;
    const APART: usize = 1;
    const SPREAD: usize = 2;

    fn random(seed: u64) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        let node = |at| (format!("{}{at}", dice.choice(['a', 'b']).unwrap()), dice.choice([6, 8, 12]).unwrap());
        let mut model = Self { cpus: (0..3 + seed % 8).map(node).collect(), pods: BTreeMap::new() };
        for at in 0..model.cpus.len() * 3 {
            let pod = Replica { app: dice.usize(..8), node: dice.choice(model.cpus.keys()).unwrap().clone() };
            if model.fits(&pod) {
                model.pods.insert(format!("app{}-{at}", pod.app), pod);
            }
        }
        model
    }

    fn fits(&self, Replica { app, node }: &Replica) -> bool {
        let used: u32 = self.pods.values().filter(|it| it.node == *node).map(|it| Self::CPUS[it.app]).sum();
        let kin = |place: &str| self.pods.values().filter(|it| it.app == *app && it.node.starts_with(place)).count();
        let least = self.cpus.keys().map(|node| kin(&node[..1])).min().unwrap();
        used + Self::CPUS[*app] <= self.cpus[node]
            && (*app != Self::APART || kin(node) == 0)
            && (*app != Self::SPREAD || kin(&node[..1]) == least)
    }

    fn documents(&self) -> Vec<String> {
        let pod = |(name, Replica { app, node }): (&String, &Replica)| {
            let kin = format!("labelSelector: {{matchLabels: {{app: app{app}}}}}");
            let spec = match *app {
                Self::BARE => return pod(name, &format!("nodeName: {node}, {}", needs("1"))),
                Self::APART => format!(
                    "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: \
                     [{{topologyKey: kubernetes.io/hostname, {kin}}}]}}}},"
                ),
                Self::SPREAD => format!(
                    "topologySpreadConstraints: \
                     [{{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, {kin}}}],"
                ),
                _ => String::new(),
            };
            running_with(name, node, Self::CPUS[*app], "", &spec)
        };
        self.cpus.iter().map(|(name, cpu)| node(name, *cpu)).chain(self.pods.iter().map(pod)).collect()
    }
}

#[test]
fn on_random_clusters_each_move_passes_at_its_turn_and_nothing_is_left_to_find() {
    let mut all_moves = 0;
    for seed in 0..60 {
        let mut model = Model::random(seed);
        let max_moves = (seed % 5 == 0).then_some(3);
        let made = plan(&model.documents(), &Goal { max_moves, ..Goal::default() });
        let mut moved = BTreeSet::new();
        for step in made.moves() {
            let old = model.pods.remove(step.pod.name.as_str()).unwrap();
            let new = Replica { node: step.to.to_string(), ..old };
            assert!(old.node == step.from && old.app != Model::BARE && model.fits(&new), "{seed}: {}", moves(&made));
            assert!(moved.insert(&step.pod.name), "{seed}: {}", moves(&made));
            model.pods.insert(step.pod.name.to_string(), new);
        }
        all_moves += moved.len();
        let is_empty = |node: &String, _: &mut u32| model.pods.values().all(|pod| pod.node != *node);
        let empty: Vec<_> = model.cpus.extract_if(.., is_empty).map(|(node, _)| node).collect();
        assert_eq!(made.emptied(), empty, "{seed}");
        let answer: Value = serde_json::from_str(&written(|out| made.write_json(out))).unwrap();
        assert!(empty.len() as u64 <= answer["summary"]["bound"].as_u64().unwrap(), "{seed}");
        match max_moves {
            Some(most) => assert!(moved.len() <= most, "{seed}"),
            None => assert_eq!(moves(&plan(&model.documents(), &Goal::default())), "", "{seed}"),
        }
    }
    assert!(all_moves > 100);
}
