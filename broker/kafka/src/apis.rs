//! The requests that are served. One list drives ApiVersions, dispatch and the table in the docs.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use raftline_proto::{Error, SegmentedBuf};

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
            $(Api { key: ApiKey::$key, name: stringify!($key), versions: $versions },)*
        ];

        /// Answers any request but Produce. Bytes after its last field are ignored.
        pub async fn handle(client: &mut Client, mut body: Bytes, reply: Reply) -> Result<SegmentedBuf, Error> {
            match reply.key {
                ApiKey::ApiVersions if !is_served(reply) => api_versions::refuse_version(reply),
                // Boxed, so that an idle connection does not carry the largest handler's state.
                $(ApiKey::$key => Box::pin($handler(client, decode(&mut body, reply)?)).await?.respond(reply),)*
                key => unreachable!("{key:?} has no handler in this list"),
            }
        }

        /// Decodes what [`handle`] would, and stops there.
        #[cfg(feature = "fuzzing")]
        pub fn parse(mut body: Bytes, reply: Reply) -> Result<(), Error> {
            fn decode_for<T: kafka_protocol::protocol::Decodable, R>(
                _handler: impl AsyncFn(&mut Client, T) -> R,
                body: &mut Bytes,
                reply: Reply,
            ) -> Result<(), Error> {
                decode::<T>(body, reply).map(drop)
            }
            match reply.key {
                ApiKey::ApiVersions if !is_served(reply) => api_versions::refuse_version(reply).map(drop),
                $(ApiKey::$key => decode_for($handler, &mut body, reply),)*
                key => unreachable!("{key:?} has no handler in this list"),
            }
        }
    };
}

// Each ends at the newest version of Kafka 4.4, except that InitProducerId 6 is marked unstable there, and
// only brokers send AddPartitionsToTxn 4 and 5.
apis! {
    Fetch 4..=18 => fetch::fetch,
    ListOffsets 1..=11 => offsets::list_offsets,
    Metadata 0..=13 => metadata::metadata,
    OffsetCommit 2..=10 => groups::offsets::offset_commit,
    OffsetFetch 1..=10 => groups::offsets::offset_fetch,
    FindCoordinator 0..=6 => groups::membership::find_coordinator,
    JoinGroup 0..=9 => groups::membership::join_group,
    Heartbeat 0..=4 => groups::membership::heartbeat,
    LeaveGroup 0..=5 => groups::membership::leave_group,
    SyncGroup 0..=5 => groups::membership::sync_group,
    DescribeGroups 0..=6 => groups::admin::describe_groups,
    ListGroups 0..=5 => groups::admin::list_groups,
    SaslHandshake 0..=1 => access::sasl::handshake,
    ApiVersions 0..=5 => api_versions::api_versions,
    CreateTopics 2..=7 => topics::create_topics,
    DeleteTopics 1..=6 => topics::delete_topics,
    DeleteRecords 0..=2 => offsets::delete_records,
    InitProducerId 0..=5 => transactions::init_producer_id,
    OffsetForLeaderEpoch 2..=4 => offsets::offset_for_leader_epoch,
    AddPartitionsToTxn 0..=3 => transactions::add_partitions,
    AddOffsetsToTxn 0..=4 => transactions::add_offsets,
    EndTxn 0..=5 => transactions::end,
    TxnOffsetCommit 0..=6 => groups::offsets::txn_offset_commit,
    DescribeAcls 1..=3 => access::acls::describe_acls,
    CreateAcls 1..=3 => access::acls::create_acls,
    DeleteAcls 1..=3 => access::acls::delete_acls,
    DescribeConfigs 1..=4 => configs::describe_configs,
    AlterConfigs 0..=2 => configs::alter_configs,
    DescribeLogDirs 1..=5 => logs::describe_log_dirs,
    SaslAuthenticate 0..=2 => access::sasl::authenticate,
    CreatePartitions 0..=3 => topics::create_partitions,
    DeleteGroups 0..=3 => groups::admin::delete_groups,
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
    ListTransactions 0..=2 => transactions::list,
    ConsumerGroupHeartbeat 0..=1 => groups::consumer::heartbeat,
    ConsumerGroupDescribe 0..=1 => groups::consumer::describe,
    ListConfigResources 0..=1 => config_resources::list_config_resources,
    DescribeTopicPartitions 0..=0 => metadata::describe_topic_partitions,
    ShareGroupHeartbeat 1..=1 => shares::members::heartbeat,
    ShareGroupDescribe 1..=1 => shares::members::describe,
    ShareFetch 1..=2 => shares::exchange::fetch,
    ShareAcknowledge 1..=2 => shares::exchange::acknowledge,
    DescribeShareGroupOffsets 0..=1 => shares::offsets::describe,
    AlterShareGroupOffsets 0..=0 => shares::offsets::alter,
    DeleteShareGroupOffsets 0..=0 => shares::offsets::delete,
}

pub fn find(key: i16) -> Option<&'static Api> {
    APIS.iter().find(|api| api.key as i16 == key)
}

fn is_served(reply: Reply) -> bool {
    find(reply.key as i16).is_some_and(|api| api.versions.contains(&reply.version))
}
