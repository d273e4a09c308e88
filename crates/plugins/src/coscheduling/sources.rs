//! The four ways to name a gang, and what each asks for.

use std::time::Duration;

use stowage_framework::{Gang, GangKey, Membership, Minimum, Objects, Prepared, Refusal};
use stowage_model::groups::{MinResources, NativePodGroup, PodGroup, VolcanoPodGroup};
use stowage_model::{Api, Meta, Name, Object, Template};

const GROUP_LABEL: &str = "scheduling.x-k8s.io/pod-group";
pub(super) const VOLCANO_GROUP: &str = "scheduling.k8s.io/group-name";
pub(super) const VOLCANO_TASK: &str = "volcano.sh/task-spec";
pub(super) const GANG_SIZE: &str = "stowage.scheduler/gang-size";

const LWS_GROUP: &str = "leaderworkerset.sigs.k8s.io/group-key";
const LWS_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const LWS_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
const JOBSET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";
const JOBSET_UID: &str = "jobset.sigs.k8s.io/jobset-uid";
const JOBSET_ATTEMPT: &str = "jobset.sigs.k8s.io/restart-attempt";

/// The gang of a pod. Of several ways to name one, the first here counts.
pub(super) fn membership(pod: &Template) -> Prepared<Membership> {
    let of_group = |api: &Api, name: Option<&Name>| {
        name.filter(|name| !name.is_empty()).map(|name| Membership::of(GangKey::new(&pod.namespace, api.group, name)))
    };
    let by_group = of_group(&NativePodGroup::API, pod.scheduling_group.as_ref())
        .or_else(|| of_group(&PodGroup::API, pod.labels.get(GROUP_LABEL)));
    if by_group.is_some() || pod.annotations.is_empty() {
        return Ok(by_group);
    }
    if let Some(mut membership) = of_group(&VolcanoPodGroup::API, pod.annotations.get(VOLCANO_GROUP)) {
        membership.role = pod.annotations.get(VOLCANO_TASK).cloned();
        return Ok(Some(membership));
    }
    let Some(text) = pod.annotations.get(GANG_SIZE) else { return Ok(None) };
    let size = text.parse().ok().filter(|size| *size > 0);
    let size = size.ok_or_else(|| Refusal::Error(format!("{GANG_SIZE} is {text:?}, but must be a positive number")))?;
    let workload = workload(pod).ok_or_else(|| {
        Refusal::Error(format!("{GANG_SIZE} makes a gang of the pods of one owner, and this pod has no owner"))
    })?;
    let mut membership = Membership::of(workload);
    membership.declared_size = Some(size);
    Ok(Some(membership))
}

/// What a pod runs as part of: its LeaderWorkerSet replica, else its JobSet, else its controlling owner.
fn workload(pod: &Template) -> Option<GangKey> {
    let label = |key| pod.labels.get(key);
    let key = |name: &Name, uid: &str| GangKey { uid: uid.into(), ..GangKey::new(&pod.namespace, GANG_SIZE, name) };
    if let Some(group) = label(LWS_GROUP) {
        let name = label(LWS_NAME).zip(label(LWS_INDEX)).map(|(name, index)| format!("{name}-{index}").into());
        Some(key(name.as_ref().unwrap_or(group), group))
    } else if let Some(name) = label(JOBSET_NAME) {
        Some(key(name, label(JOBSET_UID).map_or("JobSet", Name::as_str)))
    } else {
        pod.owner.as_ref().map(|owner| key(&owner.name, owner.uid.as_str()))
    }
}

/// What two pods of a gang have in common if they belong to one run of one workload.
pub(super) fn run_of(pod: &Template) -> (Option<GangKey>, Option<&Name>) {
    (workload(pod), pod.labels.get(JOBSET_ATTEMPT))
}

/// The queue that a gang's PodGroup names.
pub(crate) fn queue_of_group<'a>(gang: &GangKey, objects: Objects<'a>) -> Option<&'a Name> {
    match Source::find(gang, objects)? {
        Source::PodGroup(group) => group.queue.as_ref(),
        Source::Native(group) => group.queue.as_ref(),
        Source::Volcano(group) => group.queue.as_ref(),
        Source::Size => None,
    }
}

/// What defines a gang.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    PodGroup(&'a PodGroup),
    Native(&'a NativePodGroup),
    Volcano(&'a VolcanoPodGroup),
    /// The annotation `gang-size`, with no object.
    Size,
}

impl<'a> Source<'a> {
    /// The source of a gang of this plugin's, if it exists.
    pub fn find(gang: &GangKey, objects: Objects<'a>) -> Option<Self> {
        let GangKey { namespace, name, kind, .. } = gang;
        match *kind {
            GANG_SIZE => Some(Self::Size),
            group if group == PodGroup::API.group => objects.get(namespace, name).map(Self::PodGroup),
            group if group == NativePodGroup::API.group => objects.get(namespace, name).map(Self::Native),
            group if group == VolcanoPodGroup::API.group => objects.get(namespace, name).map(Self::Volcano),
            _ => None,
        }
    }

    /// The same, or why the gang must wait for it.
    pub fn of(gang: &GangKey, objects: Objects<'a>) -> Result<Self, Refusal> {
        let GangKey { namespace, name, kind, .. } = gang;
        match *kind {
            group if group == PodGroup::API.group => objects.need::<PodGroup>()?,
            group if group == NativePodGroup::API.group => objects.need::<NativePodGroup>()?,
            group if group == VolcanoPodGroup::API.group => objects.need::<VolcanoPodGroup>()?,
            _ => {}
        }
        let missing = || Refusal::Wait(format!("waiting for PodGroup {namespace}/{name} ({kind}) to be created"));
        Self::find(gang, objects).ok_or_else(missing)
    }

    pub fn object(self) -> Option<(&'static Api, &'a Meta)> {
        match self {
            Self::PodGroup(group) => Some((&PodGroup::API, &group.meta)),
            Self::Native(group) => Some((&NativePodGroup::API, &group.meta)),
            Self::Volcano(group) => Some((&VolcanoPodGroup::API, &group.meta)),
            Self::Size => None,
        }
    }

    /// Fails if it asks for something that is not implemented. Its members are then not placed, but its minimum still
    /// protects those that another scheduler has placed.
    pub fn check_support(self) -> Result<(), Refusal> {
        match self {
            Self::Native(NativePodGroup { meta, unsupported: Some(field), .. })
            | Self::Volcano(VolcanoPodGroup { meta, unsupported: Some(field), .. }) => {
                Err(Refusal::Error(format!("PodGroup {meta} sets {field}, which is not supported")))
            }
            _ => Ok(()),
        }
    }

    pub fn minimum(self, gang: &Gang) -> Option<Minimum> {
        match self {
            Self::PodGroup(group) => Some(Minimum::new(group.min_members, [])),
            Self::Native(group) => group.min_members.map(|members| Minimum::new(members, [])),
            Self::Volcano(group) => Some(Minimum::new(group.min_members, group.min_task_members.iter().cloned())),
            Self::Size => gang.declared_size().map(|members| Minimum::new(members, [])),
        }
    }

    /// Its `minResources`, unless that asks for nothing.
    pub fn min_resources(self) -> Option<&'a MinResources> {
        let wanted = match self {
            Self::PodGroup(group) => &group.min_resources,
            Self::Volcano(group) => &group.min_resources,
            Self::Native(_) | Self::Size => return None,
        };
        (*wanted != MinResources::default()).then_some(wanted)
    }

    pub fn timeout(self) -> Option<Duration> {
        if let Self::PodGroup(group) = self { group.timeout } else { None }
    }
}
