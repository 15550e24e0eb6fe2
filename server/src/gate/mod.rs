//! The state that all connections of a node share: its certificates, the access rules and the limits.
//!
//! The modules below accept connections, tell their protocols apart, and close those that idle or stall.

pub mod accept;
pub mod hold;
pub mod link;
pub mod register;
pub mod socket;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::OptionFuture;
use parking_lot::Mutex;
use raftline_metadata::access::Access;
use raftline_metadata::{Feature, Image};
use raftline_proto::{Error, ErrorCode};
use raftline_rpc::Dialer;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use self::register::Register;
use crate::Config;
use crate::audit::{Audit, ship};
use crate::certificates::Certificates;
use crate::limits::pool::Pool;
use crate::limits::quota::Quotas;
use crate::limits::usage::Usage;
use crate::tokens::Tokens;

const SWEEP_EVERY: Duration = Duration::from_millis(250);
const RELOAD_EVERY: Duration = Duration::from_secs(1);
/// Hashing a password is slow by design, and anybody can ask for it.
const HASHES_AT_ONCE: usize = 2;
/// Those who ask stand in one of these lines, by their address, so that one address cannot crowd out the rest.
pub(crate) const HASH_LINES: usize = 64;

pub struct Gate {
    pub(crate) authenticates: bool,
    may_reopen: bool,
    pub(crate) allows_plaintext: bool,
    pub(crate) tokens: Option<Tokens>,
    pub(crate) audit: Audit,
    image: Mutex<Image>,
    /// The metadata has shown that the node was started without the authentication that it should have.
    pub(crate) exposed: CancellationToken,
    pub(crate) certificates: Certificates,
    /// `None` until the node has metadata.
    pub(crate) access: watch::Sender<Option<Arc<Access>>>,
    pub(crate) register: Register,
    /// For each [`Flow`].
    pub(crate) pools: [Pool; 2],
    pub(crate) quotas: Quotas,
    /// What counts against the quotas, whether or not a user has one.
    pub user_usage: Usage<Arc<str>>,
    pub(crate) hashing: Arc<Semaphore>,
    pub(crate) hash_lines: [tokio::sync::Mutex<()>; HASH_LINES],
    pub(crate) failed_logins: AtomicU64,
}

/// The node that a gate belongs to.
pub struct Home {
    /// Like `broker 101`.
    pub name: String,
    pub data_dir: PathBuf,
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
            allows_plaintext: config.allows_plaintext,
            tokens: config.oidc.as_ref().map(Tokens::new).transpose()?,
            audit: Audit::new(),
            image: Mutex::default(),
            exposed: CancellationToken::new(),
            certificates: Certificates::load(config)?,
            access: watch::Sender::default(),
            register: Register::new(config.limits),
            pools: [(); 2].map(|()| Pool::new(config.limits.in_flight_bytes / 2)),
            quotas: Quotas::default(),
            user_usage: Usage::default(),
            hashing: Arc::new(Semaphore::new(HASHES_AT_ONCE)),
            hash_lines: std::array::from_fn(|_| Default::default()),
            failed_logins: AtomicU64::new(0),
        }))
    }

    pub fn authenticates(&self) -> bool {
        self.authenticates
    }

    pub fn allows_plaintext(&self) -> bool {
        self.allows_plaintext
    }

    pub(crate) fn image(&self) -> Image {
        self.image.lock().clone()
    }

    /// For changes to users, ACLs and users' quotas: whoever makes them must not believe that they hold.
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
        let audits = self.authenticates && image.has(Feature::Audit) && image.settings().audits();
        self.audit.is_on.store(audits, Ordering::Relaxed);
        // The old one is dropped outside the lock.
        let _old = std::mem::replace(&mut *self.image.lock(), image.clone());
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

    /// For a node that is about to stop. It waits a second at most.
    pub async fn flush_audit_trail(&self) {
        self.audit.flush().await;
    }

    /// Enforces the limits on time, keeps certificates and keys fresh, and writes the audit trail. It never returns.
    pub async fn run(self: Arc<Self>, home: Home) {
        if self.allows_plaintext {
            tracing::warn!(
                "--allow-plaintext is on: whoever connects without TLS needs no login, and has every right"
            );
        }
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
                self.audit.sweep(false);
                let gate = self.clone();
                _ = tokio::task::spawn_blocking(move || gate.certificates.reload()).await;
            }
        };
        let keys = OptionFuture::from(self.tokens.as_ref().map(|tokens| tokens.keep_keys(&home.data_dir)));
        tokio::join!(sweep, reload, keys, ship::run(&self.audit, &home.name, self.dialer(), || self.image()));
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
