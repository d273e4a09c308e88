//! The accounts of each queue, gathered only for a scrape.

use std::fmt;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use stowage_framework::QueueReport;
use stowage_model::{Amount, Resource, named_in};

/// So many queues have series. Those nearest the top of the tree come first, since they count their descendants too.
const MOST_QUEUES: usize = 200;

/// So many resources of a queue have series. Those that its spec names come first.
const MOST_RESOURCES: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct QueueAccounts(Mutex<Published>);

#[derive(Debug, Default)]
struct Published {
    /// How many queues there are, with those that have no series.
    count: usize,
    queues: Vec<(QueueReport, Vec<Resource>)>,
}

impl QueueAccounts {
    pub(crate) fn publish(&self, mut queues: Vec<QueueReport>) {
        let count = queues.len();
        queues.sort_by_key(|queue| queue.depth);
        let with_resources = |queue: QueueReport| {
            let resources = resources_of(&queue);
            (queue, resources)
        };
        *self.0.lock() =
            Published { count, queues: queues.into_iter().take(MOST_QUEUES).map(with_resources).collect() };
    }
}

fn resources_of(queue: &QueueReport) -> Vec<Resource> {
    let named = queue.guarantee.iter().chain(&queue.limit).cloned();
    let mut resources = Vec::new();
    for (resource, _) in named.chain(queue.used.iter()).chain(queue.waiting.iter()) {
        if resources.len() < MOST_RESOURCES && !resources.contains(&resource) {
            resources.push(resource);
        }
    }
    resources
}

/// Reads one resource's amount off a queue, if it has one.
type Reading = fn(&QueueReport, &Resource) -> Option<Amount>;

const BY_RESOURCE: [(&str, &str, Reading); 4] = [
    ("stowage_queue_used", "What a queue's pods that have a node request.", |queue, it| Some(queue.used.get(it))),
    ("stowage_queue_waiting", "What a queue's pending pods request.", |queue, it| Some(queue.waiting.get(it))),
    ("stowage_queue_guarantee", "A queue's guarantee.", |queue, it| named_in(&queue.guarantee, it)),
    ("stowage_queue_limit", "A queue's limit.", |queue, it| named_in(&queue.limit, it)),
];

type Figure = fn(&QueueReport) -> f64;

const BY_QUEUE: [(&str, &str, Figure); 4] = [
    ("stowage_queue_share", "The part of the cluster that a queue borrows, divided by its weight.", |it| it.share),
    ("stowage_queue_running_pods", "A queue's pods that have a node.", |it| it.running_pods as f64),
    ("stowage_queue_waiting_pods", "A queue's pending pods.", |it| it.waiting_pods as f64),
    ("stowage_queue_ready", "1 if a queue can be used.", |it| f64::from(it.fault.is_none())),
];

impl Collector for QueueAccounts {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Published { count, queues } = &*self.0.lock();
        let help = "Queues, with those that have no series of their own.";
        encoder.encode_descriptor("stowage_queues", help, None, MetricType::Gauge)?.encode_gauge(&(*count as i64))?;
        for (name, help, figure) in BY_QUEUE {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (queue, _) in queues {
                family.encode_family(&[("queue", queue.name.as_str())])?.encode_gauge(&figure(queue))?;
            }
        }
        for (name, help, reading) in BY_RESOURCE {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (queue, resource) in queues.iter().flat_map(|(queue, all)| all.iter().map(move |it| (queue, it))) {
                let Some(amount) = reading(queue, resource) else { continue };
                let in_base_units = amount as f64 / if *resource == Resource::Cpu { 1000.0 } else { 1.0 };
                let labels = [("queue", queue.name.as_str()), ("resource", resource.as_str())];
                family.encode_family(&labels)?.encode_gauge(&in_base_units)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::prometheus_text;
    use prometheus_client::registry::Registry;

    use super::*;

    fn series(queues: Vec<QueueReport>) -> Vec<String> {
        let accounts = QueueAccounts::default();
        accounts.publish(queues);
        let mut registry = Registry::default();
        registry.register_collector(Box::new(accounts));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).unwrap();
        text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }

    #[test]
    fn amounts_are_in_cores_and_names_stay_text_and_an_absent_limit_has_no_series() {
        let guarantee = vec![(Resource::Cpu, 1500), (Resource::named("a\"} 1\nforged{b=\""), 1)];
        let mut queue = QueueReport { name: "vision".into(), guarantee, waiting_pods: 2, ..QueueReport::default() };
        queue.used.cpu = 500;
        let series = series(vec![queue]);
        for line in [
            r#"stowage_queue_guarantee{queue="vision",resource="cpu"} 1.5"#,
            r#"stowage_queue_used{queue="vision",resource="cpu"} 0.5"#,
            r#"stowage_queue_waiting_pods{queue="vision"} 2.0"#,
        ] {
            assert!(series.iter().any(|found| found == line), "no {line} in {series:#?}");
        }
        assert!(!series.iter().any(|line| line.contains("limit") || line.starts_with("forged")), "{series:#?}");
    }

    #[test]
    fn the_series_are_bounded_and_the_top_of_the_tree_keeps_its_own() {
        let quota: Vec<_> = (0..20).map(|number| (Resource::named(&format!("example.com/r{number}")), 1)).collect();
        let queue = |number: usize| QueueReport {
            name: format!("q{number}").into(),
            depth: usize::from(number < 999),
            guarantee: quota.clone(),
            limit: quota.clone(),
            ..QueueReport::default()
        };
        let series = series((0..1000).map(queue).collect());
        assert_eq!(series.len(), 7201);
        assert!(series[0] == "stowage_queues 1000" && series[1].contains("q999"), "{:?}", &series[..2]);
    }
}
