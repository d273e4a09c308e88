//! Commands and events as text, to compare two engines and to follow a run with `VERBOSE=1`.

use std::sync::Arc;

use stowage_engine::{Command, Event, Question, Ticket};
use stowage_model::Pod;

/// All that a command says, and apart from that its ticket.
pub fn describe(command: &Command) -> (String, Ticket) {
    let names = |pods: &[Arc<Pod>]| pods.iter().map(ToString::to_string).collect::<Vec<_>>();
    match command {
        Command::Bind { ticket, pod, node, .. } => (format!("bind {pod} at {} to {node}", pod.version), *ticket),
        Command::Report(it) => (format!("report {} {:?} {:?}", it.pod, it.condition, it.nominated_node), 0),
        Command::Event(it) => (format!("tell {} {}: {}", it.regarding, it.reason, it.note), 0),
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

pub fn describe_event(event: &Event) -> String {
    match event {
        Event::Pod(pod) | Event::PodRead(pod) => {
            let (priority, group) = (pod.spec().priority, pod.template.labels.get(crate::generate::GROUP));
            format!(
                "{pod} {} at {} on {:?}, priority {priority}, gang {group:?}, terminating {}",
                pod.uid, pod.version, pod.node, pod.terminating
            )
        }
        other => format!("{other:?}").chars().take(200).collect(),
    }
}
