//! Finds the settings that would free the rollouts that hang, by playing them again with those settings.

use ahash::AHashMap;

use crate::run::{Run, Scenario};
use crate::text::without_post_filter_text;
use crate::{Error, WhatIf};

/// Gives each rollout of `run` that hangs its remedy, if there is one, and says so in the messages of its stuck pods.
pub fn find(scenario: Scenario<'_>, run: &mut Run) -> Result<(), Error> {
    let what_if = WhatIf { without_nodes: scenario.what_if.without_nodes.clone(), ..WhatIf::default() };
    let mut strategies = scenario.strategies.to_vec();
    for turn in 0.. {
        let mut trials = Vec::new();
        for (at, (rollout, rolled)) in scenario.world.rollouts.iter().zip(&run.rollouts).enumerate() {
            if !rolled.stuck.is_empty()
                && rolled.remedy.is_none()
                && let Some((strategy, setting)) = rollout.strategy.remedies(rolled.wanted).into_iter().nth(turn)
            {
                strategies[at] = strategy;
                trials.push((at, setting));
            }
        }
        if trials.is_empty() {
            break;
        }
        let trial = Run::new(Scenario { what_if: &what_if, strategies: &strategies, ..scenario })?;
        for (at, setting) in trials.into_iter().filter(|(at, _)| !trial.rollouts[*at].hangs()) {
            run.rollouts[at].remedy = Some(setting);
        }
    }

    let stuck = run.rollouts.iter().flat_map(|rolled| rolled.stuck.iter().map(move |uid| (uid, rolled)));
    let stuck: AHashMap<_, _> = stuck.collect();
    for decision in &mut run.decisions {
        let (Some(message), Some(rolled)) = (&decision.message, stuck.get(&decision.pod.uid)) else { continue };
        let remedy = match &rolled.remedy {
            Some(setting) => format!("with {setting} it goes through"),
            None => "no update strategy would free it".into(),
        };
        let cause = without_post_filter_text(message).trim_end_matches('.');
        let progress = format!("{} of {} updated", rolled.updated, rolled.wanted);
        decision.message = Some(format!("{cause}. The rollout hangs with {progress}; {remedy}.").into());
    }
    Ok(())
}
