//! Asks the kernel to wake our threads at the right moment, since most of a review's time goes to waiting for a CPU.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::io::AsyncRead;
use tokio_util::io::InspectReader;

/// Shortens the time slice of this thread, and of those that it starts. It needs no privilege, and may have no effect.
///
/// A review passes between two threads. On a busy machine each would wait for some other process's time slice to end,
/// which takes up to 4 ms. From Linux 6.12 a thread with a shorter slice goes first, and gets no more CPU in all.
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

/// A socket's `SO_RCVLOWAT`: how many bytes must have come before its reader is woken. It must not outlive the socket.
pub(crate) struct WakeMark {
    socket: RawFd,
    is_raised: AtomicBool,
}

impl WakeMark {
    pub(crate) fn of(socket: &impl AsRawFd) -> Self {
        Self { socket: socket.as_raw_fd(), is_raised: AtomicBool::new(false) }
    }

    /// Wraps the socket so that any read lowers the mark. What remains of a message after that read may be very short.
    pub(crate) fn lowered_by_reading<S: AsyncRead>(&self, socket: S) -> InspectReader<S, impl FnMut(&[u8])> {
        InspectReader::new(socket, |_| {
            if self.is_raised.swap(false, Relaxed) {
                self.set(1);
            }
        })
    }

    pub(crate) fn raise_until_next_read(&self, bytes: u16) {
        self.is_raised.store(true, Relaxed);
        self.set(bytes);
    }

    #[expect(unsafe_code, reason = "socket2 does not wrap SO_RCVLOWAT")]
    fn set(&self, bytes: u16) {
        // Other kernels may not wake the reader for what came before the mark was lowered.
        if !cfg!(target_os = "linux") {
            return;
        }
        let bytes = libc::c_int::from(bytes);
        let length = size_of_val(&bytes) as libc::socklen_t;
        // SAFETY: the call only reads a number, through a valid pointer and its length.
        unsafe {
            libc::setsockopt(self.socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw const bytes).cast(), length)
        };
    }
}
