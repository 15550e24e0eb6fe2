//! Share sessions, and bad input to share groups.

use ResponseError::*;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use raftline_testing::wire::{self, Connection, errors, text};
use raftline_testing::{Cluster, wait_until};
use uuid::Uuid;

use super::samples::{AckBatch, Subject};

const ACCEPT: &[i8] = &[1];
const RENEW: &[i8] = &[4];

/// A topic with `records` batches of one record, and its share groups. Locks last for longer than any test.
fn subject(connection: &mut Connection, records: usize) -> Subject {
    let subject = Subject::create(connection, "jobs").with_share_groups(connection);
    let lock = incremental_alter_configs_request::AlterableConfig::default()
        .with_name(text("share.record.lock.duration.ms"))
        .with_value(Some(text("3600000")));
    let group = incremental_alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(32)
        .with_resource_name(text(&subject.idle_group))
        .with_configs(vec![lock]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![group]);
    assert_eq!(errors(&connection.call(1, &request)), []);
    (1..records).for_each(|_| assert_eq!(errors(&connection.call(9, &subject.produce())), []));
    subject
}

/// Each offset with its delivery count.
#[track_caller]
fn acquired(response: &ShareFetchResponse) -> Vec<(i64, i16)> {
    assert_eq!(errors(response), [], "{response:?}");
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    let runs = partitions.flat_map(|partition| &partition.acquired_records);
    runs.flat_map(|run| (run.first_offset..=run.last_offset).map(|offset| (offset, run.delivery_count)))
        .collect()
}

/// The start offset and the lag.
fn progress(connection: &mut Connection, subject: &Subject) -> (i64, i64) {
    let group = describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup::default()
        .with_group_id(text(&subject.idle_group))
        .with_topics(None);
    let response = connection.call(1, &DescribeShareGroupOffsetsRequest::default().with_groups(vec![group]));
    let partition = &response.groups[0].topics[0].partitions[0];
    (partition.start_offset, partition.lag)
}

#[test]
fn an_acknowledgement_that_is_malformed_or_of_a_record_not_held_changes_nothing() {
    let cluster = Cluster::start(1, 1);
    let connection = &mut Connection::to(&cluster, 101);
    let jobs = subject(connection, 6);
    assert_eq!(acquired(&connection.call(2, &jobs.share_fetch("a").with_max_records(4))).len(), 4);
    assert_eq!(acquired(&connection.call(2, &jobs.share_fetch("b").with_max_records(1))), [(4, 1)]);

    let cases: [(&[AckBatch], _); 12] = [
        (&[(2, 1, ACCEPT)], InvalidRequest),
        (&[(-1, 0, ACCEPT)], InvalidRequest),
        (&[(2, 3, ACCEPT), (0, 1, ACCEPT)], InvalidRequest),
        (&[(0, 1, ACCEPT), (1, 2, ACCEPT)], InvalidRequest),
        (&[(0, 0, &[])], InvalidRequest),
        (&[(0, 2, &[1, 1])], InvalidRequest),
        (&[(0, 1, &[1, 5])], InvalidRequest),
        (&[(0, 0, &[-1])], InvalidRequest),
        (&[(0, 0, ACCEPT), (1, 1, RENEW)], InvalidRequest),
        // Another member holds the first, and nobody the second.
        (&[(0, 4, ACCEPT)], InvalidRecordState),
        (&[(0, 0, ACCEPT), (5, 5, ACCEPT)], InvalidRecordState),
        (&[(0, i64::MAX, ACCEPT)], InvalidRecordState),
    ];
    let mut epochs = 1..;
    let mut acknowledge = |connection: &mut Connection, batches, renews| {
        let request = jobs.share_acknowledge("a", epochs.next().unwrap(), batches);
        errors(&connection.call(2, &request.with_is_renew_ack(renews)))
    };
    for (batches, expected) in cases {
        assert_eq!(acknowledge(connection, batches, false), [expected], "{batches:?}");
        assert_eq!(progress(connection, &jobs), (0, 6), "{batches:?}");
    }
    assert_eq!(acknowledge(connection, &[(0, 3, &[1, 2, 3, 4])], true), []);
    assert_eq!(progress(connection, &jobs), (1, 4));
    assert_eq!(acknowledge(connection, &[(2, 2, ACCEPT)], false), [InvalidRecordState]);
    assert_eq!(acquired(&connection.call(2, &jobs.share_fetch("c").with_max_records(1))), [(1, 2)]);
    assert_eq!(acknowledge(connection, &[(3, 3, ACCEPT)], false), []);
}

#[test]
fn a_request_that_is_malformed_or_out_of_turn_leaves_its_session_as_it_was() {
    let cluster = Cluster::start(1, 1);
    let connection = &mut Connection::to(&cluster, 101);
    let jobs = subject(connection, 1);
    let at = |epoch| jobs.share_fetch("a").with_share_session_epoch(epoch).with_max_wait_ms(0);
    for epoch in [1, -1] {
        assert_eq!(errors(&connection.call(2, &at(epoch))), [ShareSessionNotFound]);
        assert_eq!(
            errors(&connection.call(2, &jobs.share_acknowledge("a", epoch, &[]))),
            [ShareSessionNotFound]
        );
    }
    assert_eq!(acquired(&connection.call(2, &jobs.share_fetch("a"))), [(0, 1)]);

    let accepting = |epoch| {
        let mut request = at(epoch);
        let batch =
            share_fetch_request::AcknowledgementBatch::default().with_acknowledge_types(ACCEPT.into());
        request.topics[0].partitions[0].acknowledgement_batches.push(batch);
        request
    };
    let cases = [
        (accepting(2), InvalidShareSessionEpoch),
        (accepting(-2), InvalidShareSessionEpoch),
        (accepting(0), InvalidRequest),
        (accepting(1).with_group_id(None), InvalidRequest),
        (accepting(1).with_group_id(Some(text(&"g".repeat(40_000)))), InvalidGroupId),
        (accepting(1).with_member_id(None), InvalidRequest),
        (accepting(1).with_member_id(Some(text(&"a".repeat(37)))), InvalidRequest),
        (accepting(1).with_is_renew_ack(true), InvalidRequest),
        (accepting(1).with_share_acquire_mode(2), InvalidRequest),
        (accepting(1).with_max_records(-1), InvalidRequest),
    ];
    for (request, expected) in cases {
        assert_eq!(errors(&connection.call(2, &request)), [expected], "{request:?}");
    }
    assert_eq!(errors(&connection.call(2, &jobs.share_acknowledge("a", 0, &[]))), [InvalidShareSessionEpoch]);
    assert_eq!(progress(connection, &jobs), (0, 1));
    assert_eq!(acquired(&connection.call(2, &accepting(1))), []);
    assert_eq!(progress(connection, &jobs), (1, 0));

    // The session has the partition until it is forgotten.
    connection.call(9, &jobs.produce());
    let waiting = |epoch| jobs.share_fetch("a").with_share_session_epoch(epoch).with_topics(Vec::new());
    assert_eq!(acquired(&connection.call(2, &waiting(2))), [(1, 1)]);
    connection.call(9, &jobs.produce());
    let forgotten =
        share_fetch_request::ForgottenTopic::default().with_topic_id(jobs.topic_id).with_partitions(vec![0]);
    assert_eq!(acquired(&connection.call(2, &waiting(3).with_forgotten_topics_data(vec![forgotten]))), []);
    assert_eq!(acquired(&connection.call(2, &jobs.share_fetch("a").with_share_session_epoch(4))), [(2, 1)]);

    let mut unknown = at(5);
    unknown.topics[0].partitions[0].partition_index = -1;
    assert_eq!(errors(&connection.call(2, &unknown)), [UnknownTopicOrPartition]);
    unknown.topics[0].topic_id = Uuid::from_u128(7);
    assert_eq!(errors(&connection.call(2, &unknown.with_share_session_epoch(0))), [UnknownTopicId]);
}

#[test]
fn records_are_released_as_their_session_closes_or_its_connection_ends_even_within_a_long_poll() {
    let cluster = Cluster::start(1, 1);
    let connect = || Connection::to(&cluster, 101);
    let (mut first, mut second, mut other) = (connect(), connect(), connect());
    let jobs = subject(&mut other, 2);
    let poll = |member| wire::encode(2, &jobs.share_fetch(member).with_share_session_epoch(1));
    assert_eq!(acquired(&first.call(2, &jobs.share_fetch("a"))), [(0, 1), (1, 1)]);
    first.send(&poll("a"));
    drop(first);
    assert_eq!(acquired(&second.call(2, &jobs.share_fetch("b"))), [(0, 2), (1, 2)]);

    // The poll ends with its session, and does not take the record that is released.
    second.send(&poll("b"));
    assert_eq!(errors(&other.call(2, &jobs.share_acknowledge("b", -1, &[(0, 0, ACCEPT)]))), []);
    assert_eq!(
        errors(&wire::decode::<ShareFetchRequest>(2, second.receive().unwrap())),
        [ShareSessionNotFound]
    );
    assert_eq!(acquired(&second.call(2, &jobs.share_fetch("c"))), [(1, 3)]);

    // A member that starts a session on a new connection keeps its records, whatever becomes of the old one.
    assert_eq!(acquired(&other.call(2, &jobs.share_fetch("c").with_max_wait_ms(0))), []);
    second.send(b"\x03\xe7\0\0\0\0\0\x01");
    assert_eq!(second.receive(), None);
    assert_eq!(errors(&other.call(2, &jobs.share_acknowledge("c", 1, &[(1, 1, ACCEPT)]))), []);
}

#[test]
fn a_session_is_only_for_its_user_and_sessions_and_their_partitions_have_limits() {
    let cluster = Cluster::plan(1, 1).secured().started();
    cluster.add_user("other", &["read --topic jobs", "read --group jobs --prefixed"]);
    let [mut owner, mut other] = ["admin", "other"].map(|user| Connection::as_user(&cluster, 101, user));
    let jobs = subject(&mut owner, 1);
    assert_eq!(acquired(&owner.call(2, &jobs.share_fetch("a"))), [(0, 1)]);
    assert_eq!(errors(&other.call(2, &jobs.share_fetch("a"))), [ShareSessionNotFound]);
    for epoch in [1, -1] {
        let request = jobs.share_acknowledge("a", epoch, &[(0, 0, ACCEPT)]);
        assert_eq!(errors(&other.call(2, &request)), [ShareSessionNotFound]);
    }
    assert_eq!(errors(&owner.call(2, &jobs.share_acknowledge("a", 1, &[(0, 0, ACCEPT)]))), []);

    let idle = |member: usize| jobs.share_fetch(&member.to_string()).with_max_records(0);
    (0..64).for_each(|member| assert_eq!(errors(&other.call(2, &idle(member))), []));
    assert_eq!(errors(&other.call(2, &idle(64))), [ShareSessionLimitReached]);
    let mut wide = idle(0).with_share_session_epoch(1);
    let partition = |index| share_fetch_request::FetchPartition::default().with_partition_index(index);
    wide.topics[0].partitions = (1..=250_000).map(partition).collect();
    assert_eq!(errors(&other.call(2, &wide)), [ShareSessionLimitReached]);
    // That has closed the session.
    assert_eq!(errors(&other.call(2, &idle(64))), []);
}

#[test]
fn a_follower_names_the_leader_and_its_address() {
    let cluster = Cluster::start(1, 2);
    cluster.run("topic create jobs --replicas 2").ok();
    let [leader, follower] = cluster.partitions("jobs")[0].replicas[..] else {
        panic!("it has two replicas")
    };
    let mut connection = Connection::to(&cluster, follower);
    let topic_id = connection.call(12, &wire::metadata("jobs")).topics[0].topic_id;
    let jobs = Subject { topic_id, ..Subject::missing("jobs") };
    let address = cluster.address(raftline_testing::Node::Broker(leader));

    let fetched = connection.call(2, &jobs.share_fetch("a"));
    let (at, hint) = (&fetched.node_endpoints[0], &fetched.responses[0].partitions[0].current_leader);
    assert_eq!((errors(&fetched), hint.leader_id), (vec![NotLeaderOrFollower], leader as i32));
    assert_eq!(format!("{}:{}", at.host, at.port), address);
    let refused = connection.call(2, &jobs.share_acknowledge("a", 1, &[(0, 0, ACCEPT)]));
    let (at, hint) = (&refused.node_endpoints[0], &refused.responses[0].partitions[0].current_leader);
    assert_eq!((errors(&refused), hint.leader_id), (vec![NotLeaderOrFollower], leader as i32));
    assert_eq!(format!("{}:{}", at.host, at.port), address);
}

#[test]
fn a_fetch_beyond_its_quota_is_told_how_long_it_is_throttled() {
    let cluster = Cluster::plan(1, 1).secured().started();
    cluster.add_user("slow", &["read --topic jobs", "read --group jobs --prefixed"]);
    cluster.run("quota set --for-user slow --fetch 1KiB").ok();
    let mut admin = Connection::as_user(&cluster, 101, "admin");
    let jobs = subject(&mut admin, 1);
    admin.call(9, &wire::produce("jobs", [wire::batch(&"x".repeat(100_000))]));
    let mut slow = Connection::as_user(&cluster, 101, "slow");
    wait_until("the throttle", || {
        slow.call(2, &jobs.share_fetch("a").with_max_wait_ms(100)).throttle_time_ms > 10_000
    });
}

#[test]
fn a_name_serves_one_type_of_group_and_the_calls_for_other_types_answer_as_kafkas_do() {
    use ApiKey::*;
    let cluster = Cluster::start(1, 1);
    let connection = &mut Connection::to(&cluster, 101);
    let consumers = Subject::create(connection, "jobs");
    let shared = consumers.clone().with_share_groups(connection);
    let as_consumers = Subject { consumer_group: shared.group.clone(), ..shared.clone() };

    assert_eq!(as_consumers.ask(connection, DescribeGroups, 6), [GroupIdNotFound; 2]);
    let request = DescribeGroupsRequest::default().with_groups(vec![text(&shared.group)]);
    let described = connection.call(5, &request);
    assert_eq!((errors(&described), described.groups[0].group_state.as_str()), (vec![], "Dead"));
    assert_eq!(as_consumers.ask(connection, ConsumerGroupDescribe, 1), [GroupIdNotFound]);
    assert_eq!(errors(&connection.call(1, &as_consumers.consumer_join("second"))), [GroupIdNotFound]);
    assert_eq!(as_consumers.outsider().ask(connection, OffsetCommit, 9), [GroupIdNotFound]);
    let request = OffsetFetchRequest::default().with_group_id(text(&shared.idle_group)).with_topics(None);
    let fetched = connection.call(7, &request);
    assert_eq!((errors(&fetched), fetched.topics), (vec![], vec![]));

    let joining = Subject { generation: 0, ..consumers.clone() };
    for key in [ShareGroupHeartbeat, ShareGroupDescribe, AlterShareGroupOffsets, DeleteShareGroupOffsets] {
        let busy = Subject { idle_group: consumers.group.clone(), ..joining.clone() };
        assert_eq!(busy.ask(connection, key, key.valid_versions().max), [GroupIdNotFound], "{key:?}");
    }
    let busy = Subject { idle_group: shared.group.clone(), ..shared.clone() };
    assert_eq!(busy.ask(connection, AlterShareGroupOffsets, 0), [NonEmptyGroup]);
    assert_eq!(busy.ask(connection, DeleteShareGroupOffsets, 0), [NonEmptyGroup]);
    assert_eq!(busy.ask(connection, DeleteGroups, 2), [NonEmptyGroup]);

    let listed =
        connection.call(5, &ListGroupsRequest::default().with_types_filter(vec![text("Share")])).groups;
    let listed = listed
        .iter()
        .map(|one| format!("{} {} {} {}", *one.group_id, one.group_type, one.protocol_type, one.group_state));
    let mut listed = Vec::from_iter(listed);
    listed.sort();
    assert_eq!(listed, ["jobs-idle-queue share share Empty", "jobs-queue share share Stable"]);
}
