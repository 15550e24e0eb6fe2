//! What each [level](crate::level) adds.
//!
//! Every check of a level is here, so that a release that drops one finds all that it can delete. No encoder
//! reads [`Level::NEWEST`]: an entry carries the level that its records need, and a snapshot that of its image.
//!
//! Level 2 adds only metadata, and fields that an older node may ignore. Raft's entries, replication, producer
//! snapshots and the coordinators' records gain only such fields, and any other change to one needs a [`Feature`].

use std::ops::RangeInclusive;

use raftline_proto::{Error, ErrorCode};

use crate::level::Level;
use crate::settings::RETIRED;
use crate::{Image, Record, Values};

/// What a cluster at the oldest level lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    ClusterSettings,
    /// A topic that got too few replicas by default gains them as brokers join.
    TopicGrowth,
    /// A replica that has restarted leads only after a comparison of logs.
    ComparedLogs,
    /// A broker with a sick disk or a wrong clock gives way to the others.
    Ailments,
    /// A broker copies only the damaged part of a log again, and rebuilds what a damaged journal or checkpoint leaves.
    /// Its checkpoints have version 2.
    Repairs,
    /// A leader asks its followers whether it still leads, before it tells where a log ends or what a group has committed.
    ConfirmedReads,
    /// A topic takes the names and values that Kafka accepts, and release 0.1.0 could not read.
    KafkaSettings,
    /// A follower with many shards opens several streams to each leader.
    ParallelStreams,
    /// Leaders search their partitions for other brokers.
    Search,
    /// A deleted topic is kept for a while, and can be restored.
    SoftDeletion,
    /// Brokers copy topics from another cluster.
    Mirrors,
    /// Leaders upload to an object store, replicas evict what is there, and a cluster can be restored from one.
    Archive,
    /// In-sync followers serve the consumers in their own rack (KIP-392).
    NearbyReads,
    /// The controller moves replicas by itself, except those that an operator has placed.
    SelfRepair,
    /// Tokens, groups of users, ranges of addresses in ACLs, and quotas other than a user's on bytes.
    Tenants,
    /// The nodes write logins, refusals and changes to an internal topic.
    Audit,
    /// Share groups (KIP-932), their records in `__consumer_offsets`, and settings for groups.
    Queues,
}

impl Feature {
    fn level(self) -> Level {
        match self {
            Feature::ClusterSettings
            | Feature::TopicGrowth
            | Feature::ComparedLogs
            | Feature::Ailments
            | Feature::Repairs
            | Feature::Search
            | Feature::ConfirmedReads
            | Feature::KafkaSettings
            | Feature::SoftDeletion
            | Feature::Mirrors
            | Feature::Archive
            | Feature::NearbyReads
            | Feature::SelfRepair
            | Feature::Tenants
            | Feature::Audit
            | Feature::Queues
            | Feature::ParallelStreams => Level(2),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Feature::ClusterSettings => "changing the cluster's settings",
            Feature::TopicGrowth => "the growth of topics",
            Feature::ComparedLogs => "the comparison of logs after a restart",
            Feature::Ailments => "relieving a sick broker",
            Feature::Repairs => "repairing a part of a log",
            Feature::Search => "searching for records",
            Feature::ConfirmedReads => "confirming a leadership",
            Feature::KafkaSettings => "this value",
            Feature::ParallelStreams => "copying over several streams",
            Feature::SoftDeletion => "restoring a deleted topic",
            Feature::Mirrors => "mirroring",
            Feature::Archive => "using an object store",
            Feature::NearbyReads => "reading from a follower",
            Feature::SelfRepair => "self-repair",
            Feature::Tenants => "a token, a group of users, a range of addresses or a quota of this kind",
            Feature::Audit => "the audit trail",
            Feature::Queues => "a share group or a group's setting",
        }
    }
}

impl Image {
    pub fn level(&self) -> Level {
        self.level
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.level >= feature.level()
    }

    pub fn require(&self, feature: Feature) -> Result<(), Error> {
        if self.has(feature) {
            return Ok(());
        }
        // Kafka clients get only the message, so the command is part of it.
        let message = format!(
            "{} needs level {}, and the cluster is at level {}: run `raftline cluster upgrade` once every node \
             has the new release",
            feature.name(),
            feature.level(),
            self.level
        );
        Err(Error::new(ErrorCode::UnsupportedLevel, message))
    }
}

/// One of a topic's settings that needs [`Feature::KafkaSettings`], if there is any.
pub fn beyond_level_1(values: &Values) -> Option<(&String, &String)> {
    values.iter().find(|(name, value)| {
        let outside =
            |range: RangeInclusive<i64>| value.parse().is_ok_and(|number: i64| !range.contains(&number));
        match name.as_str() {
            "deletion.protection" => true,
            "max.decompressed.message.bytes" => *value != "2147483639",
            "max.message.bytes" => outside(100..=32 << 20),
            "min.insync.replicas" => outside(1..=9),
            "remote.storage.enable" => *value != "false",
            "retention.bytes" => outside(-1..=i64::MAX),
            "segment.bytes" => outside(1024..=i64::MAX),
            name => RETIRED.contains(&name),
        }
    })
}

impl Record {
    /// The lowest level at which every node can apply it.
    pub fn level(&self) -> Level {
        match self {
            Record::ClusterFounded { level, .. } | Record::LevelRaised(level) => *level,
            Record::ClusterSettingsSet(_) => Feature::ClusterSettings.level(),
            Record::GroupSettingsSet { .. } => Feature::Queues.level(),
            Record::GrowthSet { .. } => Feature::TopicGrowth.level(),
            Record::TopicSoftDeleted(..) | Record::TopicRestored { .. } => Feature::SoftDeletion.level(),
            Record::MirrorSet(_)
            | Record::MirrorRemoved(_)
            | Record::TopicMirrored(..)
            | Record::RuleCopied { .. } => Feature::Mirrors.level(),
            Record::TopicImported(..) | Record::StoreSet(_) => Feature::Archive.level(),
            Record::TopicSet { settings, .. } if beyond_level_1(settings).is_some() => {
                Feature::KafkaSettings.level()
            }
            Record::Access(record) if record.is_for_tenants() => Feature::Tenants.level(),
            Record::BrokerSet(broker) if broker.ailment.is_some() => Feature::Ailments.level(),
            Record::PartitionsSet { partitions, .. }
                if partitions.iter().any(|(_, it)| !it.restarted.is_empty()) =>
            {
                Feature::ComparedLogs.level()
            }
            Record::PartitionsSet { partitions, .. }
                if partitions
                    .iter()
                    .any(|(_, it)| it.is_pinned || it.moving.as_ref().is_some_and(|it| it.is_automatic)) =>
            {
                Feature::SelfRepair.level()
            }
            Record::ControllerElected { .. }
            | Record::QuorumSet(_)
            | Record::QuorumRecovered(_)
            | Record::BrokerSet(_)
            | Record::BrokerRemoved(_)
            | Record::ThrottleSet(_)
            | Record::Access(_)
            | Record::TopicSet { .. }
            | Record::TopicDeleted(_)
            | Record::PartitionsAdded { .. }
            | Record::PartitionsSet { .. } => Level(1),
        }
    }
}
