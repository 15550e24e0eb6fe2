//! Which brokers are alive: heartbeats, probes, and the fencing that follows from them.
//!
//! All of this is soft state, and none of it decides safety. A wrong guess costs a failover.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_metadata::{Broker, BrokerState, Image, Reason};
use raftline_proto::{BrokerEpoch, BrokerId, MetadataOffset, Now};

use super::draft::Draft;
use super::round::{Effect, Event};

/// A dying process may close its listener after its heartbeat stream, so probes are repeated, with
/// pauses that double from this one.
const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(5);
/// How long a new controller waits, for each broker in the cluster, before it probes any. Most brokers are
/// reconnecting, and probes would only slow them down.
const TIME_TO_RECONNECT: Duration = Duration::from_millis(1);
/// A few heartbeats.
const RECENTLY_HEARD: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Liveness {
    session_timeout: Duration,
    /// One for each registered broker.
    sessions: BTreeMap<BrokerId, Session>,
    /// Silence before this time does not count: this controller was not listening.
    listening_since: Duration,
    last_round: Duration,
}

#[derive(Debug, Default)]
struct Session {
    epoch: BrokerEpoch,
    heard: Option<Duration>,
    streams: u32,
    /// The broker's address refused a connection, and no heartbeat has come since.
    refused: bool,
    stopping: bool,
    /// A fixed goal, so that a busy log cannot keep a fenced broker from reaching it.
    catch_up_to: Option<MetadataOffset>,
    caught_up: bool,
    next_probe: Duration,
    probe_pause: Duration,
}

impl Liveness {
    /// A new controller gives each broker of `image` a full session.
    pub fn new(image: &Image, session_timeout: Duration, now: Now) -> Liveness {
        let probe_pause = TIME_TO_RECONNECT * image.brokers().count() as u32;
        let inherit = |broker: &Broker| {
            let next_probe = now.uptime + probe_pause;
            (broker.id, Session { epoch: broker.epoch, next_probe, probe_pause, ..Session::default() })
        };
        let sessions = image.brokers().map(inherit).collect();
        Liveness { session_timeout, sessions, listening_since: now.uptime, last_round: now.uptime }
    }

    pub fn session_timeout(&self) -> Duration {
        self.session_timeout
    }

    pub fn listening_since(&self) -> Duration {
        self.listening_since
    }

    pub fn broker_ids(&self) -> impl ExactSizeIterator<Item = BrokerId> {
        self.sessions.keys().copied()
    }

    /// Starts the session of a broker that has registered in the entry at `offset`.
    pub fn start(&mut self, id: BrokerId, epoch: BrokerEpoch, offset: MetadataOffset, now: Now) {
        let session =
            Session { epoch, heard: Some(now.uptime), catch_up_to: Some(offset), ..Session::default() };
        self.sessions.insert(id, session);
    }

    pub fn end(&mut self, id: BrokerId) {
        self.sessions.remove(&id);
    }

    /// Only a heartbeat that comes after a fence can lift it.
    pub fn forget_progress(&mut self, id: BrokerId) {
        self.sessions
            .entry(id)
            .and_modify(|session| (session.catch_up_to, session.caught_up) = (None, false));
    }

    pub fn is_current(&self, id: BrokerId, epoch: BrokerEpoch) -> bool {
        self.sessions.get(&id).is_some_and(|session| session.epoch == epoch)
    }

    /// Returns whether the event calls for a round.
    pub fn observe(&mut self, image: &Image, id: BrokerId, event: &Event, now: Now) -> bool {
        let Some(session) = self.sessions.get_mut(&id) else { return false };
        match *event {
            Event::Connected => {
                session.streams += 1;
                session.refused = false;
                return false;
            }
            Event::Disconnected => {
                session.streams = session.streams.saturating_sub(1);
                (session.next_probe, session.probe_pause) = Default::default();
            }
            Event::Heartbeat { applied, stopping } => {
                (session.heard, session.refused) = (Some(now.uptime), false);
                session.stopping |= stopping;
                if image.is_active(id) && !stopping {
                    return false;
                }
                session.caught_up = applied >= *session.catch_up_to.get_or_insert(image.offset());
            }
            Event::Refused => session.refused = session.streams == 0,
            Event::Symptoms(_) | Event::Evictions(_) | Event::LogEnds(_) => {}
        }
        true
    }

    /// Whether the process that holds this registration may still be running.
    pub fn is_live(&self, broker: &Broker, now: Now) -> bool {
        let session = &self.sessions[&broker.id];
        let recent = session.heard.is_some_and(|heard| now.since(heard) < self.session_timeout);
        broker.state != BrokerState::Fenced
            || (recent && !session.refused && broker.reason != Reason::ShutDown)
    }

    /// Whether a heartbeat stream of this broker is open, and has been used lately.
    pub fn is_heard(&self, id: BrokerId, now: Now) -> bool {
        let session = &self.sessions[&id];
        session.streams > 0 && session.heard.is_some_and(|heard| now.since(heard) < RECENTLY_HEARD)
    }

    pub fn begin_round(&mut self, now: Now) {
        // A long gap between rounds means that this controller stood still, and not the brokers.
        if now.since(std::mem::replace(&mut self.last_round, now.uptime)) > self.session_timeout / 3 {
            self.listening_since = now.uptime;
        }
    }

    /// The state that a broker must change to, if any. `is_swept` says that its partitions meet the rules.
    pub fn review(
        &mut self,
        draft: &mut Draft,
        broker: &Broker,
        is_swept: bool,
        now: Now,
    ) -> Option<(BrokerState, Reason)> {
        let session = self.sessions.get_mut(&broker.id)?;
        let expires = session.heard.unwrap_or_default().max(self.listening_since) + self.session_timeout;
        match broker.state {
            BrokerState::Active | BrokerState::Stopping if session.refused => {
                Some((BrokerState::Fenced, Reason::ConnectionRefused))
            }
            BrokerState::Active | BrokerState::Stopping if now.uptime >= expires => {
                Some((BrokerState::Fenced, Reason::Silent(self.session_timeout)))
            }
            BrokerState::Active if session.stopping => Some((BrokerState::Stopping, Reason::AskedToStop)),
            BrokerState::Active => {
                draft.wake_by(expires);
                session.probe_if_due(draft, broker, now);
                None
            }
            // The broker's partitions must be repaired first, or it could keep leaderships from before it was fenced.
            _ if !is_swept => None,
            _ if session.stopping || broker.state == BrokerState::Stopping => {
                draft.effect(Effect::MayStop { broker: broker.id, epoch: broker.epoch });
                (broker.reason != Reason::ShutDown).then_some((BrokerState::Fenced, Reason::ShutDown))
            }
            _ => (session.caught_up && self.is_live(broker, now))
                .then_some((BrokerState::Active, Reason::CaughtUp)),
        }
    }
}

impl Session {
    fn probe_if_due(&mut self, draft: &mut Draft, broker: &Broker, now: Now) {
        if self.streams > 0 {
            return;
        }
        if now.uptime >= self.next_probe {
            self.probe_pause = (self.probe_pause * 2).max(FIRST_PROBE_PAUSE);
            self.next_probe = now.uptime + self.probe_pause;
            draft.effect(Effect::Probe {
                broker: broker.id,
                epoch: broker.epoch,
                address: broker.address.clone(),
            });
        }
        draft.wake_by(self.next_probe);
    }
}
