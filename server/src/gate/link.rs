//! What is known of one connection. Its socket, its requests and the gate's sweep share it.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use futures::task::AtomicWaker;
use raftline_metadata::access::{Deed, DeedKind, Identity, Witness};
use raftline_proto::{Error, ErrorCode};
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;

use crate::audit::Event;
use crate::certificates::holder::Holder;
use crate::config::STRANGER_CALLS;
use crate::limits::pool::Party;
use crate::{Flow, Gate, STRANGER_BYTES};

pub(crate) enum Transport {
    Plain,
    /// Plain text, on a port that has TLS.
    LacksTls,
    /// The same while the cluster is being secured. Nobody logs in.
    Open,
    Tls(Option<Holder>),
}

/// The credential that last passed: whether it was a browser's session, its bytes, and who it was.
type Passed = (bool, Box<[u8]>, Identity);

pub struct Link {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub(crate) gate: Arc<Gate>,
    pub(crate) id: u64,
    /// The limit that it is past. It is kept only for long enough to be told, or to prove a node's.
    pub(crate) past_limit: Option<String>,
    transport: OnceLock<Transport>,
    is_node: AtomicBool,
    is_known: AtomicBool,
    pub(crate) was_refused: AtomicBool,
    pub(crate) is_announced: AtomicBool,
    /// It is locked while a password or a token is checked.
    pub(crate) login: Mutex<Option<Passed>>,
    pub(crate) failed_logins: AtomicUsize,
    first_user: OnceLock<Arc<str>>,
    closed: CancellationToken,
    is_closed: AtomicBool,
    /// Wakes the task that has the socket.
    pub(crate) waker: AtomicWaker,
    pub(crate) requests_open: AtomicUsize,
    pub(crate) requests_begun: AtomicU64,
    /// For each [`Flow`], the bytes that have passed, and the held bytes that wait for the peer.
    pub(crate) moved: [AtomicU64; 2],
    pub(crate) owed: [AtomicUsize; 2],
    /// A large request has been given room.
    pub(crate) receiving: Notify,
}

/// Keeps a connection from counting as idle.
pub struct Busy(Arc<Link>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.requests_open.fetch_sub(1, Relaxed);
    }
}

impl Link {
    pub(crate) fn new(
        gate: Arc<Gate>,
        id: u64,
        [peer, local]: [SocketAddr; 2],
        past_limit: Option<String>,
    ) -> Link {
        Link {
            peer,
            local,
            is_known: AtomicBool::new(!gate.authenticates),
            gate,
            id,
            past_limit,
            transport: OnceLock::new(),
            is_node: AtomicBool::new(false),
            was_refused: AtomicBool::new(false),
            is_announced: AtomicBool::new(false),
            login: Mutex::default(),
            failed_logins: AtomicUsize::new(0),
            first_user: OnceLock::new(),
            closed: CancellationToken::new(),
            is_closed: AtomicBool::new(false),
            waker: AtomicWaker::new(),
            requests_open: AtomicUsize::new(0),
            requests_begun: AtomicU64::new(0),
            moved: Default::default(),
            owed: Default::default(),
            receiving: Notify::new(),
        }
    }

    pub(crate) fn shake_hands(&self, transport: Transport) {
        match self.transport.get_or_init(|| transport) {
            Transport::Tls(Some(Holder::Node)) => self.mark_node(),
            Transport::Tls(Some(Holder::User(name, _))) => {
                self.mark_user(name);
                self.note_login(Some(name), "with a certificate", None);
            }
            Transport::Open => self.mark_known(),
            _ => {}
        }
    }

    pub(crate) fn holder(&self) -> Option<&Holder> {
        match self.transport.get()? {
            Transport::Tls(holder) => holder.as_ref(),
            _ => None,
        }
    }

    pub(crate) fn address(&self) -> IpAddr {
        self.peer.ip().to_canonical()
    }

    pub(crate) fn authenticates(&self) -> bool {
        self.gate.authenticates && !matches!(self.transport.get(), Some(Transport::Open))
    }

    pub fn has_tls(&self) -> bool {
        matches!(self.transport.get(), Some(Transport::Tls(_)))
    }

    pub(crate) fn is_node(&self) -> bool {
        self.is_node.load(Relaxed)
    }

    pub(crate) fn mark_node(&self) {
        if !self.is_node.swap(true, Relaxed) {
            self.mark_known();
            self.gate.register.leave(self);
        }
    }

    /// Whether someone has logged in on it, or nobody needs to.
    pub fn is_known(&self) -> bool {
        self.is_known.load(Acquire)
    }

    pub(crate) fn mark_user(&self, name: &str) {
        self.first_user.get_or_init(|| name.into());
        self.mark_known();
    }

    pub(crate) fn party(&self) -> Party {
        self.first_user.get().cloned().map_or(Party::Address(self.address()), Party::User)
    }

    /// For the calls that need no login.
    pub fn check_open_calls(&self) -> Result<(), Error> {
        if self.is_known() || self.requests_open.load(Relaxed) <= STRANGER_CALLS {
            return Ok(());
        }
        let message = format!("a connection may have {STRANGER_CALLS} calls open before it logs in");
        Err(Error::new(ErrorCode::LimitExceeded, message))
    }

    fn mark_known(&self) {
        self.is_known.store(true, Release);
        self.waker.wake();
    }

    pub(crate) fn has_sent_too_much(&self) -> bool {
        !self.is_known() && self.moved[Flow::In as usize].load(Relaxed) >= STRANGER_BYTES as u64
    }

    pub(crate) fn check_admitted(&self) -> Result<(), Error> {
        match (&self.past_limit, self.transport.get()) {
            (_, Some(Transport::LacksTls)) => {
                Err(Error::new(ErrorCode::TlsFailed, "this port speaks TLS, and the client does not")
                    .with_help("connect with TLS: pass --tls-ca FILE or --tls, or use https://"))
            }
            (Some(limit), _) if !self.is_node() => Err(Error::new(ErrorCode::Unavailable, limit)),
            _ => Ok(()),
        }
    }

    pub fn busy(self: &Arc<Self>) -> Busy {
        self.requests_open.fetch_add(1, Relaxed);
        self.requests_begun.fetch_add(1, Relaxed);
        Busy(self.clone())
    }

    pub(crate) fn close(&self) {
        self.is_closed.store(true, Release);
        self.closed.cancel();
        self.waker.wake();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire)
    }

    pub async fn until_closed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.closed.run_until_cancelled(work).await
    }

    /// Logs why the peer is turned away. Anybody can cause that, so only so many lines are warnings.
    pub fn complain(&self, why: impl Display) {
        self.gate.register.complain(format_args!("refused {}: {why}", self.peer));
    }
}

impl Witness for Link {
    fn saw(&self, by: Option<(&Arc<str>, IpAddr)>, deed: Deed) {
        let (user, address) =
            (by.map(|(user, _)| user.clone()), by.map_or(self.address(), |(_, address)| address));
        let refused =
            user.clone().filter(|_| deed.kind == DeedKind::Refusal).map(|user| (user, deed.action.clone()));
        if self.gate.audit.record(Event { user, address: Some(address), deed })
            && let Some((user, action)) = refused
        {
            self.gate
                .register
                .complain(format_args!("refused user {user:?} at {address}: it may not {action:.1000}"));
        }
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the connection from {}", self.peer)
    }
}
