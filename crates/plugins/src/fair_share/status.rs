//! What is said of each queue, in its status and to people.

use std::time::SystemTime;

use ahash::HashMap;
use serde_json::{Value, json};
use stowage_framework::{Objects, QueueReport, Write};
use stowage_model::{Object, Quantity, Queue, QueueStatus, Quota, Resources};

use super::books::Books;
use super::share::shown;

pub(super) fn report(queue: usize, books: &Books) -> QueueReport {
    let (branch, account) = (&books.tree()[queue], books.account(queue));
    let (mut used, mut waiting) = (account.placed.amounts.clone(), account.waiting.amounts.clone());
    used += &account.being_evicted.amounts;
    waiting += &account.nominated.amounts;
    QueueReport {
        name: branch.name.clone(),
        parent: branch.spec.parent.clone(),
        depth: branch.path.len().saturating_sub(1),
        guarantee: if branch.fault.is_some() { &branch.spec.guarantee } else { &branch.guarantee }.clone(),
        limit: branch.spec.limit.clone(),
        weight: branch.spec.weight,
        share: shown(books.share(queue, |resource| used.get(resource))),
        used,
        waiting,
        running_pods: account.running_pods,
        waiting_pods: account.waiting_pods,
        fault: branch.fault.clone(),
    }
}

/// The status that each queue is known to have, and the books' version when it was right. The watch may lag behind
/// our own writes, so what it shows counts only until the first.
#[derive(Default)]
pub(super) struct Statuses(HashMap<usize, (QueueStatus, u64)>);

impl Statuses {
    pub fn writes(&mut self, most: usize, has_failed: bool, books: &Books, objects: Objects<'_>) -> Vec<Write> {
        if has_failed {
            self.0.clear();
        }
        // Those that were looked at longest ago come first, so that busy queues do not keep the others waiting.
        let checked = |queue: &usize| self.0.get(queue).map(|(_, version)| *version);
        let is_due = |queue: &usize| checked(queue).is_none_or(|version| version < books.account(*queue).changed);
        let mut due: Vec<_> = (1..books.tree().len()).filter(is_due).collect();
        due.sort_by_key(checked);

        let mut writes = Vec::new();
        for queue in due {
            if writes.len() == most {
                break;
            }
            let Some(object) = objects.get::<Queue>("", &books.tree()[queue].name) else { continue };
            let status = status(&report(queue, books));
            if status != *self.0.get(&queue).map_or(&object.status, |(known, _)| known) {
                writes.push(write(object, status.clone(), objects.now()));
            }
            self.0.insert(queue, (status, books.version()));
        }
        writes.sort_by(|a, b| a.target.name.cmp(&b.target.name));
        writes
    }
}

fn status(report: &QueueReport) -> QueueStatus {
    let by_name = |resources: &Resources| {
        let mut quota: Quota = resources.iter().collect();
        quota.sort_by(|(a, _), (b, _)| a.as_str().cmp(b.as_str()));
        quota
    };
    QueueStatus {
        used: by_name(&report.used),
        waiting: by_name(&report.waiting),
        waiting_pods: report.waiting_pods,
        ready: Some((report.fault.is_none(), report.fault.clone().unwrap_or_default())),
    }
}

fn write(queue: &Queue, status: QueueStatus, now: SystemTime) -> Write {
    let quantities = |quota: &Quota| -> Value {
        quota
            .iter()
            .map(|(resource, amount)| (resource.as_str(), Quantity::of(resource, *amount).to_string()))
            .collect()
    };
    Write::update_status(&Queue::API, &queue.meta, move |queue| {
        let stored = &mut queue["status"];
        stored["used"] = quantities(&status.used);
        stored["waiting"] = quantities(&status.waiting);
        stored["waitingPods"] = status.waiting_pods.into();

        let (is_ready, message) = status.ready.clone().unwrap_or_default();
        let (truth, reason) = if is_ready { ("True", "Valid") } else { ("False", "InvalidParent") };
        let mut conditions = stored["conditions"].as_array().cloned().unwrap_or_default();
        let old = conditions.extract_if(.., |condition| condition["type"] == "Ready").last();
        let since = match old.filter(|old| old["status"] == truth) {
            Some(old) => old["lastTransitionTime"].clone(),
            None => format!("{:.0}", jiff::Timestamp::try_from(now).map_err(|error| error.to_string())?).into(),
        };
        conditions.push(json!({
            "type": "Ready", "status": truth, "reason": reason, "message": message, "lastTransitionTime": since,
        }));
        stored["conditions"] = conditions.into();
        Ok(())
    })
}
