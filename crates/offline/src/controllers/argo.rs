//! Argo's Rollout, which is read as a Deployment is once it has a template of its own.

use serde_json::Value;

use crate::records::{Record, Records};
use crate::{Error, edit, kinds};

/// Gives each Rollout that has a `workloadRef` the template of the Deployment that it names.
pub fn borrow_templates(records: &mut Records) -> Result<(), Error> {
    for mut rollout in records.take(&kinds::ROLLOUTS) {
        let object: Value = rollout.read()?;
        if let Some(name) = edit::text(&object["spec"]["workloadRef"]["name"]) {
            match records.get(&kinds::DEPLOYMENTS, &rollout.meta.namespace, name) {
                Some(deployment) => borrow_with_history(&mut rollout, deployment)?,
                None if rollout.may_be_edited() => {
                    return Err(rollout.blame(format_args!("spec.workloadRef: no Deployment {name:?} is in the input")));
                }
                // Its pods are in the input as they are, and no more can be made.
                None => continue,
            }
        }
        records.put(rollout);
    }
    Ok(())
}

/// A change to the Deployment's template is a change to the Rollout, even if the Rollout is in the input only once.
fn borrow_with_history(rollout: &mut Record, deployment: &Record) -> Result<(), Error> {
    if deployment.earlier.is_some() && rollout.stored && rollout.earlier.is_none() {
        rollout.earlier = Some(Box::new(rollout.clone()));
    }
    if let Some(earlier) = &mut rollout.earlier {
        borrow(earlier, deployment.earlier.as_deref().unwrap_or(deployment))?;
    }
    borrow(rollout, deployment)
}

fn borrow(rollout: &mut Record, deployment: &Record) -> Result<(), Error> {
    let deployment: Value = deployment.read()?;
    rollout.edit(|rollout| {
        if rollout["spec"]["workloadRef"].is_object() {
            *edit::at(rollout, &["spec", "template"]) = deployment["spec"]["template"].clone();
            edit::fill(rollout, &["spec", "selector"], deployment["spec"]["selector"].clone());
        }
    })
}
