//! Messages over sockets: length-prefixed frames, and TCP connections on which both ends prove that they hold the
//! application's secret before any frame is read.

use std::collections::HashMap;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Does not flush.
pub(crate) fn write_frame(writer: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
    writer.write_all(&(bytes.len() as u64).to_le_bytes())?;
    writer.write_all(&bytes)
}

pub(crate) fn read_frame<T: DeserializeOwned>(reader: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 8];
    reader.read_exact(&mut length)?;
    let (length, mut bytes) = (u64::from_le_bytes(length), Vec::new());
    bytes.try_reserve_exact(length as usize)?;
    reader.take(length).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

/// Both directions of a socket, buffered.
pub(crate) struct Channel<S: Write> {
    pub reader: BufReader<S>,
    pub writer: BufWriter<S>,
}

impl<S: Read + Write> Channel<S> {
    pub fn new(reader: S, writer: S) -> Self {
        Self { reader: BufReader::with_capacity(1 << 16, reader), writer: BufWriter::with_capacity(1 << 16, writer) }
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        write_frame(&mut self.writer, message)?;
        self.writer.flush()
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        read_frame(&mut self.reader)
    }
}

pub(crate) type Connection = Channel<TcpStream>;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Secret([u8; 32]);

impl Secret {
    pub fn random() -> io::Result<Self> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self(bytes))
    }

    /// Each end signs both nonces and its own role, so that a proof can be neither replayed nor reflected.
    fn authenticate(self, mut stream: TcpStream, is_server: bool) -> io::Result<Connection> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
        let mut swap = |ours: [u8; 32]| {
            let mut theirs = [0; 32];
            stream.write_all(&ours).and_then(|()| stream.read_exact(&mut theirs)).map(|()| theirs)
        };
        let proof = |by_server: bool, own: &[u8], other: &[u8]| {
            blake3::keyed_hash(&self.0, &[&[u8::from(by_server)], own, other].concat())
        };
        let ours = Self::random()?.0;
        let theirs = swap(ours)?;
        if proof(!is_server, &theirs, &ours) != swap(proof(is_server, &ours, &theirs).into())? {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the peer does not hold the secret"));
        }
        stream.set_read_timeout(None)?;
        Ok(Channel::new(stream.try_clone()?, stream))
    }
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    // Stack pages are committed only when touched. A deep lineage or plan needs many.
    let thread = std::thread::Builder::new().name(name.into()).stack_size(512 << 20);
    thread.spawn(body).map(drop).map_err(|error| Error::io("cannot start a thread", error))
}

/// Listens on loopback until dropped, and gives each authenticated connection a thread.
pub(crate) struct Server {
    pub address: SocketAddr,
    closed: Arc<AtomicBool>,
}

impl Server {
    pub fn start(secret: Secret, serve: impl Fn(Connection) -> io::Result<()> + Send + Sync + 'static) -> Result<Self> {
        let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|port| Ok((port.local_addr()?, port)));
        let (address, listener) = bind().map_err(|error| Error::io("cannot listen on loopback", error))?;
        let (closed, serve) = (Arc::new(AtomicBool::new(false)), Arc::new(serve));
        let server = Self { address, closed: closed.clone() };
        spawn("listener", move || {
            for stream in listener.incoming().take_while(|_| !closed.load(Relaxed)).flatten() {
                let serve = serve.clone();
                // A connection that fails is closed, which is how its other end finds out.
                let _ = spawn("connection", move || drop(secret.authenticate(stream, true).and_then(&*serve)));
            }
        })?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.closed.store(true, Relaxed);
        // Wakes the listener.
        let _ = TcpStream::connect(self.address).and_then(|stream| stream.shutdown(Shutdown::Both));
    }
}

/// Makes connections, and keeps those that are idle.
pub(crate) struct Dialer {
    secret: Secret,
    idle: Mutex<HashMap<SocketAddr, Vec<Connection>>>,
}

impl Dialer {
    pub fn new(secret: Secret) -> Self {
        Self { secret, idle: Mutex::default() }
    }

    pub fn connect(&self, address: SocketAddr) -> io::Result<Connection> {
        let idle = self.idle.lock().get_mut(&address).and_then(Vec::pop);
        idle.map_or_else(|| self.secret.authenticate(TcpStream::connect(address)?, false), Ok)
    }

    /// Only for a connection with no reply outstanding.
    pub fn release(&self, address: SocketAddr, connection: Connection) {
        self.idle.lock().entry(address).or_default().push(connection);
    }
}
