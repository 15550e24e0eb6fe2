//! The one place that every request to a node's HTTP server passes, on its way to gRPC or to a page.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use axum::Router;
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, Version};
use axum::response::IntoResponse;
use raftline_rpc::shared;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::{Layer, Service};

use super::browser::Browser;
use crate::bodies::{meter_request, meter_response};
use crate::http_status::status_of;
use crate::{Caller, Hosts, Link, Protocol, Requests};

/// A page may use this origin's own files and nothing else, and no script may turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// Anybody may ask whether a node is up, even in plain text on a port that has TLS.
const PROBES: [&str; 2] = ["/livez", "/readyz"];
const HEALTH: &str = "/grpc.health.v1.Health/";
const INTERNAL: &str = "/raftline.internal.";
/// The calls whose requests count against the quota for producing.
const PRODUCING: [&str; 4] = [
    "/raftline.v1.Direct/Produce",
    "/raftline.v1.Records/ProduceAtomically",
    "/raftline.v1.Records/Produce",
    "/raftline.v1.Records/ProduceStream",
];

/// A layer for a gRPC server that accepts HTTP/1 from a gate's sockets. It gives each request its [`Caller`]
/// or refuses it, counts gRPC calls, and hands all else to `pages`.
#[derive(Clone)]
pub struct Front {
    pub pages: Router,
    pub hosts: Arc<Hosts>,
    pub requests: Arc<Requests>,
}

#[derive(Clone)]
pub struct Switch {
    front: Front,
    grpc: Routes,
}

impl Layer<Routes> for Front {
    type Service = Switch;

    fn layer(&self, grpc: Routes) -> Switch {
        Switch { front: self.clone(), grpc }
    }
}

type Answer = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>> + Send>>;

impl Service<Request<Body>> for Switch {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Answer;

    /// Routers are always ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Answer {
        let link = request.extensions().get::<Arc<Link>>().expect("every socket is a gate's").clone();
        let (switch, busy) = (self.clone(), link.busy());
        Box::pin(async move {
            let response = match is_grpc(&request) {
                true => switch.call_grpc(&link, request).await?,
                false => switch.call_page(&link, request).await?,
            };
            Ok(meter_response(response, link, busy))
        })
    }
}

impl Switch {
    async fn call_grpc(
        mut self,
        link: &Arc<Link>,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Infallible> {
        let (started, uri) = (Instant::now(), request.uri().clone());
        let mut _received = None;
        if uri.path().starts_with(HEALTH) {
            if let Err(error) = link.check_open_calls() {
                return Ok(Status::from(error).into_http());
            }
        } else {
            let caller = match link.identify(request.headers(), uri.path().starts_with(INTERNAL)).await {
                Ok(caller) => caller,
                Err(error) => {
                    // A stranger must not be able to add series.
                    self.front.requests.count(Protocol::Grpc, None, started, false);
                    return Ok(Status::from(error).into_http());
                }
            };
            _received = Some(meter_request(&mut request, &caller, PRODUCING.contains(&uri.path())));
            request.extensions_mut().insert::<Caller>(caller);
        }
        let response = self.grpc.call(request).await?;
        // A call that fails before its first message has its status among the headers.
        let status = response.headers().get("grpc-status");
        let code = status.map_or(Code::Ok, |status| Code::from_bytes(status.as_bytes()));
        let method = uri.path().rsplit('.').next().filter(|_| code != Code::Unimplemented);
        self.front.requests.count(Protocol::Grpc, method, started, code == Code::Ok);
        Ok(shared::unwrap(response))
    }

    async fn call_page(
        mut self,
        link: &Arc<Link>,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Infallible> {
        // A challenge makes the browser hold the request behind a prompt, and an open page asks every second.
        let is_from_a_page = request.headers().contains_key("x-requested-with");
        // With TLS, the browser has checked the name against the certificate.
        let mut response = if !link.has_tls() && !self.admits(&request, link.local) {
            let refusal = "this node answers only to localhost and to the names that it advertises\n";
            (StatusCode::FORBIDDEN, refusal).into_response()
        } else if PROBES.contains(&request.uri().path()) {
            self.front.pages.call(request).await?
        } else {
            match visitor(link, request.headers(), request.uri()).await {
                Ok(caller) => {
                    request.extensions_mut().insert(caller);
                    self.front.pages.call(request).await?
                }
                Err(answer) => *answer,
            }
        };
        if response.status() == StatusCode::UNAUTHORIZED && !is_from_a_page {
            let challenge = HeaderValue::from_static("Basic realm=\"raftline\", charset=\"UTF-8\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Ok(response.map(Body::new))
    }

    fn admits(&self, request: &Request<Body>, local: SocketAddr) -> bool {
        let on_loopback = local.ip().to_canonical().is_loopback();
        // Probes and scrapes come by whatever name the node has in their network.
        let is_probe = matches!(request.uri().path(), "/livez" | "/readyz" | "/metrics");
        if !on_loopback && (is_probe || !self.front.hosts.advertised_locally) {
            return true;
        }
        let in_headers = request.headers().get_all(header::HOST).iter().map(HeaderValue::as_bytes);
        let in_target = request.uri().authority().map(|authority| authority.as_str().as_bytes());
        in_headers.chain(in_target).all(|host| self.front.hosts.include(host))
    }
}

/// Who asks for a page, or else the answer: a refusal, or a step of logging in at the identity provider.
async fn visitor(
    link: &Arc<Link>,
    headers: &HeaderMap,
    uri: &Uri,
) -> Result<Caller, Box<axum::response::Response>> {
    let (browser, mut session) = (Browser::of(link, headers, uri), None);
    if let Some(browser) = &browser {
        if let Some(answer) = browser.step().await {
            return Err(Box::new(answer));
        } else if !headers.contains_key(header::AUTHORIZATION) {
            session = browser.caller().await;
        }
    }
    let caller = match session {
        Some(caller) => caller,
        None => link.identify(headers, false).await,
    };
    let opens_the_console =
        uri.path() == "/" && uri.query().is_none() && !headers.contains_key(header::AUTHORIZATION);
    Err(Box::new(match (caller, browser) {
        (Ok(caller), _) => return Ok(caller),
        (Err(error), Some(browser)) if opens_the_console && status_of(&error) == StatusCode::UNAUTHORIZED => {
            browser.begin().await
        }
        (Err(error), _) => (status_of(&error), format!("{error}\n")).into_response(),
    }))
}

/// A browser speaks no HTTP/2 without TLS, so a page cannot get around the check of its host this way.
fn is_grpc(request: &Request<Body>) -> bool {
    let kind = request.headers().get(header::CONTENT_TYPE);
    request.version() == Version::HTTP_2
        && kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits_a_foreign_host(advertised: &str, arrived_at: &str, path: &str) -> bool {
        let hosts = Arc::new(Hosts::new(&[advertised.to_owned()]));
        let switch = Front { pages: Router::new(), hosts, requests: Arc::default() }.layer(Routes::default());
        let request = Request::get(path).header(header::HOST, "other.example");
        switch.admits(&request.body(Body::empty()).unwrap(), arrived_at.parse().unwrap())
    }

    #[test]
    fn the_host_is_checked_on_loopback_and_for_the_console_of_a_port_that_is_advertised_there() {
        assert!(!admits_a_foreign_host("broker.example:9092", "127.0.0.1:9092", "/metrics"));
        assert!(admits_a_foreign_host("broker.example:9092", "192.0.2.1:9092", "/"));
        assert!(!admits_a_foreign_host("127.0.0.1:9092", "192.0.2.1:9092", "/"));
        assert!(admits_a_foreign_host("127.0.0.1:9092", "192.0.2.1:9092", "/metrics"));
    }
}
