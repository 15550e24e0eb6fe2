//! Committing and fetching offsets by topic id.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::samples::Subject;
use raftline_testing::wire::{self, Connection, text};
use raftline_testing::{Cluster, wait_until};

const UNKNOWN: Uuid = Uuid::from_u128(7);

/// The topic id, offset and error of partition 0 of each wanted topic, or of every committed partition.
fn fetch(
    connection: &mut Connection,
    group: &str,
    wanted: Option<&[Uuid]>,
) -> Vec<(Uuid, i64, Option<ResponseError>)> {
    let topic =
        |id: &Uuid| OffsetFetchRequestTopics::default().with_topic_id(*id).with_partition_indexes(vec![0]);
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(text(group))
        .with_topics(wanted.map(|ids| ids.iter().map(topic).collect()));
    let request = OffsetFetchRequest::default().with_groups(vec![group]).with_require_stable(true);
    let group = connection.call(10, &request).groups.remove(0);
    assert_eq!(group.error_code, 0);
    let found = group.topics.iter().flat_map(|topic| {
        let partitions = topic.partitions.iter();
        partitions
            .map(|one| (topic.topic_id, one.committed_offset, ResponseError::try_from_code(one.error_code)))
    });
    found.collect()
}

#[test]
fn an_unknown_topic_id_or_partition_fails_alone_and_the_rest_is_committed() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject::create(&mut connection, "t");
    let id = subject.topic_id;
    let mut request = subject.commit();
    request.topics.insert(0, request.topics[0].clone().with_topic_id(UNKNOWN));
    let partitions = &mut request.topics[1].partitions;
    partitions[0].committed_offset = 5;
    partitions.insert(0, partitions[0].clone().with_partition_index(1));

    let response = connection.call(10, &request);
    let answers = response.topics.iter().map(|topic| (topic.topic_id, wire::errors(topic)));
    assert_eq!(
        Vec::from_iter(answers),
        [(UNKNOWN, vec![UnknownTopicId]), (id, vec![UnknownTopicOrPartition])]
    );
    assert_eq!(response.topics[1].partitions[1].error_code, 0);
    assert_eq!(
        fetch(&mut connection, &subject.group, Some(&[UNKNOWN, id])),
        [(UNKNOWN, -1, Some(UnknownTopicId)), (id, 5, None)]
    );
    assert_eq!(fetch(&mut connection, &subject.group, None), [(id, 5, None)]);

    let late = request.with_generation_id_or_member_epoch(subject.generation - 1);
    assert_eq!(wire::errors(&connection.call(10, &late)), [IllegalGeneration; 3]);
}

#[test]
fn the_id_of_a_deleted_topic_never_reaches_the_offsets_of_its_successor() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let old = Subject::create(&mut connection, "t").begin(&mut connection, ApiKey::EndTxn).outsider();
    cluster.run("topic delete t").ok();
    cluster.run("topic create t").ok();
    let new = connection.call(12, &wire::metadata("t")).topics[0].topic_id;

    assert_eq!(wire::errors(&connection.call(10, &old.commit())), [UnknownTopicId]);
    assert_eq!(wire::errors(&connection.call(6, &old.commit_within())), [UnknownTopicId]);
    assert_eq!(
        fetch(&mut connection, &old.group, Some(&[old.topic_id, new])),
        [(old.topic_id, -1, Some(UnknownTopicId)), (new, -1, None)]
    );
}

#[test]
fn an_offset_that_a_transaction_commits_by_topic_id_is_unstable_until_it_ends() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject::create(&mut connection, "t").begin(&mut connection, ApiKey::EndTxn).outsider();
    let id = subject.topic_id;
    let mut request = subject.commit_within();
    request.topics[0].partitions[0].committed_offset = 5;
    let response = connection.call(6, &request);
    assert_eq!((response.topics[0].topic_id, wire::errors(&response)), (id, vec![]));
    assert_eq!(fetch(&mut connection, &subject.group, Some(&[id])), [(id, -1, Some(UnstableOffsetCommit))]);

    assert_eq!(subject.ask(&mut connection, ApiKey::EndTxn, 5), []);
    wait_until("the marker", || fetch(&mut connection, &subject.group, Some(&[id])) == [(id, 5, None)]);
}
