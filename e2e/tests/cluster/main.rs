//! Tests against a real control plane, one module a topic.

mod devices;
mod extenders;
mod faults;
mod gangs;
mod harness;
mod install;
mod newer;
mod offline;
mod parity;
mod plugins;
mod profiles;
mod protobuf;
mod queue_definition;
mod queues;
mod rebalance;
mod referee;
mod scheduling;
mod serving;
mod storage;
mod what_if;
