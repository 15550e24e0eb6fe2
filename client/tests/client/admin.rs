//! Connecting, and the admin calls.

use raftline_client::{Client, ErrorKind, NewTopic, TopicChange};
use raftline_proto::{ClusterId, Error, ErrorCode};

use crate::eventually;
use crate::mock::Mock;

#[tokio::test]
async fn a_malformed_address_is_named() {
    for bootstrap in ["", "localhost", "127.0.0.1:port"] {
        let error = Client::connect(bootstrap).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_eq!(error.message(), format!("{bootstrap:?} is not an address"));
    }
}

#[tokio::test]
async fn an_unreachable_cluster_names_each_address_and_its_cause() {
    let mock = Mock::start(1, 0);
    let _frozen = mock.freeze(0).await;
    // Bound but not listening, so it refuses connections and no other test can take its port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (silent, refusing) = (mock.address(0), closed.local_addr().unwrap());
    let error = eventually(Client::connect(format!("{silent}, {refusing}"))).await.unwrap_err();
    assert!(error.is_retriable() && error.help().is_some());
    assert!(error.message().contains(&format!("{silent}: no answer")), "{error}");
    assert!(error.message().contains(&format!("{refusing}: Connection refused")), "{error}");
}

#[tokio::test]
async fn a_client_outlives_its_bootstrap_broker_and_passes_over_a_frozen_one() {
    let mut mock = Mock::start(3, 0);
    let admin = mock.client().await.admin();
    mock.kill(0);
    let _frozen = mock.freeze(1).await;
    for name in ["a", "b", "c"] {
        admin.create_topic(NewTopic::new(name)).await.unwrap();
    }
    assert_eq!(admin.list_topics().await.unwrap().len(), 3);
}

#[tokio::test]
async fn changes_succeed_after_a_lost_reply() {
    let mock = Mock::start(2, 0);
    let admin = mock.client().await.admin();
    let lose_reply = || mock.state().admin_faults.push_back(Error::new(ErrorCode::Unavailable, "reset"));
    lose_reply();
    let created = admin.create_topic(NewTopic::new("t").partitions(2)).await.unwrap();
    let error = admin.create_topic(NewTopic::new("t")).await.unwrap_err();
    assert_eq!((error.kind(), error.help()), (ErrorKind::TopicExists, Some("pick another name")));
    lose_reply();
    admin.alter_topic("t", TopicChange::new().partitions(3)).await.unwrap();
    let topic = admin.describe_topic("t").await.unwrap();
    assert_eq!((topic.id, topic.partitions.len()), (created.id, 3));
    lose_reply();
    admin.delete_topic("t").await.unwrap();
    assert_eq!(admin.delete_topic("t").await.unwrap_err().kind(), ErrorKind::UnknownTopic);
}

#[tokio::test]
async fn a_change_with_no_quorum_is_not_started_over() {
    let mock = Mock::start(2, 0);
    mock.state().admin_faults.push_back(Error::no_quorum());
    let error = mock.client().await.admin().create_topic(NewTopic::new("t")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoQuorum);
}

#[tokio::test]
async fn status_needs_only_the_address_of_any_controller() {
    let mock = Mock::start(0, 3);
    let admin = mock.client().await.admin();
    assert_eq!(admin.quorum_status().await.unwrap().leader, 2);
    assert_eq!(admin.cluster_status().await.unwrap().active_controller, Some(2));
    assert!(admin.delete_topic("t").await.unwrap_err().message().contains("is not a broker"));
}

#[tokio::test]
async fn another_cluster_at_the_same_address_is_refused() {
    let mock = Mock::start(1, 0);
    let admin = mock.client().await.admin();
    mock.state().cluster = ClusterId::random();
    assert_eq!(admin.create_topic(NewTopic::new("t")).await.unwrap_err().kind(), ErrorKind::WrongCluster);
    assert!(mock.state().topics.is_empty());
}
