//! The one place that every request to a node's HTTP server passes, on its way to gRPC or to a page.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use axum::Router;
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderValue, Request, Response, StatusCode, Version};
use axum::response::IntoResponse;
use raftline_proto::transport::shared;
use tonic::Code;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::transport::server::TcpConnectInfo;
use tower::{Layer, Service};

use crate::{Hosts, Protocol, Requests};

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

/// A layer for a gRPC server that accepts HTTP/1. It counts gRPC calls, and hands all else to `pages`.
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
        if is_grpc(&request) { self.call_grpc(request) } else { self.call_page(request) }
    }
}

impl Switch {
    fn call_grpc(&mut self, request: Request<Body>) -> Answer {
        let (started, uri, requests) = (Instant::now(), request.uri().clone(), self.front.requests.clone());
        let answer = self.grpc.call(request);
        Box::pin(async move {
            let response = answer.await?;
            // A call that fails before its first message has its status among the headers.
            let status = response.headers().get("grpc-status");
            let code = status.map_or(Code::Ok, |status| Code::from_bytes(status.as_bytes()));
            let method = uri.path().rsplit('.').next().filter(|_| code != Code::Unimplemented);
            requests.count(Protocol::Grpc, method, started, code == Code::Ok);
            Ok(shared::unwrap(response))
        })
    }

    fn call_page(&mut self, request: Request<Body>) -> Answer {
        let answer = self.admits(&request).then(|| self.front.pages.call(request));
        Box::pin(async move {
            let refusal = "this node answers only to localhost and to the names that it advertises\n";
            let mut response = match answer {
                Some(answer) => answer.await?,
                None => (StatusCode::FORBIDDEN, refusal).into_response(),
            };
            response
                .headers_mut()
                .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
            Ok(response.map(Body::new))
        })
    }

    fn admits(&self, request: &Request<Body>) -> bool {
        let local = request.extensions().get::<TcpConnectInfo>().and_then(TcpConnectInfo::local_addr);
        let on_loopback = local.is_none_or(|local| local.ip().to_canonical().is_loopback());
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
        let connection = TcpConnectInfo { local_addr: arrived_at.parse().ok(), remote_addr: None };
        let request = Request::get(path).header(header::HOST, "other.example").extension(connection);
        switch.admits(&request.body(Body::empty()).unwrap())
    }

    #[test]
    fn the_host_is_checked_on_loopback_and_for_the_console_of_a_port_that_is_advertised_there() {
        assert!(!admits_a_foreign_host("broker.example:9092", "127.0.0.1:9092", "/metrics"));
        assert!(admits_a_foreign_host("broker.example:9092", "192.0.2.1:9092", "/"));
        assert!(!admits_a_foreign_host("127.0.0.1:9092", "192.0.2.1:9092", "/"));
        assert!(admits_a_foreign_host("127.0.0.1:9092", "192.0.2.1:9092", "/metrics"));
    }
}
