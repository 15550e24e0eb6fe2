//! Which brokers are alive: heartbeats, probes, and the fencing that follows from them.
//!
//! All of this is soft state, and none of it decides safety. A wrong guess costs a failover.

use std::time::Duration;

use raftline_metadata::{ApplyError, Broker, BrokerState, Image, Reason};
use raftline_proto::{BrokerEpoch, BrokerId, MetadataOffset, Now};

use super::draft::Draft;
use super::{Decider, Effect, Event};

/// A dying process may close its listener after its heartbeat stream, so probes are repeated, with
/// pauses that double from this one.
const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(5);
/// How long a new controller waits, for each broker in the cluster, before it probes any. Most brokers are
/// reconnecting, and probes would only slow them down.
const TIME_TO_RECONNECT: Duration = Duration::from_millis(1);
/// A few heartbeats.
const RECENTLY_HEARD: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Session {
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

impl Session {
    /// The session of a broker that a new controller finds in the image. `brokers` is the size of the cluster.
    pub fn inherited(epoch: BrokerEpoch, brokers: usize, now: Now) -> Session {
        let pause = TIME_TO_RECONNECT * brokers as u32;
        Session { epoch, next_probe: now.uptime + pause, probe_pause: pause, ..Session::default() }
    }

    pub fn registered(epoch: BrokerEpoch, offset: MetadataOffset, now: Now) -> Session {
        Session { epoch, heard: Some(now.uptime), catch_up_to: Some(offset), ..Session::default() }
    }

    /// Only a heartbeat that comes after a fence can lift it.
    pub fn forget_progress(&mut self) {
        (self.catch_up_to, self.caught_up) = (None, false);
    }
}

impl Decider {
    /// Takes note of news about one registration. `image` is the one that the next round decides on.
    pub fn observe(&mut self, image: &Image, id: BrokerId, epoch: BrokerEpoch, event: Event, now: Now) {
        let Some(session) = self.sessions.get_mut(&id).filter(|session| session.epoch == epoch) else {
            return;
        };
        match event {
            Event::Connected => {
                session.streams += 1;
                session.refused = false;
                return;
            }
            Event::Disconnected => {
                session.streams = session.streams.saturating_sub(1);
                (session.next_probe, session.probe_pause) = Default::default();
            }
            Event::Heartbeat { applied, stopping } => {
                (session.heard, session.refused) = (Some(now.uptime), false);
                session.stopping |= stopping;
                if image.is_active(id) && !stopping {
                    return;
                }
                session.caught_up = applied >= *session.catch_up_to.get_or_insert(image.offset());
            }
            Event::Symptoms(symptoms) => {
                if !self.ward.record(id, symptoms, now)
                    && image.broker(id).is_some_and(|it| it.ailment.is_none())
                {
                    return;
                }
            }
            Event::Refused => session.refused = session.streams == 0,
            Event::LogEnds(ends) => self.recovery.record(id, epoch, ends),
        }
        self.due = Duration::ZERO;
    }

    /// Whether the process that holds this registration may still be running.
    pub(super) fn is_live(&self, broker: &Broker, now: Now) -> bool {
        let session = &self.sessions[&broker.id];
        let recent =
            session.heard.is_some_and(|heard| now.since(heard) < self.decider_config.session_timeout);
        broker.state != BrokerState::Fenced
            || (recent && !session.refused && broker.reason != Reason::ShutDown)
    }

    /// Whether a heartbeat stream of this broker is open, and has been used lately.
    pub(super) fn is_heard(&self, id: BrokerId, now: Now) -> bool {
        let session = &self.sessions[&id];
        session.streams > 0 && session.heard.is_some_and(|heard| now.since(heard) < RECENTLY_HEARD)
    }

    pub(super) fn review_sessions(&mut self, draft: &mut Draft, now: Now) -> Result<(), ApplyError> {
        // There are ten rounds in each session timeout. A long gap means that this controller stood still, and not
        // the brokers.
        if now.since(self.last_round) > self.decider_config.session_timeout / 3 {
            self.listening_since = now.uptime;
        }
        self.last_round = now.uptime;
        self.due = now.uptime + self.decider_config.session_timeout / 10;
        let ids: Vec<_> = self.sessions.keys().copied().collect();
        ids.into_iter().try_for_each(|id| self.review_broker(draft, id, now))
    }

    pub(super) fn review_broker(
        &mut self,
        draft: &mut Draft,
        id: BrokerId,
        now: Now,
    ) -> Result<(), ApplyError> {
        let image = draft.image().clone();
        let (Some(broker), Some(session)) = (image.broker(id), self.sessions.get(&id)) else { return Ok(()) };
        let timeout = self.decider_config.session_timeout;
        let expires = session.heard.unwrap_or_default().max(self.listening_since) + timeout;
        let swept = !self.sweeps.contains_key(&id);
        match broker.state {
            BrokerState::Active | BrokerState::Stopping if session.refused => {
                self.set_state(draft, broker, BrokerState::Fenced, Reason::ConnectionRefused)
            }
            BrokerState::Active | BrokerState::Stopping if now.uptime >= expires => {
                self.set_state(draft, broker, BrokerState::Fenced, Reason::Silent(timeout))
            }
            BrokerState::Active if session.stopping => {
                self.set_state(draft, broker, BrokerState::Stopping, Reason::AskedToStop)
            }
            BrokerState::Active => {
                self.wake_by(expires);
                self.probe_if_due(draft, broker, now);
                Ok(())
            }
            // The broker's partitions must be repaired first, or it could keep leaderships from before it was fenced.
            _ if !swept => Ok(()),
            _ if session.stopping || broker.state == BrokerState::Stopping => {
                draft.effect(Effect::MayStop { broker: id, epoch: broker.epoch });
                if broker.reason == Reason::ShutDown {
                    return Ok(());
                }
                self.set_state(draft, broker, BrokerState::Fenced, Reason::ShutDown)
            }
            _ if session.caught_up && self.is_live(broker, now) => {
                self.set_state(draft, broker, BrokerState::Active, Reason::CaughtUp)
            }
            _ => Ok(()),
        }
    }

    fn probe_if_due(&mut self, draft: &mut Draft, broker: &Broker, now: Now) {
        let Some(session) = self.sessions.get_mut(&broker.id).filter(|session| session.streams == 0) else {
            return;
        };
        if now.uptime >= session.next_probe {
            session.probe_pause = (session.probe_pause * 2).max(FIRST_PROBE_PAUSE);
            session.next_probe = now.uptime + session.probe_pause;
            let address = broker.address.clone();
            draft.effect(Effect::Probe { broker: broker.id, epoch: broker.epoch, address });
        }
        self.due = self.due.min(session.next_probe);
    }
}
