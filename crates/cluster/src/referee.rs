//! The cluster's side of the referee: a validating webhook on other schedulers' bindings and device allocations.
//!
//! On the control thread, the [`Keeper`] registers the webhook with the API server and the [`Webhook`] takes its calls.
//! Each review goes to the [`Desk`] on the engine's thread, where the engine judges it.
//!
//! The webhook is in the path of every other scheduler, so whatever goes wrong here lets the request through.

mod certificate;
mod configuration;
mod desk;
mod keeper;
mod options;
mod webhook;
mod wire;

pub(crate) use self::certificate::ServingCertificate;
pub(crate) use self::configuration::TERM_LABEL;
pub(crate) use self::desk::Desk;
#[cfg(test)]
pub(crate) use self::desk::DeskClient;
pub(crate) use self::keeper::Keeper;
pub use self::options::{RefereeOptions, WebhookAddress, WebhookAddressError};
pub(crate) use self::webhook::Webhook;

#[cfg(test)]
pub(crate) mod tests;
