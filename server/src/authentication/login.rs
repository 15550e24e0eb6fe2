//! Finds out who is calling: by a certificate, by a password, or by the word of another node.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use raftline_metadata::access::{Access, Identity, Login, MECHANISMS, Verifier};
use raftline_proto::{Error, ErrorCode};
use raftline_rpc::NODE_HEADER;
use subtle::ConstantTimeEq;
use tokio::time::{sleep, timeout};
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{HeaderMap, HeaderValue};

use crate::caller::acted_for;
use crate::certificates::holder::Holder;
use crate::gate::HASH_LINES;
use crate::{Caller, Link, password};

/// How long a caller is kept waiting by a node that is starting.
const START_WAIT: Duration = Duration::from_secs(1);
/// Slows guessing down.
const FAILURE_PAUSE: Duration = Duration::from_millis(100);
/// Of one connection.
const MAX_FAILURES: usize = 10;

pub(crate) fn unauthenticated(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Unauthenticated, message)
}

impl Link {
    /// Who the connection is without a password.
    pub fn caller(self: &Arc<Self>) -> Caller {
        let identity = match self.holder() {
            _ if self.gate.exposed.is_cancelled() => Identity::Stranger,
            _ if !self.gate.authenticates => Identity::Unchecked,
            Some(Holder::Node) => Identity::Unchecked,
            Some(Holder::User(subject)) => self.identity(subject, None),
            None => Identity::Stranger,
        };
        Caller { identity, link: self.clone() }
    }

    /// Who makes an HTTP request or a gRPC call. Only nodes may make those that are `internal`.
    pub async fn identify(self: &Arc<Self>, headers: &HeaderMap, internal: bool) -> Result<Caller, Error> {
        let caller = self.caller_by(headers).await.and_then(|caller| match caller.identity.user() {
            Some(user) if internal => Err(Error::new(
                ErrorCode::ClusterDenied,
                format!("only the cluster's own nodes may make this call, and user {user:?} is none"),
            )),
            _ => Ok(caller),
        });
        caller.inspect_err(|_| self.was_refused.store(true, Relaxed))
    }

    async fn caller_by(self: &Arc<Self>, headers: &HeaderMap) -> Result<Caller, Error> {
        let (of_a_node, password) = (headers.get(NODE_HEADER), headers.get(AUTHORIZATION));
        if of_a_node.is_some() && !self.gate.authenticates {
            self.mark_node();
        }
        self.check_admitted()?;
        let identity = match (of_a_node.filter(|user| !user.is_empty() && self.is_node()), password) {
            _ if !self.gate.authenticates => self.caller().identity,
            (Some(user), _) => {
                acted_for(user).ok_or_else(|| unauthenticated("a node's header is malformed"))?
            }
            (None, Some(header)) => self.basic(header).await?,
            (None, None) => self.caller().identity,
        };
        if identity == Identity::Stranger {
            return Err(unauthenticated("this cluster needs a user name and password, or a certificate")
                .with_help("pass --user and --password-file, or use a profile"));
        } else if identity != Identity::Unchecked {
            self.access().await?;
        }
        Ok(Caller { identity, link: self.clone() })
    }

    async fn basic(self: &Arc<Self>, header: &HeaderValue) -> Result<Identity, Error> {
        let mut last = self.login.lock().await;
        if let Some((known, identity)) = &*last
            && bool::from(known.as_bytes().ct_eq(header.as_bytes()))
            && (Caller { identity: identity.clone(), link: self.clone() }).rights().check_login().is_ok()
        {
            return Ok(identity.clone());
        }
        let parts = header.to_str().ok().and_then(|text| text.split_once(' '));
        let text = parts
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))
            .and_then(|(_, encoded)| String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok());
        let (user, password) = text.as_deref().and_then(|text| text.split_once(':')).ok_or_else(|| {
            unauthenticated("the authorization header must be \"Basic\" and the Base64 of USER:PASSWORD")
        })?;
        let identity = self.check_password(user, password).await?;
        *last = Some((header.clone(), identity.clone()));
        Ok(identity)
    }

    pub(crate) async fn access(&self) -> Result<Arc<Access>, Error> {
        let mut access = self.gate.access.subscribe();
        let known = timeout(START_WAIT, access.wait_for(Option::is_some)).await;
        let starting = || Error::new(ErrorCode::Unavailable, "this node is starting, and knows no users yet");
        known.ok().and_then(|known| known.ok()?.clone()).ok_or_else(starting)
    }

    /// An unknown user takes the same work as a wrong password.
    pub(crate) async fn check_password(&self, user: &str, password: &str) -> Result<Identity, Error> {
        let access = self.access().await?;
        let real = access.user(user).and_then(|user| user.verifiers.first());
        let verifier = real.cloned().unwrap_or_else(|| password::decoy(access.decoy(), user, MECHANISMS[0]));
        let line = BuildHasherDefault::<DefaultHasher>::new().hash_one(self.peer.ip()) as usize % HASH_LINES;
        let first_in_line = self.gate.hash_lines[line].lock().await;
        let (turn, password) = (self.gate.hashing.clone().acquire_owned().await, password.to_owned());
        let checked = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            password::matches(&verifier, &password).then_some(verifier)
        });
        let passed = checked.await.ok().flatten();
        drop(first_in_line);
        self.conclude(user, passed).await
    }

    /// `passed` is the verifier that the user has proved to know the password of.
    pub(crate) async fn conclude(&self, user: &str, passed: Option<Verifier>) -> Result<Identity, Error> {
        if passed.is_some() {
            self.mark_user(user);
            return Ok(self.identity(user, passed));
        }
        self.gate.failed_logins.fetch_add(1, Relaxed);
        // The name is left out: people type their password in its place.
        let error = unauthenticated("the user name or the password is wrong");
        self.complain(&error);
        sleep(FAILURE_PAUSE).await;
        if self.failed_logins.fetch_add(1, Relaxed) >= MAX_FAILURES {
            self.close();
        }
        Err(error)
    }

    fn identity(&self, name: &str, verifier: Option<Verifier>) -> Identity {
        Identity::User(Arc::new(Login { name: name.into(), host: self.peer.ip().to_canonical(), verifier }))
    }
}
