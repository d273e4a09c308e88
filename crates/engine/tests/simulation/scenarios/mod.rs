//! Single stories, each the smallest that shows one rule, and the means to tell them.

mod bindings;
mod gangs;
mod holds;
mod plugins;
mod queues;
mod referee;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_engine::{BindOutcome, Command, Engine, Event, Settings, Ticket, Time};
use stowage_framework::{Filter, Plugin};
use stowage_model::{Name, Pod};
use stowage_plugins::NoArgs;

use crate::generate::{HOST, object};
use crate::server::{LaggingServer, name, text};
use crate::world::PROFILES;

/// One engine and a server, with every delivery made by hand.
struct Story {
    engine: Engine,
    server: LaggingServer,
    now: Time,
    attempts: usize,
    bindings: Vec<(Ticket, Arc<Pod>, Name)>,
    others: Vec<Command>,
}

impl Story {
    /// With nodes of one core each.
    fn new(nodes: &[&str]) -> Self {
        Self::with(Settings::new(PROFILES.clone()), nodes)
    }

    fn with(settings: Settings, nodes: &[&str]) -> Self {
        let (server, engine) = (LaggingServer::new(&settings), Engine::new(settings));
        let mut story = Self { engine, server, now: Time::ZERO, attempts: 0, bindings: Vec::new(), others: Vec::new() };
        story.add(nodes.iter().map(|name| node(name)));
        story
    }

    fn with_filter(filter: impl Filter + Copy, nodes: &[&str]) -> Self {
        Self::with_plugin(move || Plugin::new().filter(filter), nodes)
    }

    fn with_plugin(plugin: impl Fn() -> Plugin + Send + Sync + 'static, nodes: &[&str]) -> Self {
        let mut registry = stowage_plugins::registry();
        registry.register("Custom", move |_: NoArgs| Ok(plugin()));
        let profile = stowage_plugins::default_profile("stowage", &registry, &json!({"Custom": {}})).expect("valid");
        Self::with(Settings::new(vec![profile]), nodes)
    }

    fn add(&mut self, objects: impl IntoIterator<Item = Value>) {
        objects.into_iter().for_each(|object| self.server.put(object));
        self.sync();
    }

    /// Lets the watches catch up.
    fn sync(&mut self) {
        let events: Vec<_> = self.server.watches.values_mut().flat_map(|events| events.drain(..)).collect();
        self.tell(events);
    }

    fn tell(&mut self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.engine.handle(event, self.now));
        self.attempts += std::iter::from_fn(|| self.engine.step(self.now)).count();
        for command in self.engine.commands() {
            match command {
                Command::Bind { ticket, pod, node, .. } => self.bindings.push((ticket, pod, node)),
                other => self.others.push(other),
            }
        }
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.tell([]);
    }

    /// The bindings that have not been answered, as `pod>node`.
    fn sent(&self) -> Vec<String> {
        self.bindings.iter().map(|(_, pod, node)| format!("{}>{node}", pod.name)).collect()
    }

    fn answer(&mut self, outcome: BindOutcome) -> Arc<Pod> {
        let (ticket, pod, _) = self.bindings.remove(0);
        self.tell([Event::Bound(ticket, outcome)]);
        pod
    }

    fn accept(&mut self) {
        let (_, pod, node) = self.bindings[0].clone();
        self.server.bind(&pod.name, &node);
        self.answer(BindOutcome::Bound);
        self.sync();
    }

    /// Answers every command and lets the controllers act, until nothing is left to do. Returns the victims.
    fn run(&mut self) -> Vec<String> {
        let mut victims = Vec::new();
        loop {
            while !self.bindings.is_empty() {
                self.accept();
            }
            victims.extend(self.victims().into_iter().map(str::to_owned));
            let (commands, changes) = (std::mem::take(&mut self.others), std::mem::take(&mut self.server.changes));
            if commands.is_empty() && changes.is_empty() {
                return victims;
            }
            let replies: Vec<_> = commands.into_iter().flat_map(|command| self.server.answer(command)).collect();
            self.tell(replies);
            changes.iter().for_each(|change| self.server.reconcile(change));
            self.sync();
        }
    }

    /// The same, once this much time has passed.
    fn run_after(&mut self, seconds: u64) -> Vec<String> {
        self.server.advance_to(self.now + Duration::from_secs(seconds));
        self.wait(seconds);
        self.sync();
        self.run()
    }

    /// The names of the pods that are bound, sorted.
    fn bound(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.server.placed().map(name).collect();
        names.sort_unstable();
        names
    }

    /// The message that the server has for a pod.
    fn stored_message(&self, pod: &str) -> &str {
        text(&self.server.get("Pod", pod).expect("a stored pod")["status"]["conditions"][0]["message"])
    }

    fn victims(&self) -> Vec<&str> {
        let victims = self.others.iter().filter_map(|command| match command {
            Command::Evict { victim, .. } => Some(victim.name.as_str()),
            _ => None,
        });
        victims.collect()
    }

    fn message(&self, name: &str) -> Option<&str> {
        self.others.iter().rev().find_map(|command| match command {
            Command::Report(report) if report.pod.name == name => Some(&*report.condition.as_ref()?.message),
            _ => None,
        })
    }
}

fn node(name: &str) -> Value {
    let status = json!({"allocatable": {"cpu": 1, "memory": "1Gi", "pods": 1000}});
    object("Node", "", name, json!({"metadata": {"labels": {HOST: name}}, "status": status}))
}

fn with(mut pod: Value, field: &str, value: Value) -> Value {
    pod["spec"][field] = value;
    pod
}
