//! Clients that are logged in and behave badly. Each kind uses the Kafka protocol, `Direct` and `Records` in turn.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use h2::SendStream;
use h2::client::ResponseFuture;
use kafka_protocol::messages::MetadataRequest;
use raftline_proto::v1;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::codegen::http::Request;

use crate::{BROKER, Result};
use raftline_testing::Cluster;
use raftline_testing::wire::{self, Connection};

const WRITE_BYTES: usize = 1_000_000;
const READ_BYTES: u32 = 50 << 20;

/// What a client sends, and over what.
#[derive(Clone)]
enum Message {
    Kafka(Bytes),
    Grpc(&'static str, Bytes),
}

fn kafka<R: kafka_protocol::protocol::Request>(version: i16, request: &R) -> Message {
    Message::Kafka(wire::framed(&wire::encode(version, request)).into())
}

fn grpc(method: &'static str, request: impl prost::Message) -> Message {
    Message::Grpc(method, [&[0], &wire::framed(&request.encode_to_vec())[..]].concat().into())
}

pub struct Crowd {
    address: String,
    tls: TlsConnector,
    reads: [Message; 3],
    writes: [Message; 3],
    /// The bytes that the producers have been rid of.
    pub sent: AtomicU64,
    /// How often a reader was closed.
    pub stalls: AtomicUsize,
    /// Idle connections and producers that were closed or refused. None should be.
    pub lost: AtomicUsize,
}

impl Crowd {
    pub fn new(cluster: &Cluster) -> Crowd {
        let [backlog, flood] = ["backlog", "flood"].map(|topic| {
            let described = Connection::as_user(cluster, 101, "admin").call(12, &wire::metadata(topic));
            Bytes::copy_from_slice(described.topics[0].topic_id.as_bytes())
        });
        let mut fetch = wire::fetch("backlog", &[(0, 0)]).with_max_bytes(READ_BYTES as i32);
        fetch.topics[0].partitions[0].partition_max_bytes = READ_BYTES as i32;
        let direct_fetch = v1::FetchRequest {
            partitions: vec![v1::FetchPartition { topic_id: backlog, ..Default::default() }],
            max_bytes: READ_BYTES,
            max_partition_bytes: READ_BYTES,
            ..Default::default()
        };
        let subscribe = v1::SubscribeRequest { topics: vec!["backlog".into()], ..Default::default() };
        let value = String::from_iter((0..WRITE_BYTES).map(|_| fastrand::alphanumeric()));
        let batch = v1::ProduceBatch { topic_id: flood, batch: wire::batch(&value), ..Default::default() };
        let record = v1::NewRecord { value: Some(value.clone().into()), ..Default::default() };
        let records =
            v1::ProduceRecordsRequest { topic: "flood".into(), records: vec![record], ..Default::default() };
        Crowd {
            address: cluster.address(BROKER),
            tls: cluster.tls(Some("crowd")).into(),
            reads: [
                kafka(12, &fetch),
                grpc("Direct/Fetch", direct_fetch),
                grpc("Records/Subscribe", subscribe),
            ],
            writes: [
                kafka(9, &wire::produce("flood", [wire::batch(&value)])),
                grpc("Direct/Produce", v1::ProduceRequest { batches: vec![batch], ..Default::default() }),
                grpc("Records/ProduceStream", records),
            ],
            sent: AtomicU64::new(0),
            stalls: AtomicUsize::new(0),
            lost: AtomicUsize::new(0),
        }
    }

    async fn connect(&self) -> Result<TlsStream<TcpStream>> {
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        Ok(self.tls.connect("127.0.0.1".try_into()?, socket).await?)
    }

    /// The task ends with the connection.
    async fn call(&self, method: &str) -> Result<(JoinHandle<()>, ResponseFuture, SendStream<Bytes>)> {
        let (mut calls, connection) = h2::client::handshake(self.connect().await?).await?;
        let request = Request::post(format!("https://{}/raftline.v1.{method}", self.address));
        let (response, body) =
            calls.send_request(request.header("content-type", "application/grpc").body(())?, false)?;
        let running = tokio::spawn(async move {
            _ = connection.await;
            drop(calls);
        });
        Ok((running, response, body))
    }

    fn keep(self: &Arc<Self>, client: impl Future<Output = Result> + Send + 'static) {
        let crowd = self.clone();
        tokio::spawn(async move {
            if let (Err(error), 0) = (client.await, crowd.lost.fetch_add(1, Relaxed)) {
                eprintln!("a client was cut off: {error}");
            }
        });
    }

    /// Each makes one request, and then no more.
    pub async fn add_idle(self: &Arc<Self>, count: usize) -> Result {
        let asks =
            [kafka(12, &MetadataRequest::default()), grpc("Topics/ListTopics", v1::ListTopicsRequest {})];
        let open = async |ask: &Message| -> Result {
            match ask {
                Message::Kafka(request) => {
                    let mut socket = self.connect().await?;
                    socket.write_all(request).await?;
                    socket.flush().await?;
                    socket.read_u32().await?;
                    self.keep(async move { Ok(socket.read_to_end(&mut Vec::new()).await.map(drop)?) });
                }
                Message::Grpc(method, request) => {
                    let (running, response, mut body) = self.call(method).await?;
                    body.send_data(request.clone(), true)?;
                    response.await?.into_body().data().await.ok_or("the call was refused")??;
                    self.keep(async { Ok(running.await?) });
                }
            }
            Ok(())
        };
        futures::stream::iter(asks.iter().cycle().take(count))
            .map(open)
            .buffer_unordered(32)
            .try_collect()
            .await
    }

    /// Each asks for all it can, and reads nothing. When it is closed it comes back.
    pub fn add_readers(self: &Arc<Self>, count: usize) {
        for ask in self.reads.iter().cycle().take(count) {
            let (crowd, ask) = (self.clone(), ask.clone());
            tokio::spawn(async move {
                loop {
                    _ = crowd.stall(&ask).await;
                    crowd.stalls.fetch_add(1, Relaxed);
                    sleep(Duration::from_secs(1)).await;
                }
            });
        }
    }

    async fn stall(&self, ask: &Message) -> Result {
        match ask {
            Message::Kafka(request) => {
                let mut socket = self.connect().await?;
                // Only a write shows that the other end has gone.
                loop {
                    socket.write_all(request).await?;
                    sleep(Duration::from_secs(1)).await;
                }
            }
            Message::Grpc(method, request) => {
                let (running, _response, mut body) = self.call(method).await?;
                body.send_data(request.clone(), true)?;
                Ok(running.await?)
            }
        }
    }

    /// Each sends for as long as its connection takes bytes, without waiting for acknowledgements.
    pub fn add_producers(self: &Arc<Self>, count: usize) {
        for write in self.writes.iter().cycle().take(count).cloned() {
            let crowd = self.clone();
            self.keep(async move {
                match write {
                    Message::Kafka(request) => crowd.flood_kafka(request).await,
                    Message::Grpc(method, request) => crowd.flood_grpc(method, request).await,
                }
            });
        }
    }

    async fn flood_kafka(&self, request: Bytes) -> Result {
        let (mut answers, mut requests) = tokio::io::split(self.connect().await?);
        tokio::spawn(async move { tokio::io::copy(&mut answers, &mut tokio::io::sink()).await });
        loop {
            requests.write_all(&request).await?;
            self.sent.fetch_add(request.len() as u64, Relaxed);
        }
    }

    async fn flood_grpc(&self, method: &str, request: Bytes) -> Result {
        let (_, response, mut body) = self.call(method).await?;
        tokio::spawn(async move {
            let mut answers = response.await?.into_body();
            while let Some(answer) = answers.data().await {
                answers.flow_control().release_capacity(answer?.len())?;
            }
            Ok::<_, h2::Error>(())
        });
        loop {
            let mut rest = request.clone();
            while !rest.is_empty() {
                body.reserve_capacity(rest.len());
                while body.capacity() == 0 {
                    poll_fn(|cx| body.poll_capacity(cx)).await.ok_or("the call has ended")??;
                }
                body.send_data(rest.split_to(body.capacity().min(rest.len())), false)?;
            }
            self.sent.fetch_add(request.len() as u64, Relaxed);
        }
    }
}
