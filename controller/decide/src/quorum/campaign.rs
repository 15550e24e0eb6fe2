//! When to start an election.
//!
//! openraft's own timer adds a random time to the lease, which makes a failover slow, and it allows
//! every election the same time however slow the disks are. So here voters take turns by id, the moment
//! that the lease is over. An election gets the time that its syncs need, and more after each failure.
//! Every campaign opens with a pre-vote, so one that is not needed disturbs nobody.

use std::time::Duration;

use super::LEASE;
use super::peer::Identity;

/// The time between one voter's turn and the next one's.
const TURN: Duration = Duration::from_millis(50);
/// After this many pre-votes in a row have come to nothing, turns are a lease long.
const EAGER_ATTEMPTS: u32 = 8;
/// What the first election may take, beyond [`ELECTION_SYNCS`] at the pace of this node's own disk.
const ELECTION: Duration = Duration::from_millis(600);
/// In a row: the candidate saves its vote, the voters save theirs, and the winner saves its victory.
const ELECTION_SYNCS: u32 = 3;
const MAX_BACKOFF: u32 = 6;

/// What Raft knows at one moment. `T` is the caller's type for an instant, which is only compared for equality.
#[derive(Clone, Debug)]
pub struct Situation<T> {
    pub me: Identity,
    pub leads: bool,
    /// Empty if this controller has been removed.
    pub voters: Vec<Identity>,
    /// The leader that this controller follows, or last followed in its present term.
    pub leader: Option<Identity>,
    /// Its stored vote is for a candidate that has won.
    pub has_leader: bool,
    /// When it last voted or heard its leader, and how long ago that is.
    pub last_vote: Option<(T, Duration)>,
    /// For how long no leader has had to wait for this controller's answer.
    pub idle_for: Duration,
    /// How long its disk last took to store a vote.
    pub vote_save_time: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub starts_pre_vote: bool,
    /// When to ask again.
    pub pause: Duration,
}

#[derive(Debug)]
pub struct Campaign<T> {
    has_restarted: bool,
    last_vote: Option<Option<T>>,
    /// Pre-votes since the vote last changed.
    attempts: u32,
    /// Elections in a row that have found no leader.
    backoff: u32,
}

impl<T: Copy + PartialEq> Campaign<T> {
    /// A controller that restarts as a follower waits out a lease, as if it had just heard its leader. A controller
    /// that was a leader or a candidate waits only for its turn.
    pub fn new(has_restarted: bool) -> Self {
        Campaign { has_restarted, last_vote: None, attempts: 0, backoff: 0 }
    }

    pub fn step(&mut self, now: &Situation<T>) -> Step {
        let (voted_at, since_vote) = now.last_vote.unzip();
        if self.last_vote.replace(voted_at).is_some_and(|earlier| earlier != voted_at) {
            (self.has_restarted, self.attempts) = (false, 0);
            self.backoff = if now.has_leader { 0 } else { MAX_BACKOFF.min(self.backoff + 1) };
        }
        // A silent leader takes no turn.
        let rivals = || now.voters.iter().filter(|voter| Some(**voter) != now.leader);
        let rank = rivals().filter(|voter| **voter < now.me).count() as u32;
        let turn = if now.has_leader {
            // The other voters' leases may have begun a little later.
            LEASE + TURN / 4 + TURN * rank
        } else if self.has_restarted {
            TURN * rank
        } else {
            (ELECTION + 2 * TURN * rank) * self.backoff.max(1) + ELECTION_SYNCS * now.vote_save_time
        };
        let silence = since_vote.unwrap_or(turn).min(now.idle_for);
        if now.leads || !now.voters.contains(&now.me) {
            Step { starts_pre_vote: false, pause: LEASE }
        } else if silence < turn {
            Step { starts_pre_vote: false, pause: LEASE.min(turn - silence) }
        } else {
            self.attempts = EAGER_ATTEMPTS.min(self.attempts + 1);
            let pause =
                if self.attempts < EAGER_ATTEMPTS { TURN * (rivals().count() as u32).max(1) } else { LEASE };
            Step { starts_pre_vote: true, pause }
        }
    }
}
