//! Requests to an OpenID Connect provider.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::{Error, ErrorCode};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, RequestBuilder, Url, redirect};
use serde_json::Value;

use crate::tls::{Pem, client_config};

pub const MAX_TOKEN_BYTES: usize = 32 << 10;
const MAX_ANSWER_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Provider {
    issuer: String,
    is_local: bool,
    client: Client,
}

/// What a provider says of itself.
#[derive(Clone, Debug)]
pub struct Discovery {
    /// As its tokens have it, which may end in a slash where ours does not.
    pub issuer: String,
    document: Value,
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

pub fn encode_form<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

impl Provider {
    /// Trusts `authorities`, or else those of the system. It makes no request yet.
    pub fn new(issuer: &str, authorities: Option<&Pem>) -> Result<Provider, Error> {
        let invalid = |why: &str| Error::new(ErrorCode::InvalidRequest, format!("the OIDC issuer {why}"));
        let url = Url::parse(issuer).map_err(|error| invalid(&format!("is not a URL: {error}")))?;
        if url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(invalid("must have no password, query or fragment"));
        } else if url.scheme() != "https" && !(url.scheme() == "http" && is_loopback(&url)) {
            return Err(invalid(&format!("{issuer:?} must start with https://, unless it is on loopback")));
        }
        let mut tls = Arc::unwrap_or_clone(client_config(authorities, None)?);
        tls.alpn_protocols.clear();
        let client = Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(redirect::Policy::none())
            .timeout(PATIENCE);
        let client = if is_loopback(&url) { client.no_proxy() } else { client };
        let client = client.build().map_err(|error| invalid(&format!("cannot be called: {error}")))?;
        Ok(Provider {
            issuer: issuer.trim().trim_end_matches('/').into(),
            is_local: is_loopback(&url),
            client,
        })
    }

    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    pub async fn discover(&self) -> Result<Discovery, Error> {
        let document =
            self.send(self.client.get(format!("{}/.well-known/openid-configuration", self.issuer))).await?;
        match document["issuer"].as_str().filter(|named| named.trim_end_matches('/') == self.issuer) {
            Some(issuer) => Ok(Discovery { issuer: issuer.into(), document }),
            None => Err(self.failure(&format!("calls itself {:.200}", document["issuer"].to_string()))),
        }
    }

    /// One of the URLs in a discovery, such as `jwks_uri`.
    pub fn endpoint(&self, discovery: &Discovery, name: &str) -> Result<Url, Error> {
        let url = discovery.document[name].as_str().and_then(|text| Url::parse(text).ok());
        url.filter(|url| url.scheme() == "https" || (self.is_local && is_loopback(url)))
            .ok_or_else(|| self.failure(&format!("has no {name} with https://")))
    }

    pub async fn keys(&self, discovery: &Discovery) -> Result<Value, Error> {
        self.send(self.client.get(self.endpoint(discovery, "jwks_uri")?)).await
    }

    /// Asks the token endpoint. `grant` has the form's fields, but for those of the client.
    pub async fn exchange(
        &self,
        discovery: &Discovery,
        (id, secret): (&str, Option<&str>),
        grant: &[(&str, &str)],
    ) -> Result<Value, Error> {
        let (mut request, mut form) =
            (self.client.post(self.endpoint(discovery, "token_endpoint")?), grant.to_vec());
        let methods = discovery.document["token_endpoint_auth_methods_supported"].as_array();
        match secret {
            Some(secret) if methods.is_some_and(|methods| methods.contains(&"client_secret_post".into())) => {
                form.extend([("client_id", id), ("client_secret", secret)]);
            }
            Some(secret) => {
                let [id, secret] = [id, secret]
                    .map(|part| String::from_iter(form_urlencoded::byte_serialize(part.as_bytes())));
                request = request.basic_auth(id, Some(secret));
            }
            None => form.push(("client_id", id)),
        }
        self.send(request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(encode_form(form)))
            .await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Value, Error> {
        let unreachable = |error: reqwest::Error| {
            let cause =
                std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source()).last();
            self.failure(&format!("cannot be reached: {}", cause.unwrap_or(&error)))
        };
        let (mut response, mut body) =
            (request.header(ACCEPT, "application/json").send().await.map_err(unreachable)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend(chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(self.failure("answers with more than 1MiB"));
            }
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (response.status().as_u16(), answer["error"].as_str()) {
            (200, _) if answer.is_object() => Ok(answer),
            (200, _) => Err(self.failure("does not answer in JSON")),
            // Its description may quote what was sent.
            (400 | 401 | 403, Some(code)) => Err(Error {
                code: ErrorCode::Unauthenticated,
                ..self.failure(&format!("refuses a token: {:.100}", format!("{code:?}")))
            }),
            _ => Err(self.failure(&format!("answers {}", response.status()))),
        }
    }

    pub fn failure(&self, what: &str) -> Error {
        Error::new(ErrorCode::Unavailable, format!("the identity provider {} {what}", self.issuer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issuer_and_its_endpoints_need_tls_unless_both_are_on_loopback() {
        let is_taken = |issuer| Provider::new(issuer, None).is_ok();
        assert!(
            ["https://id.example/realm", "http://localhost:1", "http://[::1]:1/"].into_iter().all(is_taken)
        );
        assert!(
            !["http://id.example", "http://127.0.0.1.example", "id.example", "https://a:b@id.example"]
                .into_iter()
                .any(is_taken)
        );
        let has_keys = |issuer, keys| {
            let discovery =
                Discovery { issuer: String::new(), document: serde_json::json!({ "jwks_uri": keys }) };
            Provider::new(issuer, None).unwrap().endpoint(&discovery, "jwks_uri").is_ok()
        };
        assert!(has_keys("http://localhost:1", "http://127.0.0.1:2/keys"));
        assert!(
            !has_keys("http://localhost:1", "http://id.example/keys")
                && !has_keys("https://id.example", "http://localhost/keys")
        );
    }
}
