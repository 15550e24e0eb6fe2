//! The codes and blanks that Kafka's group clients expect.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use raftline_coordinator::group::partition_for;
use raftline_metadata::OFFSETS_TOPIC;

use super::samples::Subject;
use raftline_testing::wire::{self, Connection, text};
use raftline_testing::{Cluster, Node, wait_until};

#[test]
fn a_partition_with_no_commit_has_offset_minus_one_and_one_named_twice_is_answered_once() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject::create(&mut connection, "t");
    let topic = OffsetFetchRequestTopic::default().with_name(text("t")).with_partition_indexes(vec![0, 1, 0]);
    let request =
        OffsetFetchRequest::default().with_group_id(text(&subject.idle_group)).with_topics(Some(vec![topic]));
    let partitions = connection.call(7, &request).topics.remove(0).partitions;
    let found: Vec<_> =
        partitions.iter().map(|one| (one.committed_offset, one.metadata.as_deref())).collect();
    assert_eq!(found, [(1, Some("note")), (-1, Some(""))]);
}

#[test]
fn a_commit_from_outside_a_live_group_or_from_an_old_generation_is_refused() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject::create(&mut connection, "t");
    let outsider = Subject { member: "".into(), generation: -1, ..subject.clone() };
    assert_eq!(wire::errors(&connection.call(8, &outsider.commit())), [ResponseError::UnknownMemberId]);
    let late = Subject { generation: subject.generation - 1, ..subject };
    assert_eq!(wire::errors(&connection.call(8, &late.commit())), [ResponseError::IllegalGeneration]);
}

#[test]
fn a_group_that_cannot_be_deleted_comes_with_the_reason() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject::create(&mut connection, "t");
    let names = vec![text(&subject.group), text(&subject.idle_group)];
    let results = connection.call(3, &DeleteGroupsRequest::default().with_groups_names(names)).results;
    assert_eq!(wire::errors(&results), [ResponseError::NonEmptyGroup]);
    let reason = results[0].error_message.as_deref().unwrap();
    assert!(reason.contains("group \"t\""), "{reason}");
    assert_eq!(results[1].error_message, None);
}

#[test]
fn a_coordinator_that_is_loading_gives_members_only_codes_that_they_survive() {
    let mut cluster = wire::patient_cluster(3);
    cluster.run("topic create t").ok();
    let outsider = Subject { member: "".into(), generation: -1, ..Subject::missing("t") };
    wait_until("a coordinator", || {
        outsider.ask(&mut Connection::to(&cluster, 101), ApiKey::FindCoordinator, 3).is_empty()
    });
    let replicas = cluster.partitions(OFFSETS_TOPIC).remove(partition_for("t") as usize).replicas;
    let [mut old, mut new] = [0, 1].map(|nth| Connection::to(&cluster, replicas[nth]));
    wait_until("a commit", || outsider.ask(&mut old, ApiKey::OffsetCommit, 8).is_empty());

    // The successor cannot load until its whole log is committed, which the frozen replica prevents.
    cluster.freeze(Node::Broker(replicas[2]));
    let before = new.stored_bytes();
    old.send(&wire::encode(8, &outsider.commit()));
    wait_until("the successor to have the record", || new.stored_bytes() > before);
    cluster.kill(&[Node::Broker(replicas[0])]);
    let loading = ResponseError::CoordinatorLoadInProgress;
    wait_until("the successor to load", || outsider.ask(&mut new, ApiKey::OffsetFetch, 8).contains(&loading));
    assert_eq!(outsider.ask(&mut new, ApiKey::Heartbeat, 4), []);
    assert_eq!(outsider.ask(&mut new, ApiKey::SyncGroup, 5), [ResponseError::RebalanceInProgress]);
    assert_eq!(outsider.ask(&mut new, ApiKey::JoinGroup, 9), [loading]);

    cluster.thaw(Node::Broker(replicas[2]));
    wait_until("the load to end", || outsider.ask(&mut new, ApiKey::OffsetFetch, 8).is_empty());
}
