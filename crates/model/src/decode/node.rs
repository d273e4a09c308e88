//! Builds a node from its wire form.

use super::selectors::Mark;
use super::{DecodeError, Decoder, List, Metadata, ResourceList, Text, from_json, keep, or_default};
use crate::{Image, Node};

wire! {
    pub(super) struct WireNode<'a> {
        #[serde(deserialize_with = "or_default")]
        metadata: Metadata<'a>,
        #[serde(deserialize_with = "or_default")]
        spec: WireSpec<'a>,
        #[serde(deserialize_with = "or_default")]
        status: Status<'a>,
    }

    struct WireSpec<'a> { taints: List<Mark<'a>>, unschedulable: Option<bool> }

    struct Status<'a> {
        allocatable: Option<ResourceList<'a>>,
        capacity: ResourceList<'a>,
        images: List<WireImage<'a>>,
        declared_features: List<Text<'a>>,
    }

    struct WireImage<'a> { names: List<Text<'a>>, size_bytes: Option<i64> }
}

impl Decoder {
    /// Reads a Node.
    pub fn node(&self, json: &str) -> Result<Node, DecodeError> {
        let WireNode { metadata, spec, status } = from_json(json)?;
        let interner = &self.interner;
        let name = |text: &str| interner.name(text);

        let allocatable = status.allocatable.as_ref().unwrap_or(&status.capacity);
        let mut images = Vec::with_capacity(status.images.iter().map(|image| image.names.len()).sum());
        for image in status.images.iter() {
            let bytes = image.size_bytes.unwrap_or(0).max(0);
            images.extend(image.names.iter().map(|text| Image { name: name(text), bytes }));
        }
        images.sort_by(|a, b| a.name.cmp(&b.name));
        images.dedup_by(|a, b| a.name == b.name);

        Ok(Node {
            name: name(metadata.name.given().ok_or_else(|| DecodeError("metadata.name: it is missing".into()))?),
            labels: interner.share(metadata.labels.labels(interner)),
            annotations: self.annotations_of(&metadata, &[])?,
            taints: interner.share(spec.taints.iter().map(|mark| mark.taint(name)).collect()),
            unschedulable: spec.unschedulable == Some(true),
            allocatable: allocatable.resources(interner),
            max_pods: allocatable.quantity("pods").units(),
            images: interner.share(images),
            features: interner.share(status.declared_features.iter().map(|text| name(text)).collect()),
            json: self.node_json.then(|| keep(json)).transpose()?,
        })
    }
}
