//! Whatever is advertised is served, on the paths that succeed and on those that fail.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;

use super::samples::{LOGINS, Subject};
use raftline_testing::Cluster;
use raftline_testing::wire::{self, Connection};

#[test]
fn every_version_of_every_api_answers_a_good_request_with_no_error() {
    let cluster = Cluster::plan(1, 1).secured().started();
    let mut connection = Connection::as_user(&cluster, 101, "admin");
    for (key, min, max) in connection.advertised().into_iter().filter(|(key, ..)| !LOGINS.contains(key)) {
        for version in min..=max {
            let subject =
                Subject::create(&mut connection, &format!("{key:?}-{version}")).begin(&mut connection, key);
            let expected =
                Vec::from_iter((key == ApiKey::ElectLeaders).then_some(ResponseError::ElectionNotNeeded));
            assert_eq!(subject.ask(&mut connection, key, version), expected, "{key:?} v{version}");
        }
    }
}

#[test]
fn every_version_of_every_api_answers_about_what_is_missing_misnamed_or_elsewhere() {
    use ApiKey::*;
    let cluster = Cluster::plan(1, 2).with_broker_flags("--auto-create-topics false").started();
    cluster.run("topic create here --replicas 2").ok();
    let follower = cluster.partitions("here")[0].replicas[1];
    let mut connection = Connection::to(&cluster, follower);
    let topic_id = connection.call(12, &wire::metadata("here")).topics[0].topic_id;
    let coordinator = |connection: &mut Connection, group: &str| {
        connection.call(0, &FindCoordinatorRequest::default().with_key(wire::text(group))).node_id.0
    };
    let mut groups = (0..).map(|number| format!("group-{number}"));
    let group = groups.find(|group| coordinator(&mut connection, group) != follower as i32).unwrap();
    let elsewhere = Subject { topic: "here".into(), topic_id, ..Subject::missing(&group) };

    for (key, min, max) in connection.advertised().into_iter().filter(|(key, ..)| !LOGINS.contains(key)) {
        // These name nothing, or take what is missing for something empty.
        let cannot_fail = matches!(
            key,
            ApiVersions
                | DescribeCluster
                | DescribeQuorum
                | InitProducerId
                | FindCoordinator
                | ListGroups
                | ListConfigResources
                | ListTransactions
                | DescribeLogDirs
                | ListPartitionReassignments
                | OffsetFetch
                | DescribeGroups
                | DescribeShareGroupOffsets
                | DescribeClientQuotas
                | DescribeUserScramCredentials
        );
        for version in min..=max {
            for name in ["missing", "", "no/such \u{1f980}\n", &"long".repeat(8000)] {
                let errors = Subject::missing(name).ask(&mut connection, key, version);
                assert!(cannot_fail || !errors.is_empty(), "{key:?} v{version} took {name:.20?}");
                assert!(!errors.contains(&ResponseError::UnknownServerError), "{key:?} v{version}");
            }
            let expected = match key {
                Produce | Fetch | ListOffsets | OffsetForLeaderEpoch | DeleteRecords | ShareFetch
                | ShareAcknowledge => ResponseError::NotLeaderOrFollower,
                JoinGroup
                | SyncGroup
                | Heartbeat
                | LeaveGroup
                | OffsetCommit
                | OffsetFetch
                | OffsetDelete
                | DescribeGroups
                | DeleteGroups
                | ConsumerGroupHeartbeat
                | ConsumerGroupDescribe
                | ShareGroupHeartbeat
                | ShareGroupDescribe => ResponseError::NotCoordinator,
                _ => continue,
            };
            assert_eq!(
                elsewhere.ask(&mut connection, key, version).first(),
                Some(&expected),
                "{key:?} v{version}"
            );
        }
    }
}

#[test]
fn the_oldest_versions_that_librdkafka_looks_for_are_advertised_and_a_newer_client_is_told_ours() {
    use ApiKey::*;
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let mut request = wire::encode(3, &ApiVersionsRequest::default());
    request[3] = 99;
    connection.send(&request);
    let refusal = wire::decode::<ApiVersionsRequest>(0, connection.receive().unwrap());
    assert_eq!(wire::errors(&refusal), [ResponseError::UnsupportedVersion]);

    let advertised = connection.advertised();
    assert_eq!(advertised.len(), refusal.api_keys.len());
    let oldest = |wanted| advertised.iter().find(|(key, ..)| *key == wanted).unwrap().1;
    let from_zero =
        [Produce, Metadata, FindCoordinator, JoinGroup, SyncGroup, Heartbeat, LeaveGroup, InitProducerId];
    assert_eq!((from_zero.map(oldest), oldest(OffsetCommit), oldest(OffsetFetch)), ([0; 8], 2, 1));
}

#[test]
fn every_api_is_served_up_to_kafkas_newest_version_that_is_stable_and_for_clients() {
    let cluster = Cluster::start(1, 1);
    let advertised = Connection::to(&cluster, 101).advertised().into_iter();
    let behind: Vec<_> = advertised.filter(|(key, _, max)| *max != key.valid_versions().max).collect();
    // Version 6 of the first is unstable. Only brokers send versions 4 and 5 of the second.
    assert_eq!(behind, [(ApiKey::InitProducerId, 0, 5), (ApiKey::AddPartitionsToTxn, 0, 3)]);
}

#[test]
fn a_client_that_expects_another_cluster_or_broker_is_told_to_bootstrap_again() {
    use ResponseError::{InvalidRequest, RebootstrapRequired};
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let ours = connection.call(12, &MetadataRequest::default()).cluster_id;
    let cases = [
        (None, -1, None),
        (ours.clone(), 101, None),
        (ours.clone(), 102, Some(RebootstrapRequired)),
        (Some("another".into()), 101, Some(RebootstrapRequired)),
        (ours, -1, Some(InvalidRequest)),
        (None, 101, Some(InvalidRequest)),
    ];
    for (cluster_id, node_id, error) in cases {
        let request = ApiVersionsRequest::default().with_cluster_id(cluster_id).with_node_id(node_id);
        let response = connection.call(5, &request);
        assert_eq!(wire::errors(&response), Vec::from_iter(error), "{request:?}");
        assert_eq!(response.api_keys.is_empty(), error.is_some());
    }
}

#[test]
fn every_feature_is_finalized_and_one_that_starts_at_level_0_is_supported_only_from_version_4() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let all = [
        ("eligible.leader.replicas.version", 0, 1),
        ("group.version", 0, 1),
        ("metadata.version", 7, 33),
        ("share.version", 0, 2),
        ("transaction.version", 0, 2),
    ];
    for (version, expected) in [(3, &all[2..3]), (4, &all), (5, &all)] {
        let response = connection.call(version, &ApiVersionsRequest::default());
        let supported = response.supported_features.iter();
        let supported = supported.map(|one| (one.name.as_str(), one.min_version, one.max_version));
        assert_eq!(Vec::from_iter(supported), expected);
        let finalized = response.finalized_features.iter();
        let finalized =
            finalized.map(|one| (one.name.as_str(), one.min_version_level, one.max_version_level));
        assert_eq!(Vec::from_iter(finalized), all.map(|(name, _, level)| (name, level, level)));
        // raftline 0.1.0 announces fewer features, with epoch 1.
        assert!(response.finalized_features_epoch > 1);
    }
}

#[test]
fn metadata_reads_an_empty_list_and_a_zero_id_as_its_version_says() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create only").ok();
    let mut connection = Connection::to(&cluster, 101);
    let mut count = |version, topics| {
        connection.call(version, &MetadataRequest::default().with_topics(topics)).topics.len()
    };
    assert_eq!(
        [count(0, Some(vec![])), count(1, Some(vec![])), count(1, None), count(13, None)],
        [1, 0, 1, 1]
    );

    let by_name = connection.call(12, &wire::metadata("only")).topics;
    let mut request = wire::metadata("");
    let wanted = &mut request.topics.as_mut().unwrap()[0];
    (wanted.name, wanted.topic_id) = (None, by_name[0].topic_id);
    assert_eq!(connection.call(12, &request).topics, by_name);
}
