//! Share groups at their coordinator: names, workers, and the progress that leaders store.

use std::collections::BTreeMap;

use raftline_metadata::Record;
use raftline_proto::internal::{QueueChange, QueueHead, StoredQueue, StoredRange, StoredRun};
use raftline_proto::{BrokerId, Error, ErrorCode, LeaderEpoch, Now, PartitionId, TopicId};

use super::rig::*;

fn partition(index: u32) -> PartitionId {
    PartitionId::new(TopicId::from_u128(1), index)
}

fn joining(member: &str) -> ShareBeat {
    ShareBeat {
        group: "g".into(),
        member: member.into(),
        topics: Some(vec!["t".into()]),
        ..Default::default()
    }
}

fn staying(member: &str, epoch: i32) -> ShareBeat {
    ShareBeat { epoch, topics: None, ..joining(member) }
}

/// It finishes `offset`, and leaves the next one unfinished.
fn change(token: u64, serial: u64, offset: u64) -> QueueChange {
    QueueChange {
        head: Some(QueueHead { token, serial, end: Some(offset + 2), ..QueueHead::default() }),
        ranges: vec![StoredRange { first: offset, end: offset + 2 }],
        runs: vec![StoredRun { first: offset + 1, count: 1, deliveries: 1, ..StoredRun::default() }],
    }
}

impl Rig {
    /// The call must be refused at once, or answered by the log.
    fn settled<T>(
        &mut self,
        call: impl FnOnce(&mut Coordinator, Ticket, &raftline_metadata::Image, Now) -> Result<T, Error>,
    ) -> Result<T, ErrorCode> {
        let (ticket, value) = self.call(call).map_err(|error| error.code)?;
        self.outcome(ticket).expect("the call is answered").map(|()| value)
    }

    fn work(&mut self, beat: ShareBeat) -> Result<ConsumerAnswer, ErrorCode> {
        self.settled(|core, ticket, image, now| core.share_heartbeat(&beat, ticket, image, now))
    }

    /// Like the two below, for partition 0. Returns the token.
    fn open(&mut self, epoch: u32) -> Result<u64, ErrorCode> {
        let stored =
            self.settled(|core, ticket, _, _| core.open_queue("g", partition(0), LeaderEpoch(epoch), ticket));
        stored.map(|stored| stored.head.unwrap().token)
    }

    fn store(&mut self, change: QueueChange) -> Result<(), ErrorCode> {
        self.settled(|core, ticket, _, _| core.store_queue("g", partition(0), &change, ticket))
    }

    fn reset_queue(&mut self, offset: u64) -> Result<(), ErrorCode> {
        let offsets = [(partition(0), offset)].into();
        self.settled(|core, ticket, image, now| core.reset_queues("g", &offsets, ticket, image, now))
    }

    fn queues(&self) -> BTreeMap<PartitionId, StoredQueue> {
        self.core.survey_queues("g").unwrap().queues
    }

    /// Keeps only the last record of each key.
    fn compact(&mut self) {
        let records = self.log.iter().flat_map(|batch| batch.records().unwrap()).map(Result::unwrap);
        let last = BTreeMap::from_iter(records.map(|record| (record.key.unwrap().to_vec(), record.offset)));
        for batch in &mut self.log {
            *batch = batch.retain(|offset, key, _| last[key.unwrap()] == offset).unwrap();
        }
    }
}

#[test]
fn a_share_groups_name_serves_no_consumer_until_the_group_is_deleted() {
    let mut rig = Rig::new();
    rig.work(joining("a")).unwrap();
    rig.work(staying("a", ShareBeat::LEAVE)).unwrap();
    rig.fail_over();
    let beat = ConsumerBeat {
        group: "g".into(),
        member: MemberRef { id: "c".into(), instance: None },
        rebalance_timeout: Some(REBALANCE),
        topics: Some(vec!["t".into()]),
        owned: Some(Default::default()),
        ..Default::default()
    };
    let heard = rig.settled(|core, ticket, image, now| core.consumer_heartbeat(&beat, ticket, image, now));
    assert_eq!(heard, Err(WrongGroupType));
    assert_eq!(rig.join(request("c")), Err(WrongGroupType));
    assert_eq!(rig.commit(from_outside(vec![at("t", 0, 1)])).unwrap_err().code, WrongGroupType);

    rig.delete().unwrap();
    rig.form(["c"]);
    rig.fail_over();
    assert_eq!(rig.group().summary.kind, GroupType::Classic);
}

#[test]
fn a_consumer_groups_name_serves_no_worker_until_the_group_is_deleted() {
    let (mut with_member, mut with_offset) = (Rig::new(), Rig::new());
    with_member.form(["c"]);
    with_offset.reset(7);
    for rig in [&mut with_member, &mut with_offset] {
        assert_eq!(rig.work(joining("a")), Err(WrongGroupType));
        assert_eq!((rig.reset_queue(0), rig.open(0)), (Err(WrongGroupType), Err(WrongGroupType)));
    }
    assert_eq!(with_offset.offset(), Some(7));
    with_offset.delete().unwrap();
    with_offset.work(joining("a")).unwrap();
    assert_eq!(with_offset.group().summary.kind, GroupType::Share);
}

#[test]
fn workers_stay_members_across_a_load_and_a_silent_one_is_then_removed() {
    let mut rig = Rig::new();
    let [a, b] = ["a", "b"].map(|name| rig.work(joining(name)).unwrap());
    assert_eq!(a.assignment, Some((0..4).map(partition).collect()));
    rig.wait(40 * SECOND);
    rig.fail_over();
    rig.wait(40 * SECOND);
    assert_eq!(rig.shape(), (GroupState::Stable, 2));
    assert_eq!(rig.work(staying("a", 99)), Err(FencedMemberEpoch));
    rig.work(staying("a", a.epoch)).unwrap();
    rig.wait(10 * SECOND);
    assert_eq!(rig.work(staying("b", b.epoch)), Err(UnknownMember));
    rig.fail_over();
    assert_eq!(Vec::from_iter(rig.group().members.into_iter().map(|one| one.member.id)), ["a"]);
}

#[test]
fn only_the_last_opening_stores_changes_and_only_in_order() {
    let mut rig = Rig::new();
    rig.work(joining("a")).unwrap();
    let (old, new) = (rig.open(3).unwrap(), rig.open(4).unwrap());
    assert_eq!((rig.open(3), rig.store(change(old, 1, 0))), (Err(NotLeader), Err(QueueFenced)));
    assert_eq!(rig.store(change(new, 2, 2)), Err(QueueFenced));
    rig.store(change(new, 1, 0)).unwrap();
    rig.fail_over();
    rig.store(change(new, 2, 2)).unwrap();
    let before = rig.queues();
    rig.store(change(new, 1, 0)).unwrap();
    assert_eq!(rig.queues(), before, "a late repeat changes nothing");
    assert!(rig.open(4).unwrap() > new);
}

#[test]
fn a_repeated_change_is_answered_only_once_the_first_copy_is_committed() {
    let mut rig = Rig::new();
    rig.work(joining("a")).unwrap();
    let change = change(rig.open(0).unwrap(), 1, 0);
    rig.stalled = true;
    let tickets = [(); 2].map(|()| {
        rig.call(|core, ticket, _, _| core.store_queue("g", partition(0), &change, ticket)).unwrap().0
    });
    assert_eq!(tickets.map(|ticket| rig.outcome(ticket)), [None; 2]);
    rig.heal();
    assert_eq!(tickets.map(|ticket| rig.outcome(ticket)), [Some(Ok(())); 2]);
}

#[test]
fn snapshots_and_changes_load_alike_from_a_compacted_log_and_a_deletion_leaves_none() {
    let mut rig = Rig::new();
    rig.work(joining("a")).unwrap();
    let token = rig.open(0).unwrap();
    for serial in 1..=100 {
        rig.store(change(token, serial, 2 * serial)).unwrap();
        let before = (rig.queues(), rig.core.offset_bytes);
        if serial % 7 == 0 {
            rig.compact();
            rig.fail_over();
            assert_eq!((rig.queues(), rig.core.offset_bytes), before);
        }
    }
    assert!(rig.core.groups["g"].sharing.queues[&partition(0)].change_keys > 10);
    rig.work(staying("a", ShareBeat::LEAVE)).unwrap();
    rig.delete().unwrap();
    rig.compact();
    let mut records = rig.log.iter().flat_map(|batch| batch.records().unwrap());
    assert!(records.all(|record| record.unwrap().value.is_none()));
    assert_eq!(rig.core.offset_bytes, 0);
}

#[test]
fn only_an_empty_group_is_reset_or_deleted_and_either_fences_its_leaders() {
    let mut rig = Rig::new();
    let delete_topic = |rig: &mut Rig| {
        rig.settled(|core, ticket, _, _| core.delete_queues("g", &[partition(0).topic], ticket))
    };
    rig.work(joining("a")).unwrap();
    let token = rig.open(2).unwrap();
    rig.store(change(token, 1, 0)).unwrap();
    let refusals = [rig.reset_queue(9), delete_topic(&mut rig), rig.delete().map(drop).map_err(|it| it.code)];
    assert_eq!(refusals, [Err(GroupNotEmpty); 3]);

    rig.work(staying("a", ShareBeat::LEAVE)).unwrap();
    rig.reset_queue(9).unwrap();
    rig.fail_over();
    let stored = &rig.queues()[&partition(0)];
    assert_eq!((stored.head.unwrap().end, stored.runs.len()), (Some(9), 0));
    assert_eq!((rig.store(change(token, 2, 2)), rig.open(1)), (Err(QueueFenced), Err(NotLeader)));

    let token = rig.open(2).unwrap();
    delete_topic(&mut rig).unwrap();
    assert_eq!((rig.store(change(token, 1, 0)), rig.open(2)), (Err(QueueFenced), Err(UnknownPartition)));
}

#[test]
fn a_group_begins_at_the_end_of_a_topic_and_at_the_start_of_a_partition_that_is_added_later() {
    let mut rig = Rig::new();
    let grow = |rig: &mut Rig| {
        let (topic, replicas) = (partition(0).topic, vec![BrokerId(1)]);
        rig.change(&[Record::PartitionsAdded { topic, replicas_each: 1, replicas }])
    };
    let epoch = rig.work(joining("a")).unwrap().epoch;
    grow(&mut rig);
    assert_eq!(rig.work(staying("a", epoch)).unwrap().assignment, Some((0..5).map(partition).collect()));
    rig.open(0).unwrap();
    rig.work(staying("a", ShareBeat::LEAVE)).unwrap();
    grow(&mut rig);
    rig.work(joining("b")).unwrap();
    let begins = Vec::from_iter(rig.queues().into_values().map(|stored| stored.begin_unix_ms));
    assert_eq!(begins, [None, None, None, None, Some(0), Some(0)]);
}

#[test]
fn a_backup_restores_the_progress_and_a_late_repeat_takes_nothing_back() {
    let mut source = Rig::new();
    source.work(joining("a")).unwrap();
    let token = source.open(5).unwrap();
    source.store(change(token, 1, 10)).unwrap();
    let [backup] = source.core.back_up_offsets().try_into().unwrap();
    let restore =
        |rig: &mut Rig| rig.settled(|core, ticket, _, now| core.restore_offsets(&backup, ticket, now));

    let mut rig = Rig::new();
    restore(&mut rig).unwrap();
    rig.fail_over();
    assert_eq!((rig.group().summary.kind, rig.shape()), (GroupType::Share, (GroupState::Empty, 0)));
    let stored = &rig.queues()[&partition(0)];
    assert_eq!((stored.head.unwrap().end, &stored.runs), (Some(12), &change(token, 1, 10).runs));
    assert_eq!(rig.store(change(token, 2, 12)), Err(QueueFenced));

    let token = rig.open(0).unwrap();
    rig.store(change(token, 1, 12)).unwrap();
    restore(&mut rig).unwrap();
    assert_eq!(rig.queues()[&partition(0)].head.unwrap().end, Some(14));

    let mut taken = Rig::new();
    taken.reset(7);
    restore(&mut taken).unwrap();
    assert_eq!((taken.group().summary.kind, taken.offset()), (GroupType::Classic, Some(7)));
}
