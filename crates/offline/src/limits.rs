//! The bounds on input. Each is far above what a real cluster reaches; `docs/simulate.md` lists them.

use crate::Error;
use crate::records::Record;

/// The bytes in one file or stream.
pub const FILE_BYTES: u64 = 32 << 30;

/// The bytes in a CSV of jobs.
pub const JOBS_BYTES: u64 = 256 << 20;

/// The bytes in one object. The API server accepts 3 MiB.
pub const OBJECT_BYTES: usize = 16 << 20;

/// How deep maps and lists may nest within an object.
pub const DEPTH: usize = 100;

/// How many times its own size aliases may make of a YAML file, beyond one object's worth.
pub const ALIAS_GROWTH: usize = 100;

/// The pods that all workloads together may add.
pub const NEW_PODS: u64 = 1_000_000;

/// The Jobs of one JobSet, or the groups of one LeaderWorkerSet or RayCluster.
pub const POD_GROUPS: u64 = 10_000;

/// The different pods that one `explain` judges.
pub const JUDGED_PODS: usize = 100;

/// The copies of a node that are tried.
pub const ADDED_NODES: usize = 10_000;

/// Refuses a workload whose `more` pods, with those of the workloads `so_far`, are too many.
pub fn check_new_pods(workload: &Record, so_far: u64, more: u64) -> Result<(), Error> {
    if so_far.saturating_add(more) > NEW_PODS {
        let cause = format!("its {more} replicas take the new pods of all workloads past the limit of {NEW_PODS}");
        return Err(workload.blame(cause));
    }
    Ok(())
}

pub fn too_large() -> String {
    format!("an object is larger than the limit of {} MiB", OBJECT_BYTES >> 20)
}

pub fn too_deep() -> String {
    format!("the nesting is deeper than the limit of {DEPTH} levels")
}
