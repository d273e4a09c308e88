//! Makes plugins from their names and arguments.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;
use stowage_model::Name;

use crate::{Plugin, PluginError};

type Factory = Box<dyn Fn(&Value) -> Result<Plugin, String> + Send + Sync>;

/// The plugins that a configuration can name.
#[derive(Default)]
pub struct Registry {
    factories: BTreeMap<Name, Factory>,
}

impl Registry {
    /// Adds a plugin, or replaces the one of that name. `make` gets its `args` from `pluginConfig`, read from `{}` if
    /// there are none, may refuse them with a text for the user, and runs once for each profile that enables it.
    pub fn register<A: DeserializeOwned>(
        &mut self,
        name: &str,
        make: impl Fn(A) -> Result<Plugin, String> + Send + Sync + 'static,
    ) -> &mut Self {
        let factory =
            move |args: &Value| make(serde_path_to_error::deserialize(args).map_err(|error| error.to_string())?);
        self.factories.insert(name.into(), Box::new(factory));
        self
    }

    /// Makes the plugin called `name`, if there is one.
    pub fn make(&self, name: &str, args: &Value) -> Option<Result<Plugin, PluginError>> {
        self.factories
            .get(name)
            .map(|factory| factory(args).map_err(|cause| PluginError::Args { plugin: name.into(), cause }))
    }

    /// The names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.factories.keys()
    }
}
