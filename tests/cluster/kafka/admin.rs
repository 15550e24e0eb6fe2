//! What Kafka's admin tools are told about config resources, log directories and tiered storage.

use kafka_protocol::ResponseError::{self, UnsupportedVersion};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::*;

use raftline_testing::wire::{self, Connection, text};
use raftline_testing::{Cluster, Node, wait_until};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
const GROUP: i8 = 32;

#[track_caller]
fn assert_lists(connection: &mut Connection, version: i16, kinds: &[i8], expected: &[(i8, &str)]) {
    let request = ListConfigResourcesRequest::default().with_resource_types(kinds.into());
    let response = connection.call(version, &request);
    let resources = response.config_resources.iter();
    let mut listed = Vec::from_iter(resources.map(|one| (one.resource_type, one.resource_name.as_str())));
    listed.sort();
    assert_eq!((wire::errors(&response), &listed[..]), (vec![], expected));
}

#[test]
fn config_resources_are_the_topics_and_the_live_brokers_with_their_loggers() {
    let mut cluster = Cluster::start(1, 2);
    cluster.run("topic create t").ok();
    let connection = &mut Connection::to(&cluster, 101);
    let all =
        [(TOPIC, "t"), (BROKER, "101"), (BROKER, "102"), (BROKER_LOGGER, "101"), (BROKER_LOGGER, "102")];
    assert_lists(connection, 1, &[], &all);
    assert_lists(connection, 1, &[BROKER, TOPIC, BROKER], &all[..3]);
    assert_lists(connection, 1, &[GROUP, CLIENT_METRICS], &[]);
    assert_lists(connection, 0, &[], &[]);
    let unknown =
        connection.call(1, &ListConfigResourcesRequest::default().with_resource_types(vec![TOPIC, 3]));
    assert_eq!((wire::errors(&unknown), unknown.config_resources), (vec![UnsupportedVersion], vec![]));

    cluster.kill(&[Node::Broker(102)]);
    wait_until("the broker to be fenced", || {
        connection.call(12, &MetadataRequest::default()).brokers.len() == 1
    });
    assert_lists(connection, 1, &[BROKER], &[(BROKER, "101")]);
}

#[test]
fn config_resources_leave_out_the_topics_that_the_caller_may_not_describe() {
    let cluster = Cluster::plan(1, 1).secured().started();
    cluster.run("topic create shown").ok();
    cluster.run("topic create hidden").ok();
    cluster.add_user("reader", &["describe-configs --cluster", "describe --topic shown"]);
    assert_lists(&mut Connection::as_user(&cluster, 101, "reader"), 1, &[TOPIC], &[(TOPIC, "shown")]);
}

#[test]
fn the_log_directory_of_a_draining_broker_is_cordoned() {
    let cluster = Cluster::start(1, 2);
    let is_cordoned = |broker| {
        Connection::to(&cluster, broker).call(5, &DescribeLogDirsRequest::default()).results[0].is_cordoned
    };
    cluster.run("cluster drain 102").ok();
    assert_eq!([101, 102].map(is_cordoned), [false, true]);
    cluster.run("cluster drain 102 --undo").ok();
    assert!(!is_cordoned(102));
}

#[test]
fn no_offset_waits_for_tiered_storage_and_only_version_11_can_ask() {
    const EARLIEST_PENDING_UPLOAD: i64 = -6;
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", "value\n").ok();
    let partition = ListOffsetsPartition::default().with_timestamp(EARLIEST_PENDING_UPLOAD);
    let topic = ListOffsetsTopic::default().with_name(text("t")).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_topics(vec![topic]);
    let answers = [10, 11].map(|version| {
        let answer =
            Connection::to(&cluster, 101).call(version, &request).topics.remove(0).partitions.remove(0);
        (ResponseError::try_from_code(answer.error_code), answer.offset, answer.leader_epoch)
    });
    assert_eq!(answers, [(Some(UnsupportedVersion), -1, -1), (None, -1, -1)]);
}
