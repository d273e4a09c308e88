//! A fast, pluggable Kubernetes pod scheduler that decides as kube-scheduler does.
//!
//! This library is for building stowage with plugins of your own, and is the only dependency that you need. The binary
//! gets every command, and a configuration enables the plugin by name. [`framework`] has the traits, and [`testing`]
//! a way to test them.
//!
//! ```no_run
//! use stowage_scheduler::framework::{Context, Filter, Plugin, Prepared, Verdict, View, facet};
//! use stowage_scheduler::{NoArgs, model};
//!
//! /// Keeps each namespace on the nodes that are labelled for it.
//! struct Tenants;
//!
//! impl Filter for Tenants {
//!     type Input = model::Name;
//!     type Reads = facet::Labels;
//!
//!     fn prepare(&self, cx: &Context<'_>) -> Prepared<model::Name> {
//!         Ok(Some(cx.pod().namespace.clone()))
//!     }
//!
//!     fn check(&self, namespace: &model::Name, labels: View<'_, Self::Reads>, verdict: &mut Verdict) {
//!         if labels.get("tenant") != Some(namespace) {
//!             verdict.rule_out("node(s) belong to another tenant");
//!         }
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let mut registry = stowage_scheduler::registry();
//!     registry.register("Tenants", |_: NoArgs| Ok(Plugin::new().filter(Tenants)));
//!     stowage_scheduler::main(registry)
//! }
//! ```

mod cli;
mod commands;
mod config;
mod flags;
mod logging;
#[cfg(test)]
mod plugin_tests;
pub mod testing;

pub use cli::main;
pub use stowage_plugins::{LowerPriority, NoArgs, registry};
pub use {serde, serde_json, stowage_model as model};

/// The plugin traits, and the views that plugins get.
pub mod framework {
    pub use stowage_framework::*;

    /// Keeps the engine's storage, which the framework's crate shares with it, out of the plugin API.
    #[expect(hidden_glob_reexports, reason = "that is its purpose")]
    mod host {}
}
