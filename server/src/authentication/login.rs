//! Finds out who is calling: by a certificate, a password or a token, or by the word of another node.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use raftline_metadata::Feature;
use raftline_metadata::access::{
    Access, Deed, DeedKind, Identity, Login, MECHANISMS, Outcome, Proof, Verifier, Witness,
};
use raftline_proto::{Error, ErrorCode};
use raftline_rpc::{CLIENT_ID_HEADER, NODE_HEADER};
use subtle::ConstantTimeEq;
use tokio::time::{sleep, timeout};
use tonic::codegen::http::HeaderMap;
use tonic::codegen::http::header::AUTHORIZATION;

use crate::caller::acted_for;
use crate::certificates::holder::Holder;
use crate::gate::HASH_LINES;
use crate::tokens::Bearer;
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

/// What a request logs in with.
#[derive(Clone, Copy)]
enum Credential<'a> {
    /// An `authorization` header.
    Header(&'a [u8]),
    /// The token in a browser's cookies, and the console's id at the provider.
    Session(&'a str, &'a str),
}

impl Link {
    /// Who the connection is without a password or a token.
    pub fn caller(self: &Arc<Self>) -> Caller {
        let identity = match self.holder() {
            _ if self.gate.exposed.is_cancelled() => Identity::Stranger,
            _ if !self.authenticates() => Identity::Unchecked,
            Some(Holder::Node) => Identity::Unchecked,
            Some(Holder::User(name, false)) => self.identity(name, Proof::Certificate, Vec::new()),
            Some(Holder::User(name, true)) => self.identity(name, Proof::MappedCertificate, Vec::new()),
            None => Identity::Stranger,
        };
        Caller::new(self, identity)
    }

    /// Who makes an HTTP request or a gRPC call. Only nodes may make those that are `internal`.
    pub async fn identify(self: &Arc<Self>, headers: &HeaderMap, internal: bool) -> Result<Caller, Error> {
        let caller = self.caller_by(headers).await.and_then(|caller| match caller.identity.user() {
            Some(user) if internal => {
                let message =
                    format!("only the cluster's own nodes may make this call, and user {user:?} is none");
                Err(caller.rights().refuse(
                    "make a call between nodes".into(),
                    Error::new(ErrorCode::ClusterDenied, message),
                ))
            }
            _ => Ok(caller),
        });
        caller.inspect_err(|_| self.was_refused.store(true, Relaxed))
    }

    async fn caller_by(self: &Arc<Self>, headers: &HeaderMap) -> Result<Caller, Error> {
        let (of_a_node, authorization) = (headers.get(NODE_HEADER), headers.get(AUTHORIZATION));
        if of_a_node.is_some() && !self.authenticates() {
            self.mark_node();
        }
        self.check_admitted()?;
        let identity = match (of_a_node.filter(|user| !user.is_empty() && self.is_node()), authorization) {
            _ if !self.authenticates() => self.caller().identity,
            (Some(user), _) => {
                acted_for(user).ok_or_else(|| unauthenticated("a node's header is malformed"))?
            }
            (None, Some(header)) => self.log_in(Credential::Header(header.as_bytes())).await?,
            (None, None) => self.caller().identity,
        };
        if identity == Identity::Stranger {
            return Err(self.turn_away(
                unauthenticated("this cluster needs a user name and password, or a certificate")
                    .with_help("pass --user and --password-file, or use a profile"),
            ));
        } else if identity != Identity::Unchecked {
            self.access().await?;
        } else if of_a_node.is_none() {
            self.announce_unchecked();
        }
        let mut caller = Caller::new(self, identity);
        caller.set_client_id(
            headers
                .get(CLIENT_ID_HEADER)
                .and_then(|id| str::from_utf8(id.as_bytes()).ok())
                .unwrap_or_default(),
        );
        Ok(caller)
    }

    /// Tells the audit trail of a request by someone who has not logged in.
    pub fn turn_away(&self, error: Error) -> Error {
        self.saw(
            None,
            Deed {
                kind: DeedKind::Refusal,
                action: "make a request without logging in".into(),
                outcome: Outcome::Refused,
                cause: None,
            },
        );
        error
    }

    /// Tells the audit trail, once, of a client that has every right and no name.
    pub(crate) fn announce_unchecked(&self) {
        if self.gate.authenticates
            && !self.is_announced.load(Relaxed)
            && !self.is_announced.swap(true, Relaxed)
        {
            self.note_login(
                None,
                if self.has_tls() { "with a node's certificate" } else { "as nobody, without TLS" },
                None,
            );
        }
    }

    pub(crate) async fn resume_session(
        self: &Arc<Self>,
        token: &str,
        console: &str,
    ) -> Result<Identity, Error> {
        self.log_in(Credential::Session(token, console)).await
    }

    async fn log_in(self: &Arc<Self>, credential: Credential<'_>) -> Result<Identity, Error> {
        let (is_session, bytes) = match credential {
            Credential::Header(header) => (false, header),
            Credential::Session(token, _) => (true, token.as_bytes()),
        };
        let mut last = self.login.lock().await;
        if let Some((was_session, known, identity)) = &*last
            && *was_session == is_session
            && is_same(known, bytes)
            && Caller::new(self, identity.clone()).rights().check_login().is_ok()
        {
            return Ok(identity.clone());
        }
        let identity = match credential {
            Credential::Header(header) => self.check_header(header).await?,
            Credential::Session(token, console) => self.check_token(token, Some(console)).await?,
        };
        *last = Some((is_session, bytes.into(), identity.clone()));
        Ok(identity)
    }

    async fn check_header(&self, header: &[u8]) -> Result<Identity, Error> {
        let (scheme, rest) =
            str::from_utf8(header).ok().and_then(|text| text.split_once(' ')).unwrap_or_default();
        if scheme.eq_ignore_ascii_case("bearer") {
            return self.check_token(rest.trim(), None).await;
        }
        let text = BASE64_STANDARD.decode(rest.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let text = text.filter(|_| scheme.eq_ignore_ascii_case("basic"));
        let (user, password) = text.as_deref().and_then(|text| text.split_once(':')).ok_or_else(|| {
            self.turn_away(unauthenticated(
                "the authorization header must be \"Basic\" and the Base64 of USER:PASSWORD, or \"Bearer\" and a token",
            ))
        })?;
        self.check_password(user, password).await
    }

    /// With `console`, it is an ID token for that client.
    pub(crate) async fn check_token(&self, token: &str, console: Option<&str>) -> Result<Identity, Error> {
        let (access, how) =
            (self.access().await?, if console.is_some() { "to the console" } else { "with a token" });
        let checked = async {
            let tokens = self
                .gate
                .tokens
                .as_ref()
                .ok_or_else(|| unauthenticated("this node takes no tokens: it has no --oidc-issuer"))?;
            self.gate.image().require(Feature::Tenants).map_err(|error| unauthenticated(error.message))?;
            match console {
                Some(client) => tokens.check(token, &[client.into()]).await,
                None => tokens.check(token, &tokens.config.audiences).await,
            }
        };
        match checked.await {
            Ok(Bearer { name, .. }) if access.user(&name).is_some_and(|user| !user.allows_tokens) => {
                let error = unauthenticated(format!(
                    "the token is for {name:?}, who is a user here and does not allow tokens"
                ))
                .with_help("if they are the same, run `raftline user alter NAME --allow-tokens true`");
                Err(self.fail(Some(&name), how, error).await)
            }
            Ok(Bearer { name, groups, expires_unix_ms }) => {
                Ok(self.pass(&name, how, Proof::Token { expires_unix_ms }, groups))
            }
            Err(error) => Err(self.fail(None, how, error).await),
        }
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
        let how = "with a password";
        if let Some(verifier) = passed {
            return Ok(self.pass(user, how, Proof::Password(verifier), Vec::new()));
        }
        // A name that no user has is left out: people type their password in its place.
        let name = self.access().await?.user(user).map(|user| user.name.clone());
        Err(self.fail(name.as_ref(), how, unauthenticated("the user name or the password is wrong")).await)
    }

    fn pass(&self, user: &str, how: &str, proof: Proof, groups: Vec<Arc<str>>) -> Identity {
        self.mark_user(user);
        let identity = self.identity(user, proof, groups);
        self.note_login(identity.user(), how, None);
        identity
    }

    async fn fail(&self, user: Option<&Arc<str>>, how: &str, error: Error) -> Error {
        self.refuse_login(user, how, &error);
        sleep(FAILURE_PAUSE).await;
        if !error.is_retriable() && self.failed_logins.fetch_add(1, Relaxed) >= MAX_FAILURES {
            self.close();
        }
        error
    }

    pub(crate) fn refuse_login(&self, user: Option<&Arc<str>>, how: &str, why: &impl std::fmt::Display) {
        self.gate.failed_logins.fetch_add(1, Relaxed);
        self.complain(why);
        self.note_login(user, how, Some(why.to_string()));
    }

    /// `cause` is why it was refused.
    pub(crate) fn note_login(&self, user: Option<&Arc<str>>, how: &str, cause: Option<String>) {
        let outcome = if cause.is_some() { Outcome::Refused } else { Outcome::Done };
        self.saw(
            user.map(|user| (user, self.address())),
            Deed { kind: DeedKind::Login, action: format!("log in {how}"), outcome, cause },
        );
    }

    fn identity(&self, name: &str, proof: Proof, groups: Vec<Arc<str>>) -> Identity {
        Identity::User(Arc::new(Login { name: name.into(), host: self.address(), proof, groups }))
    }
}

/// In a time that does not tell where they differ. It runs for every call, so it takes eight bytes at a time.
fn is_same(known: &[u8], given: &[u8]) -> bool {
    let ((words, rest), (other_words, other_rest)) = (known.as_chunks::<8>(), given.as_chunks::<8>());
    let difference = words
        .iter()
        .zip(other_words)
        .fold(0, |all, (a, b)| all | (u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b)));
    known.len() == given.len() && bool::from(difference.ct_eq(&0) & rest.ct_eq(other_rest))
}
