//! Outgoing connections, and who they say is calling.

use std::sync::Arc;
use std::task::{Context, Poll};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::FutureExt;
use futures::future::{BoxFuture, Either};
use parking_lot::Mutex;
use raftline_proto::address::split_address;
use raftline_proto::{Error, ErrorCode};
use rustls::ClientConfig;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{HeaderName, HeaderValue, Request, Response};
use tonic::transport::Endpoint;
use tower::{BoxError, Service};

use crate::bearer::Bearer;
use crate::connector::Connector;
use crate::receive::Inbox;
use crate::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, PING_INTERVAL, PING_TIMEOUT, STREAM_WINDOW_BYTES};

/// On every call that a node makes. It is empty, or says for which user the node acts. With
/// authentication on, only a connection with a node's certificate is believed.
pub const NODE_HEADER: HeaderName = HeaderName::from_static("raftline-node");

/// What Kafka calls the client id. Quotas may name it.
pub const CLIENT_ID_HEADER: HeaderName = HeaderName::from_static("raftline-client-id");

/// How a client or a node connects. The default is plain text, and says nothing of the caller.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    tls: Option<Arc<Mutex<Arc<ClientConfig>>>>,
    falls_back: bool,
    header: Option<(HeaderName, HeaderValue)>,
    bearer: Option<Arc<Bearer>>,
    client_id: Option<HeaderValue>,
}

impl Dialer {
    #[must_use]
    pub fn with_tls(self, config: Arc<ClientConfig>) -> Dialer {
        Dialer { tls: Some(Arc::new(Mutex::new(config))), ..self }
    }

    #[must_use]
    pub fn with_password(self, user: &str, password: &str) -> Dialer {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        let mut value = HeaderValue::try_from(basic).expect("Base64 fits a header");
        value.set_sensitive(true);
        Dialer { header: Some((AUTHORIZATION, value)), ..self }
    }

    #[must_use]
    pub fn with_token(self, bearer: Bearer) -> Dialer {
        Dialer { bearer: Some(Arc::new(bearer)), ..self }
    }

    #[must_use]
    pub fn with_client_id(self, id: HeaderValue) -> Dialer {
        Dialer { client_id: Some(id), ..self }
    }

    /// For a node of a cluster that is being secured: it speaks plain text with a node that has no TLS yet.
    #[must_use]
    pub fn falling_back(self, falls_back: bool) -> Dialer {
        Dialer { falls_back, ..self }
    }

    /// It then expects a node's certificate at the other end, whatever the address.
    #[must_use]
    pub fn of_a_node(self) -> Dialer {
        Dialer { header: Some((NODE_HEADER, HeaderValue::from_static(""))), ..self }
    }

    /// A node's dialer, for calls that are to have a user's rights.
    #[must_use]
    pub fn acting_for(self, user: HeaderValue) -> Dialer {
        Dialer { header: Some((NODE_HEADER, user)), ..self }
    }

    /// Gets a token if it needs one. The provider has more time for that than a node has to answer a call.
    pub async fn log_in(&self) -> Result<(), Error> {
        let Some(bearer) = self.bearer.clone() else { return Ok(()) };
        bearer.header().await.map(drop)
    }

    /// Takes effect with the next connection of this dialer, its clones and their channels.
    pub fn renew(&self, config: Arc<ClientConfig>) {
        if let Some(tls) = &self.tls {
            *tls.lock() = config;
        }
    }

    /// A connection of its own to `address`. It connects on first use and again after a failure, and
    /// resolves the name each time. It leaves an address that the name no longer has.
    pub fn channel(&self, address: &str) -> Result<Channel, Error> {
        split_address(address)?;
        let endpoint = Endpoint::from_shared(format!("http://{address}")).map_err(|error| {
            Error::new(ErrorCode::InvalidRequest, format!("{address:?} is not an address: {error}"))
        })?;
        let connector = Arc::new(Connector {
            tls: self.tls.clone(),
            falls_back: self.falls_back,
            between_nodes: self.header.as_ref().is_some_and(|(name, _)| name == NODE_HEADER),
            refusal: Mutex::default(),
        });
        let connecting = connector.clone();
        let inner = endpoint
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .connect_with_connector_lazy(tower::service_fn(move |uri| connecting.clone().connect(uri)));
        Ok(Channel {
            inner,
            connector,
            header: self.header.clone(),
            bearer: self.bearer.clone(),
            client_id: self.client_id.clone(),
        })
    }
}

#[derive(Clone, Debug)]
pub struct Channel {
    inner: tonic::transport::Channel,
    connector: Arc<Connector>,
    header: Option<(HeaderName, HeaderValue)>,
    bearer: Option<Arc<Bearer>>,
    client_id: Option<HeaderValue>,
}

impl Channel {
    /// The same connection of a node, for calls that are to have a user's rights.
    #[must_use]
    pub fn acting_for(self, user: Option<HeaderValue>) -> Channel {
        Channel { header: user.map(|user| (NODE_HEADER, user)).or(self.header), ..self }
    }
}

impl Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        request.headers_mut().extend(self.header.clone());
        request.headers_mut().extend(self.client_id.clone().map(|id| (CLIENT_ID_HEADER, id)));
        let inbox = request.extensions_mut().remove::<Inbox>();
        let answer = match self.bearer.clone() {
            None => Either::Left(self.inner.call(request).map(Ok)),
            Some(bearer) => {
                // The one that has been made ready goes with the call.
                let spare = self.inner.clone();
                let mut ready = std::mem::replace(&mut self.inner, spare);
                Either::Right(async move {
                    request.headers_mut().insert(AUTHORIZATION, bearer.header().await.map_err(Status::from)?);
                    Ok::<_, Status>(ready.call(request).await)
                })
            }
        };
        let connector = self.connector.clone();
        Box::pin(async move {
            let response = answer.await?.map_err(|error| match connector.refusal.lock().clone() {
                Some(refusal) => BoxError::from(Status::from(refusal)),
                None => error.into(),
            })?;
            Ok(match inbox {
                Some(inbox) => response.map(|body| inbox.divert(body)),
                None => response,
            })
        })
    }
}
