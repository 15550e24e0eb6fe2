//! Who makes a request, over which connection, and with which rights as of now.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use raftline_metadata::access::{
    Identity, Login, MAX_CLIENT_ID_BYTES, Operation, Proof, Rate, Resource, Rights, Tenant,
};
use raftline_proto::{Error, ErrorCode};
use tokio::time::{Instant, timeout, timeout_at};
use tonic::codegen::http::HeaderValue;

use crate::wall_clock::{time_until, unix_ms};
use crate::{Flow, Hold, Link};

/// A caller who is past its quota waits at least this long for an empty answer.
const LEAST_THROTTLE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Caller {
    pub identity: Identity,
    pub link: Arc<Link>,
    /// What the client calls itself, for the quotas.
    client_id: Option<Arc<str>>,
}

/// The header with which a node passes a caller's request on.
pub fn acting_for(identity: &Identity) -> Option<HeaderValue> {
    let login = match identity {
        Identity::Stranger => return Some(HeaderValue::from_static("nobody")),
        Identity::Unchecked => return None,
        Identity::User(login) => login,
    };
    let mut value = format!("{} {}", login.host, BASE64_STANDARD.encode(&*login.name));
    if !login.groups.is_empty() {
        // No name has a control character.
        value += &format!(" {}", BASE64_STANDARD.encode(login.groups.join("\n")));
    }
    Some(value.try_into().expect("an address and Base64 fit a header"))
}

pub(crate) fn acted_for(header: &HeaderValue) -> Option<Identity> {
    let (mut parts, text) =
        (header.to_str().ok()?.split(' '), |part| String::from_utf8(BASE64_STANDARD.decode(part).ok()?).ok());
    let (host, name) = (parts.next()?.parse().ok()?, text(parts.next()?)?.into());
    let groups = parts.next().map_or(Some(String::new()), text)?.lines().map(Arc::from).collect();
    Some(Identity::User(Arc::new(Login { name, host, proof: Proof::Certificate, groups })))
}

fn rate_of(flow: Flow) -> Rate {
    if flow == Flow::In { Rate::Produce } else { Rate::Fetch }
}

impl Caller {
    pub(crate) fn new(link: &Arc<Link>, identity: Identity) -> Caller {
        Caller { identity, link: link.clone(), client_id: None }
    }

    pub fn set_client_id(&mut self, id: &str) {
        let id = &id[..id.floor_char_boundary(MAX_CLIENT_ID_BYTES)];
        if self.client_id.as_deref().unwrap_or_default() != id {
            self.client_id = Some(id.into());
        }
    }

    /// The caller that a request was let in as, and its message.
    pub fn of<T>(request: tonic::Request<T>) -> Result<(Caller, T), Error> {
        let (_, mut extensions, message) = request.into_parts();
        let unknown = || Error::new(ErrorCode::Unauthenticated, "the request has no caller");
        Ok((extensions.remove().ok_or_else(unknown)?, message))
    }

    /// As [`of`](Self::of), for a request that needs a right on the cluster.
    pub fn of_cluster<T>(request: tonic::Request<T>, operation: Operation) -> Result<(Caller, T), Error> {
        let (caller, message) = Caller::of(request)?;
        caller.require(operation, Resource::Cluster).map(|()| (caller, message))
    }

    pub fn rights(&self) -> Rights {
        let gate = &self.link.gate;
        let rights = match &self.identity {
            Identity::Unchecked if !gate.authenticates => return Rights::ALL,
            Identity::Unchecked => Rights::ALL,
            identity if identity.expires_unix_ms().is_some_and(|end| end <= unix_ms()) => {
                return Rights::EXPIRED;
            }
            identity => Rights::new(&gate.access.borrow().clone().unwrap_or_default(), identity),
        };
        rights.before(self.link.clone())
    }

    /// Until its token expires.
    pub fn time_left(&self) -> Option<Duration> {
        self.identity.expires_unix_ms().map(time_until)
    }

    pub fn require(&self, operation: Operation, resource: Resource) -> Result<(), Error> {
        self.rights().require(operation, resource)
    }

    /// Waits until the login has ended, or its rights no longer pass `check`.
    pub async fn lapse(self, check: impl Fn(&Rights) -> Result<(), Error>) -> Error {
        let mut changes = self.link.gate.access.subscribe();
        loop {
            let rights = self.rights();
            if let Err(error) = rights.check_login().and_then(|()| check(&rights)) {
                return error;
            }
            match self.time_left() {
                Some(left) => _ = timeout(left, changes.changed()).await,
                None => changes.changed().await.expect("the link keeps the gate"),
            }
        }
    }

    /// The rate that holds for it, and who shares that. Work that a node passes on has been counted where it came in.
    pub(crate) fn quota(&self, rate: Rate) -> Option<(u64, Tenant)> {
        let access = self.link.gate.access.borrow();
        let access = access.as_ref().filter(|access| access.has_quotas() && !self.link.is_node())?;
        let client = Some(self.client_id.clone().unwrap_or_default());
        access.quota(&Tenant { user: self.identity.user().cloned(), client, address: None }, rate)
    }

    /// The bytes per second that it may move.
    pub fn rate(&self, flow: Flow) -> Option<u64> {
        self.quota(rate_of(flow)).map(|(rate, _)| rate)
    }

    /// Counts `bytes` against its quota, and returns how long it must pause.
    pub fn charge(&self, flow: Flow, bytes: usize) -> Duration {
        let gate = &self.link.gate;
        if let Some(user) = self.identity.user().filter(|_| !self.link.is_node()) {
            gate.user_usage.add(user, flow, bytes as u64);
        }
        self.quota(rate_of(flow)).map_or(Duration::ZERO, |(limit, sharers)| {
            gate.quotas.charge(sharers, rate_of(flow), limit, bytes as u64)
        })
    }

    /// Waits until a request of this size may be read: for the quota if it `produces`, and then for memory.
    pub async fn admit(self, bytes: usize, produces: bool) -> Hold {
        self.admit_expanding(bytes, bytes, produces).await
    }

    /// As [`admit`](Self::admit), for a request that may take more `memory` than it has bytes.
    pub(crate) async fn admit_expanding(self, bytes: usize, memory: usize, produces: bool) -> Hold {
        if produces {
            self.pace(Flow::In, bytes).await;
        }
        self.link.receive(memory).await
    }

    /// Counts `bytes`, and waits until what came before them is paid for, or the quota is changed.
    pub async fn pace(&self, flow: Flow, bytes: usize) {
        let Some(rate) = self.rate(flow) else {
            self.charge(flow, bytes);
            return;
        };
        let mut changes = self.link.gate.access.subscribe();
        let until = Instant::now() + self.charge(flow, 0);
        self.charge(flow, bytes);
        while until > Instant::now()
            && self.rate(flow) == Some(rate)
            && timeout_at(until, changes.changed()).await.is_ok()
        {}
    }

    /// Waits for a turn to read, for about `wait` at most, and returns how many of `wanted` bytes the quota allows.
    /// `None` if the caller is still past its quota.
    pub async fn allowance(&self, wanted: usize, wait: Duration) -> Option<usize> {
        let Some(rate) = self.rate(Flow::Out) else { return Some(wanted) };
        timeout(wait.max(LEAST_THROTTLE), self.pace(Flow::Out, 0)).await.ok()?;
        Some(wanted.min(rate as usize).max(1))
    }
}
