//! What an object says about time: when it was created, and how long a pod runs.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use stowage_model::decode::{GoDuration, Metadata, from_json};
use stowage_model::{Interner, Labels, Pod, Template};

use crate::error::Cause;

/// The annotation that says how long a pod runs.
pub const RUNS_FOR: &str = "stowage.scheduler/runs-for";

/// Refuses an object with a time that cannot be read. Other commands can do without one, but a replay would be wrong.
pub fn check(json: &str) -> Result<(), Cause> {
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        metadata: Option<Metadata<'a>>,
    }
    let metadata = from_json::<Object>(json)?.metadata.unwrap_or_default();
    metadata.created()?;
    if let Some(text) = metadata.annotations()?.get(RUNS_FOR) {
        runs_for(text)?;
    }
    Ok(())
}

/// Removes the annotation from `pod`, since a real scheduler could not know it, and returns how long the pod runs.
pub fn take_duration(pod: &mut Arc<Pod>, interner: &Interner) -> Result<Option<Duration>, Cause> {
    let deadline = pod.spec().active_deadline;
    let Some(text) = pod.template.annotations.get(RUNS_FOR) else { return Ok(deadline) };
    let duration = runs_for(text)?;
    let others = pod.template.annotations.iter().filter(|(key, _)| *key != RUNS_FOR);
    let others: Labels = others.map(|(key, value)| (key.clone(), value.clone())).collect();
    let template = Template { annotations: interner.share(others), ..Template::clone(&pod.template) };
    Arc::make_mut(pod).template = interner.share(template);
    Ok(Some(deadline.map_or(duration, |deadline| deadline.min(duration))))
}

/// Kubernetes keeps time in whole seconds, and so does a replay.
pub fn round_up(time: Duration) -> Duration {
    Duration::from_secs(time.as_secs().saturating_add(u64::from(time.subsec_nanos() > 0)))
}

fn runs_for(text: &str) -> Result<Duration, Cause> {
    let GoDuration(duration) = text.parse().map_err(|cause| format!("the annotation {RUNS_FOR}: {cause}"))?;
    Ok(round_up(duration))
}
