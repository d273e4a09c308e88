//! Tests against a real control plane, one module a topic.

mod devices;
mod gangs;
mod harness;
mod install;
mod profiles;
mod serving;
mod storage;
