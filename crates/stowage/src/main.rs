//! The `stowage` binary.

fn main() -> std::process::ExitCode {
    stowage_scheduler::main(stowage_scheduler::registry())
}
