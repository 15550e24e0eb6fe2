//! Every way into a node, and the rights that it needs. `every_call` holds the nodes to it.
//!
//! In a request, `TOPIC` and `GROUP` stand for a topic with one record and a group with one member, which
//! `MEMBER` describes. `IDLE` is a group that has only an offset, and `PRODUCER` has a transaction open
//! under the topic's name. All their names start with `secret`. For a call in `ON_DELETED` the topic has been deleted.
//! `QUEUE` is a share group of the topic, in the state that the call needs.

use kafka_protocol::messages::ApiKey::{self, *};

use Call::{Grpc, Http, Kafka};
use Needs::{Administrator, Login, Node, Nothing, Rights, ToSee};

#[derive(Clone, Copy, Debug)]
pub enum Call {
    /// A method and its request.
    Grpc(&'static str, &'static str),
    /// In each version, with the request in `kafka::samples`.
    Kafka(ApiKey),
    Http(&'static str),
}

#[derive(Clone, Copy)]
pub enum Needs {
    Nothing,
    Login,
    /// It is refused unless the caller has each of these.
    Rights(&'static [Right]),
    /// It is answered, but names the topic or the group only to a caller who has the first of these.
    ToSee(&'static [Right]),
    /// No ACL allows it.
    Administrator,
    /// No user may make it.
    Node,
}

/// As `raftline acl allow` takes it.
pub type Right = &'static str;

const DESCRIBE: Right = "describe --topic secret --prefixed";
pub const READ: Right = "read --topic secret --prefixed";
pub const WRITE: Right = "write --topic secret --prefixed";
pub const CREATE: Right = "create --topic secret --prefixed";
const DELETE: Right = "delete --topic secret --prefixed";
const ALTER: Right = "alter --topic secret --prefixed";
const SEE_SETTINGS: Right = "describe-configs --topic secret --prefixed";
const SET_SETTINGS: Right = "alter-configs --topic secret --prefixed";
const DESCRIBE_GROUP: Right = "describe --group secret --prefixed";
const READ_GROUP: Right = "read --group secret --prefixed";
const DELETE_GROUP: Right = "delete --group secret --prefixed";
const SEE_GROUP_SETTINGS: Right = "describe-configs --group secret --prefixed";
const SET_GROUP_SETTINGS: Right = "alter-configs --group secret --prefixed";
const DESCRIBE_ID: Right = "describe --transactional-id secret --prefixed";
const WRITE_ID: Right = "write --transactional-id secret --prefixed";
const DESCRIBE_CLUSTER: Right = "describe --cluster";
const ALTER_CLUSTER: Right = "alter --cluster";
const SEE_CLUSTER_SETTINGS: Right = "describe-configs --cluster";
const SET_CLUSTER_SETTINGS: Right = "alter-configs --cluster";

/// A cluster of one controller and one broker cannot do these, and it has no mirror or object store. Whoever has the right is told why.
/// `mirror::secured` covers the rights that only a mirror with topics shows.
pub const IMPOSSIBLE: &[(&str, &str)] = &[
    ("Operations/RemoveBroker", "999"),
    ("Quorum/AddController", "controller 1"),
    ("Quorum/RemoveController", "999"),
    ("Quorum/TransferLeadership", "999"),
    ("Operations/StartMoves", "999"),
    ("Backups/BackUp", "no object store"),
    ("Backups/VerifyBackup", "no object store"),
    ("Backups/RestoreCluster", "no object store"),
    ("Mirrors/CheckSource", "closed the connection"),
    ("Mirrors/CreateMirror", "closed the connection"),
    ("Mirrors/AlterMirror", "does not exist"),
    ("Mirrors/DescribeMirror", "does not exist"),
    ("Mirrors/VerifyMirror", "does not exist"),
    ("Mirrors/PromoteMirror", "does not exist"),
    ("Mirrors/DeleteMirror", "does not exist"),
    ("/api/mirror?mirror=none", "does not exist"),
];

/// The calls that the audit trail records as changes. Those on a mirror end here before they get that far.
#[rustfmt::skip]
pub const CHANGES: &[&str] = &[
    "Topics/CreateTopic", "Topics/AlterTopic", "Topics/DeleteTopic", "Topics/RestoreTopic", "Topics/PurgeTopic",
    "Topics/TrimTopic", "Groups/CommitGroupOffsets", "Groups/DeleteGroupOffsets", "Groups/DeleteGroup", "GroupAdmin/Reset",
    "GroupAdmin/DeleteOffsets", "GroupAdmin/Delete", "Operations/StartMoves", "Operations/SetThrottle",
    "Operations/RemoveBroker", "Operations/ElectLeaders", "Operations/UpgradeCluster", "Settings/AlterSettings",
    "Nodes/SetLogLevel", "Quorum/AddController", "Quorum/RemoveController", "Quorum/TransferLeadership", "Access/SetUser",
    "Access/DeleteUser", "Access/SetQuota", "Access/CreateAcls", "Access/DeleteAcls", "Backups/BackUp", "Backups/ForgetStore",
    "Backups/RestoreCluster", "Mirrors/CreateMirror", "Settings/AlterGroupSettings",
    "Queues/ResetQueue", "Queues/DeleteQueueTopics", "Queues/Redrive",
    "DeleteRecords", "OffsetDelete", "DeleteGroups", "CreateTopics", "DeleteTopics", "CreatePartitions",
    "AlterConfigs", "IncrementalAlterConfigs", "ElectLeaders", "AlterPartitionReassignments", "CreateAcls", "DeleteAcls",
    "AlterUserScramCredentials", "AlterClientQuotas", "AlterShareGroupOffsets", "DeleteShareGroupOffsets",
];

pub const ON_DELETED: [&str; 4] =
    ["/api/deleted", "Topics/RestoreTopic", "Topics/PurgeTopic", "Topics/ListDeletedTopics"];

#[rustfmt::skip]
pub const TABLE: &[(Call, Needs)] = &[
    (Grpc("grpc.health.v1.Health/Check", ""), Nothing),
    (Grpc("grpc.health.v1.Health/Watch", ""), Nothing),
    (Grpc("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "list_services: ''"), Login),
    (Grpc("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "list_services: ''"), Login),

    (Grpc("Topics/CreateTopic", "name: 'TOPIC-new'"), Rights(&[CREATE])),
    (Grpc("Topics/AlterTopic", "name: 'TOPIC' partitions: 2"), Rights(&[ALTER])),
    (Grpc("Topics/AlterTopic", "name: 'TOPIC' set { key: 'retention.ms' value: '9999999' }"), Rights(&[SET_SETTINGS])),
    (Grpc("Topics/DeleteTopic", "name: 'TOPIC'"), Rights(&[DELETE])),
    (Grpc("Topics/RestoreTopic", "name: 'TOPIC'"), Rights(&[DELETE, CREATE])),
    (Grpc("Topics/RestoreTopic", "name: 'TOPIC' new_name: 'TOPIC-new'"), Rights(&[DELETE, CREATE, READ, SEE_SETTINGS, WRITE])),
    (Grpc("Topics/PurgeTopic", "name: 'TOPIC' topic_id: 'ID'"), Rights(&[DELETE])),
    (Grpc("Topics/ListDeletedTopics", ""), ToSee(&[DESCRIBE])),
    (Grpc("Topics/MeasureTopics", "name: 'TOPIC'"), Rights(&[DESCRIBE])),
    (Grpc("Topics/MeasureTopics", ""), ToSee(&[DESCRIBE])),
    (Grpc("Topics/TrimTopic", "name: 'TOPIC' offset: 1"), Rights(&[DELETE])),
    (Grpc("Topics/ListTopics", ""), ToSee(&[DESCRIBE])),
    (Grpc("Topics/DescribeTopic", "name: 'TOPIC'"), Rights(&[DESCRIBE])),

    (Grpc("Records/OpenProducer", "topic: 'TOPIC'"), Rights(&[WRITE])),
    (Grpc("Records/Produce", "topic: 'TOPIC' records { value: 'v' }"), Rights(&[WRITE])),
    (Grpc("Records/ProduceStream", "topic: 'TOPIC' records { value: 'v' }"), Rights(&[WRITE])),
    (Grpc("Records/ProduceAtomically", "topics { topic: 'TOPIC' records { value: 'v' } }"), Rights(&[WRITE])),
    (Grpc("Records/Fetch", "topic: 'TOPIC'"), Rights(&[READ])),
    (Grpc("Records/FindOffsets", "topic: 'TOPIC' position { end: true }"), Rights(&[DESCRIBE])),
    (Grpc("Records/Subscribe", "topics: 'TOPIC'"), Rights(&[READ])),
    (Grpc("Records/Subscribe", "topics: 'TOPIC' group: 'GROUP-new'"), Rights(&[READ, READ_GROUP])),
    (Grpc("Records/Subscribe", "pattern: 'TOPIC'"), Rights(&[READ])),
    (Grpc("Records/Commit", "subscription: 'SUBSCRIPTION'"), Rights(&[READ, READ_GROUP])),

    (Grpc("Search/Search", "topic: 'TOPIC'"), Rights(&[READ])),

    (Grpc("Direct/GetRoutes", "topics: 'TOPIC'"), Rights(&[DESCRIBE])),
    (Grpc("Direct/InitProducer", ""), Rights(&[WRITE])),
    (Grpc("Direct/Produce", "batches { topic_id: 'ID' batch: 'BATCH' }"), Rights(&[WRITE])),
    (Grpc("Direct/Fetch", "partitions { topic_id: 'ID' }"), Rights(&[READ])),
    (Grpc("Direct/ListOffsets", "queries { topic_id: 'ID' end: true }"), Rights(&[DESCRIBE])),

    (Grpc("Groups/FindCoordinator", "group: 'GROUP'"), Rights(&[DESCRIBE_GROUP])),
    (Grpc("Groups/JoinGroup", "group: 'GROUP-new' session_timeout_ms: 60000 protocol_type: 't' protocols { name: 'p' }"), Rights(&[READ_GROUP])),
    (Grpc("Groups/SyncGroup", "group: 'GROUP' MEMBER generation: 1"), Rights(&[READ_GROUP])),
    (Grpc("Groups/GroupHeartbeat", "group: 'GROUP' MEMBER generation: 1"), Rights(&[READ_GROUP])),
    (Grpc("Groups/LeaveGroup", "group: 'GROUP' MEMBER"), Rights(&[READ_GROUP])),
    (Grpc("Groups/CommitGroupOffsets", "group: 'IDLE' offsets { topic: 'TOPIC' topic_id: 'ID' }"), Rights(&[READ_GROUP, READ])),
    (Grpc("Groups/FetchGroupOffsets", "group: 'IDLE' topics: 'TOPIC'"), Rights(&[DESCRIBE_GROUP, DESCRIBE])),
    (Grpc("Groups/FetchGroupOffsets", "group: 'IDLE'"), ToSee(&[DESCRIBE, DESCRIBE_GROUP])),
    (Grpc("Groups/DeleteGroupOffsets", "group: 'IDLE' topics { topic: 'TOPIC' partitions: 0 }"), Rights(&[DELETE_GROUP, READ])),
    (Grpc("Groups/DescribeGroup", "group: 'GROUP'"), Rights(&[DESCRIBE_GROUP])),
    (Grpc("Groups/ListGroups", ""), ToSee(&[DESCRIBE_GROUP])),
    (Grpc("Groups/DeleteGroup", "group: 'IDLE'"), Rights(&[DELETE_GROUP])),

    (Grpc("Transactions/InitTransactions", "transactional_id: 'TOPIC' timeout_ms: 1000"), Rights(&[WRITE_ID])),
    (Grpc("Transactions/EndTransaction", "transactional_id: 'TOPIC' PRODUCER"), Rights(&[WRITE_ID])),
    (Grpc("Transactions/DescribeTransaction", "transactional_id: 'TOPIC'"), Rights(&[DESCRIBE_ID])),
    (Grpc("Transactions/ListTransactions", ""), ToSee(&[DESCRIBE_ID])),

    (Grpc("GroupAdmin/List", ""), ToSee(&[DESCRIBE_GROUP])),
    (Grpc("GroupAdmin/Describe", "group: 'IDLE'"), Rights(&[DESCRIBE_GROUP])),
    (Grpc("GroupAdmin/Reset", "group: 'IDLE' to { start: true } topics { topic: 'TOPIC' }"), Rights(&[READ_GROUP, READ])),
    (Grpc("GroupAdmin/DeleteOffsets", "group: 'IDLE' topic: 'TOPIC'"), Rights(&[DELETE_GROUP, READ])),
    (Grpc("GroupAdmin/Delete", "group: 'IDLE'"), Rights(&[DELETE_GROUP])),

    (Grpc("Queues/Receive", "group: 'QUEUE' worker: 'w' topics: 'TOPIC'"), Rights(&[READ_GROUP, READ])),
    (Grpc("Queues/Acknowledge", "group: 'QUEUE' worker: 'w' acknowledgements { topic: 'TOPIC' outcome: OUTCOME_ACCEPT }"), Rights(&[READ_GROUP, READ])),
    (Grpc("Queues/Leave", "group: 'QUEUE' worker: 'w'"), Rights(&[READ_GROUP])),
    (Grpc("Queues/DescribeQueue", "group: 'QUEUE'"), Rights(&[DESCRIBE_GROUP])),
    (Grpc("Queues/DescribeQueue", "group: 'QUEUE'"), ToSee(&[DESCRIBE, DESCRIBE_GROUP])),
    (Grpc("Queues/ResetQueue", "group: 'QUEUE' offsets { topic: 'TOPIC' }"), Rights(&[READ_GROUP, READ])),
    (Grpc("Queues/DeleteQueueTopics", "group: 'QUEUE' topics: 'TOPIC'"), Rights(&[DELETE_GROUP, READ])),
    (Grpc("Queues/Redrive", "group: 'QUEUE'"), Rights(&[READ_GROUP, "read --topic dlq. --topic secret --prefixed"])),

    (Grpc("Cluster/DescribeCluster", ""), Rights(&[DESCRIBE_CLUSTER])),
    (Grpc("Cluster/DescribeQuorum", ""), Rights(&[DESCRIBE_CLUSTER])),
    (Grpc("Cluster/ShowMetadata", "topic: 'TOPIC'"), Rights(&[DESCRIBE_CLUSTER, DESCRIBE])),
    (Grpc("Cluster/ShowMetadata", ""), ToSee(&[DESCRIBE, DESCRIBE_CLUSTER])),
    (Grpc("Cluster/ReadMetadataLog", "from_offset: 0 topic: 'TOPIC'"), Rights(&[DESCRIBE_CLUSTER, DESCRIBE, SEE_SETTINGS])),
    (Grpc("Cluster/ReadMetadataLog", "from_offset: 0 kinds: ['topic', 'partition']"), ToSee(&[DESCRIBE, SEE_SETTINGS, DESCRIBE_CLUSTER])),
    (Grpc("Cluster/DiffMetadata", "from { offset: 3 } topic: 'TOPIC'"), Rights(&[DESCRIBE_CLUSTER, DESCRIBE, SEE_SETTINGS])),
    (Grpc("Cluster/ExplainMetadata", "topic: 'TOPIC'"), Rights(&[DESCRIBE_CLUSTER, DESCRIBE, SEE_SETTINGS])),

    (Grpc("Operations/CheckHealth", ""), Rights(&[DESCRIBE_CLUSTER])),
    (Grpc("Operations/ListMoves", ""), Rights(&[DESCRIBE_CLUSTER])),
    (Grpc("Operations/StartMoves", "drain: 999"), Rights(&[ALTER_CLUSTER])),
    (Grpc("Operations/SetThrottle", "bytes_per_second: 99999999"), Rights(&[SET_CLUSTER_SETTINGS])),
    (Grpc("Operations/RemoveBroker", "id: 999"), Rights(&[ALTER_CLUSTER])),
    (Grpc("Operations/ElectLeaders", ""), Rights(&[ALTER_CLUSTER])),
    (Grpc("Operations/UpgradeCluster", ""), Rights(&[ALTER_CLUSTER])),
    (Grpc("Settings/DescribeSettings", ""), Rights(&[SEE_CLUSTER_SETTINGS])),
    (Grpc("Settings/AlterSettings", "set { key: 'num.partitions' value: '1' }"), Rights(&[SET_CLUSTER_SETTINGS])),
    (Grpc("Settings/AlterSettings", "set { key: 'audit.retention.ms' value: '9d' }"), Administrator),
    (Grpc("Settings/DescribeGroupSettings", "group: 'GROUP'"), Rights(&[SEE_GROUP_SETTINGS])),
    (Grpc("Settings/AlterGroupSettings", "group: 'GROUP' set { key: 'share.delivery.count.limit' value: '3' }"), Rights(&[SET_GROUP_SETTINGS])),
    (Grpc("Settings/AlterGroupSettings", "group: 'GROUP' set { key: 'errors.deadletterqueue.copy.record.enable' value: 'TRUE' }"), Rights(&[SET_GROUP_SETTINGS, READ_GROUP])),
    (Grpc("Settings/AlterGroupSettings", "group: 'GROUP' set { key: 'errors.deadletterqueue.topic.name' value: 'dlq.x' }"), Rights(&[SET_GROUP_SETTINGS, READ_GROUP, "write --topic dlq.x"])),
    (Grpc("Nodes/DescribeNode", "node { role: NODE_ROLE_BROKER id: 101 }"), Rights(&[DESCRIBE_CLUSTER])),
    (Grpc("Nodes/SetLogLevel", "node { role: NODE_ROLE_BROKER id: 101 }"), Rights(&[SET_CLUSTER_SETTINGS])),
    (Grpc("Quorum/AddController", "id: 1 address: 'HERE'"), Rights(&[ALTER_CLUSTER])),
    (Grpc("Quorum/RemoveController", "id: 999"), Rights(&[ALTER_CLUSTER])),
    (Grpc("Quorum/TransferLeadership", "to: 999"), Rights(&[ALTER_CLUSTER])),

    (Grpc("Access/ListUsers", ""), Rights(&[DESCRIBE_CLUSTER])),
    (Grpc("Access/SetUser", "name: 'someone' password: 'p'"), Rights(&[ALTER_CLUSTER])),
    (Grpc("Access/DeleteUser", "name: 'someone'"), Rights(&[ALTER_CLUSTER])),
    (Grpc("Access/SetQuota", "user: 'someone' quota { fetch: 1 }"), Rights(&[SET_CLUSTER_SETTINGS])),
    (Grpc("Access/ListQuotas", ""), Rights(&[SEE_CLUSTER_SETTINGS])),
    (Grpc("Access/CheckAccess", "user: 'someone' kind: RESOURCE_KIND_CLUSTER operation: OPERATION_ALTER"), Rights(&[DESCRIBE_CLUSTER])),
    (Grpc("Access/ListAcls", ""), Rights(&[DESCRIBE_CLUSTER])),
    (Grpc("Access/CreateAcls", "acls { user: 'someone' kind: RESOURCE_KIND_TOPIC name: 't' operation: OPERATION_READ }"), Rights(&[ALTER_CLUSTER])),
    (Grpc("Access/DeleteAcls", "filters { user: 'someone' }"), Rights(&[ALTER_CLUSTER])),

    (Grpc("Backups/BackUp", ""), Rights(&[ALTER_CLUSTER])),
    (Grpc("Backups/VerifyBackup", ""), Rights(&[ALTER_CLUSTER, "describe --topic *"])),
    (Grpc("Backups/ForgetStore", ""), Administrator),
    (Grpc("Backups/RestoreCluster", ""), Administrator),
    (Grpc("Mirrors/CheckSource", "spec { from: 'HERE' }"), Administrator),
    (Grpc("Mirrors/CreateMirror", "name: 'new' spec { from: 'HERE' }"), Administrator),
    (Grpc("Mirrors/AlterMirror", "name: 'none' paused: true"), Rights(&[ALTER_CLUSTER])),
    (Grpc("Mirrors/ListMirrors", ""), Rights(&[DESCRIBE_CLUSTER])),
    (Grpc("Mirrors/DescribeMirror", "name: 'none'"), Rights(&[DESCRIBE_CLUSTER])),
    (Grpc("Mirrors/VerifyMirror", "name: 'none'"), Rights(&[ALTER_CLUSTER])),
    (Grpc("Mirrors/PromoteMirror", "name: 'none'"), Rights(&[ALTER_CLUSTER])),
    (Grpc("Mirrors/DeleteMirror", "name: 'none'"), Rights(&[ALTER_CLUSTER])),
    (Grpc("Mirrors/ListPromotions", ""), Login),

    (Grpc("raftline.internal.v1.Control/Register", ""), Node),
    (Grpc("raftline.internal.v1.Control/Heartbeat", ""), Node),
    (Grpc("raftline.internal.v1.Control/PullMetadata", ""), Node),
    (Grpc("raftline.internal.v1.Control/FetchSnapshot", ""), Node),
    (Grpc("raftline.internal.v1.Control/AlterPartitions", ""), Node),
    (Grpc("raftline.internal.v1.Coordination/Init", ""), Node),
    (Grpc("raftline.internal.v1.Coordination/End", ""), Node),
    (Grpc("raftline.internal.v1.Coordination/Enlist", ""), Node),
    (Grpc("raftline.internal.v1.Coordination/Owns", ""), Node),
    (Grpc("raftline.internal.v1.Coordination/Survey", ""), Node),
    (Grpc("raftline.internal.v1.Coordination/Mark", ""), Node),
    (Grpc("raftline.internal.v1.MirrorControl/ChangeMirror", ""), Node),
    (Grpc("raftline.internal.v1.Mirroring/SurveyCopies", ""), Node),
    (Grpc("raftline.internal.v1.Mirroring/CompareCopy", ""), Node),
    (Grpc("raftline.internal.v1.Mirroring/CopyOffsets", ""), Node),
    (Grpc("raftline.internal.v1.Mirroring/RewindOffsets", ""), Node),
    (Grpc("raftline.internal.v1.Mirroring/Describe", ""), Node),
    (Grpc("raftline.internal.v1.Mirroring/Promote", ""), Node),
    (Grpc("raftline.internal.v1.Monitor/GetTraffic", ""), Node),
    (Grpc("raftline.internal.v1.Monitor/GetGroupLags", ""), Node),
    (Grpc("raftline.internal.v1.Queueing/Enrol", ""), Node),
    (Grpc("raftline.internal.v1.Queueing/Open", ""), Node),
    (Grpc("raftline.internal.v1.Queueing/Store", ""), Node),
    (Grpc("raftline.internal.v1.Queueing/Survey", ""), Node),
    (Grpc("raftline.internal.v1.Queueing/Alter", ""), Node),
    (Grpc("raftline.internal.v1.Queueing/Claim", ""), Node),
    (Grpc("raftline.internal.v1.Queueing/Take", ""), Node),
    (Grpc("raftline.internal.v1.Queueing/Settle", ""), Node),
    (Grpc("raftline.internal.v1.Queueing/Dismiss", ""), Node),
    (Grpc("raftline.internal.v1.Queueing/Gauge", ""), Node),
    (Grpc("raftline.internal.v1.Queueing/Requeue", ""), Node),
    (Grpc("raftline.internal.v1.Raft/Identify", ""), Node),
    (Grpc("raftline.internal.v1.Raft/AppendEntries", ""), Node),
    (Grpc("raftline.internal.v1.Raft/RequestVote", ""), Node),
    (Grpc("raftline.internal.v1.Raft/InstallSnapshot", ""), Node),
    (Grpc("raftline.internal.v1.Raft/TransferLeader", ""), Node),
    (Grpc("raftline.internal.v1.Archiving/Ask", ""), Node),
    (Grpc("raftline.internal.v1.Replication/Replicate", ""), Node),
    (Grpc("raftline.internal.v1.Replication/GetLogEnds", ""), Node),
    (Grpc("raftline.internal.v1.Replication/PreviewDeletion", ""), Node),
    (Grpc("raftline.internal.v1.Replication/BorrowMetadata", ""), Node),
    (Grpc("raftline.internal.v1.Scanning/Scan", ""), Node),
    (Grpc("raftline.internal.v1.Replication/MeasureLogs", ""), Node),
    (Grpc("raftline.internal.v1.Replication/TrimLogs", ""), Node),
    (Grpc("raftline.internal.v1.Replication/WeighLogs", ""), Node),

    (Kafka(ApiVersions), Nothing),
    (Kafka(SaslHandshake), Nothing),
    (Kafka(SaslAuthenticate), Nothing),
    (Kafka(DescribeCluster), Login),
    (Kafka(Metadata), Rights(&[DESCRIBE])),
    (Kafka(InitProducerId), Rights(&[WRITE])),
    (Kafka(Produce), Rights(&[WRITE])),
    (Kafka(Fetch), Rights(&[READ])),
    (Kafka(ListOffsets), Rights(&[DESCRIBE])),
    (Kafka(OffsetForLeaderEpoch), Rights(&[DESCRIBE])),
    (Kafka(DescribeProducers), Rights(&[READ])),
    (Kafka(DeleteRecords), Rights(&[DELETE])),
    (Kafka(FindCoordinator), Rights(&[DESCRIBE_GROUP])),
    (Kafka(JoinGroup), Rights(&[READ_GROUP])),
    (Kafka(SyncGroup), Rights(&[READ_GROUP])),
    (Kafka(Heartbeat), Rights(&[READ_GROUP])),
    (Kafka(LeaveGroup), Rights(&[READ_GROUP])),
    (Kafka(OffsetCommit), Rights(&[READ_GROUP, READ])),
    (Kafka(OffsetFetch), Rights(&[DESCRIBE_GROUP, DESCRIBE])),
    (Kafka(OffsetDelete), Rights(&[DELETE_GROUP, READ])),
    (Kafka(DescribeGroups), Rights(&[DESCRIBE_GROUP])),
    (Kafka(ListGroups), ToSee(&[DESCRIBE_GROUP])),
    (Kafka(DeleteGroups), Rights(&[DELETE_GROUP])),
    (Kafka(ConsumerGroupHeartbeat), Rights(&[READ_GROUP, DESCRIBE])),
    (Kafka(ConsumerGroupDescribe), Rights(&[DESCRIBE_GROUP, DESCRIBE])),
    (Kafka(ShareGroupHeartbeat), Rights(&[READ_GROUP, DESCRIBE])),
    (Kafka(ShareGroupDescribe), Rights(&[DESCRIBE_GROUP, DESCRIBE])),
    (Kafka(ShareFetch), Rights(&[READ_GROUP, READ])),
    (Kafka(ShareAcknowledge), Rights(&[READ_GROUP, READ])),
    (Kafka(DescribeShareGroupOffsets), Rights(&[DESCRIBE_GROUP, DESCRIBE])),
    (Kafka(AlterShareGroupOffsets), Rights(&[READ_GROUP, READ])),
    (Kafka(DeleteShareGroupOffsets), Rights(&[DELETE_GROUP, READ])),
    (Kafka(AddPartitionsToTxn), Rights(&[WRITE_ID, WRITE])),
    (Kafka(AddOffsetsToTxn), Rights(&[WRITE_ID, READ_GROUP])),
    (Kafka(TxnOffsetCommit), Rights(&[WRITE_ID, READ_GROUP, READ])),
    (Kafka(EndTxn), Rights(&[WRITE_ID])),
    (Kafka(DescribeTransactions), Rights(&[DESCRIBE_ID])),
    (Kafka(ListTransactions), ToSee(&[DESCRIBE_ID])),
    (Kafka(CreateTopics), Rights(&[CREATE])),
    (Kafka(DeleteTopics), Rights(&[DELETE])),
    (Kafka(CreatePartitions), Rights(&[ALTER])),
    (Kafka(DescribeTopicPartitions), Rights(&[DESCRIBE])),
    (Kafka(DescribeConfigs), Rights(&[SEE_SETTINGS, SEE_CLUSTER_SETTINGS])),
    (Kafka(ListConfigResources), Rights(&[SEE_CLUSTER_SETTINGS])),
    (Kafka(AlterConfigs), Rights(&[SET_SETTINGS])),
    (Kafka(IncrementalAlterConfigs), Rights(&[SET_SETTINGS])),
    (Kafka(DescribeLogDirs), Rights(&[DESCRIBE_CLUSTER, DESCRIBE])),
    (Kafka(DescribeQuorum), Rights(&[DESCRIBE_CLUSTER])),
    (Kafka(ElectLeaders), Rights(&[ALTER_CLUSTER])),
    (Kafka(AlterPartitionReassignments), Rights(&[ALTER_CLUSTER])),
    (Kafka(ListPartitionReassignments), Rights(&[DESCRIBE_CLUSTER])),
    (Kafka(DescribeAcls), Rights(&[DESCRIBE_CLUSTER])),
    (Kafka(CreateAcls), Rights(&[ALTER_CLUSTER])),
    (Kafka(DeleteAcls), Rights(&[ALTER_CLUSTER])),
    (Kafka(DescribeUserScramCredentials), Rights(&[DESCRIBE_CLUSTER])),
    (Kafka(AlterUserScramCredentials), Rights(&[ALTER_CLUSTER])),
    (Kafka(DescribeClientQuotas), Rights(&[SEE_CLUSTER_SETTINGS])),
    (Kafka(AlterClientQuotas), Rights(&[SET_CLUSTER_SETTINGS])),

    (Http("/livez"), Nothing),
    (Http("/readyz"), Nothing),
    (Http("/metrics"), Rights(&[DESCRIBE_CLUSTER])),
    (Http("/"), Login),
    (Http("/console/main.js"), Login),
    (Http("/api/session"), Login),
    (Http("/api/overview"), Rights(&[DESCRIBE_CLUSTER])),
    (Http("/api/traffic"), Rights(&[DESCRIBE_CLUSTER])),
    (Http("/api/map"), Rights(&[DESCRIBE_CLUSTER])),
    (Http("/api/map"), ToSee(&[DESCRIBE, DESCRIBE_CLUSTER])),
    (Http("/api/settings"), Rights(&[SEE_CLUSTER_SETTINGS])),
    (Http("/api/deleted"), ToSee(&[DESCRIBE])),
    (Http("/api/topics"), ToSee(&[DESCRIBE])),
    (Http("/api/topic?topic=TOPIC"), Rights(&[DESCRIBE])),
    (Http("/api/records?topic=TOPIC"), Rights(&[READ])),
    (Http("/api/ends?topic=TOPIC"), Rights(&[DESCRIBE])),
    (Http("/api/record?topic=TOPIC&partition=0&offset=0"), Rights(&[READ])),
    (Http("/api/download?topic=TOPIC&partition=0&offset=0&part=value"), Rights(&[READ])),
    (Http("/api/search?topic=TOPIC"), Rights(&[READ])),
    (Http("/api/groups"), ToSee(&[DESCRIBE_GROUP])),
    (Http("/api/group?group=IDLE"), Rights(&[DESCRIBE_GROUP])),
    (Http("/api/transactions"), ToSee(&[DESCRIBE_ID])),
    (Http("/api/mirrors"), Rights(&[DESCRIBE_CLUSTER])),
    (Http("/api/mirror?mirror=none"), Rights(&[DESCRIBE_CLUSTER])),
    (Http("/api/log"), Rights(&[DESCRIBE_CLUSTER])),
    (Http("/api/log"), ToSee(&[DESCRIBE, SEE_SETTINGS, DESCRIBE_CLUSTER])),
    (Http("/api/why?topic=TOPIC"), Rights(&[DESCRIBE_CLUSTER, DESCRIBE, SEE_SETTINGS])),
];
