//! Any gRPC method or HTTP route, called by its name. Messages are in protobuf's text format.

use std::sync::LazyLock;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body_util::{BodyExt, Full};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor};
use raftline_rpc::{Channel, DESCRIPTORS, Dialer};
use tokio::runtime::Runtime;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, Request, Response};
use tonic::{Code, Status};
use tower::ServiceExt;

use raftline_testing::{Cluster, DEADLINE, Node, PASSWORD};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static SCHEMAS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    use tonic_reflection::pb::{v1, v1alpha};
    let mut pool = DescriptorPool::decode(DESCRIPTORS).unwrap();
    for more in [tonic_health::pb::FILE_DESCRIPTOR_SET, v1::FILE_DESCRIPTOR_SET, v1alpha::FILE_DESCRIPTOR_SET]
    {
        pool.decode_file_descriptor_set(more).unwrap();
    }
    pool
});

/// Each method with its name, like `Topics/ListTopics` or `grpc.health.v1.Health/Check`.
pub fn methods() -> Vec<(String, MethodDescriptor)> {
    let all = SCHEMAS.services().flat_map(|service| service.methods().collect::<Vec<_>>());
    all.map(|method| (path(&method)[1..].trim_start_matches("raftline.v1.").into(), method)).collect()
}

fn path(method: &MethodDescriptor) -> String {
    format!("/{}/{}", method.parent_service().full_name(), method.name())
}

fn method(name: &str) -> MethodDescriptor {
    methods().into_iter().find(|(known, _)| known == name).expect("the method exists").1
}

pub fn wait<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(DEADLINE, work).await.expect("it ends in time") })
}

/// One connection to a node.
pub struct Peer {
    channel: Channel,
    /// Further headers for each request.
    pub headers: HeaderMap,
}

impl Peer {
    pub fn new(dialer: &Dialer, address: &str) -> Peer {
        let _inside = RUNTIME.enter();
        Peer { channel: dialer.channel(address).unwrap(), headers: HeaderMap::new() }
    }

    pub fn stranger(cluster: &Cluster, node: Node) -> Peer {
        Peer::new(&cluster.dialer(None), &cluster.address(node))
    }

    pub fn user(cluster: &Cluster, node: Node, name: &str) -> Peer {
        Peer::new(&cluster.dialer(None).with_password(name, PASSWORD), &cluster.address(node))
    }

    pub fn bearer(cluster: &Cluster, node: Node, token: &str) -> Peer {
        let mut peer = Peer::stranger(cluster, node);
        peer.headers.insert("authorization", format!("Bearer {token}").parse().unwrap());
        peer
    }

    fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, Status> {
        request.headers_mut().extend(self.headers.clone());
        wait(self.channel.clone().oneshot(request)).map_err(Status::from_error)
    }

    /// The status and the body.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        let (head, body) = self.send(Request::get(path).body(Body::empty()).unwrap()).unwrap().into_parts();
        (head.status.as_u16(), String::from_utf8(wait(body.collect()).unwrap().to_bytes().into()).unwrap())
    }

    /// Sends one message, whatever the kind of method.
    #[track_caller]
    pub fn open(&self, name: &str, message: &str) -> Replies {
        let message = DynamicMessage::parse_text_format(method(name).input(), message)
            .unwrap_or_else(|error| panic!("{name} cannot take {message:.200}: {error}"));
        self.open_framed(name, false, &message.encode_to_vec())
    }

    pub fn open_framed(&self, name: &str, is_compressed: bool, message: &[u8]) -> Replies {
        let (method, mut frame) = (method(name), BytesMut::from(&[is_compressed.into()][..]));
        frame.put_u32(message.len() as u32);
        frame.put(message);
        let request = Request::post(path(&method)).header("content-type", "application/grpc");
        let (end, body) =
            match self.send(request.body(Body::new(Full::<Bytes>::new(frame.freeze()))).unwrap()) {
                Ok(response) => (Status::from_header_map(response.headers()), response.into_body()),
                Err(status) => (Some(status), Body::empty()),
            };
        Replies { method, body, buffer: BytesMut::new(), end }
    }

    /// All the replies, or the status with which the call failed.
    #[track_caller]
    pub fn call(&self, name: &str, message: &str) -> Result<String, Status> {
        self.open(name, message).collect()
    }
}

pub struct Replies {
    method: MethodDescriptor,
    body: Body,
    buffer: BytesMut,
    end: Option<Status>,
}

impl Iterator for Replies {
    type Item = Result<String, Status>;

    fn next(&mut self) -> Option<Result<String, Status>> {
        loop {
            let length = self.buffer.get(1..5).map(|mut length| 5 + length.get_u32() as usize);
            if let Some(length) = length.filter(|length| *length <= self.buffer.len()) {
                let message =
                    DynamicMessage::decode(self.method.output(), &self.buffer.split_to(length)[5..]);
                return Some(Ok(message.unwrap().to_text_format()));
            } else if let Some(status) = &self.end {
                return (status.code() != Code::Ok).then(|| Err(status.clone()));
            }
            match wait(self.body.frame()).expect("a call ends with a status").map(|frame| frame.into_data()) {
                Ok(Ok(data)) => self.buffer.put(data),
                Ok(Err(trailers)) => self.end = Status::from_header_map(trailers.trailers_ref().unwrap()),
                Err(status) => self.end = Some(status),
            }
        }
    }
}
