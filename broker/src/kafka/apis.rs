//! The requests that are served. One list drives ApiVersions, dispatch and the table in the docs.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};
use kafka_protocol::protocol::StrBytes;
use raftline_proto::{Error, Rope};

use super::decode::decode;
use super::reply::{Reply, Respond};
use super::*;

pub struct Api {
    pub key: ApiKey,
    pub name: &'static str,
    pub versions: RangeInclusive<i16>,
}

macro_rules! apis {
    ($($key:ident $versions:expr => $handler:path,)*) => {
        /// librdkafka turns features off unless some of these start at versions that nobody sends.
        pub static APIS: &[Api] = &[
            Api { key: ApiKey::Produce, name: "Produce", versions: 0..=13 },
            Api { key: ApiKey::ApiVersions, name: "ApiVersions", versions: 0..=4 },
            $(Api { key: ApiKey::$key, name: stringify!($key), versions: $versions },)*
        ];

        /// Answers any request but Produce. Bytes after its last field are ignored.
        pub async fn handle(client: &mut Client, mut body: Bytes, reply: Reply) -> Result<Rope, Error> {
            match reply.key {
                // Boxed, so that an idle connection does not carry the largest handler's state.
                $(ApiKey::$key => Box::pin($handler(client, decode(&mut body, reply.version)?)).await?.respond(reply),)*
                _ => api_versions(reply),
            }
        }

        /// Decodes what [`handle`] would, and stops there.
        #[cfg(feature = "fuzzing")]
        pub fn parse(mut body: Bytes, reply: Reply) -> Result<(), Error> {
            fn decode_for<T: kafka_protocol::protocol::Decodable, R>(
                _handler: impl AsyncFn(&mut Client, T) -> R,
                body: &mut Bytes,
                version: i16,
            ) -> Result<(), Error> {
                decode::<T>(body, version).map(drop)
            }
            match reply.key {
                $(ApiKey::$key => decode_for($handler, &mut body, reply.version),)*
                _ => api_versions(reply).map(drop),
            }
        }
    };
}

apis! {
    Fetch 4..=18 => fetch::fetch,
    ListOffsets 1..=10 => offsets::list_offsets,
    Metadata 0..=13 => metadata::metadata,
    OffsetCommit 2..=9 => groups::offsets::offset_commit,
    OffsetFetch 1..=9 => groups::offsets::offset_fetch,
    FindCoordinator 0..=6 => groups::membership::find_coordinator,
    JoinGroup 0..=9 => groups::membership::join_group,
    Heartbeat 0..=4 => groups::membership::heartbeat,
    LeaveGroup 0..=5 => groups::membership::leave_group,
    SyncGroup 0..=5 => groups::membership::sync_group,
    DescribeGroups 0..=6 => groups::admin::describe_groups,
    ListGroups 0..=5 => groups::admin::list_groups,
    SaslHandshake 0..=1 => access::sasl::handshake,
    CreateTopics 2..=7 => topics::create_topics,
    DeleteTopics 1..=6 => topics::delete_topics,
    DeleteRecords 0..=2 => offsets::delete_records,
    InitProducerId 0..=5 => transactions::init_producer_id,
    OffsetForLeaderEpoch 2..=4 => offsets::offset_for_leader_epoch,
    AddPartitionsToTxn 0..=3 => transactions::add_partitions,
    AddOffsetsToTxn 0..=4 => transactions::add_offsets,
    EndTxn 0..=5 => transactions::end,
    TxnOffsetCommit 0..=5 => groups::offsets::txn_offset_commit,
    DescribeAcls 1..=3 => access::acls::describe_acls,
    CreateAcls 1..=3 => access::acls::create_acls,
    DeleteAcls 1..=3 => access::acls::delete_acls,
    DescribeConfigs 1..=4 => configs::describe_configs,
    AlterConfigs 0..=2 => configs::alter_configs,
    DescribeLogDirs 1..=4 => logs::describe_log_dirs,
    SaslAuthenticate 0..=2 => access::sasl::authenticate,
    CreatePartitions 0..=3 => topics::create_partitions,
    DeleteGroups 0..=2 => groups::admin::delete_groups,
    ElectLeaders 0..=2 => moves::elect_leaders,
    IncrementalAlterConfigs 0..=1 => configs::incremental_alter_configs,
    AlterPartitionReassignments 0..=1 => moves::alter_partition_reassignments,
    ListPartitionReassignments 0..=0 => moves::list_partition_reassignments,
    OffsetDelete 0..=0 => groups::offsets::offset_delete,
    DescribeClientQuotas 0..=1 => access::quotas::describe_quotas,
    AlterClientQuotas 0..=1 => access::quotas::alter_quotas,
    DescribeUserScramCredentials 0..=0 => access::users::describe_users,
    AlterUserScramCredentials 0..=0 => access::users::alter_users,
    DescribeQuorum 0..=2 => quorum::describe_quorum,
    DescribeCluster 0..=2 => metadata::describe_cluster,
    DescribeProducers 0..=0 => logs::describe_producers,
    DescribeTransactions 0..=0 => transactions::describe,
    ListTransactions 0..=1 => transactions::list,
    ConsumerGroupHeartbeat 0..=1 => groups::consumer::heartbeat,
    ConsumerGroupDescribe 0..=1 => groups::consumer::describe,
    DescribeTopicPartitions 0..=0 => metadata::describe_topic_partitions,
}

pub fn find(key: i16) -> Option<&'static Api> {
    APIS.iter().find(|api| api.key as i16 == key)
}

fn api_versions(reply: Reply) -> Result<Rope, Error> {
    let mut listed: Vec<_> = APIS
        .iter()
        .map(|api| {
            ApiVersion::default()
                .with_api_key(api.key as i16)
                .with_min_version(*api.versions.start())
                .with_max_version(*api.versions.end())
        })
        .collect();
    listed.sort_by_key(|api| api.api_key);
    // By this, clients know that each transaction has an epoch of its own, and takes partitions as they are written.
    let (name, level) = (StrBytes::from("transaction.version"), 2);
    let supported =
        SupportedFeatureKey::default().with_name(name.clone()).with_min_version(1).with_max_version(level);
    let finalized = FinalizedFeatureKey::default()
        .with_name(name)
        .with_min_version_level(level)
        .with_max_version_level(level);
    let response = ApiVersionsResponse::default()
        .with_api_keys(listed)
        .with_supported_features(vec![supported])
        .with_finalized_features(vec![finalized])
        .with_finalized_features_epoch(1);
    if find(reply.key as i16).is_some_and(|api| api.versions.contains(&reply.version)) {
        response.respond(reply)
    } else {
        // A newer client reads the list from this, and asks again.
        response.with_error_code(ResponseError::UnsupportedVersion.code()).respond(reply.at_version(0))
    }
}
