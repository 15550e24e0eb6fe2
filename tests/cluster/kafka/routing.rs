//! What clients are told about where things are.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use raftline_proto::v1::GetRoutesRequest;
use raftline_rpc::v1::direct_client::DirectClient;

use super::samples::Subject;
use raftline_testing::wire::{self, Connection};
use raftline_testing::{Cluster, Node, wait_for};

#[test]
fn a_follower_names_the_leader_and_its_address() {
    let cluster = Cluster::start(1, 2);
    cluster.run("topic create t --replicas 2").ok();
    let [leader, follower] = cluster.partitions("t")[0].replicas[..] else { panic!("two replicas") };
    let mut connection = Connection::to(&cluster, follower);
    let described = connection.call(12, &wire::metadata("t")).topics.remove(0);
    let subject = Subject { topic_id: described.topic_id, ..Subject::missing("t") };
    let expected =
        (leader as i32, described.partitions[0].leader_epoch, cluster.address(Node::Broker(leader)));

    let produced = connection.call(13, &subject.produce());
    let (hint, at) =
        (&produced.responses[0].partition_responses[0].current_leader, &produced.node_endpoints[0]);
    assert_eq!((hint.leader_id.0, hint.leader_epoch, format!("{}:{}", at.host, at.port)), expected);
    let fetched = connection.call(16, &subject.fetch());
    let (hint, at) = (&fetched.responses[0].partitions[0].current_leader, &fetched.node_endpoints[0]);
    assert_eq!((hint.leader_id.0, hint.leader_epoch, format!("{}:{}", at.host, at.port)), expected);

    let mut ahead = subject.fetch();
    ahead.topics[0].partitions[0].current_leader_epoch = expected.1 + 1;
    assert_eq!(
        wire::errors(&Connection::to(&cluster, leader).call(16, &ahead)),
        [ResponseError::UnknownLeaderEpoch]
    );
}

#[test]
fn all_brokers_name_the_same_live_broker_as_the_controller() {
    let mut cluster = Cluster::start(1, 2);
    let named = |cluster: &Cluster, broker| {
        Connection::to(cluster, broker).call(12, &MetadataRequest::default()).controller_id.0
    };
    assert_eq!([named(&cluster, 101), named(&cluster, 102)], [101, 101]);
    cluster.kill(&[Node::Broker(101)]);
    assert_eq!(wait_for("another controller", || Some(named(&cluster, 102)).filter(|&id| id != 101)), 102);
}

#[test]
fn a_topic_is_created_by_asking_only_if_both_the_broker_and_the_client_allow_it() {
    let mut cluster = Cluster::plan(1, 2).with_broker_flags("--auto-create-topics false");
    cluster.launch(Node::Broker(101));
    let cluster = cluster.with_broker_flags("").started();
    for (broker, allowed) in [(101, true), (102, false)] {
        let request = wire::metadata("unwanted").with_allow_auto_topic_creation(allowed);
        assert_eq!(
            wire::errors(&Connection::to(&cluster, broker).call(12, &request)),
            [ResponseError::UnknownTopicOrPartition]
        );
    }
    let mut connection = Connection::to(&cluster, 102);
    wait_for("the topic", || {
        connection.call(12, &wire::metadata("wanted")).topics.remove(0).partitions.pop()
    });
    let listed = cluster.run("topic list").text();
    assert!(listed.contains("wanted") && !listed.contains("unwanted"), "{listed}");
}

#[test]
fn a_client_of_a_named_listener_is_told_its_addresses_in_both_protocols() {
    let mut cluster = Cluster::plan(1, 2);
    let ports = [10, 11].map(|nth| cluster.sandbox.port(nth));
    for (broker, port) in (101..).zip(ports) {
        cluster.broker_flags =
            format!("--listener outside=127.0.0.1:{port} --advertise-listener outside=localhost:{port}");
        cluster.launch(Node::Broker(broker));
    }
    let cluster = cluster.started();
    let (inside, outside) = (
        [101, 102].map(|id| cluster.address(Node::Broker(id))),
        ports.map(|port| format!("localhost:{port}")),
    );
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for addresses in [&inside, &outside] {
        let mut connection = Connection::open(&addresses[0]);
        let brokers = connection.call(12, &MetadataRequest::default()).brokers;
        assert_eq!(
            brokers.iter().map(|at| format!("{}:{}", at.host, at.port)).collect::<Vec<_>>(),
            addresses
        );
        let at = connection.call(3, &FindCoordinatorRequest::default().with_key("group".into()));
        assert!(addresses.contains(&format!("{}:{}", at.host, at.port)), "{at:?}");

        let described = runtime.block_on(async {
            let mut client = DirectClient::connect(format!("http://{}", addresses[0])).await.unwrap();
            client.get_routes(GetRoutesRequest::default()).await.unwrap().into_inner()
        });
        assert_eq!(described.brokers.into_iter().map(|at| at.address).collect::<Vec<_>>(), addresses);
    }
    cluster.run(&format!("topic create t --partitions 2 --bootstrap {}", outside[0])).ok();
    cluster.run_with(&format!("produce t --bootstrap {}", outside[0]), "from outside\n").ok();
    assert_eq!(cluster.read_all("t"), b"from outside\n");
}
