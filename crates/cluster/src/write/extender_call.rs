//! The filter, prioritize and preempt calls that the engine asks for.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::value::RawValue;
use stowage_engine::{Event, Question, Ticket};
use stowage_model::{Name, Pod, Uid};

use super::context::WriteContext;
use super::queue::{Job, WORKERS};
use crate::client::{Call, CallError};
use crate::extender::WholePods;
use crate::paths;

pub(super) struct ExtenderCall {
    pub(super) ticket: Ticket,
    pub(super) pod: Arc<Pod>,
    pub(super) extenders: Vec<usize>,
    pub(super) question: Question,
}

impl Job for ExtenderCall {
    type Context = WriteContext;
    const WORKER: &'static str = "extender caller";

    async fn run(self, context: &Arc<WriteContext>) {
        let Self { ticket, pod, extenders, question } = self;
        let event = match question {
            Question::Filter(nodes) => {
                Event::Filtered(ticket, context.extenders.filter_and_prioritize(&extenders, &pod, &nodes).await)
            }
            Question::Preempt(candidates) => {
                Event::VictimsReviewed(ticket, process_preemption(context, &extenders, &pod, candidates).await)
            }
        };
        context.inbox.event(event).await;
    }
}

async fn process_preemption(
    context: &WriteContext,
    numbers: &[usize],
    pod: &Pod,
    candidates: Vec<(Name, Vec<Arc<Pod>>)>,
) -> Result<Vec<(Name, Vec<Uid>)>, String> {
    let extenders = &context.extenders;
    let mut whole = WholePods::default();
    if extenders.need_whole_victims(numbers) {
        let victims: Vec<_> =
            candidates.iter().flat_map(|(_, victims)| victims).map(|victim| read(context, victim)).collect();
        let found: Vec<_> = stream::iter(victims).buffer_unordered(WORKERS).try_collect().await?;
        whole.extend(found.into_iter().flatten());
    }
    let uids = |victims: Vec<Arc<Pod>>| victims.iter().map(|victim| victim.uid.clone()).collect();
    extenders
        .process_preemption(
            numbers,
            pod,
            candidates.into_iter().map(|(node, victims)| (node, uids(victims))).collect(),
            &whole,
        )
        .await
}

/// The JSON of bound pods is not kept, so it is read when it is needed.
async fn read(context: &WriteContext, victim: &Pod) -> Result<Option<(Uid, Box<RawValue>)>, String> {
    let read = async { context.client.json(Call::get(paths::pod(victim)?)).await };
    match read.await {
        Ok(json) => Ok(Some((victim.uid.clone(), json))),
        Err::<_, CallError>(failure) if failure.code() == Some(404) => Ok(None),
        Err(failure) => Err(format!("cannot read the pod {victim} for an extender: {failure}")),
    }
}
