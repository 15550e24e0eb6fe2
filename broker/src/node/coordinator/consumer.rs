//! The calls that only members of the consumer protocol make.

use raftline_coordinator::group::{ConsumerAnswer, ConsumerBeat, Matches, MemberRef};
use raftline_metadata::access::Operation::{Describe, Read};
use raftline_metadata::access::{Identity, Resource, Rights};
use raftline_proto::Error;

use super::in_time;
use crate::node::{Node, blocking};

impl Node {
    /// Waits until whatever the member is to be told is replicated.
    pub async fn consumer_heartbeat(
        &self,
        caller: &Identity,
        mut beat: ConsumerBeat,
    ) -> Result<ConsumerAnswer, Error> {
        // A pattern's matches are kept until the topics or the rules change, so both come from one image.
        let image = self.image()?;
        let rights = image.rights(caller);
        let term = self.term_for(&rights, Read, &beat.group).await?;
        beat.topics
            .iter()
            .flatten()
            .try_for_each(|topic| rights.require(Describe, Resource::Topic(topic)))?;
        if let Some(pattern) = term.with(|core, _| core.pattern_to_match(&beat, &image))? {
            beat.matches = Some(blocking(move || Matches::find(pattern, &image, &rights)).await?);
        }
        let ((), answer) = term.ask(
            |waiting| &mut waiting.beats,
            |core, ticket, now| core.consumer_heartbeat(&beat, ticket, &*self.image()?, now),
        )?;
        in_time(answer).await
    }

    /// Checks the epoch of a member that asks for its group's offsets.
    pub async fn check_reader(
        &self,
        rights: &Rights,
        group: &str,
        who: &MemberRef,
        epoch: i32,
    ) -> Result<(), Error> {
        self.term_for(rights, Describe, group).await?.with(|core, _| core.check_reader(group, who, epoch))?
    }
}
