//! Real controllers in one process, with real connections and simulated disks.

mod disks;

use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use raftline_metadata::Image;
use raftline_proto::{BrokerId, ClusterId, ControllerId, Error, ErrorCode, internal as wire, v1};
use raftline_rpc::internal::raft_client::RaftClient;
use raftline_rpc::v1::cluster_client::ClusterClient;
use raftline_rpc::v1::topics_client::TopicsClient;
use raftline_storage::SimFs;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

use raftline_testing::controllers::{Controller, Quorum, eventually};

async fn identify(controller: &Controller) -> wire::IdentifyResponse {
    let ask = async || RaftClient::new(controller.channel()).identify(wire::IdentifyRequest {}).await.ok();
    eventually(ask).await.into_inner()
}

fn others(id: u32) -> [u32; 2] {
    [id % 3 + 1, (id + 1) % 3 + 1]
}

/// A controller ends its heartbeat streams when it loses office, even if it regains it in the same epoch.
fn assert_still_open(heartbeats: &mut Streaming<wire::HeartbeatResponse>) {
    while let Some(message) = heartbeats.message().now_or_never() {
        assert!(matches!(message, Ok(Some(_))), "the heartbeat stream has ended: {message:?}");
    }
}

#[tokio::test]
async fn one_three_or_five_controllers_found_a_cluster_and_keep_it_through_a_power_cut() {
    for size in [1, 3, 5] {
        let mut quorum = Quorum::start(size);
        let _broker = quorum.broker(101).await;
        quorum.create("orders").await;
        let (status, (before, _)) = (quorum.status().await, quorum.show(None).await);
        assert_eq!(status.voters.len(), size as usize);
        join_all(quorum.all().map(Controller::stop)).await;
        quorum.all().for_each(|controller| controller.disk.cut_power());
        quorum.all().for_each(Controller::start);
        let (after, topics) = quorum.show(None).await;
        assert_eq!(
            (after.cluster_id, after.brokers, topics),
            (before.cluster_id, before.brokers, vec!["orders".into()])
        );
        assert!(after.controller_epoch > status.epoch);
    }
}

#[tokio::test]
async fn founding_waits_for_every_voter() {
    let mut quorum = Quorum::blank(3);
    [1, 2].into_iter().for_each(|id| quorum.node(id).start());
    assert!(identify(quorum.node(2)).await.blank && identify(quorum.node(1)).await.blank);
    quorum.node(3).start();
    let third = identify(quorum.node(3)).await.node.unwrap();
    assert_eq!(quorum.status().await.voters[2].directory_id, third.directory_id);
}

#[tokio::test]
async fn a_stopping_leader_hands_over_and_brokers_follow() {
    let mut quorum = Quorum::start(3);
    let broker = quorum.broker(101).await;
    let before = quorum.status().await;
    quorum.node(before.leader).stop().await;
    quorum.create("orders").await;
    let after = quorum.status().await;
    assert!(after.leader != before.leader && after.epoch > before.epoch);
    eventually(async || broker.image().topic_named("orders").map(drop)).await;
}

#[tokio::test]
async fn a_failed_sync_stops_the_leader_and_another_takes_over() {
    let mut quorum = Quorum::start(3);
    let _broker = quorum.broker(101).await;
    let leader = quorum.status().await.leader;
    quorum.node(leader).disk.fail_sync_after(0);
    quorum.create("orders").await;
    let error = quorum.node(leader).exit().await.unwrap_err();
    assert!(error.message.starts_with("cannot sync \"/data"), "{error}");
    assert_ne!(quorum.status().await.leader, leader);
}

#[tokio::test]
async fn an_isolated_leader_commits_nothing_and_sends_its_brokers_away() {
    let mut quorum = Quorum::start(3);
    let broker = quorum.broker(101).await;
    let (_open, mut heartbeats) = broker.heartbeat(false).await;
    let leader = quorum.status().await.leader;
    for id in others(leader) {
        quorum.node(id).stop().await;
    }
    let request = v1::CreateTopicRequest { name: "orders".into(), ..Default::default() };
    let refused = TopicsClient::new(quorum.node(leader).channel()).create_topic(request).await.unwrap_err();
    assert_eq!(Error::from(refused).code, ErrorCode::NotActiveController);
    let ended = eventually(async || heartbeats.message().await.err()).await;
    assert_eq!(Error::from(ended).code, ErrorCode::NotActiveController);
    assert!(
        ClusterClient::new(quorum.node(leader).channel())
            .describe_quorum(v1::DescribeQuorumRequest {})
            .await
            .is_err()
    );
    assert_eq!(broker.image().topic_count(), 0);

    quorum.node(others(leader)[0]).start();
    quorum.create("later").await;
}

#[tokio::test]
async fn a_leader_that_can_send_but_not_hear_is_replaced() {
    let mut quorum = Quorum::blank(3);
    let mut relays = Vec::new();
    for controller in quorum.all() {
        relays.push(controller.relay_calls(Duration::ZERO).await);
        controller.start();
    }
    let before = quorum.status().await;
    relays[before.leader as usize - 1].deafen();
    let channels = others(before.leader).map(|id| quorum.node(id).channel());
    let ask = async |channel| ClusterClient::new(channel).describe_quorum(v1::DescribeQuorumRequest {}).await;
    let after = eventually(async || join_all(channels.clone().map(ask)).await.into_iter().flatten().next());
    assert!(after.await.into_inner().epoch > before.epoch);
}

#[tokio::test]
async fn an_idle_leader_keeps_its_office_when_answers_take_longer_than_a_heartbeat() {
    let mut quorum = Quorum::blank(3);
    let mut relays = Vec::new();
    for controller in quorum.all() {
        relays.push(controller.relay_calls(Duration::from_millis(100)).await);
        controller.start();
    }
    let broker = quorum.broker(101).await;
    let (_open, mut heartbeats) = broker.heartbeat(false).await;
    let before = quorum.status().await;
    // Two followers take seconds over these. The office would be lost sooner, were late answers not to count.
    let answers = || relays.iter().map(|relays| relays.answers()).sum::<usize>();
    let enough = answers() + 60;
    eventually(async || (answers() >= enough).then_some(())).await;
    let after = quorum.status().await;
    assert_eq!((after.leader, after.epoch), (before.leader, before.epoch));
    assert_still_open(&mut heartbeats);
}

#[tokio::test]
async fn with_450_ms_added_to_every_sync_the_quorum_still_elects_and_commits() {
    let mut quorum = Quorum::blank(3);
    let start = |controller: &mut Controller| {
        controller
            .start_as_process(disks::with_slow_syncs(controller.disk.clone(), Duration::from_millis(450)))
    };
    let mut processes: Vec<_> = quorum.all().map(start).collect();
    let first = quorum.status().await;
    let broker = quorum.broker(101).await;
    let commit_under = async |elected: &v1::DescribeQuorumResponse| {
        let (_open, mut heartbeats) = broker.heartbeat(false).await;
        for n in 0..4 {
            quorum.create(&format!("t{}-{n}", elected.epoch)).await;
        }
        let now = quorum.status().await;
        assert_eq!((now.leader, now.epoch), (elected.leader, elected.epoch));
        assert_still_open(&mut heartbeats);
    };
    commit_under(&first).await;

    drop(processes.remove(first.leader as usize - 1));
    let second =
        eventually(async || Some(quorum.status().await).filter(|now| now.leader != first.leader)).await;
    commit_under(&second).await;
    assert_eq!(quorum.show(None).await.1.len(), 8);
}

#[tokio::test]
async fn only_a_transfer_from_the_present_leader_overrides_its_lease() {
    let mut quorum = Quorum::start(3);
    let [voter, successor] = others(quorum.status().await.leader);
    let epoch = quorum.caught_up(voter).await.epoch;
    let to = Some(wire::Recipient { node: identify(quorum.node(voter)).await.node, ..Default::default() });
    let node = identify(quorum.node(successor)).await.node;
    let mut raft = RaftClient::new(quorum.node(voter).channel());
    let mut grants = async |term, transfer| {
        let request = wire::RequestVoteRequest {
            to: to.clone(),
            vote: Some(wire::RaftVote { term, node: node.clone(), committed: false }),
            last: Some(wire::RaftLogId { term: epoch, index: 1000 }),
            pre_vote: false,
            transfer,
        };
        raft.request_vote(request).await.unwrap().into_inner().granted
    };
    assert!(!grants(epoch + 1, false).await);
    assert!(!grants(epoch + 2, true).await);
    assert!(grants(epoch + 1, true).await);
}

#[tokio::test]
async fn a_wiped_voter_has_no_vote_and_founds_nothing() {
    let mut quorum = Quorum::start(3);
    let old = quorum.caught_up(1).await.voters.remove(0);
    quorum.node(1).stop().await;
    quorum.node(1).disk = SimFs::new(9);
    quorum.node(1).start();
    let _broker = quorum.broker(101).await;
    let joined =
        eventually(async || Some(identify(quorum.node(1)).await).filter(|new| !new.cluster_id.is_empty()))
            .await;
    assert_eq!(joined.cluster_id, identify(quorum.node(2)).await.cluster_id);

    let mut raft = RaftClient::new(quorum.node(1).channel());
    let node = Some(wire::RaftNode { id: 1, directory_id: old.directory_id });
    let vote = Some(wire::RaftVote { term: 99, node: node.clone(), committed: false });
    let request = wire::RequestVoteRequest {
        to: Some(wire::Recipient { node, ..Default::default() }),
        vote,
        ..Default::default()
    };
    assert_eq!(Error::from(raft.request_vote(request).await.unwrap_err()).code, ErrorCode::Refused);
}

#[tokio::test]
async fn a_returning_voter_cannot_disturb_the_leader_and_another_cluster_is_refused() {
    let mut quorum = Quorum::start(1);
    let before = quorum.status().await;
    let node = identify(quorum.node(1)).await.node;
    let mut raft = RaftClient::new(quorum.node(1).channel());
    let stranger = wire::RaftNode { id: 2, directory_id: vec![2; 16].into() };
    let mut request = wire::RequestVoteRequest {
        to: Some(wire::Recipient { node: node.clone(), ..Default::default() }),
        vote: Some(wire::RaftVote { term: 99, node: Some(stranger), committed: false }),
        last: Some(wire::RaftLogId { term: 98, index: 1000 }),
        pre_vote: true,
        transfer: false,
    };
    assert_eq!(
        raft.request_vote(request.clone()).await.unwrap().into_inner().vote.unwrap().term,
        before.epoch
    );
    (request.pre_vote, request.to) = (
        false,
        Some(wire::Recipient { node, cluster_id: ClusterId::random().to_bytes(), recovery_epoch: None }),
    );
    assert_eq!(Error::from(raft.request_vote(request).await.unwrap_err()).code, ErrorCode::WrongCluster);
    assert_eq!(quorum.status().await.epoch, before.epoch);
}

#[tokio::test]
async fn a_controller_and_a_broker_that_are_far_behind_catch_up_from_a_snapshot() {
    let mut quorum = Quorum::blank(3);
    quorum.all().for_each(|controller| controller.config.snapshot_every = 4);
    quorum.all().for_each(Controller::start);
    let broker = quorum.broker(101).await;
    let [behind, other] = others(quorum.status().await.leader);
    quorum.caught_up(behind).await;
    quorum.node(behind).stop().await;
    for n in 0..20 {
        quorum.create(&format!("t{n}")).await;
    }
    let (image, by_snapshot) = broker.link.pull(Image::default()).await;
    assert_eq!((image.topic_count(), by_snapshot), (20, true));

    // Only the controller that was behind gets the last entry, so only it can win the last election.
    quorum.node(behind).start();
    quorum.node(other).stop().await;
    quorum.create("last").await;
    let third = 6 - behind - other;
    quorum.node(third).stop().await;
    quorum.node(behind).stop().await;
    [behind, other].into_iter().for_each(|id| quorum.node(id).start());
    assert_eq!(quorum.show(None).await.1.len(), 21);
    let changes = quorum.log(false).await.message().await.unwrap().unwrap().changes;
    assert_eq!(quorum.status().await.leader, behind);
    assert!((0..20).all(|n| changes.iter().any(|change| change.cause.contains(&format!("topic t{n} ")))));
}

#[tokio::test]
async fn decisions_and_heartbeats_go_on_while_a_snapshot_hangs() {
    let mut quorum = Quorum::blank(1);
    let stalled = CancellationToken::new();
    let (disk, hold) = disks::with_hung_snapshot(quorum.node(1).disk.clone(), stalled.clone());
    quorum.node(1).config.snapshot_every = 8;
    quorum.node(1).start_on(disk.clone());
    let _first = quorum.broker(101).await;
    for n in 0..8 {
        quorum.create(&format!("t{n}")).await;
    }
    eventually(async || stalled.is_cancelled().then_some(())).await;
    let _second = quorum.broker(102).await;
    quorum.create("meanwhile").await;
    assert_eq!(quorum.show(None).await.1.len(), 9);
    drop(hold);
    quorum.node(1).stop().await;
}

#[tokio::test]
async fn a_crash_and_a_shutdown_are_told_with_their_causes() {
    let quorum = Quorum::start(1);
    let (first, second) = (quorum.broker(101).await, quorum.broker(102).await);
    quorum.create("orders").await;
    let mut log = quorum.log(true).await;
    let mut stream = first.heartbeat(false).await;
    stream.1.message().await.unwrap();
    drop((first, stream));
    eventually(async || (!second.image().is_active(BrokerId(101))).then_some(())).await;
    let (_open, mut responses) = second.heartbeat(true).await;
    eventually(async || responses.message().await.unwrap().unwrap().may_stop.then_some(())).await;

    let mut lines = Vec::<String>::new();
    while !lines.last().is_some_and(|line| line.contains("(it shut down)")) {
        for change in log.message().await.unwrap().unwrap().changes {
            lines.extend(change.events.iter().map(|event| format!("{}: {}", event.text, change.cause)));
        }
    }
    assert_eq!(
        lines[lines.len() - 5..],
        [
            "active -> fenced: broker 101 was fenced (connection refused)",
            "leader 101 -> 102, ISR loses 101: broker 101 was fenced (connection refused)",
            "active -> stopping: broker 102 is stopping (it asked to shut down)",
            "leader 102 -> none, ISR loses 102, eligible gains 102: broker 102 is stopping (it asked to shut down)",
            "stopping -> fenced: broker 102 was fenced (it shut down)",
        ]
    );
}

#[tokio::test]
async fn the_past_can_be_shown_across_snapshots_and_restarts() {
    let mut quorum = Quorum::blank(1);
    quorum.node(1).config.snapshot_every = 2;
    quorum.node(1).start();
    let _broker = quorum.broker(101).await;
    let mut past = Vec::new();
    for n in 0..8 {
        quorum.create(&format!("t{n}")).await;
        past.push(quorum.show(None).await);
    }
    quorum.node(1).stop().await;
    quorum.node(1).disk.cut_power();
    quorum.node(1).start();
    for then in past {
        assert_eq!(quorum.show(Some(then.0.metadata_offset)).await, then);
    }
}

#[tokio::test]
async fn a_wrong_start_is_refused_by_name() {
    let mut quorum = Quorum::blank(3);
    quorum.node(1).start();
    identify(quorum.node(1)).await;
    quorum.node(1).stop().await;
    let node = quorum.node(1);
    let mut failure = async |id| {
        node.config.id = ControllerId(id);
        node.start();
        node.exit().await.unwrap_err().message
    };
    assert_eq!(failure(2).await, "data directory \"/data\" belongs to controller 1, not to controller 2");
    assert_eq!(failure(4).await, "--quorum does not list this controller, whose id is 4");
}
