//! The nodes, in the order in which they came, which decides between nodes of equal score.

use ahash::RandomState;
use indexmap::IndexMap;
use serde_json::Value;
use stowage_model::{DecodeError, Decoder, Name, Node};

use super::manifest::Manifest;

struct StoredNode {
    node: Node,
    manifest: Option<Manifest>,
}

#[derive(Default)]
pub(super) struct Nodes(IndexMap<Name, StoredNode, RandomState>);

impl Nodes {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.0.get(name).map(|stored| &stored.node)
    }

    pub fn all(&self) -> impl Iterator<Item = &Node> + Clone {
        self.0.values().map(|stored| &stored.node)
    }

    pub fn json(&self, name: &str) -> Option<&Value> {
        Some(&self.0.get(name)?.manifest.as_ref()?.json)
    }

    /// A copy of the node's JSON to edit, for which it is given an outline if it has none.
    pub fn json_to_edit(&mut self, name: &str) -> Option<Value> {
        let StoredNode { node, manifest } = self.0.get_mut(name)?;
        Some(manifest.get_or_insert_with(|| Manifest::outline_of_node(node)).json.clone())
    }

    pub fn insert(&mut self, node: Node) {
        self.0.insert(node.name.clone(), StoredNode { node, manifest: None });
    }

    /// Decodes and stores a node, new or changed.
    pub fn put(&mut self, json: Value, decoder: &Decoder) -> Result<Node, DecodeError> {
        let mut node = decoder.node(&json.to_string())?;
        let mut manifest = Manifest::whole(json);
        if let Some(old) = self.0.get(&node.name)
            && old.manifest.as_ref().is_some_and(|manifest| manifest.is_outline)
        {
            node = Node { labels: node.labels, annotations: node.annotations, ..old.node.clone() };
            manifest.is_outline = true;
        }
        self.0.insert(node.name.clone(), StoredNode { node: node.clone(), manifest: Some(manifest) });
        Ok(node)
    }

    /// Returns whether there was such a node.
    pub fn remove(&mut self, name: &str) -> bool {
        self.0.shift_remove(name).is_some()
    }
}
