//! A blocking Kafka connection, and short forms of the requests that many tests make.

use std::fmt::Debug;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use raftline_proto::batch::{BatchBuilder, Compression};

use crate::{Cluster, DEADLINE, Node, PASSWORD};

pub struct Connection {
    pub socket: TcpStream,
}

impl Connection {
    pub fn open(address: &str) -> Connection {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        Connection { socket }
    }

    pub fn to(cluster: &Cluster, broker: u32) -> Connection {
        Connection::open(&cluster.address(Node::Broker(broker)))
    }

    /// To a secured cluster's broker, in plain text.
    #[track_caller]
    pub fn as_user(cluster: &Cluster, broker: u32, user: &str) -> Connection {
        let mut connection = Connection::open(&cluster.clear_address(broker));
        assert_eq!(errors(&connection.log_in(user, PASSWORD)), []);
        connection
    }

    pub fn log_in(&mut self, user: &str, password: &str) -> SaslAuthenticateResponse {
        assert_eq!(errors(&self.call(1, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN")))), []);
        self.call(
            2,
            &SaslAuthenticateRequest::default().with_auth_bytes(format!("\0{user}\0{password}").into()),
        )
    }

    pub fn present(&mut self, token: &str) -> SaslAuthenticateResponse {
        assert_eq!(
            errors(&self.call(1, &SaslHandshakeRequest::default().with_mechanism(text("OAUTHBEARER")))),
            []
        );
        let message = format!("n,,\x01auth=Bearer {token}\x01\x01");
        self.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()))
    }

    #[track_caller]
    pub fn with_token(cluster: &Cluster, broker: u32, token: &str) -> Connection {
        let mut connection = Connection::open(&cluster.clear_address(broker));
        assert_eq!(errors(&connection.present(token)), []);
        connection
    }

    pub fn send(&mut self, request: &[u8]) {
        self.socket.write_all(&framed(request)).unwrap();
    }

    /// The next response, or `None` if the broker has closed the connection.
    #[track_caller]
    pub fn receive(&mut self) -> Option<Bytes> {
        let mut length = [0; 4];
        match self.socket.read_exact(&mut length) {
            Err(error) if [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset].contains(&error.kind()) => {
                return None;
            }
            read => read.unwrap(),
        }
        let mut response = vec![0; u32::from_be_bytes(length) as usize];
        self.socket.read_exact(&mut response).unwrap();
        Some(response.into())
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(&encode(version, request));
        decode::<R>(version, self.receive().expect("the broker answers"))
    }

    /// The size of all the broker's logs.
    pub fn stored_bytes(&mut self) -> usize {
        let described = self.call(4, &DescribeLogDirsRequest::default().with_topics(None));
        let partitions = described.results[0].topics.iter().flat_map(|topic| &topic.partitions);
        partitions.map(|partition| partition.partition_size as usize).sum()
    }

    pub fn advertised(&mut self) -> Vec<(ApiKey, i16, i16)> {
        let apis = self.call(0, &ApiVersionsRequest::default()).api_keys;
        apis.iter().map(|api| (api.api_key.try_into().unwrap(), api.min_version, api.max_version)).collect()
    }
}

/// A cluster in which a frozen broker stays in sync, and so holds up every commit.
pub fn patient_cluster(brokers: u32) -> Cluster {
    let cluster = Cluster::plan(1, brokers).with_controller_flags("--session-timeout 10m");
    cluster.with_broker_flags("--replica-lag 10m").started()
}

pub fn framed(request: &[u8]) -> Vec<u8> {
    [&(request.len() as u32).to_be_bytes(), request].concat()
}

/// The header and the body, without the length.
#[track_caller]
pub fn encode<R: Request>(version: i16, request: &R) -> Vec<u8> {
    let mut bytes = Vec::new();
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    header.with_client_id(Some("tests".into())).encode(&mut bytes, R::header_version(version)).unwrap();
    request.encode(&mut bytes, version).unwrap_or_else(|error| panic!("API {} v{version}: {error}", R::KEY));
    bytes
}

/// Produce below version 3, which the `kafka-protocol` crate cannot write. It lacks the transactional id.
pub fn encode_early_produce(version: i16, request: &ProduceRequest) -> Vec<u8> {
    let mut bytes = encode(3, request);
    (&mut bytes[2..]).put_i16(version);
    let body = bytes.len() - request.compute_size(3).unwrap();
    bytes.drain(body..body + 2);
    bytes
}

#[track_caller]
pub fn decode<R: Request>(version: i16, mut bytes: Bytes) -> R::Response {
    ResponseHeader::decode(&mut bytes, R::Response::header_version(version)).unwrap();
    let response = R::Response::decode(&mut bytes, version).unwrap();
    assert!(bytes.is_empty(), "the response to API {} v{version} has bytes after its end", R::KEY);
    response
}

/// Every error in a response, at whatever depth.
pub fn errors(response: &impl Debug) -> Vec<ResponseError> {
    let text = format!("{response:?}");
    let codes = text
        .split("error_code: ")
        .skip(1)
        .map(|rest| rest.split([',', ' ']).next().unwrap().parse().unwrap());
    codes.filter_map(ResponseError::try_from_code).collect()
}

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.into()).into()
}

pub fn batch(value: &str) -> Bytes {
    let mut builder = BatchBuilder::with_capacity(0);
    builder.push(jiff::Timestamp::now().as_millisecond(), None, Some(value.as_bytes()), &[]);
    builder.finish(Compression::None, None).freeze()
}

/// One batch for each partition from 0 up, with `acks=all`.
pub fn produce(topic: &str, batches: impl IntoIterator<Item = Bytes>) -> ProduceRequest {
    let partitions = batches
        .into_iter()
        .zip(0..)
        .map(|(batch, index)| PartitionProduceData::default().with_index(index).with_records(Some(batch)));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(partitions.collect());
    let patience = DEADLINE.as_millis() as i32;
    ProduceRequest::default().with_acks(-1).with_timeout_ms(patience).with_topic_data(vec![topic])
}

/// Partitions with their offsets. It does not wait.
pub fn fetch(topic: &str, wanted: &[(i32, i64)]) -> FetchRequest {
    let partitions = wanted.iter().map(|&(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default().with_topic(text(topic)).with_partitions(partitions.collect());
    FetchRequest::default().with_topics(vec![topic])
}

pub fn metadata(topic: &str) -> MetadataRequest {
    MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text(topic)))]))
}
