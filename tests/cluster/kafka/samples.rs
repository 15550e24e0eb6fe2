//! A request of every API, in any version, with as many of its fields set as that version has.

use std::fmt::Debug;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};
use uuid::Uuid;

use raftline_testing::wait_until;
use raftline_testing::wire::{self, Connection, batch, text};

/// A message with these fields, and defaults for the rest.
macro_rules! message {
    ($type:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = <$type>::default();
        $(message.$field = $value;)*
        message
    }};
}

mod access;
mod cluster;
mod groups;
mod records;
mod shares;
mod topics;
mod transactions;

pub use shares::AckBatch;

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
    /// A request that the same connection must make first.
    prelude: Option<Vec<u8>>,
    pub request: Vec<u8>,
    /// Decodes the response, and gives its errors.
    pub errors: fn(i16, Bytes) -> Vec<ResponseError>,
}

impl Sample {
    /// The response, or `None` if the broker closes the connection.
    pub fn send(&self, connection: &mut Connection) -> Option<Bytes> {
        if let Some(prelude) = &self.prelude {
            connection.send(prelude);
            connection.receive()?;
        }
        connection.send(&self.request);
        connection.receive()
    }
}

fn sample<R: Request<Response: Debug>>(version: i16, request: R) -> Sample {
    let errors = |version, response| wire::errors(&wire::decode::<R>(version, response));
    Sample { prelude: None, request: wire::encode(version, &request), errors }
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
        let outsider = subject.outsider();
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
    /// For a sample about share groups, it makes those.
    pub fn begin(mut self, connection: &mut Connection, key: ApiKey) -> Subject {
        if format!("{key:?}").contains("Share") {
            return self.with_share_groups(connection);
        }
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

    /// Sends the sample, and gives the errors in its response.
    #[track_caller]
    pub fn ask(&self, connection: &mut Connection, key: ApiKey, version: i16) -> Vec<ResponseError> {
        let sample = self.sample(key, version);
        let response = sample.send(connection).unwrap_or_else(|| panic!("{key:?} v{version} got no answer"));
        (sample.errors)(version, response)
    }

    pub fn sample(&self, key: ApiKey, version: i16) -> Sample {
        let found = self.of_records(key, version).or_else(|| self.of_groups(key, version));
        let found = found.or_else(|| self.of_topics(key, version)).or_else(|| self.of_cluster(key, version));
        let found =
            found.or_else(|| self.of_access(key, version)).or_else(|| self.of_transactions(key, version));
        let found = found.or_else(|| self.of_shares(key, version));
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

    /// Commits an offset of `group` within the producer's transaction.
    pub fn commit_within(&self) -> TxnOffsetCommitRequest {
        let topic = message!(txn_offset_commit_request::TxnOffsetCommitRequestTopic {
            name: text(&self.topic),
            topic_id: self.topic_id,
            partitions: vec![Default::default()]
        });
        message!(TxnOffsetCommitRequest {
            transactional_id: text(&self.topic),
            producer_id: self.producer.0,
            producer_epoch: self.producer.1,
            group_id: text(&self.group),
            generation_id_or_member_epoch: self.generation,
            member_id: self.member.clone(),
            topics: vec![topic],
        })
    }

    /// A committer from outside the idle group.
    pub fn outsider(&self) -> Subject {
        Subject {
            group: self.idle_group.clone(),
            member: StrBytes::default(),
            generation: -1,
            ..self.clone()
        }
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
                topic_id: self.topic_id,
                partitions: vec![partition]
            })],
        })
    }
}
