//! A request of every API, in any version, with as many of its fields set as that version has.

use std::fmt::Debug;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use uuid::Uuid;

use super::wire::{self, Connection, batch, text};
use crate::harness::wait_until;

/// A message with these fields, and defaults for the rest.
macro_rules! message {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = <$type>::default();
        $(message.$field = $value;)*
        message
    }};
}

const TOPIC_RESOURCE: i8 = 2;
const TIMEOUT_MS: i32 = 60_000;
/// A broker without authentication refuses these, and closes the connection.
pub const LOGINS: [ApiKey; 2] = [ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];

/// What the requests are about: a topic with one partition on `broker`, a stable group with one
/// member, a group that has only an offset, and a group of the consumer protocol with the member `first`.
#[derive(Clone)]
pub struct Subject {
    pub topic: String,
    pub topic_id: Uuid,
    pub broker: i32,
    pub group: String,
    pub member: StrBytes,
    pub generation: i32,
    pub idle_group: String,
    pub consumer_group: String,
    /// Of the transactional id that has the topic's name, once it has [begun](Self::begin).
    pub producer: (ProducerId, i16),
}

pub struct Sample {
    pub request: Vec<u8>,
    /// Decodes the response, and gives its errors.
    pub errors: fn(i16, Bytes) -> Vec<ResponseError>,
}

fn sample<R: Request<Response: Debug>>(version: i16, request: R) -> Sample {
    let errors = |version, response| wire::errors(&wire::decode::<R>(version, response));
    Sample { request: wire::encode(version, &request), errors }
}

impl Subject {
    pub fn missing(name: &str) -> Subject {
        Subject {
            topic: name.into(),
            topic_id: Uuid::from_u128(7),
            broker: 999,
            group: name.into(),
            member: "nobody".into(),
            generation: 1,
            idle_group: name.into(),
            consumer_group: name.into(),
            producer: (ProducerId(7), 0),
        }
    }

    /// The broker must be the only one.
    pub fn create(connection: &mut Connection, name: &str) -> Subject {
        let described = connection.call(12, &wire::metadata(name));
        let mut subject = Subject {
            topic_id: described.topics[0].topic_id,
            broker: described.controller_id.0,
            member: StrBytes::default(),
            idle_group: format!("{name}-idle"),
            consumer_group: format!("{name}-assigned"),
            ..Subject::missing(name)
        };
        let outsider = Subject { group: subject.idle_group.clone(), generation: -1, ..subject.clone() };
        for (subject, key) in [(&subject, ApiKey::Produce), (&outsider, ApiKey::OffsetCommit)] {
            wait_until("the subject to be ready", || {
                subject.ask(connection, ApiKey::FindCoordinator, 3).is_empty()
                    && subject.ask(connection, key, 3).is_empty()
            });
        }
        wait_until("the group to form", || {
            let joined = connection.call(3, &subject.join(3));
            (subject.member, subject.generation) = (joined.member_id, joined.generation_id);
            joined.error_code == 0
        });
        assert_eq!(subject.ask(connection, ApiKey::SyncGroup, 0), []);
        wait_until("the consumer group to form", || {
            connection.call(1, &subject.consumer_join("first")).error_code == 0
        });
        subject
    }

    /// Opens a transaction, if the sample of `key` is about one. It has the idle group's offsets.
    pub fn begin(mut self, connection: &mut Connection, key: ApiKey) -> Subject {
        if format!("{key:?}").contains("Txn") || format!("{key:?}").contains("Transactions") {
            let name = Some(text(&self.topic));
            let init = message!(InitProducerIdRequest {
                transactional_id: name,
                transaction_timeout_ms: TIMEOUT_MS
            });
            wait_until("the transaction's coordinator", || {
                connection.call(3, &message!(FindCoordinatorRequest { key: text(&self.topic), key_type: 1 }));
                let given = connection.call(4, &init);
                self.producer = (given.producer_id, given.producer_epoch);
                given.error_code == 0
            });
            assert_eq!(self.ask(connection, ApiKey::AddOffsetsToTxn, 3), []);
        }
        self
    }

    fn of_transactions(&self, key: ApiKey, v: i16) -> Option<Sample> {
        let (name, id, group): (TopicName, TransactionalId, GroupId) =
            (text(&self.topic), text(&self.topic), text(&self.idle_group));
        let (producer, epoch) = self.producer;
        Some(match key {
            ApiKey::AddPartitionsToTxn => {
                let topic = message!(add_partitions_to_txn_request::AddPartitionsToTxnTopic {
                    name: name,
                    partitions: vec![0]
                });
                let request = message!(AddPartitionsToTxnRequest {
                    v3_and_below_transactional_id: id,
                    v3_and_below_producer_id: producer,
                    v3_and_below_producer_epoch: epoch,
                    v3_and_below_topics: vec![topic],
                });
                sample(v, request)
            }
            ApiKey::AddOffsetsToTxn => {
                let request = message!(AddOffsetsToTxnRequest { transactional_id: id, group_id: group });
                sample(v, request.with_producer_id(producer).with_producer_epoch(epoch))
            }
            ApiKey::TxnOffsetCommit => {
                use txn_offset_commit_request::*;
                let topic = message!(TxnOffsetCommitRequestTopic {
                    name: name,
                    partitions: vec![Default::default()]
                });
                let request = message!(TxnOffsetCommitRequest {
                    transactional_id: id,
                    group_id: group,
                    topics: vec![topic]
                });
                sample(v, request.with_producer_id(producer).with_producer_epoch(epoch))
            }
            ApiKey::EndTxn => {
                let request = message!(EndTxnRequest { transactional_id: id, committed: true });
                sample(v, request.with_producer_id(producer).with_producer_epoch(epoch))
            }
            ApiKey::DescribeTransactions => {
                sample(v, message!(DescribeTransactionsRequest { transactional_ids: vec![id] }))
            }
            ApiKey::ListTransactions => {
                sample(v, message!(ListTransactionsRequest { state_filters: vec!["Ongoing".into()] }))
            }
            _ => return None,
        })
    }

    /// Sends the sample, and gives the errors in its response.
    #[track_caller]
    pub fn ask(&self, connection: &mut Connection, key: ApiKey, version: i16) -> Vec<ResponseError> {
        let Sample { request, errors } = self.sample(key, version);
        connection.send(&request);
        errors(version, connection.receive().unwrap_or_else(|| panic!("{key:?} v{version} got no answer")))
    }

    pub fn sample(&self, key: ApiKey, version: i16) -> Sample {
        let found = self.of_records(key, version).or_else(|| self.of_groups(key, version));
        let found = found.or_else(|| self.of_topics(key, version)).or_else(|| self.of_cluster(key, version));
        let found =
            found.or_else(|| self.of_access(key, version)).or_else(|| self.of_transactions(key, version));
        found.unwrap_or_else(|| panic!("{key:?} is advertised, and needs a sample"))
    }

    pub fn produce(&self) -> ProduceRequest {
        let mut request = wire::produce(&self.topic, [batch("value")]);
        request.topic_data[0].topic_id = self.topic_id;
        request
    }

    pub fn fetch(&self) -> FetchRequest {
        let mut request = wire::fetch(&self.topic, &[(0, 0)]).with_isolation_level(1).with_session_epoch(0);
        request.topics[0].topic_id = self.topic_id;
        request
    }

    fn join(&self, v: i16) -> JoinGroupRequest {
        let protocol = message!(join_group_request::JoinGroupRequestProtocol { name: "any".into() });
        message!(JoinGroupRequest {
            group_id: text(&self.group),
            session_timeout_ms: 10 * TIMEOUT_MS,
            rebalance_timeout_ms: TIMEOUT_MS,
            member_id: self.member.clone(),
            protocol_type: "tests".into(),
            protocols: vec![protocol.with_metadata("wishes".into())],
            reason: (v >= 8).then(|| "why not".into()),
        })
    }

    pub fn consumer_join(&self, member: &str) -> ConsumerGroupHeartbeatRequest {
        message!(ConsumerGroupHeartbeatRequest {
            group_id: text(&self.consumer_group),
            member_id: text(member),
            rack_id: Some("rack".into()),
            rebalance_timeout_ms: TIMEOUT_MS,
            subscribed_topic_names: Some(vec![text(&self.topic)]),
            server_assignor: Some("uniform".into()),
            topic_partitions: Some(Vec::new()),
        })
    }

    pub fn commit(&self) -> OffsetCommitRequest {
        use offset_commit_request::*;
        let partition = message!(OffsetCommitRequestPartition {
            committed_offset: 1,
            committed_leader_epoch: 0,
            committed_metadata: Some("note".into()),
        });
        message!(OffsetCommitRequest {
            group_id: text(&self.group),
            generation_id_or_member_epoch: self.generation,
            member_id: self.member.clone(),
            topics: vec![message!(OffsetCommitRequestTopic {
                name: text(&self.topic),
                partitions: vec![partition]
            })],
        })
    }

    fn of_records(&self, key: ApiKey, v: i16) -> Option<Sample> {
        let name: TopicName = text(&self.topic);
        Some(match key {
            ApiKey::Produce if v < 3 => Sample {
                request: wire::encode_early_produce(v, &self.produce()),
                errors: |version, response| {
                    // After the code: the offset, and then the fields that versions 2 and 1 added.
                    let code = &response[response.len() - [10, 14, 22][version as usize]..];
                    Vec::from_iter(ResponseError::try_from_code(i16::from_be_bytes([code[0], code[1]])))
                },
            },
            ApiKey::Produce => sample(v, self.produce()),
            ApiKey::Fetch => sample(v, self.fetch()),
            ApiKey::InitProducerId => sample(v, message!(InitProducerIdRequest { transactional_id: None })),
            ApiKey::ListOffsets => {
                use list_offsets_request::*;
                let partitions =
                    [-1, -2, -3, 0].map(|time| message!(ListOffsetsPartition { timestamp: time }));
                let topic = message!(ListOffsetsTopic { name: name, partitions: partitions.into() });
                sample(v, message!(ListOffsetsRequest { topics: vec![topic] }))
            }
            ApiKey::OffsetForLeaderEpoch => {
                use offset_for_leader_epoch_request::*;
                let topic =
                    message!(OffsetForLeaderTopic { topic: name, partitions: vec![Default::default()] });
                sample(v, message!(OffsetForLeaderEpochRequest { topics: vec![topic] }))
            }
            ApiKey::DeleteRecords => {
                use delete_records_request::*;
                let topic = message!(DeleteRecordsTopic { name: name, partitions: vec![Default::default()] });
                sample(v, message!(DeleteRecordsRequest { topics: vec![topic], timeout_ms: TIMEOUT_MS }))
            }
            ApiKey::DescribeProducers => {
                let topic = message!(describe_producers_request::TopicRequest {
                    name: name,
                    partition_indexes: vec![0]
                });
                sample(v, message!(DescribeProducersRequest { topics: vec![topic] }))
            }
            ApiKey::DescribeLogDirs => {
                use describe_log_dirs_request::*;
                let topic = message!(DescribableLogDirTopic { topic: name, partitions: vec![0] });
                sample(v, message!(DescribeLogDirsRequest { topics: Some(vec![topic]) }))
            }
            _ => return None,
        })
    }

    fn of_groups(&self, key: ApiKey, v: i16) -> Option<Sample> {
        let (name, group, idle): (TopicName, GroupId, GroupId) =
            (text(&self.topic), text(&self.group), text(&self.idle_group));
        let (member, generation) = (self.member.clone(), self.generation);
        Some(match key {
            ApiKey::FindCoordinator if v < 4 => sample(v, message!(FindCoordinatorRequest { key: group.0 })),
            ApiKey::FindCoordinator => {
                sample(v, message!(FindCoordinatorRequest { coordinator_keys: vec![group.0, idle.0] }))
            }
            ApiKey::JoinGroup => sample(v, self.join(v)),
            ApiKey::SyncGroup => {
                use sync_group_request::*;
                let share = message!(SyncGroupRequestAssignment {
                    member_id: member.clone(),
                    assignment: "all".into()
                });
                let request = message!(SyncGroupRequest {
                    group_id: group,
                    generation_id: generation,
                    member_id: member
                });
                sample(v, request.with_assignments(vec![share]))
            }
            ApiKey::Heartbeat => sample(
                v,
                message!(HeartbeatRequest { group_id: group, generation_id: generation, member_id: member }),
            ),
            ApiKey::LeaveGroup if v < 3 => {
                sample(v, message!(LeaveGroupRequest { group_id: group, member_id: member }))
            }
            ApiKey::LeaveGroup => {
                let member = message!(leave_group_request::MemberIdentity { member_id: member });
                sample(v, message!(LeaveGroupRequest { group_id: group, members: vec![member] }))
            }
            ApiKey::OffsetCommit => sample(v, self.commit()),
            ApiKey::OffsetFetch if v < 8 => {
                use offset_fetch_request::*;
                let topic = message!(OffsetFetchRequestTopic { name: name, partition_indexes: vec![0, 1] });
                sample(v, message!(OffsetFetchRequest { group_id: idle, topics: Some(vec![topic]) }))
            }
            ApiKey::OffsetFetch => {
                use offset_fetch_request::*;
                let topic = message!(OffsetFetchRequestTopics { name: name, partition_indexes: vec![0, 1] });
                let some = message!(OffsetFetchRequestGroup { group_id: group, topics: Some(vec![topic]) });
                let all = message!(OffsetFetchRequestGroup { group_id: idle, topics: None });
                sample(v, message!(OffsetFetchRequest { groups: vec![some, all] }))
            }
            ApiKey::OffsetDelete => {
                use offset_delete_request::*;
                let topic =
                    message!(OffsetDeleteRequestTopic { name: name, partitions: vec![Default::default()] });
                sample(v, message!(OffsetDeleteRequest { group_id: idle, topics: vec![topic] }))
            }
            ApiKey::ConsumerGroupHeartbeat => {
                let request = self.consumer_join("first").with_member_epoch(1);
                sample(v, request.with_subscribed_topic_regex((v >= 1).then(|| "no-such-.*".into())))
            }
            ApiKey::ConsumerGroupDescribe => sample(
                v,
                message!(ConsumerGroupDescribeRequest {
                    group_ids: vec![text(&self.consumer_group)],
                    include_authorized_operations: true
                }),
            ),
            ApiKey::DescribeGroups => sample(
                v,
                message!(DescribeGroupsRequest {
                    groups: vec![group, idle],
                    include_authorized_operations: v >= 3
                }),
            ),
            ApiKey::ListGroups => sample(
                v,
                message!(ListGroupsRequest {
                    states_filter: Vec::from_iter((v >= 4).then(|| "Stable".into()))
                }),
            ),
            ApiKey::DeleteGroups => sample(v, message!(DeleteGroupsRequest { groups_names: vec![idle] })),
            _ => return None,
        })
    }

    fn of_topics(&self, key: ApiKey, v: i16) -> Option<Sample> {
        let (name, replicas): (TopicName, _) = (text(&self.topic), vec![BrokerId(self.broker)]);
        let (setting, value) = (StrBytes::from("retention.ms"), Some(StrBytes::from("86400000")));
        Some(match key {
            ApiKey::CreateTopics => {
                use create_topics_request::*;
                let topic = message!(CreatableTopic {
                    name: text(&format!("{}-2", self.topic)),
                    num_partitions: -1,
                    replication_factor: -1,
                    assignments: vec![message!(CreatableReplicaAssignment { broker_ids: replicas })],
                    configs: vec![message!(CreatableTopicConfig { name: setting, value: value })],
                });
                sample(v, message!(CreateTopicsRequest { topics: vec![topic] }))
            }
            ApiKey::DeleteTopics if v < 6 => {
                sample(v, message!(DeleteTopicsRequest { topic_names: vec![name] }))
            }
            ApiKey::DeleteTopics => {
                let topic = message!(delete_topics_request::DeleteTopicState { topic_id: self.topic_id });
                sample(v, message!(DeleteTopicsRequest { topics: vec![topic] }))
            }
            ApiKey::CreatePartitions => {
                use create_partitions_request::*;
                let added = vec![message!(CreatePartitionsAssignment { broker_ids: replicas })];
                let topic =
                    message!(CreatePartitionsTopic { name: name, count: 2, assignments: Some(added) });
                sample(v, message!(CreatePartitionsRequest { topics: vec![topic] }))
            }
            ApiKey::DescribeTopicPartitions => {
                let topic = message!(describe_topic_partitions_request::TopicRequest { name: name });
                sample(v, message!(DescribeTopicPartitionsRequest { topics: vec![topic] }))
            }
            ApiKey::DescribeConfigs => {
                let resource = message!(describe_configs_request::DescribeConfigsResource {
                    resource_type: TOPIC_RESOURCE,
                    resource_name: name.0,
                    configuration_keys: None,
                });
                let broker =
                    resource.clone().with_resource_type(4).with_resource_name(text(&self.broker.to_string()));
                let request = message!(DescribeConfigsRequest {
                    include_synonyms: true,
                    include_documentation: v >= 3
                });
                sample(v, request.with_resources(vec![resource, broker]))
            }
            ApiKey::AlterConfigs => {
                use alter_configs_request::*;
                let resource =
                    message!(AlterConfigsResource { resource_type: TOPIC_RESOURCE, resource_name: name.0 });
                let configs = vec![message!(AlterableConfig { name: setting, value: value })];
                sample(v, message!(AlterConfigsRequest { resources: vec![resource.with_configs(configs)] }))
            }
            ApiKey::IncrementalAlterConfigs => {
                use incremental_alter_configs_request::*;
                let resource =
                    message!(AlterConfigsResource { resource_type: TOPIC_RESOURCE, resource_name: name.0 });
                let configs = vec![message!(AlterableConfig { name: setting, value: value })];
                sample(
                    v,
                    message!(IncrementalAlterConfigsRequest {
                        resources: vec![resource.with_configs(configs)]
                    }),
                )
            }
            _ => return None,
        })
    }

    fn of_cluster(&self, key: ApiKey, v: i16) -> Option<Sample> {
        let name: TopicName = text(&self.topic);
        Some(match key {
            ApiKey::ApiVersions => sample(v, ApiVersionsRequest::default()),
            ApiKey::Metadata => {
                let mut request = wire::metadata(&self.topic).with_allow_auto_topic_creation(v < 4);
                request.include_cluster_authorized_operations = (8..=10).contains(&v);
                request.include_topic_authorized_operations = v >= 8;
                let by_id =
                    message!(metadata_request::MetadataRequestTopic { name: None, topic_id: self.topic_id });
                request.topics.as_mut()?.extend((v >= 10).then_some(by_id));
                sample(v, request)
            }
            ApiKey::DescribeCluster => {
                let request =
                    message!(DescribeClusterRequest { include_cluster_authorized_operations: true });
                sample(v, request.with_include_fenced_brokers(v >= 2))
            }
            ApiKey::DescribeQuorum => {
                use describe_quorum_request::*;
                let topic = message!(TopicData {
                    topic_name: text("__cluster_metadata"),
                    partitions: vec![Default::default()]
                });
                sample(v, message!(DescribeQuorumRequest { topics: vec![topic] }))
            }
            ApiKey::ElectLeaders => {
                let topic =
                    message!(elect_leaders_request::TopicPartitions { topic: name, partitions: vec![0] });
                sample(v, message!(ElectLeadersRequest { topic_partitions: Some(vec![topic]) }))
            }
            ApiKey::AlterPartitionReassignments => {
                use alter_partition_reassignments_request::*;
                let partition =
                    message!(ReassignablePartition { replicas: Some(vec![BrokerId(self.broker)]) });
                let topic = message!(ReassignableTopic { name: name, partitions: vec![partition] });
                sample(v, message!(AlterPartitionReassignmentsRequest { topics: vec![topic] }))
            }
            ApiKey::ListPartitionReassignments => {
                use list_partition_reassignments_request::*;
                let topic =
                    message!(ListPartitionReassignmentsTopics { name: name, partition_indexes: vec![0] });
                sample(v, message!(ListPartitionReassignmentsRequest { topics: Some(vec![topic]) }))
            }
            _ => return None,
        })
    }

    /// The user that these are about has the topic's name.
    fn of_access(&self, key: ApiKey, v: i16) -> Option<Sample> {
        const LITERAL: i8 = 3;
        const READ: i8 = 3;
        const ALLOW: i8 = 3;
        let (name, principal): (StrBytes, StrBytes) =
            (text(&self.topic), text(&format!("User:{}", self.topic)));
        Some(match key {
            ApiKey::SaslHandshake => sample(v, message!(SaslHandshakeRequest { mechanism: "PLAIN".into() })),
            ApiKey::SaslAuthenticate => {
                sample(v, message!(SaslAuthenticateRequest { auth_bytes: "\0a\0b".into() }))
            }
            ApiKey::CreateAcls => {
                let rule = message!(create_acls_request::AclCreation {
                    resource_type: TOPIC_RESOURCE,
                    resource_name: name,
                    resource_pattern_type: LITERAL,
                    principal: principal,
                    host: "*".into(),
                    operation: READ,
                    permission_type: ALLOW,
                });
                sample(v, message!(CreateAclsRequest { creations: vec![rule] }))
            }
            ApiKey::DescribeAcls => {
                let request = message!(DescribeAclsRequest {
                    resource_type_filter: TOPIC_RESOURCE,
                    resource_name_filter: Some(name),
                    pattern_type_filter: LITERAL,
                    principal_filter: Some(principal),
                    host_filter: None,
                    operation: READ,
                    permission_type: ALLOW,
                });
                sample(v, request)
            }
            ApiKey::DeleteAcls => {
                let filter = message!(delete_acls_request::DeleteAclsFilter {
                    resource_type_filter: TOPIC_RESOURCE,
                    resource_name_filter: Some(name),
                    pattern_type_filter: LITERAL,
                    principal_filter: Some(principal),
                    host_filter: None,
                    operation: READ,
                    permission_type: ALLOW,
                });
                sample(v, message!(DeleteAclsRequest { filters: vec![filter] }))
            }
            ApiKey::DescribeUserScramCredentials => {
                sample(v, message!(DescribeUserScramCredentialsRequest { users: None }))
            }
            ApiKey::AlterUserScramCredentials => {
                let password = message!(alter_user_scram_credentials_request::ScramCredentialUpsertion {
                    name: name,
                    mechanism: 1,
                    iterations: 4096,
                    salt: "salt".into(),
                    salted_password: vec![7; 32].into(),
                });
                sample(v, message!(AlterUserScramCredentialsRequest { upsertions: vec![password] }))
            }
            ApiKey::DescribeClientQuotas => {
                use describe_client_quotas_request::*;
                let user = message!(ComponentData { entity_type: "user".into(), _match: Some(name) });
                sample(v, message!(DescribeClientQuotasRequest { components: vec![user] }))
            }
            ApiKey::AlterClientQuotas => {
                use alter_client_quotas_request::*;
                let entry = message!(EntryData {
                    entity: vec![message!(EntityData {
                        entity_type: "user".into(),
                        entity_name: Some(name)
                    })],
                    ops: vec![message!(OpData { key: "producer_byte_rate".into(), value: 1e6 })],
                });
                sample(v, message!(AlterClientQuotasRequest { entries: vec![entry] }))
            }
            _ => return None,
        })
    }
}
