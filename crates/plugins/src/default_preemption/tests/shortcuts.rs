//! Holds the bounds and the stripped nodes equal to a trial on every node.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use stowage_engine::Settings;
use stowage_framework::{
    Crowded, Estimator, Objects, Plugin, Point, PostFilter, Profile, Proposal, Slot, Trial, Verdict,
};
use stowage_model::{Amount, Pod, Resource};

use super::super::{DefaultPreemption, LowerPriority};
use super::*;

/// More than a ranking lets in at first, and than it passes over at a time.
const NODES: usize = 128;

#[derive(Default)]
struct Counts {
    trials: AtomicUsize,
    /// Of the nodes that were said to be unable to beat a bar.
    rightly_passed_over: AtomicUsize,
    wrongly_passed_over: AtomicUsize,
}

/// DefaultPreemption, with counts of what it does.
struct Counted(Arc<Counts>);

/// Its estimator. Of the nodes that cannot beat a bar it keeps every other one back, to be asked for its bound.
struct Audited {
    estimator: Box<dyn Estimator>,
    /// The bar, and those nodes.
    kept_back: RefCell<(Vec<i64>, Vec<Slot>)>,
    counts: Arc<Counts>,
}

impl Estimator for Audited {
    fn forget(&mut self, slot: Slot) {
        self.estimator.forget(slot);
    }

    fn least_cost(&mut self, node: &Crowded<'_>) -> Option<&[i64]> {
        let (cost, (bar, slots)) = (self.estimator.least_cost(node), self.kept_back.get_mut());
        if slots.pop_if(|next| *next == node.slot).is_some() {
            let Counts { rightly_passed_over, wrongly_passed_over, .. } = &*self.counts;
            let beats_bar = cost.is_some_and(|cost| *cost < **bar);
            if beats_bar { wrongly_passed_over } else { rightly_passed_over }.fetch_add(1, Relaxed);
        }
        cost
    }

    fn cannot_beat(&self, bar: &[i64], needs: &[(Resource, Amount)], first: Slot, nodes: u64) -> u64 {
        const EVERY_OTHER: u64 = u64::MAX / 3;
        let losers = self.estimator.cannot_beat(bar, needs, first, nodes);
        let slots = (0..64).rev().filter(|bit| (losers & EVERY_OTHER) >> bit & 1 == 1).map(|bit| first + bit);
        self.kept_back.replace((bar.to_vec(), slots.collect()));
        losers & !EVERY_OTHER
    }

    fn least_cost_of_room(
        &mut self,
        node: &Crowded<'_>,
        rules: u64,
        may_evict: &dyn Fn(&Pod) -> bool,
    ) -> Option<&[i64]> {
        self.estimator.least_cost_of_room(node, rules, may_evict)
    }
}

impl PostFilter for Counted {
    fn hold_off(&self, pod: &Pod, nominated: Option<&[Arc<Pod>]>) -> Option<String> {
        DefaultPreemption.hold_off(pod, nominated)
    }

    fn propose(&self, trial: &mut dyn Trial<'_>, why_not: &mut Verdict) -> Option<Proposal> {
        self.0.trials.fetch_add(1, Relaxed);
        DefaultPreemption.propose(trial, why_not)
    }

    fn estimator(&self) -> Option<Box<dyn Estimator>> {
        let (estimator, counts) = (DefaultPreemption.estimator()?, Arc::clone(&self.0));
        Some(Box::new(Audited { estimator, kept_back: RefCell::default(), counts }))
    }

    fn gives_up_if_no_eviction_helps(&self, objects: Objects<'_>) -> bool {
        DefaultPreemption.gives_up_if_no_eviction_helps(objects)
    }
}

fn world(cached: bool, counts: &Arc<Counts>) -> World {
    let mut profile = Profile::new("stowage");
    let preemption = Plugin::new().watches::<DisruptionBudget>().eviction_rule(LowerPriority);
    profile.enable(Point::PostFilter, "Counted", &preemption.post_filter(Counted(Arc::clone(counts))), 1).unwrap();
    for name in ["PrioritySort", "NodePorts", "NodeResourcesFit", "InterPodAffinity", "Coscheduling", "DefaultBinder"] {
        let plugin = crate::registry().make(name, &json!({})).unwrap().unwrap();
        for point in [Point::QueueSort, Point::Filter, Point::Permit, Point::Bind] {
            profile.enable(point, name, &plugin, 1).unwrap();
        }
    }
    World::with_settings(Settings { cached, ..Settings::new(vec![profile]) }, [])
}

fn asking(mut pod: Value, requests: Value, rng: &mut Rng) -> Value {
    pod["spec"]["containers"][0]["resources"]["requests"] = requests;
    if rng.u8(..12) == 0 {
        pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
    }
    pod
}

fn full_cluster(rng: &mut Rng) -> Vec<Value> {
    let mut objects = vec![gang(3), budget("a", 0), budget("b", 1), budget("c", 2)];
    for number in 0..NODES {
        let room = json!({"cpu": 8, "memory": 16, "example.com/gpu": 1, "pods": rng.choice([5, 110, 110, 110])});
        objects.push(node(&format!("n{number}")).with("status allocatable", room));
        let mut cores = 8;
        for serial in 0..5 {
            let requests = json!({"cpu": rng.u32(..=3).min(cores), "memory": rng.u8(..=3)});
            cores -= requests["cpu"].as_u64().unwrap() as u32;
            let name = format!("n{number}-{}{serial}", rng.char('a'..='f'));
            let priority = rng.choice([-5, 0, 0, 1, 50]).unwrap();
            let pod = if rng.u8(..40) == 0 { member(&name, 0) } else { resident(&name, 0, priority) };
            let started = format!("2030-01-01T00:00:{:02}Z", rng.u8(..20));
            objects.push(asking(pod, requests, rng).with("status startTime", started));
        }
        let serving = resident(&format!("n{number}-serving"), 0, if number == 0 { 0 } else { 200 });
        objects.push(asking(serving, json!({"example.com/gpu": 1}), rng));
    }
    objects
}

fn preemptor(name: &str, rng: &mut Rng) -> Value {
    let requests =
        json!({"cpu": rng.u8(5..=8), "memory": rng.u8(..=14), "example.com/gpu": u8::from(rng.u8(..4) == 0)});
    let pod = asking(pod(name, 0), requests, rng).with("spec priority", rng.choice([1, 100, 100]));
    let shuns = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "d"}}});
    let terms = Vec::from_iter((rng.u8(..3) == 0).then_some(shuns));
    pod.with("spec affinity podAntiAffinity requiredDuringSchedulingIgnoredDuringExecution", terms)
}

#[test]
fn few_trials_give_the_victims_and_messages_of_a_trial_on_every_node() {
    let counts = [true, false].map(|_| Arc::<Counts>::default());
    let (mut victims, mut futile) = (0, 0);
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let mut worlds = [world(true, &counts[0]), world(false, &counts[1])];
        let cluster = full_cluster(rng);
        worlds.iter_mut().for_each(|world| world.put_all(cluster.clone()));
        for number in 0..16 {
            let name = format!("urgent-{number}");
            let (pod, changed_budget, lets_one_go) = (preemptor(&name, rng), budget("b", rng.u32(..3)), rng.bool());
            let [cached, plain] = worlds.each_mut().map(|world| {
                world.put_all([changed_budget.clone(), pod.clone()]);
                world.run(0);
                let terminating = world.terminating();
                if let Some(victim) = terminating.first().filter(|_| lets_one_go) {
                    world.delete("Pod", victim);
                }
                (terminating, world.get("Pod", &name)["status"]["nominatedNodeName"].take(), world.messages.clone())
            });
            assert_eq!(cached, plain, "seed {seed}, {name}");
            futile += usize::from(cached.2.get(&name).is_some_and(|message| message.contains("preemption: 0/")));
        }
        victims += worlds[0].terminating().len();
        assert_eq!(worlds[0].engine.stats().totals.disagreements, 0, "seed {seed}");
    }
    let [rightly, wrongly] =
        [&counts[0].rightly_passed_over, &counts[0].wrongly_passed_over].map(|it| it.load(Relaxed));
    assert!(rightly > 100 && wrongly == 0, "{rightly} nodes were rightly passed over, and {wrongly} wrongly");
    let [few, all] = counts.map(|counts| counts.trials.load(Relaxed));
    assert!(victims > 50 && futile > 10 && few * 4 < all, "{victims} victims, {futile} futile, {few} of {all} trials");
}
