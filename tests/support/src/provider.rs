//! As much of an OpenID Connect provider as nodes and clients ask for, on loopback. `tests/clients` has a real one.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Arc, Weak};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

/// Of the tokens that its clients get. Each is for the user `app`, in the group `apps`.
const LIFETIME_SECONDS: i64 = 4;

pub struct Provider {
    pub issuer: String,
    /// The one that it signs with and publishes.
    pub key: AtomicU8,
    pub is_down: AtomicBool,
    pub key_requests: AtomicUsize,
    pub tokens_given: AtomicUsize,
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn pair(key: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[key; 32]).unwrap()
}

impl Provider {
    pub fn start() -> Arc<Provider> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (key, is_down, key_requests, tokens_given) = Default::default();
        let issuer = format!("http://{}", listener.local_addr().unwrap());
        let provider = Arc::new(Provider { issuer, key, is_down, key_requests, tokens_given });
        let weak = Arc::downgrade(&provider);
        std::thread::spawn(move || {
            for (connection, provider) in
                listener.incoming().flatten().map_while(|it| Some((it, Weak::upgrade(&weak)?)))
            {
                _ = provider.serve(connection);
            }
        });
        provider
    }

    pub fn flags(&self) -> String {
        format!("--oidc-issuer {} --oidc-audience raftline", self.issuer)
    }

    /// A good token for an hour, with some claims added or changed.
    pub fn token(&self, subject: &str, changes: Value) -> String {
        self.token_by(self.key.load(SeqCst), subject, changes)
    }

    pub fn token_by(&self, key: u8, subject: &str, changes: Value) -> String {
        let mut claims = json!({ "iss": self.issuer, "aud": "raftline", "sub": subject, "exp": Provider::in_seconds(3600) });
        claims.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
        let header = json!({ "alg": "EdDSA", "kid": key.to_string() });
        let signed = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
        format!("{signed}.{}", encode(pair(key).sign(signed.as_bytes())))
    }

    pub fn in_seconds(seconds: i64) -> i64 {
        jiff::Timestamp::now().as_second() + seconds
    }

    fn serve(&self, connection: TcpStream) -> std::io::Result<()> {
        let mut reader = BufReader::new(&connection);
        let head =
            Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut form = String::new();
        reader.take(length.unwrap_or(0)).read_to_string(&mut form)?;
        let (status, body) = match head.first().and_then(|line| line.split(' ').nth(1)) {
            _ if self.is_down.load(SeqCst) => (503, json!({})),
            Some("/keys") => {
                self.key_requests.fetch_add(1, SeqCst);
                let key = self.key.load(SeqCst);
                let public = encode(pair(key).public_key());
                (
                    200,
                    json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "kid": key.to_string(), "x": public }] }),
                )
            }
            Some("/token") if form.ends_with("client_id=app&client_secret=right") => {
                self.tokens_given.fetch_add(1, SeqCst);
                let token = self.token(
                    "app",
                    json!({ "groups": ["apps"], "exp": Provider::in_seconds(LIFETIME_SECONDS) }),
                );
                (200, json!({ "access_token": token, "expires_in": LIFETIME_SECONDS }))
            }
            Some("/token") => (401, json!({ "error": "invalid_client" })),
            _ => {
                let (issuer, methods) = (&self.issuer, ["client_secret_post"]);
                let [keys, token] = ["keys", "token"].map(|path| format!("{issuer}/{path}"));
                (
                    200,
                    json!({ "issuer": issuer, "jwks_uri": keys, "token_endpoint": token, "token_endpoint_auth_methods_supported": methods }),
                )
            }
        };
        let body = body.to_string();
        write!(
            &connection,
            "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
    }
}
