//! Raising the cluster's level.
//!
//! What a node announces is not in the metadata: an older controller would drop it, and a node may go back
//! to an older release at any restart. So the active controller goes by what it has heard itself, and a node
//! that it has not heard from counts as too old.

use std::collections::BTreeMap;

use raftline_metadata::level::{check_upgrade, node_release};
use raftline_metadata::{BrokerState, Feature, Image, Level, Record, Release, RepairMode};
use raftline_proto::v1::{self, NodeRole};
use raftline_proto::{BrokerEpoch, BrokerId, ControllerId, Error, ErrorCode};

use super::arrivals::Arrivals;
use super::draft::Draft;
use super::round::{CommandOutcome, Failure, Reply};

/// The releases that the active controller has heard of.
#[derive(Clone, Debug, Default)]
pub struct Announcements {
    /// Every voter and learner.
    pub controllers: Vec<(ControllerId, Option<Release>)>,
    /// An announcement holds only for the broker epoch in which it was made.
    pub brokers: BTreeMap<BrokerId, (BrokerEpoch, Release)>,
}

impl Announcements {
    /// Every controller, and every broker of `image`.
    pub fn nodes(&self, image: &Image) -> Vec<v1::NodeRelease> {
        let controllers = self
            .controllers
            .iter()
            .map(|(id, release)| node_release(NodeRole::Controller, id.0, release.as_ref()));
        let brokers = image.brokers().map(|broker| {
            let current = self.brokers.get(&broker.id).filter(|(epoch, _)| *epoch == broker.epoch);
            node_release(NodeRole::Broker, broker.id.0, current.map(|(_, release)| release))
        });
        controllers.chain(brokers).collect()
    }
}

pub(super) fn upgrade(
    draft: &mut Draft,
    heard: &Announcements,
    arrivals: &Arrivals,
    dry_run: bool,
) -> Result<CommandOutcome, Failure> {
    let (image, to) = (draft.image().clone(), Level::NEWEST);
    let from = image.level();
    if from < to {
        // A registration that is waiting replaces what the broker's previous incarnation announced.
        let mut heard = heard.clone();
        for broker in image.brokers() {
            let arriving = arrivals.get(&broker.id).map(|arrival| arrival.registration.release.clone());
            heard.brokers.extend(arriving.map(|release| (broker.id, (broker.epoch, release))));
        }
        // Soon after an election, its first heartbeat or else its fencing is a moment away.
        let mut active = image.brokers().filter(|broker| broker.state == BrokerState::Active);
        if let Some(broker) =
            active.find(|it| heard.brokers.get(&it.id).is_none_or(|(epoch, _)| *epoch != it.epoch))
        {
            let message = format!("broker {} has not said yet which release it runs", broker.id);
            return Err(Error::new(ErrorCode::Unavailable, message).into());
        }
        check_upgrade(to, &heard.nodes(&image))?;
        if !dry_run {
            draft.push(format!("the cluster was upgraded to level {to}"), vec![Record::LevelRaised(to)])?;
            // Level 1 has not recorded which placements an operator chose, so balancing could undo them.
            if !image.has(Feature::SelfRepair) && image.topics().any(|topic| !topic.is_internal()) {
                let settings = [(RepairMode::SETTING.into(), RepairMode::Repair.name().into())];
                let cause = "self-repair does not balance the topics of an older release unasked".into();
                draft.push(cause, vec![Record::ClusterSettingsSet(settings.into())])?;
            }
        }
    }
    Ok(CommandOutcome::Done(Reply::Upgraded { from, to }))
}
