//! Calls to scheduler extenders, with kube-scheduler's wire format and order.

mod endpoint;
mod options;
mod wire;

use std::sync::Arc;

use ahash::AHashMap;
use futures::future::join_all;
use http::StatusCode;
use serde::Serialize;
use serde_json::json;
use stowage_engine::FilterReply;
use stowage_model::{Name, Node, Pod, Uid};

use self::endpoint::Endpoint;
pub use self::options::{ExtenderOptions, ExtenderTls};
pub(crate) use self::wire::WholePods;
use self::wire::{Args, Candidates, PreemptionArgs, Reply};
use crate::client::{CallError, redact_url, to_json};
use crate::error::Error;
use crate::lease_deadline::LeaseDeadline;

/// An extender's scores go up to 10, and a plugin's up to 100.
const SCORE_SCALE: i64 = 10;

struct Extender {
    options: ExtenderOptions,
    /// None if it has no verb, and so needs no address.
    endpoint: Option<Endpoint>,
}

impl Extender {
    fn new(options: ExtenderOptions, lease_deadline: &Arc<LeaseDeadline>) -> Result<Self, Error> {
        if [&options.filter_verb, &options.prioritize_verb, &options.preempt_verb, &options.bind_verb] == [&None; 4] {
            return Ok(Self { options, endpoint: None });
        }
        match Endpoint::new(&options, lease_deadline) {
            Ok(endpoint) => Ok(Self { options, endpoint: Some(endpoint) }),
            Err(cause) => Err(Error::Extender { url: redact_url(&options.url_prefix), cause }),
        }
    }

    fn endpoint(&self) -> &Endpoint {
        self.endpoint.as_ref().expect("only an extender with a verb is called")
    }

    async fn call(&self, verb: &str, args: &impl Serialize) -> Result<String, CallError> {
        self.endpoint().post(verb, to_json(args).into()).await
    }

    /// Logs a failure, and names the extender in its cause. The failure of an ignorable extender becomes `None`.
    fn unless_ignorable<T>(&self, pod: &Pod, result: Result<T, String>) -> Result<Option<T>, String> {
        let cause = match result {
            Ok(answer) => return Ok(Some(answer)),
            Err(cause) => self.endpoint().redact(cause),
        };
        let cause = format!("the extender {} failed: {cause}", redact_url(&self.options.url_prefix));
        tracing::warn!(%pod, "{cause}");
        if self.options.ignorable { Ok(None) } else { Err(cause) }
    }

    /// The nodes that it accepts, and its reasons for others.
    async fn filter<'a>(
        &self,
        verb: &str,
        pod: &Pod,
        nodes: &[&'a Node],
    ) -> Result<(Vec<&'a Node>, Vec<(Name, String)>), String> {
        let args = Args::new(pod, nodes, self.options.node_cache_capable)?;
        let text = self.call(verb, &args).await.map_err(|failure| failure.to_string())?;
        let reply = Reply::parse(&text)?;
        let (mut accepted, mut reasons) = (reply.accepted()?, reply.reasons()?);
        let (kept, others): (Vec<&Node>, Vec<&Node>) = nodes.iter().partition(|node| accepted.remove(&node.name));
        if let Some(unknown) = accepted.iter().min() {
            return Err(not_offered(unknown));
        }
        let reasons = others.iter().filter_map(|node| reasons.remove_entry(&node.name));
        Ok((kept, reasons.map(|(node, reason)| (node, self.endpoint().redact(reason))).collect()))
    }

    /// Its weighted scores. As in kube-scheduler, an extender that fails to give any just has no say.
    async fn prioritize(&self, pod: &Pod, nodes: &[&Node]) -> Vec<(Name, i64)> {
        let Some(verb) = &self.options.prioritize_verb else { return Vec::new() };
        let scores = async {
            let args = Args::new(pod, nodes, self.options.node_cache_capable)?;
            wire::scores(&self.call(verb, &args).await.map_err(|failure| failure.to_string())?)
        };
        let factor = self.options.weight.saturating_mul(SCORE_SCALE);
        let scores = self.unless_ignorable(pod, scores.await).unwrap_or_default().unwrap_or_default();
        scores.into_iter().map(|(node, score)| (node, score.saturating_mul(factor))).collect()
    }

    async fn preempt(
        &self,
        verb: &str,
        pod: &Pod,
        candidates: &Candidates,
        whole: &WholePods,
    ) -> Result<Candidates, String> {
        let args = PreemptionArgs::new(pod, candidates, Some(whole).filter(|_| !self.options.node_cache_capable))?;
        let text = self.call(verb, &args).await.map_err(|failure| failure.to_string())?;
        let mut answers = Reply::parse(&text)?.victims()?;
        let kept = candidates.iter().filter_map(|(node, _)| answers.remove_entry(node)).collect();
        answers.keys().min().map_or(Ok(kept), |unknown| Err(not_offered(unknown)))
    }
}

fn not_offered(node: &str) -> String {
    format!("it chose the node {:?}, which it was not offered", &node[..node.floor_char_boundary(253)])
}

/// All extenders, numbered as in the configuration.
#[derive(Default)]
pub(crate) struct Extenders(Vec<Extender>);

impl Extenders {
    pub(crate) fn new(all: Vec<ExtenderOptions>, lease_deadline: &Arc<LeaseDeadline>) -> Result<Self, Error> {
        all.into_iter().map(|options| Extender::new(options, lease_deadline)).collect::<Result<_, _>>().map(Self)
    }

    /// Has each filter narrow what the one before it left, then adds up the scores of all.
    pub(crate) async fn filter_and_prioritize(
        &self,
        numbers: &[usize],
        pod: &Pod,
        nodes: &[Node],
    ) -> Result<FilterReply, String> {
        let (mut nodes, mut rejected): (Vec<_>, Vec<_>) = (nodes.iter().collect(), Vec::new());
        for &number in numbers {
            let extender = &self.0[number];
            if let Some(verb) = extender.options.filter_verb.as_ref().filter(|_| !nodes.is_empty())
                && let Some((kept, reasons)) =
                    extender.unless_ignorable(pod, extender.filter(verb, pod, &nodes).await)?
            {
                nodes = kept;
                rejected.extend(reasons);
            }
        }
        let mut totals = AHashMap::<Name, i64>::new();
        if nodes.len() > 1 {
            let calls: Vec<_> = numbers.iter().map(|&number| self.0[number].prioritize(pod, &nodes)).collect();
            for (node, score) in join_all(calls).await.into_iter().flatten() {
                let total = totals.entry(node).or_default();
                *total = total.saturating_add(score);
            }
        }
        let accepted =
            nodes.iter().map(|node| (node.name.clone(), totals.get(&node.name).copied().unwrap_or(0))).collect();
        Ok(FilterReply { accepted, rejected })
    }

    pub(crate) fn need_whole_victims(&self, numbers: &[usize]) -> bool {
        numbers
            .iter()
            .map(|&number| &self.0[number].options)
            .any(|it| it.preempt_verb.is_some() && !it.node_cache_capable)
    }

    /// Has each extender narrow the candidates for preemption that the one before it left.
    pub(crate) async fn process_preemption(
        &self,
        numbers: &[usize],
        pod: &Pod,
        mut candidates: Vec<(Name, Vec<Uid>)>,
        whole: &WholePods,
    ) -> Result<Vec<(Name, Vec<Uid>)>, String> {
        for &number in numbers {
            let extender = &self.0[number];
            if let Some(verb) = extender.options.preempt_verb.as_ref().filter(|_| !candidates.is_empty())
                && let Some(kept) =
                    extender.unless_ignorable(pod, extender.preempt(verb, pod, &candidates, whole).await)?
            {
                candidates = kept;
            }
        }
        Ok(candidates)
    }

    pub(crate) async fn bind(&self, number: usize, pod: &Pod, node: &str) -> Result<(), CallError> {
        let extender = &self.0[number];
        let args = json!({"PodName": pod.name, "PodNamespace": pod.namespace(), "PodUID": pod.uid, "Node": node});
        let text = extender.call(extender.options.bind_verb.as_deref().unwrap_or_default(), &args).await?;
        let redact = |message| extender.endpoint().redact(message);
        match Reply::error_in(&text).map_err(|cause| CallError::Broken(redact(cause)))? {
            None => Ok(()),
            // As after any conflict, the pod is then read, which shows whether the extender bound it all the same.
            Some(error) => Err(CallError::from_reply(StatusCode::CONFLICT, &http::HeaderMap::new(), &redact(error))),
        }
    }
}

#[cfg(test)]
mod tests;
