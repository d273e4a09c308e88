//! Extended resources, such as `example.com/gpu`, that a DeviceClass serves on nodes which have none themselves.
//!
//! The scheduler makes a claim for them, owned by the pod, and says in the pod's status which container gets what.

use std::cmp::Reverse;

use stowage_framework::{Context, Objects, Point};
use stowage_model::devices::{Choice, ClaimSpec, DeviceClass, Request, ResourceClaim};
use stowage_model::{Name, Shared, Spec, Uid};

/// The class that serves `resource`: of several the newest, and then the first by name.
pub(super) fn serving_class<'a>(resource: &Name, objects: Objects<'a>) -> Option<&'a DeviceClass> {
    match resource.strip_prefix(DeviceClass::RESOURCE_PREFIX) {
        Some(class) => objects.get("", class),
        None => (objects.tagged::<DeviceClass>(DeviceClass::BY_RESOURCE, resource, &Name::default()))
            .min_by_key(|class| Reverse(class.created)),
    }
}

/// Each resource that the pod asks for and a class serves, with the name of that class.
pub(crate) fn served<'a>(spec: &'a Spec, objects: Objects<'a>) -> impl Iterator<Item = (&'a Name, &'a Name)> {
    let is_asked = |resource: &&Name| spec.extended_requests.iter().any(|it| it.resources.scalar(resource) > 0);
    let asked = spec.requests.scalars().iter().map(|(resource, _)| resource).filter(is_asked);
    asked.filter_map(move |resource| Some((resource, &serving_class(resource, objects)?.meta.name)))
}

/// The resources that this plugin answers for on a node that has none of them. Other pods cost it no read.
pub(crate) fn left_to_devices(cx: &Context<'_>) -> Vec<Name> {
    let allocates = || [Point::Filter, Point::Reserve].into_iter().all(|point| cx.is_enabled(point, super::NAME));
    if cx.spec().extended_requests.is_empty() || !allocates() {
        return Vec::new();
    }
    served(cx.spec(), cx.objects()).map(|(resource, _)| resource.clone()).collect()
}

/// The claims that were made for the extended resources of the pod with this UID.
pub(super) fn leftovers<'a>(pod: &Uid, objects: Objects<'a>) -> impl Iterator<Item = &'a ResourceClaim> + use<'a> {
    objects.tagged(ResourceClaim::BY_EXTENDED_OWNER, &pod.as_str().into(), &Name::default())
}

/// The requests that provide one resource to a pod's containers.
#[derive(Debug, Default)]
pub(super) struct RequestLayout<'a> {
    /// Each request's name and count.
    pub requests: Vec<(Name, usize)>,
    /// Each container's name, with each request whose devices it gets.
    pub mappings: Vec<(&'a Name, Name)>,
}

impl<'a> RequestLayout<'a> {
    /// An init container borrows the devices of those that start after it, and one more request covers the largest
    /// shortfall. So the pod takes as many devices as it would take units from a node.
    pub(super) fn new(spec: &'a Spec, resource: &Name) -> Self {
        let mut plan = Self::default();
        let (mut short, mut spare) = (Vec::new(), None::<(Name, usize)>);
        for (index, asked) in spec.extended_requests.iter().enumerate().rev() {
            let scalars = asked.resources.scalars();
            let Some(at) = scalars.iter().position(|(name, _)| name == resource) else { continue };
            let name = Name::from(format!("container-{index}-request-{at}"));
            let mut count = usize::try_from(scalars[at].1).unwrap_or(usize::MAX);
            if !asked.transient {
                plan.mappings.insert(0, (&asked.container, name.clone()));
                plan.requests.insert(0, (name, count));
                continue;
            }
            for (lender, lent) in &plan.requests {
                plan.mappings.extend((count > 0).then(|| (&asked.container, lender.clone())));
                count = count.saturating_sub(*lent);
            }
            if count > 0 {
                short.push(&asked.container);
                spare = spare.filter(|(_, most)| *most > count).or(Some((name, count)));
            }
        }
        if let Some((name, count)) = spare {
            plan.mappings.extend(short.into_iter().map(|container| (container, name.clone())));
            plan.requests.insert(0, (name, count));
        }
        plan
    }

    pub(super) fn claim_spec(self, class: &Name) -> Shared<ClaimSpec> {
        let choice = |(name, count)| Choice { name, class: class.clone(), count: Some(count), ..Choice::default() };
        let requests = self.requests.into_iter().map(|it| Request { choices: [choice(it)].into(), ranked: false });
        Shared::new(ClaimSpec { requests: requests.collect(), ..ClaimSpec::default() })
    }
}
