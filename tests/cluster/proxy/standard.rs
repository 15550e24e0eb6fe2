//! Health and reflection.

use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::*;
use raftline_testing::wait_until;

/// The two versions have the same messages in different packages.
macro_rules! listed_services {
    ($version:ident, $channel:expr) => {{
        use tonic_reflection::pb::$version::*;
        let list = server_reflection_request::MessageRequest::ListServices(String::new());
        let request = ServerReflectionRequest { message_request: Some(list), ..Default::default() };
        let mut client = server_reflection_client::ServerReflectionClient::new($channel);
        let mut responses =
            client.server_reflection_info(tokio_stream::once(request)).await.unwrap().into_inner();
        match soon(responses.message()).await.unwrap().unwrap().message_response.unwrap() {
            server_reflection_response::MessageResponse::ListServicesResponse(list) => {
                list.service.into_iter().map(|service| service.name).collect::<Vec<_>>()
            }
            other => panic!("{other:?}"),
        }
    }};
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_healthy_only_once_it_can_serve_and_lists_its_public_services() {
    let mut cluster = Cluster::plan(2, 1);
    let mut watches = Vec::new();
    for node in [Node::Broker(101), Node::Controller(1)] {
        cluster.launch(node);
        wait_until("the port to open", || std::net::TcpStream::connect(cluster.address(node)).is_ok());
        let mut health = HealthClient::new(channel(&cluster, node));
        let mut watch = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
        assert_eq!(soon(watch.message()).await.unwrap().unwrap().status(), ServingStatus::NotServing);
        watches.push((node, watch));
    }
    assert_fails(records(&cluster, 101).produce(request("t", [])).await, Code::Unavailable, "is starting");

    cluster.launch_missing();
    for (node, watch) in &mut watches {
        assert_eq!(soon(watch.message()).await.unwrap().unwrap().status(), ServingStatus::Serving);
        let services = listed_services!(v1, channel(&cluster, *node));
        assert_eq!(services, listed_services!(v1alpha, channel(&cluster, *node)));
        let has = |name: &str| services.iter().any(|service| service.contains(name));
        assert!(
            has("raftline.v1.Topics") && has("grpc.health.v1.Health") && !has("internal"),
            "{services:?}"
        );
        assert_eq!(has("raftline.v1.Records"), *node == Node::Broker(101));
    }
    cluster.terminate(Node::Broker(101));
    assert_eq!(soon(watches[0].1.message()).await.unwrap().unwrap().status(), ServingStatus::NotServing);
}
