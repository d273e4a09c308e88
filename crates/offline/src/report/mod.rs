//! The answers, written out for programs, terminals and browsers.

mod explain_json;
mod explain_table;
mod html;
mod json;
mod page_pods;
mod queues;
mod rebalance;
mod replay_html;
mod replay_json;
mod replay_summary;
mod simulate_table;
mod summary;
mod terminal;
