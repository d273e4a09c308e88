//! Coscheduling: says what a group of pods asks for, from either kind of PodGroup. The engine places it.

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use stowage_framework::{Gang, GangProgress, Grouping, Objects, Plugin, Prepared, Refusal, Write};
use stowage_model::groups::{GroupPhase, GroupStatus, NativePodGroup, PodGroup};
use stowage_model::{Group, GroupSource, Name, Object, Resources};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Args {
    permit_waiting_time_seconds: Option<u32>,
    /// These two pace the retries of a scheduler that tries a gang pod by pod. Here it waits for a change instead.
    #[serde(rename = "podGroupBackoffSeconds")]
    _backoff: IgnoredAny,
    #[serde(rename = "podGroupRejectPercentage")]
    _reject_percentage: IgnoredAny,
}

pub(crate) fn plugin(args: Args) -> Result<Plugin, String> {
    let timeout = args.permit_waiting_time_seconds.filter(|seconds| *seconds > 0);
    let stage = Coscheduling { timeout: timeout.map(|seconds| Duration::from_secs(seconds.into())) };
    Ok(Plugin::new().ignores_annotations().watches::<PodGroup>().watches::<NativePodGroup>().grouping(stage))
}

struct Coscheduling {
    /// For groups that set none.
    timeout: Option<Duration>,
}

impl Grouping for Coscheduling {
    fn gang(&self, namespace: &Name, group: &Group, objects: Objects<'_>) -> Prepared<Gang> {
        match group.source {
            GroupSource::Label => {
                let group: &PodGroup = find(namespace, group, objects)?;
                Ok(Some(Gang {
                    min_members: group.min_members,
                    min_resources: group.min_resources.clone(),
                    min_pods: group.min_pods,
                    timeout: group.timeout.or(self.timeout),
                }))
            }
            GroupSource::Native => {
                let group: &NativePodGroup = find(namespace, group, objects)?;
                if let Some(field) = group.unsupported {
                    return Err(Refusal::Error(format!(
                        "PodGroup {} sets {field}, which is not supported",
                        group.meta
                    )));
                }
                Ok(group.min_members.map(|min_members| Gang {
                    min_members,
                    min_resources: Resources::default(),
                    min_pods: 0,
                    timeout: self.timeout,
                }))
            }
        }
    }

    fn report(&self, namespace: &Name, group: &Group, progress: GangProgress, objects: Objects<'_>) -> Option<Write> {
        if group.source != GroupSource::Label {
            return None;
        }
        let group = objects.get::<PodGroup>(namespace, &group.name)?;
        let status = status(group, progress);
        (status != group.status).then(|| {
            Write::update_status(&PodGroup::API, &group.meta, move |group| {
                let stored = &mut group["status"];
                stored["phase"] = status.phase.map(GroupPhase::as_str).into();
                stored["running"] = status.running.into();
                stored["succeeded"] = status.succeeded.into();
                stored["failed"] = status.failed.into();
                Ok(())
            })
        })
    }
}

fn find<'a, T: Object>(namespace: &Name, group: &Group, objects: Objects<'a>) -> Result<&'a T, Refusal> {
    objects.need::<T>()?;
    objects.get(namespace, &group.name).ok_or_else(|| {
        Refusal::Error(format!("waiting for PodGroup {namespace}/{} ({}) to be created", group.name, T::API.group))
    })
}

/// The phases are those of the controller that may run beside us for the same API, or the two would take turns.
fn status(group: &PodGroup, progress: GangProgress) -> GroupStatus {
    let GangProgress { pending, bound, running, succeeded, failed } = progress;
    let enough = |members: usize| members >= group.min_members;
    let phase = match group.status.phase {
        // Its pods may be deleted afterwards, and their outcome should outlive them.
        Some(GroupPhase::Finished | GroupPhase::Failed) => return group.status,
        _ if enough(succeeded) => GroupPhase::Finished,
        _ if failed > 0 && enough(failed + running + succeeded) => GroupPhase::Failed,
        _ if enough(running + succeeded) => GroupPhase::Running,
        _ if enough(pending + bound + succeeded + failed) => GroupPhase::Scheduling,
        _ => GroupPhase::Pending,
    };
    GroupStatus { phase: Some(phase), running, succeeded, failed }
}
