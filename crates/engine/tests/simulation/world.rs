//! One seed's run: two engines in lockstep, a server, its users and the network between.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use stowage_engine::{
    AttemptResult, Command, Engine, Event, Extender, Preemption, Review, Ruling, Settings, Stats, Ticket, Time,
};
use stowage_framework::Profile;
use stowage_model::Pod;

use crate::checks;
use crate::decisions::{Delivered, Placement, View, placements};
use crate::describe::{describe, describe_event};
use crate::generate::{GANG_SIZE, GROUP, REQUIRED, chance, pick};
use crate::network::{Coverage, Network};
use crate::second_scheduler::SecondScheduler;
use crate::server::{LaggingServer, items, name, node_of};
use crate::tenants::Tenants;
use crate::users::Users;

pub static PROFILES: LazyLock<Vec<Profile>> = LazyLock::new(|| {
    let resources = json!([{"name": "cpu", "weight": 1}, {"name": "example.com/gpu", "weight": 3}]);
    let packing = json!({"NodeResourcesFit": {"scoringStrategy": {"type": "MostAllocated", "resources": resources}}});
    let profile =
        |name, args| stowage_plugins::default_profile(name, &stowage_plugins::registry(), &args).expect("valid");
    vec![profile("stowage", json!({})), profile("packer", packing)]
});

pub struct World {
    dice: Rng,
    settings: Settings,
    cached: Engine,
    plain: Engine,
    /// The plain engine's ticket for each of the cached one's.
    tickets: BTreeMap<Ticket, Ticket>,
    delivered: Delivered,
    server: LaggingServer,
    users: Users,
    /// If there are queues, these make the changes.
    tenants: Option<Tenants>,
    /// Whether the running engines have seen a preemptor in a queue. They rank it by a time that no object stores.
    remembers_evictions: bool,
    second: Option<SecondScheduler>,
    network: Network,
    hostile: bool,
    now: Time,
    verbose: bool,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut dice = Rng::with_seed(seed);
        let mut settings =
            Settings { seed, binding_slots: pick(&mut dice, &[1, 4, 64]), ..Settings::new(PROFILES.clone()) };
        settings.few_nodes = pick(&mut dice, &[0, 0, settings.few_nodes]);
        settings.cache_bytes = pick(&mut dice, &[None, None, None, Some(3000)]);
        if chance(&mut dice, 15) {
            let managed_resources = Vec::from_iter(dice.bool().then(|| "example.com/gpu".into()));
            settings.extenders.push(Extender {
                managed_resources,
                filters: true,
                reviews_victims: dice.bool(),
                binds: false,
            });
        }
        let mut server = LaggingServer::new(&settings);
        let users = Users::new(dice.fork(), &mut server);
        let network = Network::new(dice.fork(), pick(&mut dice, &[0, 10, 40]));
        let (cached, plain) = (Engine::new(settings.clone()), Engine::new(settings.clone()));
        let (hostile, now, verbose) =
            (dice.bool(), Duration::from_secs(1 << 30), std::env::var_os("VERBOSE").is_some());
        server.advance_to(now);
        let second = (seed % 2 == 1).then(|| SecondScheduler::new(dice.fork(), &settings));
        Self {
            dice,
            settings,
            cached,
            plain,
            tickets: BTreeMap::new(),
            delivered: Delivered::default(),
            server,
            users,
            tenants: None,
            remembers_evictions: false,
            second,
            network,
            hostile,
            now,
            verbose,
        }
    }

    /// One in which teams share a few nodes through queues.
    pub fn with_queues(seed: u64) -> Self {
        let mut world = Self { hostile: false, second: None, ..Self::new(seed) };
        world.tenants = Some(Tenants::new(world.dice.fork(), &mut world.server));
        world
    }

    pub fn play(mut self) -> Coverage {
        self.restart();
        for _ in 0..60 {
            self.take_a_turn();
            self.give_the_second_scheduler_a_turn();
            self.run_engines();
            checks::no_device_is_given_twice(&self.server);
        }
        self.recover();
        self.let_evictions_end();
        self.empty_the_cluster();
        self.network.coverage
    }

    fn take_a_turn(&mut self) {
        match self.dice.u8(..100) {
            0..25 => match &mut self.tenants {
                Some(tenants) => tenants.change(&mut self.server),
                None => self.users.harmless_change(&mut self.server),
            },
            25..37 if self.hostile => {
                self.users.hostile_change(&mut self.server);
                self.network.judged = false;
            }
            25..42 => self.users.controllers(&mut self.server, 60),
            42..45 => _ = self.network.land_stray(&mut self.server),
            45..53 => {
                let millis = pick(&mut self.dice, &[300, 1500, 11_000, 40_000]);
                self.wait(Duration::from_millis(millis));
            }
            53..56 => {
                let in_use = self.server.watches.keys().cloned();
                if let Some(kind) = self.dice.choice(in_use) {
                    self.relist(&kind);
                }
            }
            56 => {
                self.finish_second_schedulers_writes(Time::MAX);
                self.network.cut(&mut self.server);
                self.network.saw("restart", 1);
                self.restart();
            }
            57..60 => self.explain_any_pod(),
            60..68 => {
                self.drain();
                self.check_at_rest(false);
            }
            _ => {}
        }
        let pace = pick(&mut self.dice, &[0, 2, 12]);
        for _ in 0..pace {
            self.network.serve_one(&mut self.server);
            self.deliver_reply();
            let lagging =
                self.server.watches.iter().filter(|(_, events)| !events.is_empty()).map(|(kind, _)| kind.clone());
            self.dice.choice(lagging.collect::<Vec<_>>()).into_iter().for_each(|kind| _ = self.deliver_watch(&kind));
        }
    }

    fn give_the_second_scheduler_a_turn(&mut self) {
        self.finish_second_schedulers_writes(self.now);
        let Some(second) = self.second.as_mut().filter(|_| self.dice.bool()) else { return };
        let Some((proposal, review)) = second.propose(&mut self.server) else { return };
        let is_caught_up = self.server.kinds().iter().all(|kind| self.server.is_caught_up(kind));
        let is_exact = !self.hostile && is_caught_up && self.cached.stats().assumed_pods == 0;
        let ruling = self.cached.review(&review, self.now);
        assert_eq!(ruling, self.plain.review(&review, self.now), "the cached referee differs from the plain one");
        let is_binding = matches!(review, Review::Binding { .. });
        if self.verbose {
            println!("review {proposal}: {ruling:?}");
        }
        let refused = if is_binding { "refused binding" } else { "refused allocation" };
        self.network.saw(refused, usize::from(ruling != Ruling::Allowed));
        // Its view knows nothing of hostile changes.
        self.network.judged &= !self.hostile;
        second.hear(proposal, ruling, is_exact, &self.server, self.now);
    }

    fn finish_second_schedulers_writes(&mut self, time: Time) {
        if let Some(second) = &mut self.second {
            second.finish_writes(time, &mut self.server, &mut self.network);
        }
    }

    fn wait(&mut self, time: Duration) {
        self.finish_second_schedulers_writes(self.now + time);
        self.now += time;
        self.server.advance_to(self.now);
    }

    fn restart(&mut self) {
        self.check_totals();
        self.cached = Engine::new(self.settings.clone());
        self.plain = Engine::new(Settings { cached: false, ..self.settings.clone() });
        self.tickets.clear();
        let is_nominated = |pod: &Value| !pod["status"]["nominatedNodeName"].is_null();
        self.remembers_evictions = self.tenants.is_some() && self.server.all("Pod").any(is_nominated);
        self.server.kinds().iter().for_each(|kind| self.relist(kind));
    }

    fn relist(&mut self, kind: &str) {
        if let Some(undelivered) = self.server.watches.get_mut(kind) {
            undelivered.clear();
        }
        self.server.list(kind).into_iter().for_each(|list| self.handle(list));
    }

    fn handle(&mut self, event: Event) {
        let mut twin = event.clone();
        if let Event::Bound(ticket, _)
        | Event::Written(ticket, _)
        | Event::Evicted(ticket, _)
        | Event::Filtered(ticket, _)
        | Event::VictimsReviewed(ticket, _) = &mut twin
        {
            *ticket = self.tickets[ticket];
        }
        if self.verbose {
            println!("{}", describe_event(&event));
        }
        self.delivered.note(&event);
        self.cached.handle(event, self.now);
        self.plain.handle(twin, self.now);
    }

    fn deliver_reply(&mut self) -> bool {
        self.network.take_reply().map(|events| events.into_iter().for_each(|event| self.handle(event))).is_some()
    }

    fn deliver_watch(&mut self, kind: &str) -> bool {
        self.server
            .watches
            .get_mut(kind)
            .and_then(|events| events.pop_front())
            .map(|event| self.handle(event))
            .is_some()
    }

    /// Lets both engines do all that they can, and holds their commands equal.
    fn run_engines(&mut self) {
        let mut placed = placements(&self.cached);
        let mut ours = Vec::new();
        if let Some(tenants) = &self.tenants {
            tenants.check_limits(&self.server);
            self.network.saw("hold", self.holds_room().into());
        }
        for steps in 0.. {
            assert!(steps < 10_000, "the engine never comes to rest");
            // A step also sends again the evictions that failed, and those were judged when they were decided.
            let is_retrying = self.cached.next_deadline().is_some_and(|deadline| deadline <= self.now);
            let Some(attempt) = self.cached.step(self.now) else { break };
            let commands: Vec<_> = self.cached.commands().collect();
            if let Some(tenants) = self.tenants.as_ref().filter(|_| !is_retrying) {
                self.network.saw("reclaim", tenants.check_evictions(&commands, &placed));
            }
            ours.extend(commands);
            let earlier = std::mem::replace(&mut placed, placements(&self.cached));
            self.check_decisions(&earlier, &placed);
            let (before, after) = (gang_sizes(&earlier), gang_sizes(&placed));
            // While some member runs, the others go on with whoever is there.
            let started_in_part = |(gang, size): (&String, &usize)| !before.contains_key(gang) && *size < GANG_SIZE;
            assert!(
                self.users.deleted_a_node || self.tenants.is_some() || !after.iter().any(started_in_part),
                "a gang is assumed in part: {after:?}"
            );
            self.network.saw("gang", usize::from(attempt.result == AttemptResult::Scheduled && attempt.pods > 1));
        }
        while self.plain.step(self.now).is_some() {}

        ours.extend(self.cached.commands());
        let theirs: Vec<_> = self.plain.commands().collect();
        let (described, tickets): (Vec<_>, Vec<_>) = ours.iter().map(describe).unzip();
        let (expected, twins): (Vec<_>, Vec<_>) = theirs.iter().map(describe).unzip();
        described.iter().filter(|_| self.verbose).for_each(|command| println!("  {:?} {command}", self.now));
        let at = described.iter().zip(&expected).take_while(|(ours, theirs)| ours == theirs).count();
        assert_eq!(described.get(at), expected.get(at), "the cached engine differs from the plain one");
        self.tickets.extend(tickets.into_iter().zip(twins));
        self.remembers_evictions |= self.tenants.is_some() && ours.iter().any(|it| matches!(it, Command::Evict { .. }));
        ours.into_iter().for_each(|command| self.network.send(command));
    }

    /// Panics if the pods that one step has given a node break a rule that depends on other pods.
    fn check_decisions(&mut self, before: &[Placement], after: &[Placement]) {
        let is_among =
            |(pod, node): &Placement, all: &[Placement]| all.iter().any(|it| it.0.uid == pod.uid && it.1 == *node);
        let new: Vec<_> = after.iter().filter(|it| !is_among(it, before)).collect();
        if new.is_empty() {
            return;
        }
        // A pod that has been deleted meanwhile has no rules left to break, and still counts for its gang's.
        let spec = |pod: &Pod| self.server.stored(pod).map_or(&Value::Null, |stored| &stored["spec"]);
        let new: Vec<_> = new.into_iter().map(|placement| (placement, spec(&placement.0))).collect();
        // The step may also have given up some assumed pods, before its decision or after it.
        let kept = before.iter().filter(|it| is_among(it, after)).cloned().collect();
        let verdict = View::new(&self.cached, &self.delivered, kept).admits_all(&new);
        let verdict = verdict.or_else(|_| View::new(&self.cached, &self.delivered, before.to_vec()).admits_all(&new));
        let names: Vec<_> = new.iter().map(|((pod, node), _)| format!("{pod} on {node}")).collect();
        assert_eq!(verdict, Ok(()), "{names:?} break a rule");

        let view = View::new(&self.cached, &self.delivered, after.to_vec());
        for ((pod, node), spec) in new {
            let spreads =
                items(&spec["topologySpreadConstraints"]).iter().any(|it| it["whenUnsatisfiable"] == "DoNotSchedule");
            let fills_node = !pod.template.claims.is_empty() && view.attachments_left(node) == Some(0);
            self.network.saw("spread", spreads.into());
            self.network.saw("pod affinity", items(&spec["affinity"]["podAffinity"][REQUIRED]).len());
            self.network.saw("attach limit", fills_node.into());
        }
    }

    /// Delivers everything, with no time passing.
    fn drain(&mut self) {
        for rounds in 0.. {
            assert!(rounds < 2_000, "requests never stop");
            let mut moved = !self.network.is_idle();
            while self.network.serve_one(&mut self.server) || self.deliver_reply() {}
            for kind in self.server.kinds() {
                while self.deliver_watch(&kind) {
                    moved = true;
                }
            }
            self.run_engines();
            if !moved && self.network.is_idle() {
                return;
            }
        }
    }

    /// If no pod waits for a timer: the accounts equal a recount, and no pod that could be helped is left pending.
    fn check_at_rest(&mut self, timers_have_run: bool) -> bool {
        self.check_totals();
        let Stats { assumed_pods, approvals, evictions_to_retry, backoff, .. } = self.cached.stats();
        if assumed_pods + approvals + evictions_to_retry > 0 || (backoff > 0 && !timers_have_run) {
            return false;
        }
        self.network.judged |= !self.network.has_strays();
        self.network.saw("calm", 1);
        assert_eq!(checks::accounts(&self.cached), checks::recount(&self.server));

        let is_pending = |pod: &&Value| node_of(pod).is_none() && pod["spec"]["schedulerName"] != "other";
        let sample = self.dice.choose_multiple(self.server.all("Pod").filter(is_pending).cloned(), 6);
        // Which of two equally old units holds room may differ after a restart.
        if !sample.is_empty() && !self.holds_room() {
            self.network.saw("pending pod", sample.len());
            let mixed = sample.iter().filter(|pod| pod["metadata"]["labels"][GROUP] == "odd");
            self.network.saw("pending mixed gang", mixed.count());
            self.ask_a_fresh_engine(&sample);
            sample.iter().for_each(|pod| self.search_for_a_node(pod));
        }
        true
    }

    fn holds_room(&self) -> bool {
        self.cached.waiting_units().iter().any(|unit| !unit.holds.is_empty())
    }

    /// Panics if an engine that has just started would help one of the `pending` pods, or if one has no message.
    fn ask_a_fresh_engine(&mut self, pending: &[Value]) {
        let mut fresh = Engine::new(self.settings.clone());
        for list in self.server.kinds().iter().flat_map(|kind| self.server.list(kind)) {
            fresh.handle(list, self.now);
        }
        for pod in pending {
            let decoded = self.server.decode(pod);
            let mut explanation = fresh.explain(&decoded);
            assert_eq!(explanation.node, None, "{} fits, and is left pending", name(pod));
            // A fresh engine cannot know that a victim has only just gone, and that its devices may yet come free.
            if explanation.preemption.is_some() && (self.remembers_evictions || self.plain.stats().departed_victims > 0)
            {
                explanation = self.plain.explain(&decoded);
            }
            // A gang's victims need not be on its nominated nodes. If all are leaving already, nothing is left to do.
            let is_nominated =
                explanation.gang.is_some_and(|gang| gang.fitted.iter().all(|(pod, _)| pod.nominated_node.is_some()));
            let is_under_way = |it: &Preemption| is_nominated && it.victims.iter().all(|victim| victim.terminating);
            let preemption = explanation.preemption.filter(|it| !is_under_way(it));
            assert_eq!(preemption.map(|it| it.node), None, "{} could preempt", name(pod));
            let is_held = explanation.message.is_some_and(|message| !message.contains("nodes"));
            // A gang whose pods or group may still be on their way is told after three seconds.
            let speaks_soon = self.cached.next_deadline().is_some_and(|time| time <= self.now + Duration::from_secs(3));
            let is_held = is_held || (speaks_soon && !pod["metadata"]["labels"][GROUP].is_null());
            assert!(is_held || !pod["status"]["conditions"].is_null(), "{} is not told why it is pending", name(pod));
        }
    }

    /// Panics if the test's own rules let a pending pod onto some node, which shows a plugin that is too strict.
    ///
    /// They do not choose volumes or devices or place gangs, and leave it to the engine which room is nominated.
    fn search_for_a_node(&self, pod: &Value) {
        let spec = &pod["spec"];
        let is_plain =
            spec["volumes"].is_null() && spec["resourceClaims"].is_null() && pod["metadata"]["labels"][GROUP].is_null();
        let is_over_limit = pod["status"]["conditions"].to_string().contains("limit of");
        if !is_plain
            || is_over_limit
            || self.server.all("Pod").any(|other| !other["status"]["nominatedNodeName"].is_null())
        {
            return;
        }
        let view = View::new(&self.cached, &self.delivered, placements(&self.cached));
        let decoded = self.server.decode(pod);
        for node in self.server.names("Node") {
            let fits = view.admits(&decoded, spec, &node.as_str().into()).is_ok()
                && checks::hard_rules(&self.server, pod, &node).is_ok();
            assert!(!fits, "{} keeps every rule on {node}, and is left pending", name(pod));
        }
    }

    fn check_totals(&mut self) {
        while !self.cached.audit() {}
        while !self.plain.audit() {}
        let totals = self.cached.stats().totals;
        assert_eq!((totals.disagreements, totals.audit_repairs, totals.plugin_panics), (0, 0, 0), "{totals:?}");
    }

    /// Only the cached engine explains, so any trace that its trials left would part it from the other.
    fn explain_any_pod(&mut self) {
        let Some(pod) = self.dice.choice(self.server.names("Pod")) else { return };
        let pod = self.server.decode(self.server.get("Pod", &pod).expect("listed"));
        let state = |engine: &Engine| (checks::accounts(engine), engine.stats().objects, engine.stats().nominations);
        let before = state(&self.cached);
        if self.verbose {
            println!("explain {pod}");
        }
        self.cached.explain(&pod);
        assert_eq!(state(&self.cached), before);
    }

    /// With the faults over, every pod that fits gets bound.
    fn recover(&mut self) {
        self.network.faults = 0;
        for rounds in 0.. {
            assert!(rounds < 60, "pods are still on their way: {:?}", self.cached.stats());
            self.network.land_stray(&mut self.server);
            self.users.controllers(&mut self.server, 100);
            self.drain();
            // Pods that extenders have had a say in are tried on a timer for good.
            if rounds > 0 && self.check_at_rest(rounds > 10 && !self.settings.extenders.is_empty()) {
                break;
            }
            self.wait(Duration::from_secs(31));
        }
        self.network.saw("column hit", self.cached.stats().totals.column_hits as usize);
    }

    /// With fixed demand, and every victim made again, the cluster settles and stays settled.
    fn let_evictions_end(&mut self) {
        let mut quiet_rounds = 0;
        for rounds in 0.. {
            let Some(tenants) = self.tenants.as_ref().filter(|_| quiet_rounds < 6) else { return };
            assert!(rounds < 60, "the evictions do not end");
            let victims = self.cached.stats().totals.victims;
            let made = tenants.make_victims_again(&mut self.server);
            self.users.controllers(&mut self.server, 100);
            self.wait(Duration::from_secs(31));
            self.drain();
            let is_quiet = made == 0 && victims == self.cached.stats().totals.victims;
            quiet_rounds = if is_quiet { quiet_rounds + 1 } else { 0 };
        }
    }

    fn empty_the_cluster(&mut self) {
        for kind in self.server.kinds() {
            self.server.names(&kind).iter().for_each(|name| self.server.delete(&kind, name));
        }
        self.drain();
        self.check_totals();
        let stats = self.cached.stats();
        let mut empty = Stats::default();
        (empty.totals, empty.departed_victims) = (stats.totals, stats.departed_victims);
        assert_eq!(stats, empty, "something is left behind");
        self.wait(Duration::from_secs(31));
        self.drain();
        assert_eq!(self.cached.stats().departed_victims, 0, "a victim's devices are waited for too long");
    }
}

/// How many members of each gang take room.
fn gang_sizes(placed: &[Placement]) -> BTreeMap<String, usize> {
    let mut sizes = BTreeMap::new();
    let groups = placed.iter().filter_map(|(pod, _)| pod.template.labels.get(GROUP));
    groups.for_each(|group| *sizes.entry(group.to_string()).or_default() += 1);
    sizes
}
