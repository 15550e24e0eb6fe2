//! The console's login at an OpenID Connect provider: the code flow, with PKCE.
//!
//! The session is the ID token itself, in cookies that no script can read. So any broker takes it, and it ends with the
//! token. It opens only pages, which change nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::header::{COOKIE, HOST, LOCATION, SET_COOKIE};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use raftline_proto::Error;
use raftline_rpc::provider::MAX_TOKEN_BYTES;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use super::login::unauthenticated;
use super::password::random_text;
use crate::http_status::status_of;
use crate::tokens::Tokens;
use crate::{Caller, Link};

const CALLBACK: &str = "/oidc/callback";
const LOGOUT: &str = "/oidc/logout";
/// With this prefix a browser takes a cookie only from this very host, over TLS.
const SESSION_COOKIE: &str = "__Host-raftline-";
/// Has the verifier of a login that is under way. Its hash is both the challenge and the state.
const LOGIN_COOKIE: &str = "__Host-raftline-login";
const LOGIN_SECONDS: u64 = 600;
/// Browsers keep about 4,000 bytes in a cookie.
const COOKIE_BYTES: usize = 3800;
const SESSION_COOKIES: usize = MAX_TOKEN_BYTES.div_ceil(COOKIE_BYTES);

pub struct Browser<'a> {
    link: &'a Arc<Link>,
    tokens: &'a Tokens,
    client: &'a str,
    headers: &'a HeaderMap,
    uri: &'a Uri,
}

impl<'a> Browser<'a> {
    /// `None` unless browsers can log in this way on this connection.
    pub fn of(link: &'a Arc<Link>, headers: &'a HeaderMap, uri: &'a Uri) -> Option<Browser<'a>> {
        let tokens = link.gate.tokens.as_ref().filter(|_| link.has_tls() && link.check_admitted().is_ok())?;
        Some(Browser { link, tokens, client: &tokens.config.console.as_ref()?.0, headers, uri })
    }

    /// `None` if it has no session.
    pub async fn caller(&self) -> Option<Result<Caller, Error>> {
        let token = String::from_iter(
            (0..SESSION_COOKIES).map_while(|at| self.cookie(&format!("{SESSION_COOKIE}{at}"))),
        );
        if token.is_empty() {
            return None;
        }
        Some(
            self.link
                .resume_session(&token, self.client)
                .await
                .map(|identity| Caller::new(self.link, identity)),
        )
    }

    /// `None` unless the request is a step of logging in or out.
    pub async fn step(&self) -> Option<Response> {
        match self.uri.path() {
            CALLBACK => Some(self.finish().await.unwrap_or_else(failure)),
            LOGOUT => Some(with_session("You have logged out of the console.\n".into_response(), "", 0)),
            _ => None,
        }
    }

    /// Sends it to the provider.
    pub async fn begin(&self) -> Response {
        let redirect = async {
            let mut url =
                self.tokens.provider.endpoint(&self.tokens.discovery().await?, "authorization_endpoint")?;
            let verifier = random_text() + &random_text();
            url.query_pairs_mut().extend_pairs([
                ("response_type", "code"),
                ("client_id", self.client),
                ("redirect_uri", &self.callback()),
                ("scope", "openid profile email"),
                ("state", &challenge(&verifier)),
                ("code_challenge", &challenge(&verifier)),
                ("code_challenge_method", "S256"),
            ]);
            let mut response = (StatusCode::SEE_OTHER, [(LOCATION, url.as_str())]).into_response();
            set_cookie(&mut response, LOGIN_COOKIE, &verifier, LOGIN_SECONDS);
            Ok(response)
        };
        redirect.await.unwrap_or_else(failure)
    }

    async fn finish(&self) -> Result<Response, Error> {
        let query =
            BTreeMap::from_iter(form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes()));
        let value = |name: &str| query.get(name).map_or("", |value| &**value);
        let is_ours =
            |verifier: &&str| challenge(verifier).as_bytes().ct_eq(value("state").as_bytes()).into();
        let verifier = self.cookie(LOGIN_COOKIE).filter(is_ours);
        let verifier = verifier
            .ok_or_else(|| unauthenticated("this browser has not begun that login, or has taken too long"))?;
        if value("code").is_empty() {
            return Err(unauthenticated(format!(
                "the identity provider refuses the login: {:.100}",
                format!("{:?}", value("error"))
            )));
        }
        self.tokens.turn_to_exchange().await?;
        let secret = self
            .tokens
            .config
            .console
            .iter()
            .flat_map(|(_, secret)| secret)
            .find_map(|it| str::from_utf8(&it.0).ok());
        let callback = self.callback();
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", value("code")),
            ("redirect_uri", &callback),
            ("code_verifier", verifier),
        ];
        let answer = self
            .tokens
            .provider
            .exchange(&self.tokens.discovery().await?, (self.client, secret), &grant)
            .await?;
        let token =
            answer["id_token"].as_str().ok_or_else(|| self.tokens.provider.failure("gives no ID token"))?;
        let left = Caller::new(self.link, self.link.resume_session(token, self.client).await?).time_left();
        let mut response = (StatusCode::SEE_OTHER, [(LOCATION, "/")]).into_response();
        set_cookie(&mut response, LOGIN_COOKIE, "", 0);
        Ok(with_session(response, token, left.unwrap_or_default().as_secs() + 1))
    }

    /// The provider takes only those that are registered with it.
    fn callback(&self) -> String {
        let host = self.headers.get(HOST).and_then(|host| host.to_str().ok());
        format!(
            "https://{}{CALLBACK}",
            self.uri.authority().map(|it| it.as_str()).or(host).unwrap_or_default()
        )
    }

    fn cookie(&self, name: &str) -> Option<&'a str> {
        let all = self
            .headers
            .get_all(COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(';'));
        all.filter_map(|pair| pair.trim().split_once('='))
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value)
    }
}

fn challenge(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))
}

/// Never 401, which would make the browser ask for a password.
fn failure(error: Error) -> Response {
    let status =
        Some(status_of(&error)).filter(|it| *it != StatusCode::UNAUTHORIZED).unwrap_or(StatusCode::FORBIDDEN);
    (status, format!("{error}\nOpen / to try again, or /?password to log in with a password.\n"))
        .into_response()
}

/// It also removes what is left of a longer token.
fn with_session(mut response: Response, token: &str, seconds: u64) -> Response {
    for at in 0..SESSION_COOKIES {
        let part = token.get(at * COOKIE_BYTES..token.len().min((at + 1) * COOKIE_BYTES)).unwrap_or_default();
        set_cookie(
            &mut response,
            &format!("{SESSION_COOKIE}{at}"),
            part,
            if part.is_empty() { 0 } else { seconds },
        );
    }
    response
}

fn set_cookie(response: &mut Response, name: &str, value: &str, seconds: u64) {
    let line = format!("{name}={value}; Max-Age={seconds}; Path=/; Secure; HttpOnly; SameSite=Lax");
    HeaderValue::try_from(line)
        .into_iter()
        .for_each(|line| _ = response.headers_mut().append(SET_COOKIE, line));
}
