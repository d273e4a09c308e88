//! Calls to scheduler extenders, with kube-scheduler's wire format and order.

mod wire;

use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;
use futures::future::join_all;
use http::{Method, StatusCode};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::{Deserialize, Serialize};
use serde_json::json;
use stowage_engine::Advice;
use stowage_model::{Name, Node, Pod, Uid};

pub(crate) use self::wire::WholePods;
use self::wire::{Args, Candidates, PreemptionArgs, Reply};
use crate::client::{Call, Client, Failure, LARGEST_OBJECT, to_json, without_ambient_proxy};
use crate::error::{Error, unusable};
use crate::lease::Mandate;
use crate::paths::escape;

/// An extender's scores go up to 10, and a plugin's up to 100.
const SCORE_SCALE: i64 = 10;

/// How to call one extender. An absent verb is not called.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExtenderOptions {
    /// `urlPrefix`.
    pub url_prefix: String,
    /// `filterVerb`.
    pub filter_verb: Option<String>,
    /// `prioritizeVerb`.
    pub prioritize_verb: Option<String>,
    /// `preemptVerb`.
    pub preempt_verb: Option<String>,
    /// `bindVerb`.
    pub bind_verb: Option<String>,
    /// `weight`.
    pub weight: i64,
    /// `httpTimeout`, for each call.
    pub timeout: Duration,
    /// `nodeCacheCapable`.
    pub node_cache_capable: bool,
    /// `ignorable`.
    pub ignorable: bool,
    /// `tlsConfig`.
    pub tls: ExtenderTls,
}

/// An extender's `tlsConfig`. An empty text is absent. Each `*_data` is PEM in base64, and wins over its file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields, expecting = "a map")]
pub struct ExtenderTls {
    /// The server's certificate is not checked.
    pub insecure: bool,
    /// The name to expect in that certificate.
    pub server_name: String,
    /// The authorities to trust, in place of the system's.
    pub ca_file: String,
    /// The same.
    pub ca_data: String,
    /// The client's certificate.
    pub cert_file: String,
    /// The same.
    pub cert_data: String,
    /// The client's key.
    pub key_file: String,
    /// The same.
    #[serde(skip_serializing)]
    pub key_data: String,
}

struct Extender {
    options: ExtenderOptions,
    /// None if it has no verb, and so needs no address.
    client: Option<Client>,
}

impl Extender {
    /// Its settings are those of a kubeconfig under other names, so kube can load them.
    async fn new(options: ExtenderOptions, mandate: &Arc<Mandate>) -> Result<Self, Error> {
        if [&options.filter_verb, &options.prioritize_verb, &options.preempt_verb, &options.bind_verb] == [&None; 4] {
            return Ok(Self { options, client: None });
        }
        let tls = &options.tls;
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let cluster = json!({
            "server": options.url_prefix,
            "insecure-skip-tls-verify": tls.insecure, "tls-server-name": given(&tls.server_name),
            "certificate-authority": given(&tls.ca_file), "certificate-authority-data": given(&tls.ca_data),
        });
        let user = json!({
            "client-certificate": given(&tls.cert_file), "client-certificate-data": given(&tls.cert_data),
            "client-key": given(&tls.key_file), "client-key-data": given(&tls.key_data),
        });
        let kubeconfig = json!({
            "clusters": [{"name": "it", "cluster": cluster}], "users": [{"name": "it", "user": user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}], "current-context": "it",
        });
        let what = format!("cannot use the extender {}", options.url_prefix);
        let kubeconfig: Kubeconfig = serde_json::from_value(kubeconfig).map_err(|error| unusable(&what, &error))?;
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let config = without_ambient_proxy(config.map_err(|error| unusable(&what, &error))?);
        Ok(Self { client: Some(Client::new(&config)?.under(mandate)), options })
    }

    async fn call(&self, verb: &str, args: &impl Serialize) -> Result<String, Failure> {
        let body = to_json(args);
        // A filter may echo the nodes that it was sent, and write them less densely.
        let largest = LARGEST_OBJECT + 2 * body.len();
        let path = verb.split('/').map(|part| format!("/{}", escape(part))).collect();
        let client = self.client.as_ref().expect("an extender with a verb has a client");
        client.text(Call::send(Method::POST, path, body).within(self.options.timeout).reply_up_to(largest)).await
    }

    /// Names the extender in the cause of a failure. Returns nothing if the failure may be ignored.
    fn judge<T>(&self, pod: &Pod, result: Result<T, String>) -> Result<Option<T>, String> {
        let cause = match result {
            Ok(answer) => return Ok(Some(answer)),
            Err(cause) => format!("the extender {} failed: {cause}", self.options.url_prefix),
        };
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
        if let Some(stranger) = accepted.iter().min() {
            return Err(not_offered(stranger));
        }
        Ok((kept, others.iter().filter_map(|node| reasons.remove_entry(&node.name)).collect()))
    }

    /// Its weighted scores. As in kube-scheduler, an extender that fails to give any just has no say.
    async fn prioritize(&self, pod: &Pod, nodes: &[&Node]) -> Vec<(Name, i64)> {
        let Some(verb) = &self.options.prioritize_verb else { return Vec::new() };
        let scores = async {
            let args = Args::new(pod, nodes, self.options.node_cache_capable)?;
            wire::scores(&self.call(verb, &args).await.map_err(|failure| failure.to_string())?)
        };
        let factor = self.options.weight.saturating_mul(SCORE_SCALE);
        let scores = self.judge(pod, scores.await).unwrap_or_default().unwrap_or_default();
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
        answers.keys().min().map_or(Ok(kept), |stranger| Err(not_offered(stranger)))
    }
}

fn not_offered(node: &str) -> String {
    format!("it chose the node {:?}, which it was not offered", &node[..node.floor_char_boundary(253)])
}

/// All extenders, numbered as in the configuration.
pub(crate) struct Extenders(Vec<Extender>);

impl Extenders {
    pub(crate) async fn new(all: Vec<ExtenderOptions>, mandate: &Arc<Mandate>) -> Result<Self, Error> {
        let extenders = join_all(all.into_iter().map(|options| Extender::new(options, mandate))).await;
        extenders.into_iter().collect::<Result<_, _>>().map(Self)
    }

    /// Has each filter narrow what the one before it left, then adds up the scores of all.
    pub(crate) async fn advise(&self, numbers: &[usize], pod: &Pod, nodes: &[Node]) -> Result<Advice, String> {
        let (mut nodes, mut rejected): (Vec<_>, Vec<_>) = (nodes.iter().collect(), Vec::new());
        for &number in numbers {
            let extender = &self.0[number];
            if let Some(verb) = extender.options.filter_verb.as_ref().filter(|_| !nodes.is_empty())
                && let Some((kept, reasons)) = extender.judge(pod, extender.filter(verb, pod, &nodes).await)?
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
        Ok(Advice { accepted, rejected })
    }

    pub(crate) fn need_whole_victims(&self, numbers: &[usize]) -> bool {
        numbers
            .iter()
            .map(|&number| &self.0[number].options)
            .any(|it| it.preempt_verb.is_some() && !it.node_cache_capable)
    }

    /// Has each extender narrow the candidates for preemption that the one before it left.
    pub(crate) async fn vet(
        &self,
        numbers: &[usize],
        pod: &Pod,
        mut candidates: Vec<(Name, Vec<Uid>)>,
        whole: &WholePods,
    ) -> Result<Vec<(Name, Vec<Uid>)>, String> {
        for &number in numbers {
            let extender = &self.0[number];
            if let Some(verb) = extender.options.preempt_verb.as_ref().filter(|_| !candidates.is_empty())
                && let Some(kept) = extender.judge(pod, extender.preempt(verb, pod, &candidates, whole).await)?
            {
                candidates = kept;
            }
        }
        Ok(candidates)
    }

    pub(crate) async fn bind(&self, number: usize, pod: &Pod, node: &str) -> Result<(), Failure> {
        let extender = &self.0[number];
        let args = json!({"PodName": pod.name, "PodNamespace": pod.namespace(), "PodUID": pod.uid, "Node": node});
        let text = extender.call(extender.options.bind_verb.as_deref().unwrap_or_default(), &args).await?;
        match Reply::error_in(&text).map_err(Failure::Broken)? {
            None => Ok(()),
            // As after any conflict, the pod is then read, which shows whether the extender bound it all the same.
            Some(error) => Err(Failure::from_reply(StatusCode::CONFLICT, &http::HeaderMap::new(), &error)),
        }
    }
}

#[cfg(test)]
mod tests;
