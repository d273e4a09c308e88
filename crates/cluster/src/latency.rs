//! Asks the kernel to wake our threads at the right moment, since most of a review's time goes to waiting for a CPU.

use std::os::fd::{AsRawFd, RawFd};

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

/// How many bytes must have come on a socket before its reader is woken. It must not outlive the socket.
pub(crate) struct WakeMark(RawFd);

impl WakeMark {
    pub(crate) fn of(socket: &impl AsRawFd) -> Self {
        Self(socket.as_raw_fd())
    }

    #[expect(unsafe_code, reason = "socket2 does not wrap SO_RCVLOWAT")]
    pub(crate) fn set(&self, bytes: u16) {
        // Other kernels may not wake the reader for what came before the mark was lowered.
        if !cfg!(target_os = "linux") {
            return;
        }
        let bytes = libc::c_int::from(bytes);
        let length = size_of_val(&bytes) as libc::socklen_t;
        // SAFETY: the call only reads a number, through a valid pointer and its length.
        unsafe { libc::setsockopt(self.0, libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw const bytes).cast(), length) };
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncWriteExt;
    use tokio::net::{TcpListener, TcpStream};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_reader_sleeps_below_the_mark_and_wakes_when_it_is_lowered() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut writer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (reader, _) = listener.accept().await.unwrap();
        // A new socket counts as readable until a read has failed.
        reader.try_read(&mut [0]).unwrap_err();
        let mark = WakeMark::of(&reader);
        mark.set(5);
        writer.write_all(b"head").await.unwrap();
        assert!(timeout(Duration::from_millis(50), reader.readable()).await.is_err());
        mark.set(1);
        timeout(Duration::from_secs(60), reader.readable()).await.unwrap().unwrap();
    }
}
