//! One seed's run: two engines in lockstep, a server, its users and the network between.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use stowage_engine::{AttemptResult, Command, Engine, Event, Extender, Question, Settings, Stats, Ticket, Time};
use stowage_framework::Profile;
use stowage_model::Pod;

use crate::checks;
use crate::controllers::Users;
use crate::generate::{GANG_SIZE, GROUP, chance, pick};
use crate::network::Network;
use crate::server::{Server, name, node_of};

/// How often each thing of interest happened.
pub type Coverage = BTreeMap<&'static str, usize>;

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
    server: Server,
    users: Users,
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
                advises: true,
                vets_preemption: dice.bool(),
                binds: false,
            });
        }
        let mut server = Server::new(settings.kinds());
        let users = Users::new(dice.fork(), &mut server);
        let network = Network::new(dice.fork(), pick(&mut dice, &[0, 10, 40]));
        let (cached, plain) = (Engine::new(settings.clone()), Engine::new(settings.clone()));
        let (hostile, now, verbose) =
            (dice.bool(), Duration::from_secs(1 << 30), std::env::var_os("VERBOSE").is_some());
        Self { dice, settings, cached, plain, tickets: BTreeMap::new(), server, users, network, hostile, now, verbose }
    }

    pub fn play(mut self) -> Coverage {
        self.restart();
        for _ in 0..60 {
            self.take_a_turn();
            self.run_engines();
            checks::no_device_is_given_twice(&self.server);
        }
        self.recover();
        self.empty_the_cluster();
        self.network.coverage
    }

    fn take_a_turn(&mut self) {
        match self.dice.u8(..100) {
            0..25 => self.users.harmless_change(&mut self.server),
            25..37 if self.hostile => {
                self.users.hostile_change(&mut self.server);
                self.network.judged = false;
            }
            25..42 => self.users.controllers(&mut self.server, 60),
            42..45 => _ = self.network.land_stray(&mut self.server),
            45..53 => self.now += Duration::from_millis(pick(&mut self.dice, &[300, 1500, 11_000, 40_000])),
            53..56 => self.dice.choice(self.server.kinds()).into_iter().for_each(|kind| self.relist(&kind)),
            56 => {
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

    fn restart(&mut self) {
        self.check_totals();
        self.cached = Engine::new(self.settings.clone());
        self.plain = Engine::new(Settings { cached: false, ..self.settings.clone() });
        self.tickets.clear();
        self.server.kinds().iter().for_each(|kind| self.relist(kind));
    }

    fn relist(&mut self, kind: &str) {
        self.server.watches.remove(kind);
        self.handle(self.server.list(kind));
    }

    fn handle(&mut self, event: Event) {
        let mut twin = event.clone();
        if let Event::Bound(ticket, _)
        | Event::Written(ticket, _)
        | Event::Evicted(ticket, _)
        | Event::Advised(ticket, _)
        | Event::Vetted(ticket, _) = &mut twin
        {
            *ticket = self.tickets[ticket];
        }
        if self.verbose {
            println!("{}", describe_event(&event));
        }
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
        let mut before = gang_sizes(&self.cached);
        for steps in 0.. {
            assert!(steps < 10_000, "the engine never comes to rest");
            let Some(attempt) = self.cached.step(self.now) else { break };
            let after = gang_sizes(&self.cached);
            let started_in_part = |(gang, size): (&String, &usize)| before.get(gang) < Some(size) && *size < GANG_SIZE;
            assert!(
                self.users.deleted_a_node || !after.iter().any(started_in_part),
                "a gang is assumed in part: {after:?}"
            );
            self.network.saw("gang", usize::from(attempt.result == AttemptResult::Scheduled && attempt.pods > 1));
            before = after;
        }
        while self.plain.step(self.now).is_some() {}

        let (ours, theirs): (Vec<_>, Vec<_>) = (self.cached.commands().collect(), self.plain.commands().collect());
        let (described, tickets): (Vec<_>, Vec<_>) = ours.iter().map(describe).unzip();
        let (expected, twins): (Vec<_>, Vec<_>) = theirs.iter().map(describe).unzip();
        described.iter().filter(|_| self.verbose).for_each(|command| println!("  {:?} {command}", self.now));
        let at = described.iter().zip(&expected).take_while(|(ours, theirs)| ours == theirs).count();
        assert_eq!(described.get(at), expected.get(at), "the cached engine differs from the plain one");
        self.tickets.extend(tickets.into_iter().zip(twins));
        ours.into_iter().for_each(|command| self.network.send(command));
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
        let Stats { assumed_pods, backoff, .. } = self.cached.stats();
        if assumed_pods > 0 || (backoff > 0 && !timers_have_run) {
            return false;
        }
        self.network.judged |= !self.network.has_strays();
        self.network.saw("calm", 1);
        assert_eq!(checks::accounts(&self.cached), checks::recount(&self.server));

        let is_ours = |pod: &&serde_json::Value| {
            pod["spec"]["schedulerName"] != "other" && pod["metadata"]["labels"][GROUP] != "odd"
        };
        let mut pending = self.server.all("Pod").filter(|pod| node_of(pod).is_none()).filter(is_ours).peekable();
        if pending.peek().is_some() {
            let mut fresh = Engine::new(self.settings.clone());
            self.server.kinds().iter().for_each(|kind| fresh.handle(self.server.list(kind), self.now));
            let pending: Vec<_> = pending.collect();
            for pod in self.dice.choose_multiple(pending, 6) {
                let verdict = fresh.explain(&self.server.decode(pod));
                assert_eq!(verdict.node, None, "{} fits, and is left pending", name(pod));
                assert!(
                    verdict.preemption.is_none(),
                    "{} could preempt: {:?}",
                    name(pod),
                    verdict.preemption.map(|it| it.node)
                );
                let is_held = verdict.message.is_some_and(|message| !message.contains("nodes"));
                assert!(
                    is_held || !pod["status"]["conditions"].is_null(),
                    "{} is not told why it is pending",
                    name(pod)
                );
            }
        }
        true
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
            self.now += Duration::from_secs(31);
        }
        self.network.saw("column hit", self.cached.stats().totals.column_hits as usize);
    }

    fn empty_the_cluster(&mut self) {
        for kind in self.server.kinds() {
            self.server.names(&kind).iter().for_each(|name| self.server.delete(&kind, name));
        }
        self.drain();
        self.check_totals();
        let stats = self.cached.stats();
        assert_eq!(stats, Stats { totals: stats.totals, ..Stats::default() }, "something is left behind");
    }
}

/// How many members of each gang take room.
fn gang_sizes(engine: &Engine) -> BTreeMap<String, usize> {
    let mut sizes = BTreeMap::new();
    let groups = engine.nodes().flat_map(|node| node.pods()).filter_map(|pod| pod.template.group.as_ref());
    groups.for_each(|group| *sizes.entry(group.name.to_string()).or_default() += 1);
    sizes
}

/// All that a command says, and apart from that its ticket.
fn describe(command: &Command) -> (String, Ticket) {
    let names = |pods: &[std::sync::Arc<Pod>]| pods.iter().map(ToString::to_string).collect::<Vec<_>>();
    match command {
        Command::Bind { ticket, pod, node, .. } => (format!("bind {pod} at {} to {node}", pod.version), *ticket),
        Command::Report(it) => (format!("report {} {:?} {:?}", it.pod, it.condition, it.nominated_node), 0),
        Command::Read(pod) => (format!("read {pod}"), 0),
        Command::Write { ticket, writes } => (format!("{writes:?}"), *ticket),
        Command::Evict { ticket, victim, preemptor, .. } => (format!("evict {victim} for {preemptor}"), *ticket),
        Command::Consult { ticket, pod, question: Question::Filter(nodes), .. } => {
            (format!("ask for {pod} of {:?}", nodes.iter().map(|node| &node.name).collect::<Vec<_>>()), *ticket)
        }
        Command::Consult { ticket, pod, question: Question::Preempt(candidates), .. } => (
            format!(
                "ask for {pod} of {:?}",
                candidates.iter().map(|(node, pods)| (node, names(pods))).collect::<Vec<_>>()
            ),
            *ticket,
        ),
        Command::Scheduled { pod, node, .. } => (format!("scheduled {pod} on {node}"), 0),
    }
}

fn describe_event(event: &Event) -> String {
    match event {
        Event::Pod(pod) | Event::PodRead(pod) => {
            let (priority, group) = (pod.spec().priority, pod.template.group.as_ref().map(|group| &group.name));
            format!(
                "{pod} {} at {} on {:?}, priority {priority}, gang {group:?}, terminating {}",
                pod.uid, pod.version, pod.node, pod.terminating
            )
        }
        other => format!("{other:?}").chars().take(200).collect(),
    }
}
