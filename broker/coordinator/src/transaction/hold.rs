//! Holding back the markers of commits for an instant, so that a recovery point has each commit whole or not at all.
//!
//! Decisions are made and answered as always. An abort needs no hold, since a restore aborts whatever is open.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::Now;

use super::{Coordinator, Effect};

/// Names a hold. A later one compares greater.
pub type HoldId = (u64, u64);

#[derive(Default)]
pub(super) struct Hold {
    latest: HoldId,
    /// When it runs out, while it lasts.
    pub until: Option<Duration>,
    withheld: Vec<Effect>,
    /// The transactional ids whose commits may have some markers and lack others.
    under_way: BTreeSet<Arc<str>>,
}

impl Hold {
    /// Passes an effect on, or keeps it for later.
    pub fn pass(&mut self, effect: Effect, effects: &mut Vec<Effect>) {
        match &effect {
            Effect::Mark { name, verdict, .. }
                if verdict.marker.commits && !self.under_way.contains(name) =>
            {
                if self.until.is_some() {
                    return self.withheld.push(effect);
                }
                self.under_way.insert(name.clone());
            }
            _ => {}
        }
        effects.push(effect);
    }

    pub fn on_marked(&mut self, name: &str) {
        self.under_way.remove(name);
    }

    pub fn end(&mut self, effects: &mut Vec<Effect>) {
        self.until = None;
        std::mem::take(&mut self.withheld).into_iter().for_each(|effect| self.pass(effect, effects));
    }
}

impl Coordinator {
    /// Begins a hold that lasts for `time` at most, unless it has begun before. Returns whether it is on, and no commit is
    /// under way.
    pub fn hold_markers(&mut self, id: HoldId, time: Duration, now: Now) -> bool {
        let hold = &mut self.hold;
        if id > hold.latest {
            // What an earlier hold kept back may have been acknowledged before this one began.
            hold.end(&mut self.effects);
            (hold.latest, hold.until) = (id, Some(now.uptime + time));
        }
        hold.latest == id && hold.until.is_some() && hold.under_way.is_empty()
    }

    /// Returns whether the hold has lasted until now.
    pub fn release_markers(&mut self, id: HoldId) -> bool {
        let has_lasted = self.hold.latest == id && self.hold.until.is_some();
        if id >= self.hold.latest {
            self.hold.latest = id;
            self.hold.end(&mut self.effects);
        }
        has_lasted
    }
}
