//! Finds a node that can answer, among several: any broker, or the active controller.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_proto::{Error, ErrorCode};
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::Status;

use crate::{Channel, Dialer};

const MAX_CONTACTS: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// How long one node may take before the next is tried.
    pub attempt: Duration,
    /// How long to keep trying in all.
    pub total: Duration,
    /// How long to keep trying while no node answers at all.
    pub unreachable: Duration,
}

impl Patience {
    pub const fn new(attempt: Duration, total: Duration) -> Self {
        Self { attempt, total, unreachable: total }
    }
}

/// A list of nodes, each with a connection of its own, which remembers the one that last answered.
#[derive(Debug)]
pub struct Contacts {
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    dialer: Dialer,
    nodes: Vec<(String, Channel)>,
    current: usize,
    /// The last node that was tried in its turn. The list goes on from here after a redirect has led
    /// nowhere, so a node that keeps pointing to a dead one cannot hide the others.
    turn: usize,
}

impl Contacts {
    /// Must be called inside a runtime. It connects to nothing yet.
    pub fn new(dialer: &Dialer, addresses: &[String]) -> Result<Self, Error> {
        if !(1..=MAX_CONTACTS).contains(&addresses.len()) {
            let message = format!("give 1 to {MAX_CONTACTS} addresses, not {}", addresses.len());
            return Err(Error::new(ErrorCode::InvalidRequest, message));
        }
        let nodes = addresses.iter().map(|address| Ok((address.clone(), dialer.channel(address)?)));
        let nodes = nodes.collect::<Result<_, Error>>()?;
        Ok(Self { state: Mutex::new(State { dialer: dialer.clone(), nodes, current: 0, turn: 0 }) })
    }

    /// Adds a node to try, if there is room for it.
    pub fn learn(&self, address: &str) {
        self.state.lock().position_or_add(address);
    }

    /// Makes `address` the next node to try.
    pub fn prefer(&self, address: &str) {
        let mut state = self.state.lock();
        state.current = state.position_or_add(address).unwrap_or(state.current);
    }

    /// The node to try next.
    pub fn current(&self) -> (String, Channel) {
        let state = self.state.lock();
        state.nodes[state.current].clone()
    }

    /// Moves on from a node that failed: to where it points, or else to the next in the list.
    pub fn failed(&self, address: &str, error: &Error) {
        let mut state = self.state.lock();
        // Another call may have moved on already.
        if state.nodes[state.current].0 == address {
            let redirect = error.redirect.as_deref().filter(|redirect| *redirect != address);
            let target = redirect.and_then(|redirect| state.position_or_add(redirect));
            state.current = target.unwrap_or_else(|| state.next_turn());
        }
    }

    /// Calls one node after another until one gives a result or an error that is not retriable.
    /// The call must be safe to repeat.
    ///
    /// When patience runs out, the error is `Unavailable` if no node answered, and names each
    /// node's failure. Otherwise it is the last answer.
    pub async fn call<T, F>(&self, patience: Patience, mut call: impl FnMut(Channel) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let dialer = self.state.lock().dialer.clone();
        dialer.log_in().await?;
        let started = Instant::now();
        let deadline = started + patience.total;
        let mut silent = BTreeMap::new();
        let mut last_answer = None;
        let mut pause = FIRST_PAUSE;
        for attempt in 1.. {
            let (address, channel) = self.current();
            let error = match timeout_at(deadline.min(Instant::now() + patience.attempt), call(channel)).await
            {
                Ok(Ok(response)) => return Ok(response.into_inner()),
                Ok(Err(status)) => Error::from(status),
                // An attempt that the deadline cut short says less than this node's earlier failure.
                Err(_) => match silent.remove(&address).filter(|_| Instant::now() >= deadline) {
                    Some(cause) => Error::new(ErrorCode::Unavailable, cause),
                    None => Error::new(ErrorCode::Unavailable, "no answer"),
                },
            };
            if !error.is_retriable() {
                return Err(error);
            }
            self.failed(&address, &error);
            if error.code == ErrorCode::Unavailable {
                silent.insert(address, error.message);
            } else {
                last_answer = Some(error);
            }
            let nodes = self.state.lock().nodes.len();
            if attempt % nodes == 0 {
                sleep_until(deadline.min(Instant::now() + pause)).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
            let all_silent = last_answer.is_none() && silent.len() >= nodes;
            if Instant::now() >= deadline || (all_silent && started.elapsed() >= patience.unreachable) {
                break;
            }
        }
        Err(match last_answer {
            Some(error) if error.code == ErrorCode::NotActiveController => Error::no_quorum(),
            Some(error) => error,
            None => {
                let causes: Vec<_> =
                    silent.iter().map(|(address, cause)| format!("{address}: {cause}")).collect();
                Error::new(ErrorCode::Unavailable, format!("cannot reach {}", causes.join("; ")))
            }
        })
    }
}

impl State {
    /// Passes over the node that has just failed.
    fn next_turn(&mut self) -> usize {
        self.turn = (self.turn + 1) % self.nodes.len();
        if self.turn == self.current {
            self.turn = (self.turn + 1) % self.nodes.len();
        }
        self.turn
    }

    fn position_or_add(&mut self, address: &str) -> Option<usize> {
        self.nodes.iter().position(|(known, _)| known == address).or_else(|| {
            let channel = self.dialer.channel(address).ok().filter(|_| self.nodes.len() < MAX_CONTACTS)?;
            self.nodes.push((address.to_owned(), channel));
            Some(self.nodes.len() - 1)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENT: Patience = Patience::new(Duration::from_secs(60), Duration::from_secs(60));

    fn contacts() -> Contacts {
        Contacts::new(&Dialer::default(), &["127.0.0.1:1".into(), "127.0.0.1:2".into()]).unwrap()
    }

    #[tokio::test]
    async fn a_redirect_is_followed_and_remembered() {
        let contacts = contacts();
        let answer = contacts.call(PATIENT, |_| async {
            match contacts.current().0.as_str() {
                "127.0.0.1:3" => Ok(tonic::Response::new(3)),
                _ => Err(Error::not_active_controller(Some("127.0.0.1:3".into())).into()),
            }
        });
        assert_eq!(answer.await, Ok(3));
        assert_eq!(contacts.current().0, "127.0.0.1:3");
    }

    #[tokio::test]
    async fn a_redirect_to_a_dead_node_does_not_hide_the_rest_of_the_list() {
        let contacts = contacts();
        contacts.learn("127.0.0.1:3");
        let answer = contacts.call(PATIENT, |_| async {
            match contacts.current().0.as_str() {
                "127.0.0.1:1" => Err(Status::unavailable("refused")),
                "127.0.0.1:2" => Err(Error::not_active_controller(Some("127.0.0.1:1".into())).into()),
                _ => Ok(tonic::Response::new(3)),
            }
        });
        assert_eq!(answer.await, Ok(3));
    }

    #[tokio::test]
    async fn giving_up_names_every_node_and_its_cause() {
        let patience = Patience { unreachable: Duration::ZERO, ..PATIENT };
        let answer = contacts()
            .call(patience, |_| async { Err::<tonic::Response<()>, _>(Status::unavailable("refused")) })
            .await;
        assert_eq!(answer.unwrap_err().message, "cannot reach 127.0.0.1:1: refused; 127.0.0.1:2: refused");
    }

    #[tokio::test]
    async fn an_attempt_that_the_deadline_cuts_short_does_not_hide_the_cause() {
        let (patience, mut calls) = (Patience { total: Duration::from_millis(50), ..PATIENT }, 0);
        let contacts = Contacts::new(&Dialer::default(), &["127.0.0.1:1".into()]).unwrap();
        let answer = contacts.call(patience, |_| {
            calls += 1;
            let hangs = calls > 1;
            async move {
                if hangs {
                    std::future::pending::<()>().await;
                }
                Err::<tonic::Response<()>, _>(Status::unavailable("refused"))
            }
        });
        assert_eq!(answer.await.unwrap_err().message, "cannot reach 127.0.0.1:1: refused");
    }

    #[tokio::test]
    async fn a_final_error_is_not_retried() {
        let mut calls = 0;
        let answer = contacts()
            .call(PATIENT, |_| {
                calls += 1;
                async { Err::<tonic::Response<()>, _>(Error::unknown_topic("t").into()) }
            })
            .await;
        assert_eq!((answer.unwrap_err().code, calls), (ErrorCode::UnknownTopic, 1));
    }
}
