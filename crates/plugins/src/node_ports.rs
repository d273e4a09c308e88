//! NodePorts: no two pods on a node hold the same host port.

use stowage_framework::{Context, Filter, Plugin, Prepared, Verdict, facet};
use stowage_model::HostPort;

use crate::NoArgs;

pub fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations().filter(FreePorts))
}

struct FreePorts;

impl Filter for FreePorts {
    type Input = Box<[HostPort]>;
    type Reads = facet::Ports;

    const GUARDS_ROOM: bool = true;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input> {
        Ok(Some(&cx.spec().host_ports).filter(|ports| !ports.is_empty()).cloned())
    }

    fn check(&self, wanted: &Self::Input, held: &[HostPort], verdict: &mut Verdict) {
        if let Some(taken) = held.iter().find(|held| wanted.iter().any(|wanted| wanted.collides_with(held))) {
            verdict
                .reject("node(s) didn't have free ports for the requested pod ports")
                .detail(format_args!("port {}/{} is in use", taken.port, taken.protocol));
        }
    }

    fn capacity(&self, _: &Self::Input, _: &[HostPort]) -> Option<u32> {
        Some(1)
    }
}
