//! One Kafka connection. Requests take effect, and are answered, in the order in which they came.
//!
//! Produce requests overlap: each is appended as soon as it is read, while earlier ones still wait
//! to commit. Any other request waits for all before it, and holds up all after it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::StrBytes;
use raftline_metadata::Image;
use raftline_monitor::Protocol;
use raftline_proto::{Error, ErrorCode, Rope};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::decode::decode;
use super::errors::bad_request;
use super::frames::Frames;
use super::reply::Reply;
use super::{Client, apis, produce};
use crate::node::Node;

const MAX_PIPELINED_PRODUCES: usize = 128;
/// How long a client of a broker that is starting is kept waiting, before it is sent elsewhere.
const START_LIMIT: Duration = Duration::from_secs(3);

pub async fn serve(node: Arc<Node>, listener: Option<Arc<str>>, socket: TcpStream, peer: SocketAddr) {
    let Ok(image) = timeout(START_LIMIT, node.image_when(|image| image.cluster_id().is_some())).await else {
        return;
    };
    let closing = node.closing.clone();
    let mut client =
        Client { node, listener, peer, id: Default::default(), version: 0, image, fetch_session: None };
    if let Some(Err(error)) = closing.run_until_cancelled(converse(&mut client, socket)).await {
        if error.is_retriable() {
            tracing::debug!("closed the Kafka connection from {peer}: {error}");
        } else {
            tracing::warn!("closed the Kafka connection from {peer} (client {:?}): {error}", client.id);
        }
    }
}

async fn converse(client: &mut Client, mut socket: TcpStream) -> Result<(), Error> {
    let (reader, mut writer) = socket.split();
    let mut frames = Frames::new(reader);
    let mut send = async |response: Option<Rope>| {
        let sent = writer.write_all_buf(&mut response.unwrap_or_default()).await;
        sent.map_err(|error| Error::new(ErrorCode::Unavailable, error.to_string()))
    };
    let requests = client.node.metrics.requests.clone();
    let count = |api, started, succeeded| requests.count(Protocol::Kafka, api, started, succeeded);
    let no_image = Arc::new(Image::default());
    let mut produces = FuturesOrdered::new();
    loop {
        // An old image must not stay alive for as long as a connection is idle.
        client.image = no_image.clone();
        let frame = tokio::select! {
            biased;
            Some(response) = produces.next() => {
                send(response?).await?;
                continue;
            }
            frame = frames.next(), if produces.len() < MAX_PIPELINED_PRODUCES => frame?,
        };
        let started = Instant::now();
        let request = frame
            .map(|frame| Request::parse(frame, &mut client.id))
            .transpose()
            .inspect_err(|_| count(None, started, false))?;
        let api = request.as_ref().map(|request| request.api);
        client.version = request.as_ref().map_or(client.version, |request| request.reply.version);
        if let Some(request) = request.as_ref().filter(|request| request.reply.key == ApiKey::Produce) {
            client.image = client.node.image()?;
            let appended = produce::start(client, request.body.clone(), request.reply).await;
            let response = appended.inspect_err(|_| count(api, started, false)).map_err(request.blame())?;
            produces.push_back(response.inspect(move |response| count(api, started, response.is_ok())));
            continue;
        }
        while let Some(response) = produces.next().await {
            send(response?).await?;
        }
        let Some(request) = request else { return Ok(()) };
        client.image = client.node.image()?;
        let blame = request.blame();
        let response = apis::handle(client, request.body, request.reply).await;
        count(api, started, response.is_ok());
        send(Some(response.map_err(blame)?)).await?;
    }
}

pub struct Request {
    api: &'static str,
    pub reply: Reply,
    pub body: Bytes,
}

impl Request {
    pub fn parse(mut frame: Bytes, client_id: &mut StrBytes) -> Result<Request, Error> {
        let mut start = &frame[..];
        let (key, version, correlation) = (start.get_i16(), start.get_i16(), start.get_i32());
        let api = apis::find(key).ok_or_else(|| bad_request(format!("API key {key} is not served")))?;
        let reply = Reply { key: api.key, version, correlation };
        if api.versions.contains(&version) {
            let header: RequestHeader = decode(&mut frame, api.key.request_header_version(version))?;
            // A copy, so that the whole read buffer is not kept for it.
            if header.client_id.as_ref().is_some_and(|id| id != client_id) {
                *client_id = super::text(header.client_id.as_deref().unwrap_or_default());
            }
        } else if api.key != ApiKey::ApiVersions {
            return Err(bad_request(format!(
                "{:?} v{version} is not served, only {:?}",
                api.key, api.versions
            )));
        }
        Ok(Request { api: api.name, reply, body: frame })
    }

    /// Names the request in an error.
    fn blame(&self) -> impl FnOnce(Error) -> Error + use<> {
        let Reply { key, version, .. } = self.reply;
        move |error| Error { message: format!("{key:?} v{version}: {error}"), ..error }
    }
}
