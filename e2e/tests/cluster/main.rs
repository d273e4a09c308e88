//! Tests against a real control plane, one module a topic.

mod harness;
mod install;
mod serving;
