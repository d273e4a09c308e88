//! Keeps a plugin's panic to the pod that caused it.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs plugin code, and returns its panic's message if it panics.
///
/// `work` must not change the scheduler cache's accounts: a panic in there is ours, and has to stop the process.
pub(crate) fn guard<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        text.unwrap_or("no message").to_owned()
    })
}
