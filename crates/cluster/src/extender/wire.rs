//! The JSON that extenders take and give. Replies are read as Go reads them: keys in any case, and null for empty.

use std::collections::BTreeMap;

use ahash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stowage_model::{Name, Node, Pod, Uid};

use crate::decode::meta_of;

/// The most of an extender's reason or error that is kept, in bytes.
const LONGEST_TEXT: usize = 512;

/// Nodes, each with its victims.
pub(super) type Candidates = Vec<(Name, Vec<Uid>)>;
/// The JSON of victims.
pub(crate) type WholePods = HashMap<Uid, Box<RawValue>>;

fn json_of(pod: &Pod) -> Result<&RawValue, String> {
    pod.json.as_deref().ok_or_else(|| format!("the pod {pod} was not kept whole"))
}

/// The request to filter or prioritize.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Args<'a> {
    pod: &'a RawValue,
    nodes: Option<NodeList<'a>>,
    node_names: Option<Vec<&'a str>>,
}

#[derive(Serialize)]
struct NodeList<'a> {
    metadata: BTreeMap<(), ()>,
    items: Vec<&'a RawValue>,
}

impl<'a> Args<'a> {
    pub(super) fn new(pod: &'a Pod, nodes: &[&'a Node], by_name: bool) -> Result<Self, String> {
        let items = || nodes.iter().filter_map(|node| node.json.as_deref()).collect();
        Ok(Self {
            pod: json_of(pod)?,
            nodes: (!by_name).then(|| NodeList { metadata: BTreeMap::new(), items: items() }),
            node_names: by_name.then(|| nodes.iter().map(|node| node.name.as_str()).collect()),
        })
    }
}

/// The request to narrow the candidates for preemption.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct PreemptionArgs<'a> {
    pod: &'a RawValue,
    node_name_to_victims: Option<BTreeMap<&'a str, Victims<&'a RawValue>>>,
    node_name_to_meta_victims: Option<BTreeMap<&'a str, Victims<MetaPod<'a>>>>,
}

#[derive(Serialize)]
struct Victims<T> {
    #[serde(rename = "Pods")]
    pods: Vec<T>,
    #[serde(rename = "NumPDBViolations")]
    budgets_broken: u32,
}

#[derive(Serialize)]
struct MetaPod<'a> {
    #[serde(rename = "UID")]
    uid: &'a str,
}

impl<'a> PreemptionArgs<'a> {
    /// Victims are sent as whole Pods if `whole` is given, and otherwise as UIDs.
    pub(super) fn new(pod: &'a Pod, candidates: &'a Candidates, whole: Option<&'a WholePods>) -> Result<Self, String> {
        fn by_node<'a, T>(
            candidates: &'a Candidates,
            form: impl Fn(&'a Uid) -> Option<T>,
        ) -> BTreeMap<&'a str, Victims<T>> {
            let victims =
                |uids: &'a [Uid]| Victims { pods: uids.iter().filter_map(&form).collect(), budgets_broken: 0 };
            candidates.iter().map(|(node, uids)| (node.as_str(), victims(uids))).collect()
        }
        Ok(Self {
            pod: json_of(pod)?,
            node_name_to_victims: whole.map(|whole| by_node(candidates, |uid| whole.get(uid).map(|json| &**json))),
            node_name_to_meta_victims: whole.is_none().then(|| by_node(candidates, |uid| Some(MetaPod { uid }))),
        })
    }
}

fn parse<'a, T: Deserialize<'a> + Default>(json: &'a str) -> Result<T, String> {
    let parsed: Result<Option<T>, _> = serde_json::from_str(json);
    parsed
        .map(Option::unwrap_or_default)
        .map_err(|error| format!("its reply makes no sense: {}", shorten(error.to_string())))
}

fn shorten(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(LONGEST_TEXT));
    text
}

/// An object in a reply.
#[derive(Default, Deserialize)]
pub(super) struct Reply<'a>(#[serde(borrow)] BTreeMap<Name, &'a RawValue>);

impl<'a> Reply<'a> {
    /// Parses a reply. One with an `Error` in it is a failure too.
    pub(super) fn parse(json: &'a str) -> Result<Self, String> {
        let reply: Self = parse(json)?;
        reply.error()?.map_or(Ok(reply), Err)
    }

    pub(super) fn error_in(json: &'a str) -> Result<Option<String>, String> {
        parse::<Self>(json)?.error()
    }

    fn error(&self) -> Result<Option<String>, String> {
        Ok(Some(shorten(self.field("Error")?)).filter(|error| !error.is_empty()))
    }

    fn field<T: Deserialize<'a> + Default>(&self, name: &str) -> Result<T, String> {
        parse(self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("null", |(_, value)| value.get()))
    }

    /// The nodes that a filter lets pass.
    pub(super) fn accepted(&self) -> Result<HashSet<Name>, String> {
        let mut names: HashSet<Name> = self.field("NodeNames")?;
        if names.is_empty() {
            for node in self.field::<Self>("Nodes")?.field::<Vec<&RawValue>>("items")? {
                names.insert(meta_of(node.get()).map_err(|failure| failure.to_string())?.name);
            }
        }
        Ok(names)
    }

    /// A filter's reasons.
    pub(super) fn reasons(&self) -> Result<HashMap<Name, String>, String> {
        let mut reasons: HashMap<Name, String> = self.field("FailedNodes")?;
        reasons.extend(self.field::<HashMap<Name, String>>("FailedAndUnresolvableNodes")?);
        Ok(reasons.into_iter().map(|(node, reason)| (node, shorten(reason))).collect())
    }

    /// The candidates that remain, with their victims.
    pub(super) fn victims(&self) -> Result<HashMap<Name, Vec<Uid>>, String> {
        let uids = |victims: Self| {
            victims.field::<Vec<Self>>("Pods")?.iter().map(|pod| pod.field("UID")).collect::<Result<_, _>>()
        };
        let candidates: HashMap<Name, Self> = self.field("NodeNameToMetaVictims")?;
        candidates.into_iter().map(|(node, victims)| Ok((node, uids(victims)?))).collect()
    }
}

/// The reply to a request to prioritize.
pub(super) fn scores(json: &str) -> Result<Vec<(Name, i64)>, String> {
    parse::<Vec<Reply>>(json)?.iter().map(|entry| Ok((entry.field("Host")?, entry.field("Score")?))).collect()
}
