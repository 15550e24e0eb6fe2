//! The group coordinator through its gRPC stubs, while its brokers come and go.

use raftline_proto::Error;
use raftline_proto::v1::*;
use raftline_rpc::Channel;
use raftline_rpc::v1::groups_client::GroupsClient;
use tokio::runtime::Runtime;
use tonic::{Response, Status};

use raftline_testing::Node::Broker;
use raftline_testing::{Cluster, wait_for};

const GROUP: &str = "billing / \u{5907}\u{6ce8}";

struct Stubs {
    runtime: Runtime,
    /// The broker that is asked for the coordinator.
    contact: String,
}

impl Stubs {
    fn once<T>(
        &self,
        address: &str,
        call: impl AsyncFn(GroupsClient<Channel>) -> Result<Response<T>, Status>,
    ) -> Result<T, Error> {
        self.runtime.block_on(async {
            Ok(call(GroupsClient::new(raftline_rpc::Dialer::default().channel(address)?)).await?.into_inner())
        })
    }

    fn coordinator(&self) -> BrokerAddress {
        let find = async |mut stub: GroupsClient<_>| {
            stub.find_coordinator(FindCoordinatorRequest { group: GROUP.into() }).await
        };
        wait_for("a coordinator", || self.once(&self.contact, find).ok()?.coordinator)
    }

    /// Calls the coordinator, through retriable errors.
    fn call<T>(
        &self,
        call: impl AsyncFn(GroupsClient<Channel>) -> Result<Response<T>, Status>,
    ) -> Result<T, Error> {
        wait_for("the coordinator's answer", || {
            Some(self.once(&self.coordinator().address, &call))
                .filter(|answer| !answer.as_ref().is_err_and(Error::is_retriable))
        })
    }

    fn join(&self, member_id: &str) -> JoinGroupResponse {
        let request = JoinGroupRequest {
            group: GROUP.into(),
            member: member(member_id),
            session_timeout_ms: 600_000,
            protocol_type: "any".into(),
            protocols: vec![GroupProtocol { name: "only".into(), ..Default::default() }],
            ..Default::default()
        };
        self.call(async |mut stub| stub.join_group(request.clone()).await).unwrap()
    }

    /// Forms a group of one, and returns its member.
    fn form(&self) -> String {
        let id = self.join("").member_id;
        let generation = self.join(&id).generation;
        let assignments = [(id.clone(), "all".into())].into();
        let request = SyncGroupRequest { group: GROUP.into(), member: member(&id), generation, assignments };
        assert_eq!(
            self.call(async |mut stub| stub.sync_group(request.clone()).await).unwrap().assignment,
            "all"
        );
        id
    }

    fn offsets(&self) -> Vec<u64> {
        let request = FetchGroupOffsetsRequest { group: GROUP.into(), ..Default::default() };
        let fetched = self.call(async |mut stub| stub.fetch_group_offsets(request.clone()).await).unwrap();
        fetched.offsets.iter().map(|one| one.offset).collect()
    }

    fn commit(&self, request: CommitGroupOffsetsRequest) {
        assert_eq!(
            self.call(async |mut stub| stub.commit_group_offsets(request.clone()).await).unwrap().failures,
            []
        );
    }
}

fn member(id: &str) -> Option<GroupMemberRef> {
    Some(GroupMemberRef { member_id: id.into(), ..Default::default() })
}

fn commit(id: &str, partitions: u32, offset: u64) -> CommitGroupOffsetsRequest {
    let at = |partition| GroupOffset {
        topic: "t".into(),
        partition,
        offset,
        metadata: "m".repeat(4000),
        ..Default::default()
    };
    CommitGroupOffsetsRequest {
        producer: None,
        transactional_id: String::new(),
        group: GROUP.into(),
        member: member(id),
        generation: Some(1),
        offsets: (0..partitions).map(at).collect(),
    }
}

fn heartbeat(id: &str, max_wait_ms: u32) -> GroupHeartbeatRequest {
    GroupHeartbeatRequest { group: GROUP.into(), member: member(id), generation: 1, max_wait_ms }
}

fn start(brokers: u32, partitions: u32) -> (Cluster, Stubs) {
    let cluster = Cluster::start(1, brokers);
    cluster.run(&format!("topic create t --partitions {partitions}")).ok();
    let stubs = Stubs { runtime: Runtime::new().unwrap(), contact: cluster.address(Broker(101)) };
    (cluster, stubs)
}

#[test]
fn a_coordinator_failover_loses_no_commit_and_forces_no_rebalance() {
    // Each commit takes two batches, and each load several pieces.
    let (mut cluster, mut stubs) = start(3, 300);
    let id = stubs.form();
    for offset in 1..=3 {
        stubs.commit(commit(&id, 300, offset));
        let victim = Broker(stubs.coordinator().id);
        stubs.contact = cluster.address(*cluster.brokers.iter().find(|broker| **broker != victim).unwrap());
        match offset {
            1 => cluster.kill(&[victim]),
            2 => cluster.terminate(victim),
            _ => cluster.kill(&cluster.brokers.clone()),
        }
        if offset == 3 {
            cluster.launch_missing();
        }
        assert_eq!(stubs.offsets(), [offset; 300]);
        stubs.call(async |mut stub| stub.group_heartbeat(heartbeat(&id, 0)).await).unwrap();
        cluster.launch_missing();
        cluster.wait_until_healthy();
    }
}

#[test]
fn a_coordinator_without_its_replicas_shows_no_commit_and_recovers_unaided() {
    let (mut cluster, mut stubs) = start(3, 1);
    let id = stubs.form();
    stubs.commit(commit(&id, 1, 1));
    let coordinator = stubs.coordinator();
    stubs.contact = coordinator.address;
    let followers: Vec<_> =
        cluster.brokers.iter().copied().filter(|broker| *broker != Broker(coordinator.id)).collect();
    cluster.kill(&followers);
    let error = stubs
        .once(&stubs.contact, async |mut stub| stub.commit_group_offsets(commit(&id, 1, 2)).await)
        .unwrap_err();
    assert!(error.is_retriable(), "{error:?}");
    assert_eq!(stubs.offsets(), [1]);

    cluster.launch_missing();
    stubs.commit(commit(&id, 1, 3));
    assert_eq!(stubs.offsets(), [3]);
}

#[test]
fn a_held_heartbeat_hears_of_a_rebalance_long_before_its_wait_is_over() {
    let (_cluster, stubs) = start(1, 1);
    let (id, newcomer) = (stubs.form(), stubs.join("").member_id);
    std::thread::scope(|scope| {
        let held =
            scope.spawn(|| stubs.call(async |mut stub| stub.group_heartbeat(heartbeat(&id, 60_000)).await));
        let joining = scope.spawn(|| stubs.join(&newcomer));
        assert_eq!(held.join().unwrap().unwrap_err().code, ErrorCode::RebalanceInProgress);
        assert_eq!(stubs.join(&id).members.len(), 2);
        assert_eq!(joining.join().unwrap().generation, 2);
    });
    let error = stubs
        .call(async |mut stub| stub.delete_group(DeleteGroupRequest { group: GROUP.into() }).await)
        .unwrap_err();
    assert!(error.code == ErrorCode::GroupNotEmpty && error.message.contains(&newcomer), "{error:?}");
    let listed = stubs.call(async |mut stub| stub.list_groups(ListGroupsRequest {}).await).unwrap().groups;
    assert_eq!(
        listed.iter().map(|group| (group.name.as_str(), group.members)).collect::<Vec<_>>(),
        [(GROUP, 2)]
    );
}
