//! Tokens of an OpenID Connect provider. They are checked here, against keys that one task keeps fresh.
//!
//! The keys are also kept in the data directory, so that a node which restarts while the provider is down takes tokens.

mod jwt;
mod key;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::units::format_duration;
use raftline_proto::{Error, ErrorCode};
use raftline_rpc::provider::{Discovery, Provider};
use raftline_rpc::tls::Pem;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub use self::jwt::Bearer;
use self::jwt::{Expected, Flaw, Jwt};
use self::key::Key;
use crate::config::Oidc;
use crate::wall_clock::unix_ms;

const KEYS_FILE: &str = "oidc-keys.json";
const KEYS_VERSION: u32 = 1;
const REFRESH_EVERY: Duration = Duration::from_secs(300);
const RETRY_EVERY: Duration = Duration::from_secs(10);
/// The least time between two requests for the keys, however many tokens name unknown ones.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// How long such a token waits for the next answer.
const KEY_WAIT: Duration = Duration::from_secs(3);
/// Anybody can make the console ask the provider for a token, so the requests are this far apart at least.
const EXCHANGE_PAUSE: Duration = Duration::from_millis(100);
/// A token that has expired this recently has lost a race, and its client should come again with the next.
const JUST_EXPIRED_MS: i64 = 10_000;

pub(crate) struct Tokens {
    pub config: Oidc,
    pub provider: Provider,
    known: watch::Sender<Known>,
    wanted: Notify,
    exchanges: Mutex<()>,
}

#[derive(Clone, Default)]
struct Known {
    keys: Option<Arc<KeySet>>,
    discovery: Option<Discovery>,
    /// When the last attempt that has ended began, and why it failed.
    attempt: Option<(Instant, Option<Error>)>,
}

struct KeySet {
    issuer: String,
    keys: Vec<Key>,
    fetched_unix_ms: i64,
}

impl Tokens {
    pub fn new(config: &Oidc) -> Result<Tokens, Error> {
        let authorities = config.authorities.as_deref().map(Pem::read).transpose()?;
        let provider = Provider::new(&config.issuer, authorities.as_ref())?;
        Ok(Tokens {
            config: config.clone(),
            provider,
            known: watch::Sender::default(),
            wanted: Notify::new(),
            exchanges: Mutex::new(()),
        })
    }

    /// The token must be for one of `audiences`.
    pub async fn check(&self, token: &str, audiences: &[String]) -> Result<Bearer, Error> {
        let (arrived, jwt) = (Instant::now(), Jwt::parse(token).map_err(refusal)?);
        let check = || {
            let set = self.known.borrow().keys.clone().ok_or(Flaw::UnknownKey)?;
            let Oidc { user_claim, groups_claim, .. } = &self.config;
            jwt.check(
                &set.keys,
                &Expected { issuer: &set.issuer, audiences, user_claim, groups_claim },
                unix_ms(),
            )
        };
        match check() {
            Err(Flaw::UnknownKey) => self.next_attempt(arrived).await,
            outcome => return outcome.map_err(refusal),
        }
        check().map_err(|flaw| if self.known.borrow().keys.is_some() { refusal(flaw) } else { self.outage() })
    }

    pub async fn discovery(&self) -> Result<Discovery, Error> {
        if self.known.borrow().discovery.is_none() {
            self.next_attempt(Instant::now()).await;
        }
        let discovery = self.known.borrow().discovery.clone();
        discovery.ok_or_else(|| self.outage())
    }

    pub async fn turn_to_exchange(&self) -> Result<(), Error> {
        let busy = |_| Error::new(ErrorCode::Unavailable, "too many browsers are logging in");
        let _turn = timeout(KEY_WAIT, self.exchanges.lock()).await.map_err(busy)?;
        sleep(EXCHANGE_PAUSE).await;
        Ok(())
    }

    /// Since the provider last gave its keys. `None` if it never has.
    pub fn age_of_keys(&self) -> Option<Duration> {
        let fetched_unix_ms = self.known.borrow().keys.as_ref()?.fetched_unix_ms;
        Some(Duration::from_millis(unix_ms().saturating_sub(fetched_unix_ms).max(0) as u64))
    }

    fn outage(&self) -> Error {
        let failure = self.known.borrow().attempt.clone().and_then(|(_, failure)| failure);
        failure.unwrap_or_else(|| self.provider.failure("has not answered yet"))
    }

    async fn next_attempt(&self, after: Instant) {
        self.wanted.notify_one();
        let is_later = |known: &Known| known.attempt.as_ref().is_some_and(|(began, _)| *began >= after);
        _ = timeout_at(after + KEY_WAIT, self.known.subscribe().wait_for(is_later)).await;
    }

    /// It never returns.
    pub async fn keep_keys(&self, data_dir: &Path) {
        let (file, mut is_due, mut saving) = (data_dir.join(KEYS_FILE), true, None);
        let (path, issuer) = (file.clone(), self.provider.issuer().to_owned());
        let saved = timeout(KEY_WAIT, tokio::task::spawn_blocking(move || load(&path, &issuer))).await;
        self.known.send_modify(|known| known.keys = saved.ok().and_then(Result::ok).flatten().map(Arc::new));
        loop {
            let (began, known) = (Instant::now(), self.known.borrow().clone());
            let outcome = self.fetch(known.discovery.filter(|_| !is_due)).await;
            let (failure, had_failed) =
                (outcome.as_ref().err().cloned(), matches!(known.attempt, Some((_, Some(_)))));
            match &failure {
                Some(error) if !had_failed => {
                    tracing::warn!("{error}; tokens are checked with the keys that are known")
                }
                None if had_failed => tracing::info!("the identity provider answers again"),
                _ => {}
            }
            let pause = if failure.is_some() { RETRY_EVERY } else { REFRESH_EVERY };
            self.known.send_modify(|known| {
                known.attempt = Some((began, failure));
                if let Ok((discovery, set, document)) = outcome {
                    // A disk that hangs holds up no key, and takes one thread.
                    if saving.as_ref().is_none_or(tokio::task::JoinHandle::is_finished) {
                        let (path, stored) = (file.clone(), stored(&set, document));
                        saving = Some(tokio::task::spawn_blocking(move || save(path, &stored)));
                    }
                    (known.discovery, known.keys) = (Some(discovery), Some(Arc::new(set)));
                }
            });
            sleep(LEAST_PAUSE).await;
            is_due = timeout(pause, self.wanted.notified()).await.is_err();
        }
    }

    async fn fetch(&self, known: Option<Discovery>) -> Result<(Discovery, KeySet, Value), Error> {
        let discovery = match known {
            Some(known) => known,
            None => self.provider.discover().await?,
        };
        let document = self.provider.keys(&discovery).await?;
        let set = KeySet {
            issuer: discovery.issuer.clone(),
            keys: Key::all_in(&document),
            fetched_unix_ms: unix_ms(),
        };
        if set.keys.is_empty() {
            return Err(self.provider.failure("has no key for RSA, P-256, P-384 or Ed25519 signatures"));
        }
        Ok((discovery, set, document))
    }
}

fn refusal(flaw: Flaw) -> Error {
    let (code, why) = match flaw {
        Flaw::UnknownKey => (ErrorCode::Unauthenticated, "is signed by an unknown key".into()),
        Flaw::Expired(..=JUST_EXPIRED_MS) => (ErrorCode::TokenExpired, "has just expired".into()),
        Flaw::Expired(since_ms) => {
            let since = format_duration(Duration::from_secs(since_ms as u64 / 1000));
            (ErrorCode::Unauthenticated, format!("expired {since} ago"))
        }
        Flaw::Other(why) => (ErrorCode::Unauthenticated, why),
    };
    Error::new(code, format!("the token {why}"))
}

fn stored(set: &KeySet, document: Value) -> String {
    json!({ "version": KEYS_VERSION, "issuer": set.issuer, "fetched_unix_ms": set.fetched_unix_ms, "set": document }).to_string()
}

/// It is only a cache, so it is not synced, and one that cannot be read counts as none.
fn save(path: PathBuf, stored: &str) {
    let draft = path.with_extension("new");
    if let Err(error) = std::fs::write(&draft, stored).and_then(|()| std::fs::rename(draft, &path)) {
        tracing::warn!("cannot keep the identity provider's keys in {path:?}: {error}");
    }
}

fn load(path: &Path, ours: &str) -> Option<KeySet> {
    let stored: Value = serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
    let issuer = stored["issuer"]
        .as_str()
        .filter(|it| stored["version"] == KEYS_VERSION && it.trim_end_matches('/') == ours)?;
    Some(KeySet {
        issuer: issuer.into(),
        keys: Key::all_in(&stored["set"]),
        fetched_unix_ms: stored["fetched_unix_ms"].as_i64()?,
    })
}
