//! A client's token, which is replaced well before it expires.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftline_proto::{Error, ErrorCode};
use tonic::codegen::http::HeaderValue;

use crate::provider::{MAX_TOKEN_BYTES, Provider};
use crate::tls::read_secret;

/// For a provider that does not say how long its token lasts.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// Whoever writes the file replaces the token ahead of time, and the new one is used within this time.
const FILE_LIFETIME: Duration = Duration::from_secs(2);
const FILE_HELP: &str = "save the token alone in the file, as UTF-8";
/// The least time between two attempts to get a token.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// OAuth's grant for a program that acts for itself.
pub struct ClientCredentials {
    pub provider: Provider,
    pub id: String,
    pub secret: String,
    pub scope: Option<String>,
    pub audience: Option<String>,
}

pub struct Bearer {
    source: Source,
    held: Mutex<Option<Held>>,
    /// It is locked during an attempt, and has the last one if that failed.
    attempt: Arc<tokio::sync::Mutex<Option<(Instant, Error)>>>,
}

enum Source {
    Provider(Box<ClientCredentials>),
    File(PathBuf),
}

#[derive(Clone)]
struct Held {
    header: HeaderValue,
    renew_at: Instant,
    usable_until: Instant,
}

impl Held {
    fn new(token: &str, asked_at: Instant, lifetime: Duration) -> Result<Held, Error> {
        let header =
            HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| token.len() <= MAX_TOKEN_BYTES);
        let mut header = header
            .ok_or_else(|| Error::new(ErrorCode::Unauthenticated, "a token is one line of at most 32KiB"))?;
        header.set_sensitive(true);
        // A token's expiry is rounded down to a second.
        let usable_for = lifetime.saturating_sub(Duration::from_secs(1)).max(lifetime / 2) * 19 / 20;
        Ok(Held { header, renew_at: asked_at + lifetime / 2, usable_until: asked_at + usable_for })
    }
}

impl Bearer {
    pub fn of_client(credentials: ClientCredentials) -> Bearer {
        Bearer {
            source: Source::Provider(Box::new(credentials)),
            held: Mutex::default(),
            attempt: Arc::default(),
        }
    }

    /// It fails unless the file can be read now.
    pub fn in_file(path: PathBuf) -> Result<Bearer, Error> {
        let token = read_secret(&path, "token").map_err(|error| error.with_help(FILE_HELP))?;
        let held = Held::new(token.trim(), Instant::now(), FILE_LIFETIME)?;
        Ok(Bearer { source: Source::File(path), held: Mutex::new(Some(held)), attempt: Arc::default() })
    }

    /// A call waits only if there is no token to use.
    pub(crate) async fn header(self: Arc<Self>) -> Result<HeaderValue, Error> {
        let (held, now) = (self.held.lock().clone(), Instant::now());
        let Some(held) = held.filter(|held| now < held.usable_until) else {
            // As a task, so that a caller with less patience than the provider needs does not end every attempt.
            let renewal = tokio::spawn(async move { self.renew(&mut *self.attempt.lock().await).await });
            return renewal.await.map_err(|error| Error::new(ErrorCode::Unavailable, error.to_string()))?;
        };
        if now >= held.renew_at
            && let Ok(mut attempt) = self.attempt.clone().try_lock_owned()
            && attempt.as_ref().is_none_or(|(failed_at, _)| failed_at.elapsed() >= RETRY_PAUSE)
        {
            tokio::spawn(async move { self.renew(&mut attempt).await });
        }
        Ok(held.header)
    }

    async fn renew(&self, failure: &mut Option<(Instant, Error)>) -> Result<HeaderValue, Error> {
        let now = Instant::now();
        if let Some(held) =
            self.held.lock().as_ref().filter(|held| now < held.renew_at.min(held.usable_until))
        {
            return Ok(held.header.clone());
        } else if let Some((_, error)) =
            failure.as_ref().filter(|(failed_at, _)| now - *failed_at < RETRY_PAUSE)
        {
            return Err(error.clone());
        }
        let help = match self.source {
            Source::Provider(_) => "check the provider, and the OAuth client's issuer, id and secret",
            Source::File(_) => FILE_HELP,
        };
        let fetched = self.fetch(now).await.map_err(|error| error.with_help(help));
        *failure = fetched.as_ref().err().map(|error| (Instant::now(), error.clone()));
        Ok(self.held.lock().insert(fetched?).header.clone())
    }

    async fn fetch(&self, now: Instant) -> Result<Held, Error> {
        let ClientCredentials { provider, id, secret, scope, audience } = match &self.source {
            Source::Provider(credentials) => &**credentials,
            Source::File(path) => {
                // It may be in the middle of being written.
                let token = read_secret(path, "token")
                    .map_err(|error| Error { code: ErrorCode::Unavailable, ..error })?;
                return Held::new(token.trim(), now, FILE_LIFETIME);
            }
        };
        let mut grant = vec![("grant_type", "client_credentials")];
        grant.extend(scope.as_deref().map(|scope| ("scope", scope)));
        grant.extend(audience.as_deref().map(|audience| ("audience", audience)));
        let answer = provider.exchange(&provider.discover().await?, (id, Some(secret)), &grant).await?;
        let token =
            answer["access_token"].as_str().ok_or_else(|| provider.failure("gives no access token"))?;
        let lifetime = answer["expires_in"].as_u64().map_or(ASSUMED_LIFETIME, Duration::from_secs);
        Held::new(token, now, lifetime.min(MAX_LIFETIME))
    }
}

impl fmt::Debug for Bearer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bearer")
    }
}
