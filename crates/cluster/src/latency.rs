//! Asks the kernel to run this thread promptly when it wakes.
//!
//! A review passes between two threads. On a busy machine each would wait for some other process's time slice to end,
//! which takes up to 4 ms. From Linux 6.12 a thread with a shorter slice goes first, and gets no more CPU in all.

/// Shortens the time slice of this thread, and of those that it starts. It needs no privilege, and may have no effect.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no maintained crate wraps sched_setattr")]
pub(crate) fn shorten_time_slice() {
    /// The shortest that the kernel takes.
    const SLICE_NANOSECONDS: u64 = 100_000;

    // SAFETY: the struct is plain numbers, and each call gets a valid pointer to one of the size that it is told.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let was_read = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0) == 0;
        if was_read && attributes.sched_policy == libc::SCHED_OTHER.cast_unsigned() {
            attributes.sched_runtime = SLICE_NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn shorten_time_slice() {}
