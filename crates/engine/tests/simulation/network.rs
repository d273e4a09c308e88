//! Carries commands to the server and replies back, late, twice or not at all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use stowage_engine::{BindOutcome, Command, Event, RequestError};

use crate::checks;
use crate::generate::chance;
use crate::server::{LaggingServer, node_of};

/// How often each thing of interest happened.
pub type Coverage = BTreeMap<&'static str, usize>;

pub struct Network {
    dice: Rng,
    /// The chance of each fault, in percent.
    pub faults: u32,
    /// Whether each binding must keep the hard rules.
    pub judged: bool,
    pub coverage: Coverage,
    requests: Vec<Command>,
    /// Bindings that were answered as unknown, and are still on their way.
    strays: Vec<Command>,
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
    pub fn cut(&mut self, server: &mut LaggingServer) {
        self.requests.retain(|_| self.dice.bool());
        while self.serve_one(server) {}
        while self.land_stray(server) {}
        self.replies.clear();
    }

    pub fn land_stray(&mut self, server: &mut LaggingServer) -> bool {
        let Some(binding) = take_any(&mut self.dice, &mut self.strays) else { return false };
        let (landed, _) = self.bind(server, binding);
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
    pub fn serve_one(&mut self, server: &mut LaggingServer) -> bool {
        let Some(command) = take_any(&mut self.dice, &mut self.requests) else { return false };
        let fails = chance(&mut self.dice, self.faults);
        let reply = match command {
            Command::Bind { ticket, .. } if fails => {
                vec![Event::Bound(ticket, self.fail_binding(server, command))]
            }
            Command::Bind { .. } => self.bind(server, command).1,
            Command::Read(_) if fails => Vec::new(),
            Command::Write { ticket, mut writes } if fails => {
                writes.truncate(self.dice.usize(..writes.len()));
                let mut reply = server.answer(Command::Write { ticket, writes });
                if let Some(Event::Written(_, outcome)) = reply.last_mut() {
                    outcome.error.get_or_insert("forbidden".into());
                }
                reply
            }
            Command::Evict { ticket, ref victim, ref preemptor, ref cause, .. } => {
                // Evictions between queues have a cause, and rules of their own.
                let is_outranked = victim.spec().priority < preemptor.spec().priority;
                assert!(is_outranked || cause.is_some(), "{preemptor} evicts {victim}");
                self.saw("eviction", usize::from(!fails));
                if fails { vec![Event::Evicted(ticket, Err("forbidden".into()))] } else { server.answer(command) }
            }
            Command::Consult { .. } => {
                let mut reply = server.answer(command);
                reply.iter_mut().for_each(|answer| self.be_choosy(answer, fails));
                reply
            }
            Command::Scheduled { pod, node, .. } => {
                let stored = server.stored(&pod).map(node_of);
                assert!(
                    stored.is_none_or(|stored| stored == Some(&node)),
                    "{pod} is said to be on {node}, and is on {stored:?}"
                );
                Vec::new()
            }
            _ => server.answer(command),
        };
        self.replies.push(reply);
        true
    }

    /// A binding is throttled or lost, or its reply is lost, or it is held up past its timeout.
    fn fail_binding(&mut self, server: &mut LaggingServer, binding: Command) -> BindOutcome {
        let error =
            |cause: &str, seconds| RequestError { cause: cause.into(), retry_after: Duration::from_secs(seconds) };
        match self.dice.u8(..5) {
            0 => return BindOutcome::Refused(error("throttled", self.dice.u64(..3))),
            1 => {}
            2 => _ = self.bind(server, binding),
            _ => self.strays.push(binding),
        }
        BindOutcome::Unknown(error("timeout", 0))
    }

    /// Lets a binding reach the server. Returns whether it was stored, and the reply.
    fn bind(&mut self, server: &mut LaggingServer, binding: Command) -> (bool, Vec<Event>) {
        let Command::Bind { pod, node, .. } = &binding else { unreachable!("only bindings come here") };
        let (pod, node) = (Arc::clone(pod), node.clone());
        let unbound = server.stored(&pod).filter(|stored| self.judged && node_of(stored).is_none());
        let verdict = unbound.map_or(Ok(()), |stored| checks::hard_rules(server, stored, &node));
        let reply = server.answer(binding);
        let landed = matches!(reply.last(), Some(Event::Bound(_, BindOutcome::Bound)));
        if landed {
            assert_eq!(verdict, Ok(()), "{pod} on {node} breaks a rule");
            self.saw("bound", 1);
            self.saw("volume", pod.template.claims.len());
            self.saw("device", pod.template.device_claims.len());
            self.saw("node affinity", usize::from(pod.spec().node_affinity.is_some()));
        }
        (landed, reply)
    }

    /// Gives an extender's answer scores, and while there are faults, refusals.
    fn be_choosy(&mut self, answer: &mut Event, fails: bool) {
        self.saw("advice", 1);
        match answer {
            Event::Filtered(_, advice) if fails => *advice = Err("the extender is down".into()),
            Event::Filtered(_, Ok(advice)) => advice.accepted.retain_mut(|(_, score)| {
                *score = self.dice.i64(0..50);
                !chance(&mut self.dice, self.faults)
            }),
            Event::VictimsReviewed(_, Ok(candidates)) if fails => candidates.clear(),
            _ => {}
        }
    }
}

fn take_any<T>(dice: &mut Rng, items: &mut Vec<T>) -> Option<T> {
    (!items.is_empty()).then(|| items.remove(dice.usize(..items.len())))
}
