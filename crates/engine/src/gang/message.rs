//! Says, in numbers, why a gang cannot start. It describes the cluster as it is, not as a trial left it.

use std::fmt::Write;

use stowage_framework::host::Stage;
use stowage_framework::{GangTrial, Refusal};
use stowage_model::{Condition, Reason, readable};

use super::search;
use super::trial::{MemberPlacement, Trial};
use crate::decide::{CycleContext, Shortage};
use crate::failure::Failure;

/// The condition of a gang that does not fit, and the members that do. No member may be placed in the trial.
pub(super) fn word(trial: &mut Trial<'_, '_>) -> (Condition, Vec<MemberPlacement>) {
    let stuck = search::place_what_fits(trial).unwrap_or(0);
    let fitted = trial.take_placements();
    let mut message = format!("gang {} cannot start: ", trial.gang().key());

    if let Some((pod, refusal)) = trial.refusal() {
        // Even a member that is merely held keeps the others waiting, and they must be told.
        let condition = trial.condition_for(refusal).unwrap_or_else(|| Failure::error(refusal.cause()).0);
        let message = format!("{message}{pod}: {}", condition.message).into();
        return (Condition { reason: condition.reason, message }, fitted);
    }

    let placement = trial.ask_stages(|stage, trial| match stage {
        Stage::GangPlacement(stage) => stage.describe(trial),
        _ => None,
    });
    let needed = trial.needed().members;
    message += &placement.unwrap_or_else(|| match (fitted.len(), needed) {
        (_, 1) => "its pod does not fit".to_owned(),
        (0, _) => format!("it needs {needed} pods together, and none fits"),
        (1, _) => format!("it needs {needed} pods together, and only 1 fits"),
        (some, _) => format!("it needs {needed} pods together, and only {some} fit"),
    });

    let alike = (0..trial.members().len()).filter(|member| trial.are_alike(stuck, *member)).count();
    // A member that needs the company of its peers would fit no node of the cluster as it is.
    let skips_improvable_filters = !fitted.is_empty();
    let survey = trial.decide(stuck, |decider, cycle| {
        let survey = decider.survey(CycleContext { skips_improvable_filters, ..cycle })?;
        Some((survey.message.clone(), survey.shortage(cycle).filter(|shortage| shortage.pods < alike)))
    });
    match survey {
        Some(Some((nodes, shortage))) => {
            if let Some(shortage) = shortage {
                message += &describe(&shortage, alike);
            }
            let _ = write!(message, ". For {}, {nodes}", trial.pod(stuck).name);
        }
        Some(None) => {
            _ = trial.unless_failed::<()>(stuck, Err(Failure::error("it may fit after all, and will be tried again")))
        }
        None => {}
    }
    (Condition { reason: Reason::Unschedulable, message: message.into() }, fitted)
}

/// The condition of a gang whose trial met an error.
pub(super) fn failure(trial: &Trial<'_, '_>) -> Option<Condition> {
    let (pod, Failure(Condition { reason, message })) = trial.failure()?;
    Some(Condition {
        reason: *reason,
        message: format!("gang {} cannot start: {pod}: {message}", trial.gang().key()).into(),
    })
}

/// Whether all that stops the gang is expected to pass, so that it should get no warning.
pub(super) fn is_expected(trial: &Trial<'_, '_>) -> bool {
    trial.failure().is_none() && matches!(trial.refusal(), Some((_, Refusal::Wait(_) | Refusal::Hold(_))))
}

fn describe(Shortage { resource, each, free, most_on_a_node, pods }: &Shortage, alike: usize) -> String {
    let amount = |amount| readable(resource, amount);
    let needs = match alike {
        1 => format!("needs a node with {} {resource} free", amount(*each)),
        _ => format!("needs {} {resource} free for each of {alike} pods", amount(*each)),
    };
    let has = match pods {
        _ if *free == 0 => "none is free".to_owned(),
        0 => format!("{} are free, but no node has more than {}", amount(*free), amount(*most_on_a_node)),
        _ => format!("{} are free, which is room for {pods}", amount(*free)),
    };
    format!(". It {needs}; {has}")
}
