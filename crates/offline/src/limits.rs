//! The bounds on input. Each is far above what a real cluster reaches; `docs/simulate.md` lists them.

/// The bytes in one file or stream.
pub const FILE_BYTES: u64 = 32 << 30;

/// The bytes in one object. The API server accepts 3 MiB.
pub const OBJECT_BYTES: usize = 16 << 20;

/// How deep maps and lists may nest within an object.
pub const DEPTH: usize = 100;

/// How many times its own size aliases may make of a YAML file, beyond one object's worth.
pub const ALIAS_GROWTH: usize = 100;

/// The nodes under a YAML document's anchors. The parser keeps them, with their own aliases expanded.
pub const ANCHORED_NODES: usize = 100_000;

/// The nodes that a YAML document's aliases stand for.
pub const ALIASED_NODES: usize = 500_000;

/// The pods that all workloads together may add.
pub const NEW_PODS: u64 = 1_000_000;

/// The copies of a node that are tried.
pub const ADDED_NODES: usize = 10_000;

pub fn too_large() -> String {
    format!("an object is larger than the limit of {} MiB", OBJECT_BYTES >> 20)
}

pub fn too_deep() -> String {
    format!("the nesting is deeper than the limit of {DEPTH} levels")
}
