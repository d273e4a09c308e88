//! Teams in a tree of queues, whose victims are made again; and the rules of sharing, in none of the scheduler's code.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use stowage_engine::Command;
use stowage_model::{Pod, Queue};

use crate::decisions::Placement;
use crate::generate::{self, GANG_SIZE, GROUP, chance, object, pick};
use crate::server::{LaggingServer, name, node_of, text};

/// Each queue with its parent. Those that are no parent run pods.
const TREE: [(&str, Option<&str>); 5] =
    [("lab", None), ("vision", Some("lab")), ("speech", Some("lab")), ("shop", None), ("guest", None)];

/// In millicores. They stay as they are for a whole run, so a lagging watch is no excuse for breaking one.
#[derive(Clone, Copy)]
struct Quota {
    guarantee: i128,
    limit: Option<i128>,
}

pub struct Tenants {
    dice: Rng,
    quotas: BTreeMap<&'static str, Quota>,
    /// The pods of each job that is wanted.
    jobs: Vec<Vec<Value>>,
    made: usize,
}

fn lineage(queue: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(queue), |queue| TREE.iter().find(|(known, _)| known == queue)?.1)
}

fn queue_of(pod: &Pod) -> Option<&str> {
    pod.template.labels.get(Queue::LABEL).map(|name| name.as_str())
}

impl Tenants {
    pub fn new(mut dice: Rng, server: &mut LaggingServer) -> Self {
        let mut quota = |(queue, _): &(&'static str, _)| {
            let limit = pick(&mut dice, &[None, None, Some(2000), Some(4000)]);
            (*queue, Quota { guarantee: pick(&mut dice, &[0, 0, 1000, 2000, 4000]), limit })
        };
        let quotas = TREE.iter().map(&mut quota).collect();
        let mut tenants = Self { dice, quotas, jobs: Vec::new(), made: 0 };
        // Few nodes, so that the teams meet.
        for (at, node) in server.names("Node").into_iter().enumerate() {
            server.delete("Node", &node);
            if at < 3 {
                let allocatable = json!({"cpu": pick(&mut tenants.dice, &[2, 4]), "memory": "8Gi", "pods": 110});
                server.put(object("Node", "", &node, json!({"status": {"allocatable": allocatable}})));
            }
        }
        (0..TREE.len()).for_each(|queue| tenants.put_queue(queue, server));
        (0..4).for_each(|_| tenants.add_job(server));
        tenants
    }

    pub fn change(&mut self, server: &mut LaggingServer) {
        match self.dice.u8(..10) {
            0..=5 => self.add_job(server),
            6 if !self.jobs.is_empty() => {
                let job = self.jobs.swap_remove(self.dice.usize(..self.jobs.len()));
                job.iter().for_each(|pod| server.delete("Pod", name(pod)));
            }
            7 => {
                let queue = self.dice.usize(..TREE.len());
                self.put_queue(queue, server);
            }
            _ => {
                let app = generate::app(&mut self.dice);
                let status = json!({"disruptionsAllowed": self.dice.u8(..2)});
                let budget = json!({"spec": {"selector": {"matchLabels": {"app": app}}}, "status": status});
                server.put(object("PodDisruptionBudget", "a", &format!("a-{app}"), budget));
            }
        }
        self.make_victims_again(server);
    }

    /// Returns how many pods it made.
    pub fn make_victims_again(&self, server: &mut LaggingServer) -> usize {
        let gone: Vec<_> = self.jobs.iter().flatten().filter(|pod| server.get("Pod", name(pod)).is_none()).collect();
        gone.iter().for_each(|pod| server.put((*pod).clone()));
        gone.len()
    }

    /// No queue is ever past its limit, whichever bindings land.
    pub fn check_limits(&self, server: &LaggingServer) {
        let mut used = BTreeMap::<&str, i128>::new();
        let is_running = |pod: &&Value| node_of(pod).is_some() && pod["metadata"]["deletionTimestamp"].is_null();
        for pod in server.placed().filter(is_running) {
            for queue in lineage(text(&pod["metadata"]["labels"][Queue::LABEL])) {
                *used.entry(queue).or_default() += server.decode(pod).spec().requests.cpu;
            }
        }
        for (queue, Quota { limit, .. }) in &self.quotas {
            let used = used.get(queue).copied().unwrap_or(0);
            assert!(limit.is_none_or(|limit| used <= limit), "queue {queue} uses {used}m, with a limit of {limit:?}");
        }
    }

    /// Judges the evictions of one attempt by the pods that were `placed` before it. Returns how many crossed queues.
    pub fn check_evictions(&self, commands: &[Command], placed: &[Placement]) -> usize {
        let mut lost = BTreeMap::<&str, BTreeMap<&str, i128>>::new();
        for command in commands {
            let Command::Evict { victim, preemptor, .. } = command else { continue };
            let (ours, theirs) = (preemptor.spec().priority, victim.spec().priority);
            assert!(!preemptor.spec().never_preempts, "{preemptor} may evict nobody");
            match (queue_of(preemptor), queue_of(victim)) {
                _ if victim.terminating => {}
                (Some(taker), Some(giver)) if taker != giver => {
                    let has_guarantee = |queue: &str| self.quotas[queue].guarantee > 0;
                    let is_promised = lineage(taker).any(has_guarantee)
                        || TREE.iter().any(|(queue, parent)| {
                            parent.is_some_and(|it| lineage(taker).any(|own| own == it)) && has_guarantee(queue)
                        });
                    assert!(is_promised || !victim.spec().ends_by_itself, "the job {victim} goes for no guarantee");
                    let unit = victim.template.labels.get(GROUP).unwrap_or(&victim.name);
                    *lost.entry(giver).or_default().entry(unit).or_default() += victim.spec().requests.cpu;
                }
                (Some(_), None) => assert!(theirs < ours.min(0), "{preemptor} evicts {victim}, which is in no queue"),
                _ => assert!(theirs < ours, "{preemptor} evicts {victim}, which is no less important"),
            }
        }
        for (queue, units) in &lost {
            let own = placed.iter().filter(|(pod, _)| queue_of(pod) == Some(queue) && !pod.terminating);
            let used: i128 = own.map(|(pod, _)| pod.spec().requests.cpu).sum();
            let before_the_last = used - units.values().sum::<i128>() + units.values().max().unwrap_or(&0);
            assert!(before_the_last > self.quotas[queue].guarantee, "queue {queue} loses {units:?} of {used}m");
        }
        lost.len()
    }

    fn put_queue(&mut self, queue: usize, server: &mut LaggingServer) {
        let (name, parent) = TREE[queue];
        let Quota { guarantee, limit } = self.quotas[name];
        let spec = json!({
            "parent": parent,
            "guarantee": {"cpu": format!("{guarantee}m")},
            "limit": limit.map(|limit| json!({"cpu": format!("{limit}m")})),
            "weight": self.dice.u8(1..4),
            "minRuntime": pick(&mut self.dice, &["0s", "0s", "0s", "45s"]),
            "namespaceSelector": {},
        });
        server.put(object("Queue", "", name, json!({"spec": spec})));
    }

    fn add_job(&mut self, server: &mut LaggingServer) {
        self.made += 1;
        let (dice, job) = (&mut self.dice, format!("job-{:03}", self.made));
        let mut pod = generate::plain_pod("", pick(dice, &[500, 1000, 1000, 2000]));
        pod["metadata"]["labels"]["app"] = generate::app(dice).into();
        if chance(dice, 90) {
            pod["metadata"]["labels"][Queue::LABEL] = pick(dice, &["vision", "speech", "shop", "guest"]).into();
        }
        // The clock stands between the two, so a pod holds room at once or never.
        pod["metadata"]["creationTimestamp"] = pick(dice, &["2001-01-01T00:00:00Z", "2030-01-01T00:00:00Z"]).into();
        pod["spec"]["priority"] = pick(dice, &[-10, 0, 0, 0, 100]).into();
        pod["spec"]["restartPolicy"] = pick(dice, &["Always", "Always", "Never"]).into();
        if chance(dice, 10) {
            pod["spec"]["preemptionPolicy"] = "Never".into();
        }
        let mut replicas = dice.usize(1..4);
        if chance(dice, 25) {
            server.put(generate::pod_group(&job));
            pod["metadata"]["labels"][GROUP] = job.as_str().into();
            replicas = GANG_SIZE + dice.usize(..2);
        }
        let replica = |number| {
            let mut pod = pod.clone();
            pod["metadata"]["name"] = format!("{job}-{number}").into();
            pod
        };
        self.jobs.push((0..replicas).map(replica).collect());
        self.make_victims_again(server);
    }
}
