//! Which pod of a rolling update goes next. No I/O.
//!
//! With `podManagementPolicy: Parallel` a StatefulSet replaces the next pod even while another is down
//! (kubernetes#96218), and it knows nothing of the other role. So the sets leave their pods alone, and this decides.

use raftline_proto::v1::{CheckHealthResponse, NodeRole};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    pub role: NodeRole,
    pub id: u32,
    pub state: State,
    pub is_outdated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It has been deleted, or is not there yet.
    Missing,
    /// Its node's process does not run: it cannot be scheduled or pulled, or it keeps crashing.
    Stopped,
    Unready,
    Ready,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step<'a> {
    Done,
    Wait(String),
    /// It is down already.
    Delete(&'a Pod),
    /// If the cluster [allows](objection) it.
    Evict(&'a Pod),
}

/// `pods` are in the order in which they should go.
pub fn next(pods: &[Pod]) -> Step<'_> {
    let outdated = || pods.iter().filter(|pod| pod.is_outdated && pod.state != State::Missing);
    // With no pod ready, as after an install with a wrong certificate, each would wait for the others.
    let is_all_down = pods.iter().all(|pod| pod.state != State::Ready);
    if let Some(stopped) = outdated().find(|pod| pod.state == State::Stopped || is_all_down) {
        return Step::Delete(stopped);
    }
    let first = outdated().min_by_key(|pod| pod.state == State::Ready);
    match pods.iter().find(|pod| pod.state != State::Ready && Some(*pod) != first) {
        Some(other) => Step::Wait(format!("{} is not ready", other.name)),
        None => first.map_or(Step::Done, Step::Evict),
    }
}

/// What the cluster itself has against it. A pod's readiness is some seconds old, and that of release 0.1.0 stays when
/// its broker drops out of sync.
pub fn objection(pod: &Pod, health: &CheckHealthResponse) -> Option<String> {
    if health.cluster.as_ref().is_none_or(|cluster| cluster.active_controller.is_none()) {
        return Some("no controller is active".into());
    }
    let findings = [&health.offline, &health.below_minimum, &health.stalled, &health.under_replicated];
    let mut behind = findings.into_iter().flatten().flat_map(|finding| &finding.brokers);
    behind
        .find(|id| (NodeRole::Broker, **id) != (pod.role, pod.id))
        .map(|id| format!("broker {id} is not in sync"))
}

#[cfg(test)]
mod tests {
    use raftline_proto::v1::{ClusterSummary, Finding};

    use super::State::*;
    use super::*;

    fn pods(states: [(State, bool); 3]) -> Vec<Pod> {
        let pod = |(id, (state, is_outdated))| Pod {
            name: format!("p{id}"),
            role: NodeRole::Broker,
            id,
            state,
            is_outdated,
        };
        (0..).zip(states).map(pod).collect()
    }

    #[test]
    fn a_running_pod_goes_only_while_all_the_others_are_ready() {
        let all =
            [Missing, Stopped, Unready, Ready].into_iter().flat_map(|state| [(state, false), (state, true)]);
        for (a, b) in all.clone().flat_map(|a| all.clone().map(move |b| (a, b))) {
            for pods in all.clone().map(|c| pods([a, b, c])) {
                match next(&pods) {
                    Step::Evict(pod) => {
                        assert!(pod.is_outdated && pods.iter().all(|it| it == pod || it.state == Ready))
                    }
                    Step::Delete(pod) => assert!(
                        pod.is_outdated && (pod.state == Stopped || pods.iter().all(|it| it.state != Ready))
                    ),
                    Step::Wait(_) => assert!(pods.iter().any(|it| it.state != Ready)),
                    Step::Done => assert!(pods.iter().all(|it| !it.is_outdated && it.state == Ready)),
                }
            }
        }
    }

    #[test]
    fn an_outdated_pod_that_is_not_ready_goes_first() {
        let pods = pods([(Ready, true), (Ready, false), (Unready, true)]);
        assert_eq!(next(&pods), Step::Evict(&pods[2]));
    }

    #[test]
    fn an_update_replaces_pods_of_which_none_is_ready() {
        let pods = pods([(Unready, false), (Unready, true), (Unready, true)]);
        assert_eq!(next(&pods), Step::Delete(&pods[1]));
    }

    #[test]
    fn only_the_broker_that_is_behind_may_go() {
        let (pods, mut health) = (pods([(Ready, true); 3]), CheckHealthResponse::default());
        assert!(objection(&pods[0], &health).is_some());
        health.cluster = Some(ClusterSummary { active_controller: Some(1), ..Default::default() });
        health.under_replicated = Some(Finding { brokers: vec![1], ..Default::default() });
        assert_eq!(
            [0, 1].map(|at| objection(&pods[at], &health)),
            [Some("broker 1 is not in sync".into()), None]
        );
        assert!(objection(&Pod { role: NodeRole::Controller, ..pods[1].clone() }, &health).is_some());
    }
}
