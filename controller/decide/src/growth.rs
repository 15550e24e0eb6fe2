//! Gives replicas to the topics that were created with too few, as brokers join.
//!
//! Those are the internal topics, and each topic that took the default count while the cluster had fewer
//! brokers than that. Such a topic stops growing once it has the default, or an operator chooses its count.

use raftline_metadata::{ApplyError, Image, Record, Topic};
use raftline_proto::{BrokerId, TopicId};

use super::draft::Draft;
use super::moves::retarget_all;
use super::plan;

/// All that decides how far users' topics can grow. While it stays the same they are not looked at again.
#[derive(Debug, PartialEq, Eq)]
struct Room {
    wanted: usize,
    takers: Vec<BrokerId>,
}

impl Room {
    fn of(image: &Image) -> Room {
        let takers = image.brokers().filter(|broker| broker.takes_replicas()).map(|broker| broker.id);
        Room { wanted: image.settings().wanted_replicas(), takers: takers.collect() }
    }
}

#[derive(Debug, Default)]
pub(super) struct TopicGrowth {
    grown_in: Option<Room>,
}

impl TopicGrowth {
    pub fn run(&mut self, draft: &mut Draft) -> Result<(), ApplyError> {
        if let Some(plan) = plan::grow_internal(draft.image()) {
            retarget_all(draft, &plan, false)?;
        }
        let room = draft.image().growing().next().map(|_| Room::of(draft.image()));
        if room.is_none() || room == self.grown_in {
            return Ok(());
        }
        if retarget_all(draft, &plan::grow(draft.image()), false)?.is_some() && end_growth(draft)? {
            self.grown_in = room;
        } else {
            draft.wake_by(std::time::Duration::ZERO);
        }
        Ok(())
    }
}

/// Stops the growth of each topic that has the default number of replicas, or is moving to it. Returns whether the
/// entry had room for all.
fn end_growth(draft: &mut Draft) -> Result<bool, ApplyError> {
    let image = draft.image().clone();
    let wanted = image.settings().wanted_replicas();
    let is_grown =
        |topic: &&Topic| topic.partitions.iter().all(|partition| partition.target().len() >= wanted);
    for topic in image.growing().filter(is_grown) {
        if draft.room() == 0 {
            return Ok(false);
        }
        stop(draft, topic.id, format!("there are enough brokers for {wanted} replicas"))?;
    }
    Ok(true)
}

/// Does nothing if the topic is not growing.
pub(super) fn stop(draft: &mut Draft, topic: TopicId, cause: String) -> Result<(), ApplyError> {
    if !draft.image().is_growing(topic) {
        return Ok(());
    }
    draft.push(cause, vec![Record::GrowthSet { topic, grows: false }])
}
