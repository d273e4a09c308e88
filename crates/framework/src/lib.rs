//! Plugin traits of the stowage scheduler, and the views that plugins get.
