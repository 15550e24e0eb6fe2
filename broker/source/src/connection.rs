//! One connection to one broker of the source, which carries one request at a time.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader};
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use raftline_proto::Error;
use raftline_proto::address::split_address;
use raftline_proto::limits::MAX_BATCH_BYTES;
use raftline_rpc::tls;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::answer;
use crate::errors::{check, failed, quote};

const CLIENT_ID: &str = "raftline-mirror";
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// A large answer may take any time, as long as its bytes keep coming.
const SILENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = MAX_BATCH_BYTES + (8 << 20);
/// The first two bytes of a TLS alert.
const TLS_ALERT: u32 = 0x1503;

/// Kafka 2.8 serves the last of each range, and no older version has what a mirror needs.
pub fn versions(key: ApiKey) -> RangeInclusive<i16> {
    match key {
        ApiKey::Fetch => 11..=12,
        ApiKey::ListOffsets => 5..=6,
        ApiKey::Metadata => 8..=11,
        ApiKey::OffsetFetch => 7..=7,
        ApiKey::ListGroups => 4..=4,
        ApiKey::DescribeConfigs => 1..=4,
        ApiKey::DescribeAcls | ApiKey::DescribeLogDirs => 1..=2,
        ApiKey::SaslHandshake => 1..=1,
        ApiKey::SaslAuthenticate | ApiKey::DescribeClientQuotas => 0..=1,
        _ => 0..=0,
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// After an error, or a call that was given up, it must be dropped.
pub struct Connection {
    pub address: String,
    stream: Box<dyn Stream>,
    served: BTreeMap<i16, RangeInclusive<i16>>,
    last_id: i32,
}

impl Connection {
    pub async fn open(address: &str, tls: Option<Arc<rustls::ClientConfig>>) -> Result<Connection, Error> {
        let host =
            split_address(address).map_err(|error| failed(quote(&error.message)))?.0.trim_matches(['[', ']']);
        let connect = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let Some(config) = tls else { return Ok(Box::new(socket) as Box<dyn Stream>) };
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            let secured = tokio_rustls::TlsConnector::from(config).connect(name, socket).await;
            Ok(Box::new(secured.map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => error,
                _ => io::Error::other(
                    "it closed the connection in the TLS handshake, so the port may not have TLS",
                ),
            })?))
        };
        let stream =
            timeout(CONNECT_PATIENCE, connect).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        let mut connection = Connection {
            stream: stream.map_err(|error| broken(address, &error))?,
            address: address.into(),
            served: [(ApiKey::ApiVersions as i16, 0..=0)].into(),
            last_id: 0,
        };
        let answer = connection.call(&ApiVersionsRequest::default()).await?;
        check(answer.error_code, "to connect")?;
        connection
            .served
            .extend(answer.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)));
        Ok(connection)
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, Error> {
        let key = ApiKey::try_from(R::KEY).expect("the request is one of Kafka's");
        let is_served =
            |version: &i16| self.served.get(&R::KEY).is_some_and(|served| served.contains(version));
        let version = versions(key).rfind(is_served).ok_or_else(|| {
            failed(format!("{} does not serve {key:?} as Kafka 2.8 and later do", self.address))
                .with_help("give the port that clients use; a controller's port serves no topics")
        })?;
        self.last_id = self.last_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last_id)
            .with_client_id(Some(StrBytes::from_static_str(CLIENT_ID)));
        let mut frame = BytesMut::zeroed(4);
        (header
            .encode(&mut frame, R::header_version(version))
            .and_then(|()| request.encode(&mut frame, version)))
        .map_err(|error| failed(format!("cannot send {key:?} to {}: {error}", self.address)))?;
        let size = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        let bytes = self.exchange(&frame).await.map_err(|error| broken(&self.address, &error))?;
        answer::decode(bytes, version, self.last_id).map_err(|cause| {
            failed(format!("the answer of {} to {key:?} is malformed: {}", self.address, quote(&cause)))
        })
    }

    async fn exchange(&mut self, frame: &[u8]) -> io::Result<Bytes> {
        let send = async {
            self.stream.write_all(frame).await?;
            self.stream.flush().await?;
            self.stream.read_u32().await
        };
        let size = timeout(SILENCE, send).await??;
        if size >> 16 == TLS_ALERT {
            return Err(io::Error::other("the port needs TLS, so give --client-config"));
        } else if size as usize > MAX_ANSWER_BYTES {
            let limit = MAX_ANSWER_BYTES >> 20;
            return Err(io::Error::other(format!(
                "its answer has over {limit} MiB, or is not Kafka's protocol"
            )));
        }
        let mut answer = BytesMut::with_capacity(size as usize).limit(size as usize);
        while answer.has_remaining_mut() {
            if timeout(SILENCE, self.stream.read_buf(&mut answer)).await?? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(answer.into_inner().freeze())
    }
}

fn broken(address: &str, error: &io::Error) -> Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof};
    match (tls::explain(error, address), error.kind()) {
        (Some(refusal), _) => {
            failed(refusal.message).with_help("check the ssl.* settings in the --client-config file")
        }
        (_, TimedOut) => failed(format!("{address} does not answer")),
        (_, UnexpectedEof | ConnectionReset | BrokenPipe) => {
            failed(format!("{address} closed the connection")).with_help(
                "if the port needs TLS, a client's certificate or a login, give them with --client-config",
            )
        }
        _ => failed(format!("cannot reach {address}: {error}")),
    }
}
