//! NodeResourcesBalancedAllocation: prefers nodes whose resources the pod would leave equally full.

use serde::Deserialize;
use smallvec::SmallVec;
use stowage_framework::host::vectorized;
use stowage_framework::{Context, Plugin, Prepared, Score, Table, View};
use stowage_model::Amount;

use super::{Asked, BLOCK, Reads, ResourceSpec, Scored, ScoredResource, lesser, whole};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Args {
    resources: Vec<ResourceSpec>,
}

pub fn plugin(Args { resources }: Args) -> Result<Plugin, String> {
    let scored = Scored::new(&resources, 1)?;
    if let Some(at) = (0..resources.len()).find(|at| resources[..*at].iter().any(|it| it.name == resources[*at].name)) {
        return Err(format!("resources[{at}].name: {:?} is listed twice", resources[at].name));
    }
    Ok(Plugin::new().ignores_annotations().score(Balance(scored)))
}

struct Balance(Scored);

/// Converting 128 bits is a slow library call.
#[inline]
fn float(amount: Amount) -> f64 {
    #[cold]
    #[inline(never)]
    fn wide(amount: Amount) -> f64 {
        amount as f64
    }
    i64::try_from(amount).map_or_else(|_| wide(amount), |narrow| narrow as f64)
}

impl Score for Balance {
    type Input = Asked;
    type Reads = Reads;

    /// A pod that asks for nothing changes no balance, and would only follow its predecessors to the same node.
    fn prepare(&self, cx: &Context<'_>) -> Prepared<Asked> {
        Ok(Some(self.0.asked(&cx.spec().requests)).filter(|asked| asked.iter().any(|amount| *amount != 0)))
    }

    fn score(&self, asked: &Asked, (room, load): View<'_, Reads>) -> i32 {
        let mut fractions = SmallVec::<[f64; 4]>::new();
        for (resource, _, asked) in self.0.counted(asked) {
            if let offered @ 1.. = room.resources.get(resource) {
                fractions.push(lesser(float(load.requested.get(resource) + asked) / float(offered), 1.0));
            }
        }
        let deviation = match *fractions {
            [] | [_] => 0.0,
            [first, second] => ((first - second) / 2.0).abs(),
            _ => {
                let count = fractions.len() as f64;
                let mean = fractions.iter().sum::<f64>() / count;
                (fractions.iter().map(|it| (it - mean) * (it - mean)).sum::<f64>() / count).sqrt()
            }
        };
        ((1.0 - deviation) * 100.0) as i32
    }

    fn score_all(&self, asked: &Asked, (offered, used): Table<'_, Reads>, keys: &mut [i32]) -> bool {
        let mut resources =
            self.0.counted(asked).map(|(it, _, asked)| ScoredResource::new(offered.of(it), used.of(it), asked));
        let (Some(Some(first)), Some(Some(second)), None) = (resources.next(), resources.next(), resources.next())
        else {
            return false;
        };
        balance_two(first, second, keys);
        true
    }
}

vectorized! {
    fn balance_two(first: ScoredResource, second: ScoredResource, keys: &mut [i32]) {
        for (block, keys) in keys.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
            let (offered, used) = ([&first.offered[block], &second.offered[block]], [&first.used[block], &second.used[block]]);
            for at in 0..BLOCK {
                let one = lesser((used[0][at] + first.asked) / offered[0][at], 1.0);
                let other = lesser((used[1][at] + second.asked) / offered[1][at], 1.0);
                let has_both = lesser(offered[0][at], offered[1][at]) > 0.0;
                let deviation = if has_both { ((one - other) / 2.0).abs() } else { 0.0 };
                keys[at] = whole(((1.0 - deviation) * 100.0).floor());
            }
        }
    }
}
