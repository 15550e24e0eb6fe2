//! The calls of share groups, at their coordinators.

use std::collections::BTreeMap;

use raftline_coordinator::group::{self, ConsumerAnswer, QueueSurvey, ShareBeat};
use raftline_metadata::access::Operation::{Describe, Read};
use raftline_metadata::access::{Resource, Rights};
use raftline_proto::internal::{QueueChange, StoredQueue};
use raftline_proto::{Error, Now, PartitionId, TopicId};
use raftline_replication::{Leadership, Ticket};

use super::Groups;
use super::term::replicated;

/// What an operator changes in a share group.
pub enum Alteration {
    Reset(BTreeMap<PartitionId, u64>),
    DeleteTopics(Vec<TopicId>),
    Redriven(BTreeMap<PartitionId, u64>),
}

impl Groups {
    pub async fn share_heartbeat(&self, rights: &Rights, beat: ShareBeat) -> Result<ConsumerAnswer, Error> {
        let term = self.term_for(rights, Read, &beat.group).await?;
        beat.topics
            .iter()
            .flatten()
            .try_for_each(|topic| rights.require(Describe, Resource::Topic(topic)))?;
        let answer = term.ask(
            |waiting| &mut waiting.others,
            |core, ticket, now| core.share_heartbeat(&beat, ticket, &*self.metadata.image()?, now),
        )?;
        replicated(answer).await
    }

    /// This and the rest are for other brokers, which have checked their clients' rights.
    pub async fn enrol(&self, beat: &ShareBeat) -> Result<(), Error> {
        self.change(&beat.group, |core, ticket, now| core.enrol(beat, ticket, &*self.metadata.image()?, now))
            .await
    }

    pub async fn open_queue(&self, group: &str, led: Leadership) -> Result<StoredQueue, Error> {
        self.change(group, |core, ticket, _| core.open_queue(group, led.partition, led.epoch, ticket)).await
    }

    pub async fn store_queue(&self, group: &str, id: PartitionId, change: &QueueChange) -> Result<(), Error> {
        self.change(group, |core, ticket, _| core.store_queue(group, id, change, ticket)).await
    }

    pub async fn survey_queues(&self, group: &str) -> Result<QueueSurvey, Error> {
        let term = self.term_for(&Rights::ALL, Describe, group).await?;
        self.confirm_coordinating(&term).await?;
        term.with(|core, _| core.survey_queues(group))?
    }

    pub async fn alter_queues(&self, group: &str, alteration: &Alteration) -> Result<(), Error> {
        self.change(group, |core, ticket, now| match alteration {
            Alteration::Reset(offsets) => {
                core.reset_queues(group, offsets, ticket, &*self.metadata.image()?, now)
            }
            Alteration::DeleteTopics(topics) => core.delete_queues(group, topics, ticket),
            Alteration::Redriven(marks) => core.note_redriven(group, marks, ticket, now),
        })
        .await
    }

    pub async fn claim_redrive(&self, group: &str, redrive: u64, is_over: bool) -> Result<(), Error> {
        let term = self.term_for(&Rights::ALL, Read, group).await?;
        term.with(|core, now| core.claim_redrive(group, redrive, is_over, now))?
    }

    async fn change<T>(
        &self,
        group: &str,
        call: impl FnOnce(&mut group::Coordinator, Ticket, Now) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let term = self.term_for(&Rights::ALL, Read, group).await?;
        replicated(term.ask(|waiting| &mut waiting.others, call)?).await
    }
}
