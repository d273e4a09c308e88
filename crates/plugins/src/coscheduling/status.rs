//! The status of a PodGroup, worked out from its members.

use stowage_framework::{Gang, Member, MemberState, Minimum, StatusWriter, Write};
use stowage_model::groups::{GroupPhase, GroupStatus, PodGroup, VolcanoPodGroup};
use stowage_model::{Api, Meta, Object};

/// The profile that stands in for Volcano, and so may answer for a group that has no pod yet.
const VOLCANO_PROFILE: &str = "volcano";

/// The members that have a say in the phase.
struct Progress {
    /// Pending or placed, and not yet running.
    starting: usize,
    running: usize,
    succeeded: usize,
    failed: usize,
}

impl Progress {
    fn of(gang: &Gang) -> Self {
        let running = gang.count(MemberState::Running);
        Self {
            starting: gang.count(MemberState::Pending) + gang.placed() - running,
            running,
            succeeded: gang.count(MemberState::Succeeded),
            failed: gang.count(MemberState::Failed),
        }
    }

    fn is_over(&self) -> bool {
        self.starting + self.running == 0
    }

    fn with_phase(&self, phase: GroupPhase) -> GroupStatus {
        GroupStatus { phase: Some(phase), running: self.running, succeeded: self.succeeded, failed: self.failed }
    }

    /// A group's pods may be deleted after its end, and their outcome should outlive them.
    fn with_outcome_of(&self, old: GroupStatus) -> GroupStatus {
        GroupStatus {
            running: 0,
            succeeded: old.succeeded.max(self.succeeded),
            failed: old.failed.max(self.failed),
            ..old
        }
    }
}

/// The phases are those of the scheduler-plugins project, whose API this is.
pub(super) fn of_pod_group(group: &PodGroup, gang: &Gang, writer: StatusWriter<'_>) -> Option<Write> {
    let StatusWriter::Scheduler(_) = writer else { return None };
    let progress = Progress::of(gang);
    let Progress { starting, running, succeeded, failed } = progress;
    let enough = |members: usize| members >= group.min_members;
    let has_ended = matches!(group.status.phase, Some(GroupPhase::Finished | GroupPhase::Failed));
    let status = match () {
        () if progress.is_over() && has_ended && succeeded <= group.status.succeeded => {
            progress.with_outcome_of(group.status)
        }
        () if progress.is_over() && enough(succeeded) => progress.with_phase(GroupPhase::Finished),
        () if running > 0 && enough(running + succeeded) => progress.with_phase(GroupPhase::Running),
        // Failed members do not count once they have been replaced.
        () if enough(starting + running + succeeded) => progress.with_phase(GroupPhase::Scheduling),
        () if failed > 0 && enough(failed + running + succeeded) => progress.with_phase(GroupPhase::Failed),
        () => progress.with_phase(GroupPhase::Pending),
    };
    write(&PodGroup::API, &group.meta, group.status, status)
}

pub(super) fn of_volcano_group(group: &VolcanoPodGroup, gang: &Gang, writer: StatusWriter<'_>) -> Option<Write> {
    let progress = Progress::of(gang);
    let minimum = Minimum::new(group.min_members, group.min_task_members.iter().cloned());
    let enough = |members: usize| members >= minimum.members;
    let has_started = |member: &&Member| matches!(member.state, MemberState::Running | MemberState::Succeeded);
    let started_as =
        |task| gang.members().iter().filter(has_started).filter(|it| it.role.as_ref() == Some(task)).count();
    let has_its_tasks = minimum.roles.iter().all(|(task, least)| started_as(task) >= *least);
    let status = match (writer, group.status.phase) {
        // Kubeflow's training operator creates no pod before this.
        (StatusWriter::Bystander(profile), None | Some(GroupPhase::Pending)) if profile == VOLCANO_PROFILE => {
            progress.with_phase(GroupPhase::Inqueue)
        }
        (StatusWriter::Bystander(_), _) => return None,
        (_, Some(GroupPhase::Completed)) if progress.is_over() => progress.with_outcome_of(group.status),
        _ if progress.is_over() && enough(progress.succeeded) => progress.with_phase(GroupPhase::Completed),
        _ if progress.running > 0 && enough(progress.running + progress.succeeded) && has_its_tasks => {
            progress.with_phase(GroupPhase::Running)
        }
        _ => progress.with_phase(GroupPhase::Inqueue),
    };
    write(&VolcanoPodGroup::API, &group.meta, group.status, status)
}

fn write(api: &'static Api, group: &Meta, old: GroupStatus, new: GroupStatus) -> Option<Write> {
    (new != old).then(|| {
        Write::update_status(api, group, move |group| {
            let stored = &mut group["status"];
            stored["phase"] = new.phase.map(GroupPhase::as_str).into();
            stored["running"] = new.running.into();
            stored["succeeded"] = new.succeeded.into();
            stored["failed"] = new.failed.into();
            Ok(())
        })
    })
}
