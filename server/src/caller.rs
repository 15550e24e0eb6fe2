//! Who makes a request, over which connection, and with which rights as of now.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use raftline_metadata::access::{Identity, Login, Operation, Resource, Rights};
use raftline_proto::{Error, ErrorCode};
use tokio::time::{Instant, timeout_at};
use tonic::codegen::http::HeaderValue;

use crate::{Flow, Hold, Link};

#[derive(Clone)]
pub struct Caller {
    pub identity: Identity,
    pub link: Arc<Link>,
}

/// The header with which a node passes a caller's request on.
pub fn acting_for(identity: &Identity) -> Option<HeaderValue> {
    let login = match identity {
        Identity::Stranger => return Some(HeaderValue::from_static("nobody")),
        Identity::Unchecked => return None,
        Identity::User(login) => login,
    };
    let value = format!("{} {}", login.host, BASE64_STANDARD.encode(&*login.name));
    Some(value.try_into().expect("an address and Base64 fit a header"))
}

pub(crate) fn acted_for(header: &HeaderValue) -> Option<Identity> {
    let (host, name) = header.to_str().ok()?.split_once(' ')?;
    let name = String::from_utf8(BASE64_STANDARD.decode(name).ok()?).ok()?.into();
    Some(Identity::User(Arc::new(Login { name, host: host.parse().ok()?, verifier: None })))
}

impl Caller {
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
        if self.identity == Identity::Unchecked {
            return Rights::ALL;
        }
        Rights::new(&self.link.gate.access.borrow().clone().unwrap_or_default(), &self.identity)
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
            changes.changed().await.expect("the link keeps the gate");
        }
    }

    /// Work that a node passes on has been counted where it came in.
    fn paying_user(&self) -> Option<&Arc<str>> {
        self.identity.user().filter(|_| !self.link.is_node())
    }

    /// The bytes per second that it may move.
    pub fn rate(&self, flow: Flow) -> Option<u64> {
        let user = self.paying_user()?;
        let quota = self.link.gate.access.borrow().as_ref()?.quota(user);
        if flow == Flow::In { quota.produce } else { quota.fetch }
    }

    /// Counts `bytes` against its quota, and returns how long it must pause.
    pub fn charge(&self, flow: Flow, bytes: usize) -> Duration {
        self.paying_user()
            .into_iter()
            .for_each(|user| self.link.gate.user_usage.add(user, flow, bytes as u64));
        let limited = self.rate(flow).zip(self.identity.user());
        limited.map_or(Duration::ZERO, |(rate, user)| self.link.gate.quotas.charge(user, flow, rate, bytes))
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
}
