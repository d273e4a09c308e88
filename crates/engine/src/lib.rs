//! The caches, queue and scheduling cycle of the stowage scheduler.
//!
//! The engine has no async code, clock, socket or lock, and lives on one thread. The same events, times and seed give
//! the same commands. A driver loops over four calls:
//!
//! 1. [`Engine::handle`] for each event that has come in.
//! 2. [`Engine::step`], until it returns `None` or more events are waiting. A standby leaves this out.
//! 3. [`Engine::commands`], to carry them out.
//! 4. [`Engine::next_deadline`], to know how long it may sleep.
//!
//! Between any two of these it may call [`Engine::review`], for a write that another scheduler is about to make.

mod admission;
mod binding;
mod cache;
mod counts;
mod cycle;
mod decide;
mod engine;
mod equivalence;
mod evaluator;
mod evictions;
mod experiment;
mod explain;
mod explanation;
mod extenders;
mod failure;
mod gang;
mod gang_statuses;
mod guard;
mod handle;
mod holding;
mod levels;
mod membership;
mod outbox;
mod overview;
mod pending;
mod pod_info;
mod protocol;
mod queue;
mod queue_statuses;
mod referee;
mod reservation;
mod settings;
mod stats;
mod surveys;
mod table;
mod transaction;
mod waiting_gangs;
mod waking;

// For the benchmarks of its calls.
#[doc(hidden)]
pub use cache::{Added, SchedulerCache};
pub use engine::Engine;
pub use experiment::{Checkpoint, Experiment};
pub use explanation::{
    ClassExplanation, ColumnExplanation, Explanation, GangExplanation, NodeExplanation, Preemption, Rejection,
};
pub use membership::Groupings;
pub use overview::WaitingUnit;
pub use protocol::{
    BindOutcome, Binder, Command, Event, FilterReply, ObjectEvent, Question, Report, RequestError, Review, Ruling,
    Ticket, Time, WriteOutcome,
};
pub use settings::{Extender, Settings};
pub use stats::{Attempt, AttemptResult, Stats, Totals};
