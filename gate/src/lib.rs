//! What stands between a node's ports and its protocols: TLS, logins, and the limits on what callers take.
//!
//! A node has one [`Gate`]. It accepts connections, each of which has a [`Link`]. A protocol learns from
//! the link who its [`Caller`] is, and asks the caller's rights before it does anything. The rules
//! themselves are in the metadata, which the node passes on with [`Gate::learn`].
//!
//! Other nodes are known by their certificates. No limit applies to them, so clients cannot keep the
//! cluster from working. Work that a node passes on for a user has been limited where it came in.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod accept;
mod bodies;
mod budget;
mod caller;
mod certificates;
mod config;
mod framing;
mod gzip;
mod holder;
mod link;
mod login;
pub mod password;
mod quota;
mod register;
mod sasl;
mod socket;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use raftline_metadata::Image;
use raftline_metadata::access::Access;
use raftline_proto::transport::Dialer;
use raftline_proto::{Error, ErrorCode};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

pub use accept::Speaks;
pub use bodies::{Received, meter_request, meter_response};
pub use budget::{Flow, Hold};
pub use caller::{Caller, acting_for};
pub use config::{Config, KeyFiles, Limits, NodeFiles, STRANGER_BYTES};
pub use link::{Busy, Link};
pub use sasl::{SASL_MECHANISMS, Sasl};
pub use socket::Socket;

use crate::budget::Pool;
use crate::certificates::Certificates;
use crate::quota::Quotas;
use crate::register::Register;

const SWEEP_EVERY: Duration = Duration::from_millis(250);
const RELOAD_EVERY: Duration = Duration::from_secs(1);
/// Hashing a password is slow by design, and anybody can ask for it.
const HASHES_AT_ONCE: usize = 2;
/// Those who ask stand in one of these lines, by their address, so that one address cannot crowd out the rest.
const HASH_LINES: usize = 64;

pub struct Gate {
    authenticates: bool,
    may_reopen: bool,
    /// The metadata has shown that the node was started without the authentication that it should have.
    exposed: CancellationToken,
    certificates: Certificates,
    /// `None` until the node has metadata.
    access: watch::Sender<Option<Arc<Access>>>,
    register: Register,
    /// For each [`Flow`].
    pools: [Pool; 2],
    quotas: Quotas,
    hashing: Arc<Semaphore>,
    hash_lines: [tokio::sync::Mutex<()>; HASH_LINES],
    failed_logins: AtomicU64,
}

/// For the metrics.
pub struct Figures {
    pub connections: u64,
    pub dropped_connections: u64,
    pub failed_logins: u64,
    pub in_flight_bytes: u64,
    /// Of the certificate that expires first, among its own and its authorities', in Unix seconds.
    pub certificate_expiry: Option<u64>,
}

impl Gate {
    /// Reads the certificates, and fails unless they can be used.
    pub fn new(config: &Config) -> Result<Arc<Gate>, Error> {
        config.validate()?;
        Ok(Arc::new(Gate {
            authenticates: config.authenticates,
            may_reopen: config.may_reopen,
            exposed: CancellationToken::new(),
            certificates: Certificates::load(config)?,
            access: watch::Sender::default(),
            register: Register::new(config.limits),
            pools: [(); 2].map(|()| Pool::new(config.limits.in_flight_bytes / 2)),
            quotas: Quotas::default(),
            hashing: Arc::new(Semaphore::new(HASHES_AT_ONCE)),
            hash_lines: std::array::from_fn(|_| Default::default()),
            failed_logins: AtomicU64::new(0),
        }))
    }

    pub fn authenticates(&self) -> bool {
        self.authenticates
    }

    /// For changes to users, ACLs and quotas: whoever makes them must not believe that they hold.
    pub fn check_authenticates(&self) -> Result<(), Error> {
        if self.authenticates {
            return Ok(());
        }
        let message =
            "this cluster runs without authentication, so users, ACLs and quotas would have no effect";
        Err(Error::new(ErrorCode::AuthenticationOff, message)
            .with_help("docs/security.md shows how to turn it on"))
    }

    /// How this node connects to others.
    pub fn dialer(&self) -> &Dialer {
        self.certificates.dialer()
    }

    /// Must be given every new image, before anyone is told that the node has applied it.
    pub fn learn(&self, image: &Image) {
        if !self.authenticates && !self.may_reopen && !image.access().decoy().is_empty() {
            self.exposed.cancel();
        }
        self.access.send_if_modified(|known| {
            let is_same = known.as_ref().is_some_and(|known| Arc::ptr_eq(known, image.access()));
            let is_news = !is_same && image.cluster_id().is_some();
            if is_news {
                *known = Some(image.access().clone());
            }
            is_news
        });
    }

    /// Waits until it turns out that forgotten flags would open a secured cluster. The node must then stop.
    pub async fn exposure(&self) -> Error {
        self.exposed.cancelled().await;
        Error::new(ErrorCode::AuthenticationOff, "this cluster has authentication on, and this node has not")
            .with_help("pass --tls-cert, --tls-key and --tls-ca, or --auth false to let anyone in")
    }

    /// Enforces the limits on time, and reloads certificates. It never returns.
    pub async fn run(self: Arc<Self>) {
        let sweep = async {
            loop {
                tokio::time::sleep(SWEEP_EVERY).await;
                self.register.sweep(self.pools.each_ref().map(Pool::sweep));
                self.quotas.sweep();
            }
        };
        let reload = async {
            while self.certificates.expiry().is_some() {
                tokio::time::sleep(RELOAD_EVERY).await;
                let gate = self.clone();
                _ = tokio::task::spawn_blocking(move || gate.certificates.reload()).await;
            }
        };
        tokio::join!(sweep, reload);
    }

    pub fn figures(&self) -> Figures {
        let (connections, dropped_connections) = self.register.counts();
        Figures {
            connections,
            dropped_connections,
            failed_logins: self.failed_logins.load(Ordering::Relaxed),
            in_flight_bytes: self.pools.iter().map(Pool::used).sum::<usize>() as u64,
            certificate_expiry: self.certificates.expiry(),
        }
    }
}
