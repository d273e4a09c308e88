//! Why a plugin cannot be made or enabled.

use stowage_model::Name;

/// A fault in a configuration's use of one plugin.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PluginError {
    /// No plugin is registered under this name.
    #[error("there is no plugin called {0:?}")]
    Unknown(Name),
    /// Its `args` cannot be read, or it has refused them.
    #[error("the args of {plugin}: {cause}")]
    Args {
        /// The plugin.
        plugin: Name,
        /// What is wrong, and in which field.
        cause: String,
    },
    /// Its weight is negative, or so large that a node's total score could overflow.
    #[error("the weight of {plugin} is {weight}, but must be between 0 and {most}")]
    Weight {
        /// The plugin.
        plugin: Name,
        /// Its weight.
        weight: i32,
        /// What the profile's other plugins leave.
        most: i32,
    },
}
