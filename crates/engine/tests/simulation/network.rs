//! Carries commands to the server and replies back, late, twice or not at all.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use stowage_engine::{Advice, BindOutcome, Command, Event, Question, Setback};
use stowage_model::{Name, Pod};

use crate::checks;
use crate::generate::chance;
use crate::server::Server;
use crate::world::Coverage;

pub struct Network {
    dice: Rng,
    /// The chance of each fault, in percent.
    pub faults: u32,
    /// Whether each binding must keep the hard rules.
    pub judged: bool,
    pub coverage: Coverage,
    requests: Vec<Command>,
    /// Bindings that were answered as unknown, and are still on their way.
    strays: Vec<(Arc<Pod>, Name)>,
    /// The events of one reply keep their order.
    pub replies: Vec<Vec<Event>>,
}

impl Network {
    pub fn new(dice: Rng, faults: u32) -> Self {
        Self {
            dice,
            faults,
            judged: true,
            coverage: Coverage::new(),
            requests: Vec::new(),
            strays: Vec::new(),
            replies: Vec::new(),
        }
    }

    pub fn saw(&mut self, what: &'static str, count: usize) {
        *self.coverage.entry(what).or_default() += count;
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.replies.is_empty()
    }

    pub fn has_strays(&self) -> bool {
        !self.strays.is_empty()
    }

    pub fn send(&mut self, command: Command) {
        if let Command::Bind { pod, .. } | Command::Report(stowage_engine::Report { pod, .. }) = &command {
            self.requests.retain(|unsent| !matches!(unsent, Command::Report(report) if report.pod.uid == pod.uid));
        }
        self.requests.push(command);
    }

    /// The scheduler has died: what it sent lands now or never. A write that outlives a restart is beyond the promise.
    pub fn cut(&mut self, server: &mut Server) {
        self.requests.retain(|_| self.dice.bool());
        while self.serve_one(server) {}
        while self.land_stray(server) {}
        self.replies.clear();
    }

    pub fn land_stray(&mut self, server: &mut Server) -> bool {
        let Some((pod, node)) = take_any(&mut self.dice, &mut self.strays) else { return false };
        let landed = self.bind(server, &pod, &node);
        self.saw("late binding", landed.into());
        true
    }

    pub fn take_reply(&mut self) -> Option<Vec<Event>> {
        let reply = take_any(&mut self.dice, &mut self.replies)?;
        if chance(&mut self.dice, self.faults) {
            self.replies.push(reply.clone());
        }
        Some(reply)
    }

    /// Lets any one request reach the server.
    pub fn serve_one(&mut self, server: &mut Server) -> bool {
        let Some(command) = take_any(&mut self.dice, &mut self.requests) else { return false };
        let fails = chance(&mut self.dice, self.faults);
        let reply = match command {
            Command::Bind { ticket, pod, node, .. } => {
                let outcome = self.serve_binding(server, &pod, node, fails);
                let read = matches!(outcome, BindOutcome::Refused(_)).then(|| server.read(&pod));
                read.into_iter().chain([Event::Bound(ticket, outcome)]).collect()
            }
            Command::Report(report) => {
                server.report(&report);
                vec![server.read(&report.pod)]
            }
            Command::Read(pod) => Vec::from_iter((!fails).then(|| server.read(&pod))),
            Command::Write { ticket, writes } => {
                let allowed = if fails { self.dice.usize(..writes.len()) } else { usize::MAX };
                vec![Event::Written(ticket, server.write(&writes, allowed))]
            }
            Command::Evict { ticket, victim, preemptor, .. } => {
                assert!(victim.spec().priority < preemptor.spec().priority, "{preemptor} evicts {victim}");
                if !fails {
                    server.evict(&victim);
                    self.saw("eviction", 1);
                }
                vec![Event::Evicted(ticket, if fails { Err("forbidden".into()) } else { Ok(()) })]
            }
            Command::Consult { ticket, question, .. } => vec![self.answer(ticket, question, fails)],
            Command::Scheduled { pod, node, .. } => {
                let stored = server.stored(&pod).map(crate::server::node_of);
                assert!(
                    stored.is_none_or(|stored| stored == Some(&node)),
                    "{pod} is said to be on {node}, and is on {stored:?}"
                );
                Vec::new()
            }
        };
        self.replies.push(reply);
        true
    }

    fn serve_binding(&mut self, server: &mut Server, pod: &Arc<Pod>, node: Name, fails: bool) -> BindOutcome {
        let setback = |cause: &str, seconds| Setback { cause: cause.into(), retry_after: Duration::from_secs(seconds) };
        match fails.then(|| self.dice.u8(..5)) {
            None if self.bind(server, pod, &node) => return BindOutcome::Bound,
            None => return BindOutcome::Refused(setback("conflict", 0)),
            Some(0) => return BindOutcome::Refused(setback("throttled", self.dice.u64(..3))),
            Some(1) => {}
            Some(2) => _ = self.bind(server, pod, &node),
            Some(_) => self.strays.push((Arc::clone(pod), node)),
        }
        BindOutcome::Unknown(setback("timeout", 0))
    }

    fn bind(&mut self, server: &mut Server, pod: &Pod, node: &str) -> bool {
        let Some(stored) = server.bindable(pod) else { return false };
        if self.judged {
            checks::hard_rules(server, stored, node);
        }
        server.bind(&pod.name, node);
        self.saw("bound", 1);
        self.saw("volume", pod.template.claims.len());
        self.saw("device", pod.template.device_claims.len());
        true
    }

    /// An extender that is choosy only while there are faults.
    fn answer(&mut self, ticket: u64, question: Question, fails: bool) -> Event {
        self.saw("advice", 1);
        match question {
            Question::Filter(_) if fails => Event::Advised(ticket, Err("the extender is down".into())),
            Question::Filter(nodes) => {
                let accepted = nodes.into_iter().filter_map(|node| {
                    (!chance(&mut self.dice, self.faults)).then(|| (node.name, self.dice.i64(0..50)))
                });
                Event::Advised(ticket, Ok(Advice { accepted: accepted.collect(), rejected: Vec::new() }))
            }
            Question::Preempt(candidates) => {
                let allowed = candidates.into_iter().filter(|_| !fails);
                Event::Vetted(
                    ticket,
                    Ok(allowed
                        .map(|(node, victims)| (node, victims.iter().map(|it| it.uid.clone()).collect()))
                        .collect()),
                )
            }
        }
    }
}

fn take_any<T>(dice: &mut Rng, items: &mut Vec<T>) -> Option<T> {
    (!items.is_empty()).then(|| items.remove(dice.usize(..items.len())))
}
