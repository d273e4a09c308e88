//! What a score learns from the whole cluster, now and then.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use stowage_model::Pod;

use crate::Cluster;

/// Has the engine run a function over all pods and nodes from time to time, and keep what it finds. That is for a score
/// that rests on statistics, such as the usual sizes of pods, which every placement changes a little.
///
/// Name it in [`Plugin::surveys`](crate::Plugin::surveys), and read the findings in `prepare` with
/// [`Objects::surveyed`](crate::Objects::surveyed). They lag behind the cluster, so no filter should rest on them.
///
/// A survey is taken again once as many pods have come, gone or been placed as there were at the last one. In a larger
/// cluster 512 are enough, or an eighth of its pods if that is more.
pub struct Survey<T> {
    erased: AnySurvey,
    findings: PhantomData<fn() -> T>,
}

impl<T: Send + Sync + 'static> Survey<T> {
    /// One that `take` carries out. It gets the pods that take room and those that wait for us, in no fixed order, and
    /// must find the same in any order.
    pub fn by(take: impl Fn(&[&Pod], Cluster<'_>) -> T + Send + Sync + 'static) -> Self {
        let erased = AnySurvey(Arc::new(move |pods, cluster| Arc::new(take(pods, cluster))));
        Self { erased, findings: PhantomData }
    }

    pub(crate) fn erased(&self) -> &AnySurvey {
        &self.erased
    }
}

/// What a survey of any type has found.
pub type Findings = Arc<dyn Any + Send + Sync>;

type Take = dyn Fn(&[&Pod], Cluster<'_>) -> Findings + Send + Sync;

/// A [`Survey`] of any type.
#[derive(Clone)]
pub struct AnySurvey(Arc<Take>);

impl AnySurvey {
    /// Carries it out.
    pub fn take(&self, pods: &[&Pod], cluster: Cluster<'_>) -> Findings {
        self.0(pods, cluster)
    }

    /// What it and its clones have in common.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}
