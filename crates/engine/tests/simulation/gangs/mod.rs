//! Gangs on clusters so small that every placement can be searched.
//!
//! Requests are late and may fail, as in the other runs. The watches are not, so that each step can be judged by exactly
//! what the engine knew: `rules` has what is checked, and `layout` the search.

mod generate;
mod layout;
mod model;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use stowage_engine::{Command, Engine, Event, Settings, Time};
use stowage_framework::Profile;

use crate::decisions::{Placement, placements};
use crate::describe::describe;
use crate::generate::{chance, pick};
use crate::network::{Coverage, Network};
use crate::server::{LaggingServer, node_of};
use layout::{Layout, Seat};
use model::{BLOCK, Gang, Node, Pod, RACK};
use rules::Moment;

const MOST_NODES: usize = 6;

static PROFILE: LazyLock<Profile> = LazyLock::new(|| {
    let args = json!({"Coscheduling": {"topologyLevels": [BLOCK, RACK]}});
    stowage_plugins::default_profile("stowage", &stowage_plugins::registry(), &args).expect("valid")
});

#[test]
fn gangs_start_and_go_whole_stay_in_their_domains_and_start_if_they_fit() {
    let starts = ["unlike members", "task minimum", "required topology", "late member of a domain", "slice"];
    let others = ["gang that evicts", "whole victim", "surplus victim", "pending gang"];
    crate::play_seeds(|seed| GangWorld::new(seed).play(), &[&starts[..], &others].concat());
}

/// A leader must share a host with some lone pod. Once those are spared, a whole gang need no longer make way for it.
#[test]
fn a_spared_pod_can_make_an_earlier_victim_needless() {
    assert!(GangWorld::new(6750).play().get("gang that evicts").is_some_and(|count| *count > 0));
}

/// One seed's run.
struct GangWorld {
    dice: Rng,
    settings: Settings,
    cached: Engine,
    plain: Engine,
    server: LaggingServer,
    network: Network,
    /// The evictions that have yet to reach the server. None fails.
    evictions: Vec<Command>,
    /// The pods whose eviction has been ordered.
    victims: BTreeSet<String>,
    nodes: Vec<Node>,
    gangs: Vec<Gang>,
    /// Every pod that was ever made.
    pods: BTreeMap<String, Pod>,
    now: Time,
    verbose: bool,
}

impl GangWorld {
    fn new(seed: u64) -> Self {
        let mut dice = Rng::with_seed(seed);
        let settings = Settings { seed, few_nodes: 0, ..Settings::new(vec![PROFILE.clone()]) };
        Self {
            cached: Engine::new(settings.clone()),
            plain: Engine::new(Settings { cached: false, ..settings.clone() }),
            server: LaggingServer::new(&settings),
            network: Network::new(dice.fork(), pick(&mut dice, &[0, 0, 10])),
            dice,
            settings,
            evictions: Vec::new(),
            victims: BTreeSet::new(),
            nodes: Vec::new(),
            gangs: Vec::new(),
            pods: BTreeMap::new(),
            now: Time::ZERO,
            verbose: std::env::var_os("VERBOSE").is_some(),
        }
    }

    fn play(mut self) -> Coverage {
        self.wait(1 << 30);
        (0..self.dice.usize(2..MOST_NODES)).for_each(|_| self.add_node());
        for _ in 0..30 {
            self.take_a_turn();
            self.run_engines();
            for _ in 0..pick(&mut self.dice, &[0, 2, 12]) {
                self.serve_one();
            }
        }
        self.come_to_rest();
        let totals = self.cached.stats().totals;
        assert_eq!((totals.disagreements, totals.plugin_panics), (0, 0));
        self.network.coverage
    }

    fn take_a_turn(&mut self) {
        let some_gang = self.dice.choice(0..self.gangs.len());
        match self.dice.u8(..20) {
            0..4 => self.add_gang(),
            4..7 => {
                let pod = generate::lone_pod(&mut self.dice);
                self.add_pod(pod);
            }
            7..9 => self.dice.choice(self.server.names("Pod")).into_iter().for_each(|pod| self.delete_pod(&pod)),
            9..12 => some_gang.into_iter().for_each(|gang| self.make_missing_members(gang, 100)),
            12 | 13 => {
                let members = self.pods.values().filter(|pod| pod.gang == some_gang).map(|pod| pod.name.clone());
                members.collect::<Vec<_>>().iter().for_each(|pod| self.delete_pod(pod));
            }
            14 if self.nodes.len() < MOST_NODES => self.add_node(),
            15 => self.run_kubelets(),
            16 if chance(&mut self.dice, 30) => self.restart(),
            _ => self.come_to_rest(),
        }
    }

    fn log(&self, line: impl FnOnce() -> String) {
        if self.verbose {
            println!("{}", line());
        }
    }

    fn add_node(&mut self) {
        let node = generate::node(&mut self.dice, format!("node{}", self.nodes.len()));
        self.log(|| format!("{node:?}"));
        self.server.put(node.manifest());
        self.nodes.push(node);
    }

    fn add_gang(&mut self) {
        let gang = generate::gang(&mut self.dice, self.gangs.len());
        self.log(|| format!("{} needs {} and {:?}", gang.name, gang.min_members, gang.min_tasks));
        gang.manifest().into_iter().for_each(|group| self.server.put(group));
        self.gangs.push(gang);
        self.make_missing_members(self.gangs.len() - 1, 93);
    }

    /// Makes each member that has gone or is leaving with a chance of `percent`, in any order.
    fn make_missing_members(&mut self, gang: usize, percent: u32) {
        let stays = |pod: &&Pod| self.server.get("Pod", &pod.name).is_some() && !self.victims.contains(&pod.name);
        let ranks: Vec<_> =
            self.pods.values().filter(|pod| pod.gang == Some(gang)).filter(stays).map(|it| it.rank).collect();
        let mut missing = self.gangs[gang].templates.clone();
        missing.retain(|pod| !ranks.contains(&pod.rank) && chance(&mut self.dice, percent));
        self.dice.shuffle(&mut missing);
        missing.into_iter().for_each(|pod| self.add_pod(pod));
    }

    fn add_pod(&mut self, mut pod: Pod) {
        pod.name = format!("{}-{}", pod.app, self.pods.len());
        self.log(|| format!("{pod:?}"));
        self.server.put(pod.manifest(pod.gang.map(|gang| &self.gangs[gang])));
        self.pods.insert(pod.name.clone(), pod);
    }

    fn delete_pod(&mut self, name: &str) {
        self.log(|| format!("delete {name}"));
        self.server.delete("Pod", name);
    }

    /// Bound pods start, and victims go.
    fn run_kubelets(&mut self) {
        self.log(|| "kubelets".into());
        std::mem::take(&mut self.server.changes).iter().for_each(|change| self.server.reconcile(change));
        self.wait(5);
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.server.advance_to(self.now);
    }

    fn restart(&mut self) {
        self.log(|| "restart".into());
        std::mem::take(&mut self.evictions).into_iter().for_each(|eviction| _ = self.server.answer(eviction));
        self.network.cut(&mut self.server);
        self.server.watches.clear();
        self.cached = Engine::new(self.settings.clone());
        self.plain = Engine::new(Settings { cached: false, ..self.settings.clone() });
        self.tell(self.server.list_all());
    }

    fn tell(&mut self, events: Vec<Event>) {
        for event in events {
            self.plain.handle(event.clone(), self.now);
            self.cached.handle(event, self.now);
        }
    }

    /// Lets one request or reply arrive, and the engines act on it. Returns whether there was one.
    fn serve_one(&mut self) -> bool {
        let is_evictions_turn = self.network.is_idle() || self.dice.bool();
        if is_evictions_turn && let Some(eviction) = self.evictions.pop() {
            let reply = self.server.answer(eviction);
            self.network.replies.push(reply);
        } else if !self.network.serve_one(&mut self.server) {
            let Some(reply) = self.network.take_reply() else { return false };
            self.tell(reply);
        }
        self.run_engines();
        true
    }

    /// Lets everything finish, and checks what is left pending.
    fn come_to_rest(&mut self) {
        let faults = std::mem::take(&mut self.network.faults);
        for rounds in 0.. {
            assert!(rounds < 60, "pods are still on their way: {:?}", self.cached.stats());
            self.network.land_stray(&mut self.server);
            self.run_kubelets();
            self.run_engines();
            while self.serve_one() {}
            let stats = self.cached.stats();
            let has_victims = self.victims.iter().any(|victim| self.server.get("Pod", victim).is_some());
            if stats.assumed_pods + stats.backoff + stats.nominations == 0 && !has_victims {
                break;
            }
        }
        self.network.faults = faults;
        let mut coverage = std::mem::take(&mut self.network.coverage);
        self.moment(&placements(&self.cached), false).check_pending(&mut coverage);
        self.network.coverage = coverage;
    }

    /// Shows both engines every change, and judges each step that they then take.
    fn run_engines(&mut self) {
        let events = self.server.watches.values_mut().flat_map(|events| events.drain(..)).collect();
        self.tell(events);
        for steps in 0.. {
            assert!(steps < 10_000, "the engine never comes to rest");
            let (before, has_nominations) = (placements(&self.cached), self.cached.stats().nominations > 0);
            let attempt = self.cached.step(self.now);
            assert_eq!(attempt, self.plain.step(self.now), "the cached engine differs from the plain one");
            let commands: Vec<_> = self.cached.commands().collect();
            let described: Vec<_> = commands.iter().map(describe).collect();
            self.log_commands(&described);
            let expected: Vec<_> = self.plain.commands().map(|command| describe(&command)).collect();
            assert_eq!(described, expected, "the cached engine differs from the plain one");
            if attempt.is_some() {
                let meets_hold = commands.iter().any(|command| match command {
                    Command::Report(report) => report.condition.iter().any(|it| it.message.contains("were held for")),
                    _ => false,
                });
                self.judge_step(&before, has_nominations || meets_hold, &commands);
            }
            for command in commands {
                if let Command::Evict { victim, .. } = &command {
                    self.victims.insert(victim.name.to_string());
                    self.evictions.push(command);
                } else {
                    self.network.send(command);
                }
            }
            if attempt.is_none() {
                return;
            }
        }
    }

    fn log_commands(&self, described: &[(String, stowage_engine::Ticket)]) {
        described.iter().for_each(|(command, _)| self.log(|| format!("  {command}")));
    }

    fn judge_step(&mut self, before: &[Placement], has_hidden_room: bool, commands: &[Command]) {
        let mut coverage = std::mem::take(&mut self.network.coverage);
        let before = self.moment(before, has_hidden_room);
        before.check_placements(&self.moment(&placements(&self.cached), has_hidden_room), &mut coverage);
        let (mut preemptors, mut victims) = (Vec::new(), Vec::new());
        for command in commands {
            // To evict a pod that is leaving anyway costs nothing.
            if let Command::Evict { victim, preemptor, .. } = command
                && !self.victims.contains(victim.name.as_str())
            {
                preemptors.push(&self.pods[preemptor.name.as_str()]);
                victims.push(&self.pods[victim.name.as_str()]);
            }
        }
        if let Some(preemptor) = preemptors.first() {
            before.check_evictions(preemptor, &victims, &mut coverage);
        }
        self.network.coverage = coverage;
    }

    fn moment(&self, placed: &[Placement], has_hidden_room: bool) -> Moment<'_> {
        let seat = |(pod, node): &Placement| Seat {
            pod: &self.pods[pod.name.as_str()],
            node: self.nodes.iter().find(|it| it.name == node.as_str()).expect("a node that was made"),
            is_leaving: self.victims.contains(pod.name.as_str()),
        };
        let is_pending = |pod: &&Pod| {
            let is_unbound = self.server.get("Pod", &pod.name).is_some_and(|stored| node_of(stored).is_none());
            is_unbound
                && !self.victims.contains(&pod.name)
                && !placed.iter().any(|(it, _)| it.name == pod.name.as_str())
        };
        Moment {
            layout: Layout { nodes: &self.nodes, seats: placed.iter().map(seat).collect() },
            pending: self.pods.values().filter(is_pending).collect(),
            gangs: &self.gangs,
            has_hidden_room,
        }
    }
}
