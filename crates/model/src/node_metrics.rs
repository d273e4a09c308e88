//! What nodes really use, as `metrics.k8s.io` reports it.

use std::time::Duration;

use crate::decode::{GoDuration, Metadata, ResourceList, Timestamp, from_json};
use crate::{Amount, Api, DecodeError, Interner, Meta, Object, Polling};

/// One node's NodeMetrics.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeMetrics {
    /// Its identity. It has its node's name.
    pub meta: Meta,
    /// When the measurement began, in Unix seconds: `timestamp` less `window`.
    pub began: i64,
    /// `timestamp`, in Unix seconds.
    pub ended: i64,
    /// `usage.cpu` in millicores, if it is reported.
    pub cpu: Option<Amount>,
    /// `usage.memory` in bytes, if it is reported.
    pub memory: Option<Amount>,
}

impl Object for NodeMetrics {
    const API: Api = Api::v1("metrics.k8s.io", "NodeMetrics", "nodes").optional(&["v1", "v1beta1"]);

    /// metrics-server takes a sample every 15 to 60 seconds, so a few may be missed before the last is given up.
    const POLLING: Option<Polling> =
        Some(Polling { period: Duration::from_secs(15), lifetime: Duration::from_secs(180) });

    fn decode(json: &str, _: &Interner) -> Result<Self, DecodeError> {
        wire! {
            struct Wire<'a> {
                metadata: Metadata<'a>,
                timestamp: Option<Timestamp>,
                window: Option<GoDuration>,
                usage: ResourceList<'a>,
            }
        }
        let Wire { metadata, timestamp, window, usage } = from_json(json)?;
        let Timestamp(ended) = timestamp.ok_or_else(|| DecodeError("timestamp: it is missing".into()))?;
        let reported = |resource| usage.get(resource).map(|size| size.0);
        Ok(Self {
            meta: metadata.meta(&Self::API),
            began: ended.saturating_sub_unsigned(window.unwrap_or_default().0.as_secs()),
            ended,
            cpu: reported("cpu").map(|cpu| cpu.millis()),
            memory: reported("memory").map(|memory| memory.units()),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn sampled_at(&self) -> Option<i64> {
        Some(self.ended)
    }
}
