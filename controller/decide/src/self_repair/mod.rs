//! Moves replicas with no operator: off a broker that is gone, off a disk that fills, and towards an even load.
//!
//! The active controller weighs the brokers' logs at intervals, and asks for a [`Review`]. That gives one batch of
//! ordinary moves for the most urgent [`Goal`]. All state here is soft: a new controller starts its clocks again, and
//! so errs towards waiting. Every time is a multiple of `auto.repair.after.ms`.
//!
//! What holds:
//! - A pinned partition never moves.
//! - Nothing moves during an upgrade, or while many brokers or a whole rack are down. Copying would then load the
//!   brokers that are left, for a fault that will pass or needs a person.
//! - Balancing does not oscillate. It starts at twice the imbalance at which it stops, and only if that has lasted. A
//!   replica that has moved stays for a while. And each time that balancing is needed again, the imbalance must last
//!   twice as long, so a load that swings is soon left alone.

mod balance;
mod goal;
mod layout;
mod rebuild;
mod weights;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftline_metadata::{Broker, BrokerState, Feature, Image, RepairMode};
use raftline_proto::v1::{NodeRelease, NodeRole};
use raftline_proto::{BrokerEpoch, BrokerId, Now};

use self::balance::{Balancer, Settled};
pub use self::goal::Goal;
use self::layout::Layout;
pub use self::layout::Tolerances;
pub use self::weights::Weighing;
use self::weights::Weights;
use crate::plan::Plan;

/// In multiples of `auto.repair.after.ms`: how long a replica that has moved stays, and after how long without an
/// imbalance the patience is back at its least.
const STAYS_FOR: u32 = 4;
const CALM_FOR: u32 = 96;
const MAX_PATIENCE: u32 = 256;

#[derive(Debug, Default)]
pub struct Review {
    /// To be started, with [`Operation::Repair`](crate::Operation::Repair).
    pub moves: Option<(Goal, Plan)>,
    /// What a higher mode would start.
    pub advised: Plan,
    pub hindrance: Option<String>,
    /// Partitions that keep a replica on a broker which is gone, and do not only wait for their turn.
    pub stranded: usize,
}

#[derive(Debug)]
pub struct SelfRepair {
    tolerances: Tolerances,
    weights: Weights,
    down_since: BTreeMap<BrokerId, Duration>,
    /// Brokers return from an outage one by one, so the last of them get their time anew.
    stood_still_at: Duration,
    active: BTreeMap<BrokerId, BrokerEpoch>,
    steady_since: Duration,
    settled: Settled,
    /// The goal of the last batch, until a review finds nothing to move.
    balancing: Option<Goal>,
    /// An imbalance of another kind starts the wait again.
    uneven_since: Option<(Goal, Duration)>,
    last_uneven: Duration,
    /// Multiplies the time that an imbalance must last.
    patience: u32,
}

impl SelfRepair {
    pub fn new(tolerances: Tolerances, now: Now) -> SelfRepair {
        SelfRepair {
            tolerances,
            weights: Weights::default(),
            down_since: BTreeMap::new(),
            stood_still_at: now.uptime,
            active: BTreeMap::new(),
            steady_since: now.uptime,
            settled: Settled::default(),
            balancing: None,
            uneven_since: None,
            last_uneven: now.uptime,
            patience: 1,
        }
    }

    /// The time between two reviews, or `None` if there are none.
    pub fn interval(image: &Image) -> Option<Duration> {
        let is_on = image.has(Feature::SelfRepair) && image.settings().repair_mode() > RepairMode::Off;
        let interval = image.settings().repair_after() / 30;
        is_on.then_some(interval.clamp(Duration::from_millis(100), Duration::from_secs(30)))
    }

    /// Call it for new images between reviews too, so that a broker which was back for a moment counts as back.
    pub fn observe(&mut self, image: &Image, now: Now) {
        let (active, down): (Vec<_>, Vec<_>) =
            image.brokers().partition(|it| it.state == BrokerState::Active);
        let since = |id| self.down_since.get(&id).copied().unwrap_or(now.uptime);
        self.down_since = down.iter().map(|broker| (broker.id, since(broker.id))).collect();
        let active = BTreeMap::from_iter(active.iter().map(|broker| (broker.id, broker.epoch)));
        if active != self.active {
            (self.active, self.steady_since, self.balancing, self.patience) = (active, now.uptime, None, 1);
        }
    }

    /// `weighings` are from the brokers that have answered, and `nodes` say which release each node runs.
    pub fn review(
        &mut self,
        image: &Image,
        weighings: &[Weighing],
        nodes: &[NodeRelease],
        now: Now,
    ) -> Review {
        self.observe(image, now);
        if Self::interval(image).is_none() {
            return Review::default();
        }
        let (mode, after) = (image.settings().repair_mode(), image.settings().repair_after());
        self.weights.update(weighings, after, now);
        self.settled.expire(now);
        let gone_since = |least: Duration| {
            let is_gone =
                |(id, since): (&BrokerId, &Duration)| (now.since(least.max(*since)) >= after).then_some(*id);
            BTreeSet::from_iter(self.down_since.iter().filter_map(is_gone))
        };
        let mut layout = Layout::new(image, &self.weights, weighings, self.tolerances);
        if let Some(why) = standstill(image, nodes) {
            let stranded = layout.rows_on(&gone_since(Duration::ZERO)).count();
            (self.stood_still_at, self.steady_since, self.balancing) = (now.uptime, now.uptime, None);
            return Review { hindrance: Some(why), stranded, ..Review::default() };
        }
        let gone = gone_since(self.stood_still_at);
        let lacking = layout.rows_on(&gone).count();
        let (mut stranded, mut hindrance) = rebuild::rebuild(&mut layout, &gone, after);
        if mode < RepairMode::Repair && layout.has_changed() {
            (stranded, hindrance) = (lacking, Some("auto.repair.mode is advise".into()));
        }
        let mut goal = Some(Goal::Rebuild).filter(|_| layout.has_changed());
        if goal.is_none() {
            match self.balance(image, &mut layout, &gone, now) {
                Ok(found) => goal = found,
                Err(why) => hindrance = hindrance.or(Some(why)),
            }
        }
        let mut review = Review { hindrance, stranded, ..Review::default() };
        match goal {
            Some(Goal::Rebuild) if mode >= RepairMode::Repair => {
                review.moves = Some((Goal::Rebuild, layout.plan()))
            }
            Some(goal) if mode == RepairMode::Balance => {
                let plan = layout.plan();
                self.settled.note(&plan, now.uptime + STAYS_FOR * after);
                self.balancing = Some(goal).filter(|goal| *goal != Goal::Relief);
                review.moves = Some((goal, plan));
            }
            _ => review.advised = layout.plan(),
        }
        review
    }

    /// Edits the layout for one goal. An error says what balancing waits for.
    fn balance(
        &mut self,
        image: &Image,
        layout: &mut Layout,
        gone: &BTreeSet<BrokerId>,
        now: Now,
    ) -> Result<Option<Goal>, String> {
        let after = image.settings().repair_after();
        let mut balancer = Balancer::new(layout, &self.settled);
        if balancer.relieve() {
            return Ok(Some(Goal::Relief));
        } else if image.moving().next().is_some() {
            return Err("it waits for the moves that are under way".into());
        }
        let is_awaited = |broker: &&Broker| match broker.state {
            BrokerState::Active => broker.ailment.is_some() || !balancer.knows_disk_of(broker.id),
            _ => image.hosted_count(broker.id) > 0 && !gone.contains(&broker.id),
        };
        if let Some(broker) = image.brokers().find(is_awaited) {
            return Err(format!("it waits for broker {}, which is down or sick", broker.id));
        }
        let Some(goal) = balancer.most_urgent(self.balancing) else {
            if self.balancing.take().is_some() {
                self.patience = MAX_PATIENCE.min(2 * self.patience);
            } else if now.since(self.last_uneven) >= CALM_FOR * after {
                self.patience = 1;
            }
            self.uneven_since = None;
            return Ok(None);
        };
        self.last_uneven = now.uptime;
        self.uneven_since.take_if(|(former, _)| *former != goal);
        let since = self.steady_since.max(self.uneven_since.get_or_insert((goal, now.uptime)).1);
        if self.balancing.is_none() && now.since(since) < after / 3 * self.patience {
            return Err(format!("it waits to see whether an imbalance of {} lasts", goal.name()));
        }
        balancer.pursue(goal);
        Ok(Some(goal))
    }
}

/// Why nothing may move at all.
fn standstill(image: &Image, nodes: &[NodeRelease]) -> Option<String> {
    let is_running = |node: &&NodeRelease| {
        node.node
            .is_some_and(|name| name.role() == NodeRole::Controller || image.is_active(BrokerId(name.id)))
    };
    if BTreeSet::from_iter(nodes.iter().filter(is_running).filter_map(|node| node.release.as_ref())).len() > 1
    {
        return Some("an upgrade is under way".into());
    }
    // A broker that is gone and has been emptied no longer counts.
    let counts = |broker: &&Broker| image.is_active(broker.id) || image.hosted_count(broker.id) > 0;
    let (mut all, mut down, mut racks) = (0, 0, BTreeMap::<_, (usize, usize)>::new());
    for broker in image.brokers().filter(counts) {
        let is_down = usize::from(!image.is_active(broker.id));
        (all, down) = (all + 1, down + is_down);
        if let Some(rack) = &broker.rack {
            let (all, down) = racks.entry(rack).or_default();
            (*all, *down) = (*all + 1, *down + is_down);
        }
    }
    // The loss of a rack's only broker is that of one machine.
    match racks.into_iter().find(|(_, (all, down))| *all > 1 && down == all) {
        Some((rack, _)) => Some(format!("rack {rack} is down")),
        None => (down > 1 && 4 * down > all).then(|| format!("{down} of {all} brokers are down")),
    }
}
