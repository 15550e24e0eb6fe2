//! One Kafka connection. Requests take effect, and are answered, in the order in which they came.
//!
//! Produce requests overlap: each is appended as soon as it is read, while earlier ones still wait
//! to commit. Any other request waits for all before it, and holds up all after it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures::future::OptionFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::StrBytes;
use raftline_metadata::Image;
use raftline_metadata::access::Identity;
use raftline_proto::{Error, ErrorCode, SegmentedBuf};
use raftline_server::{Hold, Protocol, Socket};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::access::sasl::{self, Login};
use super::decode::decode_text;
use super::errors::bad_request;
use super::frames::Frames;
use super::reply::Reply;
use super::shares::sessions::{Registry, Sessions};
use super::{Client, apis, produce};
use raftline_broker::Api;

const MAX_PIPELINED_PRODUCES: usize = 128;
/// How long a client of a broker that is starting is kept waiting, before it is sent elsewhere.
const START_LIMIT: Duration = Duration::from_secs(3);
/// An idle connection is kept for this long after its token has expired, and takes nothing but a new login.
const EXPIRED_FOR: Duration = Duration::from_secs(5);

pub async fn serve(Api { node, listener, .. }: Api, share_sessions: Arc<Registry>, socket: Socket) {
    let Ok(image) =
        timeout(START_LIMIT, node.metadata.image_when(|image| image.cluster_id().is_some())).await
    else {
        return;
    };
    let (link, caller) = (socket.link().clone(), socket.link().caller());
    let mut client = Client {
        share_sessions: Sessions::new(node.clone(), share_sessions),
        node,
        listener,
        rights: caller.rights(),
        caller,
        login: Login::NotBegun,
        id: Default::default(),
        version: 0,
        image,
        redirects: Default::default(),
        fetch_sessions: Default::default(),
        confirmed_ends: Default::default(),
        hold: None,
    };
    match link.until_closed(converse(&mut client, socket)).await {
        Some(Err(error)) if error.is_retriable() => {
            tracing::debug!("closed the Kafka connection from {}: {error}", link.peer);
        }
        Some(Err(error)) => link.complain(format_args!("Kafka client {:.200?}: {error}", client.id)),
        _ => {}
    }
}

async fn converse(client: &mut Client, socket: Socket) -> Result<(), Error> {
    let link = socket.link().clone();
    let (reader, mut writer) = tokio::io::split(socket);
    let mut frames = Frames::new(reader);
    let mut send = async |response: Option<SegmentedBuf>, hold: Option<Hold>| {
        let mut response = response.unwrap_or_default();
        let _hold = hold.unwrap_or_else(|| link.send(response.remaining()));
        let sent = async { writer.write_all_buf(&mut response).await.and(writer.flush().await) };
        sent.await.map_err(|error| Error::new(ErrorCode::Unavailable, error.to_string()))
    };
    let requests = client.node.metrics.requests.clone();
    let count = |api, started, succeeded| requests.count(Protocol::Kafka, api, started, succeeded);
    let no_image = Arc::new(Image::default());
    let mut produces = FuturesOrdered::new();
    while !matches!(client.login, Login::Failed) {
        // Old metadata must not stay alive for as long as a connection is idle.
        (client.image, client.rights) = (no_image.clone(), no_image.rights(&Identity::Stranger));
        frames.is_bare = matches!(client.login, Login::Exchange { is_bare: true, .. });
        let frame = tokio::select! {
            biased;
            Some(response) = produces.next() => {
                send(response?, None).await?;
                continue;
            }
            frame = frames.next(Some(&client.caller)), if produces.len() < MAX_PIPELINED_PRODUCES => frame?,
            // The timer starts only if there is nothing to read.
            Some(()) = async { OptionFuture::from(client.caller.time_left().map(|left| sleep(left + EXPIRED_FOR))).await } => {
                return client.caller.rights().check_login();
            }
        };
        let ((frame, received), started, busy) = (frame.unzip(), Instant::now(), link.busy());
        if let Some(message) = frame.clone().filter(|_| frames.is_bare) {
            send(Some(Box::pin(sasl::bare(client, message)).await?), None).await?;
            continue;
        }
        let request = frame
            .map(|frame| client.begin(frame))
            .transpose()
            .inspect_err(|_| count(None, started, false))?;
        let api = request.as_ref().map(|request| request.api);
        if let Some(request) = &request {
            let (key, version) = (request.reply.key, request.reply.version);
            tracing::trace!("{key:?} v{version} from Kafka client {:.200?} at {}", client.id, link.peer);
        }
        if let Some(request) = request.as_ref().filter(|request| request.reply.key == ApiKey::Produce) {
            let appended = produce::start(client, request.body.clone(), request.reply).await;
            let response = appended.inspect_err(|_| count(api, started, false)).map_err(request.blame())?;
            produces.push_back(response.inspect(move |response| {
                count(api, started, response.is_ok());
                drop(busy);
            }));
            continue;
        }
        while let Some(response) = produces.next().await {
            send(response?, None).await?;
        }
        let Some(request) = request else { break };
        (client.image, client.rights) = (client.node.metadata.image()?, client.caller.rights());
        let blame = request.blame();
        let response = tokio::select! {
            biased;
            response = apis::handle(client, request.body, request.reply) => response,
            // A worker that has gone must acquire no more records, and must release those that it holds.
            () = frames.hang_up(), if request.reply.key == ApiKey::ShareFetch => break,
        };
        count(api, started, response.is_ok());
        // Clients take an error about their login in any other response for a fatal one. Closed, they log in again.
        if !matches!(request.reply.key, ApiKey::AlterUserScramCredentials)
            && !leads_up_to_login(request.reply.key)
        {
            // A request that came in time is answered, unless it has waited for records.
            let waits = matches!(request.reply.key, ApiKey::Fetch | ApiKey::ShareFetch);
            let is_late = |error: &Error| error.code != ErrorCode::TokenExpired || waits;
            client.caller.rights().check_login().err().filter(is_late).map_or(Ok(()), Err)?;
        }
        // A peer that never reads its answer is idle too.
        drop((received, busy));
        send(Some(response.map_err(blame)?), client.hold.take()).await?;
    }
    Ok(())
}

fn leads_up_to_login(key: ApiKey) -> bool {
    matches!(key, ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate)
}

impl Client {
    /// Makes `frame` the current request. Only those that lead up to a login are taken without one.
    fn begin(&mut self, frame: Bytes) -> Result<Request, Error> {
        let request = Request::parse(frame, &mut self.id)?;
        self.caller.set_client_id(&self.id);
        (self.version, self.image, self.rights) =
            (request.reply.version, self.node.metadata.image()?, self.caller.rights());
        match request.reply.key {
            key if leads_up_to_login(key) => {}
            key if self.caller.identity == Identity::Stranger => {
                let message = format!("it sent {key:?} without logging in, by SASL or with a certificate");
                return Err(self.caller.link.turn_away(Error::new(ErrorCode::Unauthenticated, message)));
            }
            _ => self.rights.check_login()?,
        }
        Ok(request)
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
            let header: RequestHeader = decode_text(&mut frame, api.key.request_header_version(version))?;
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
        move |error| error.context(format!("{key:?} v{version}"))
    }
}
