//! The first message of a TLS connection, which names the server that the client wants.
//!
//! A Service sends the API server to any replica, and only the leader has the webhook's key. So a standby reads this
//! much, and passes the whole connection on to the leader, still encrypted.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::rustls::server::{Accepted, Acceptor};

/// Well within the webhook's timeout, so that a leader that is gone delays a binding only this long.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const LARGEST_HELLO: usize = 64 * 1024;

pub(super) struct Hello {
    pub(super) accepted: Accepted,
    /// All that has been read from the connection.
    bytes: Vec<u8>,
}

impl Hello {
    pub(super) async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut acceptor = Acceptor::default();
        let mut bytes = Vec::with_capacity(2048);
        while bytes.len() < LARGEST_HELLO {
            let known = bytes.len();
            if stream.read_buf(&mut bytes).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut unread = &bytes[known..];
            while !unread.is_empty() {
                acceptor.read_tls(&mut unread)?;
            }
            if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
                return Ok(Self { accepted, bytes });
            }
        }
        Err(io::Error::other("the client's hello is too large"))
    }

    /// Opens a connection to `leader`, and repeats the hello on it.
    pub(super) async fn repeat_to(self, leader: SocketAddr) -> io::Result<TcpStream> {
        let mut onward = timeout(CONNECT_TIMEOUT, TcpStream::connect(leader)).await??;
        onward.set_nodelay(true)?;
        onward.write_all(&self.bytes).await?;
        Ok(onward)
    }
}
