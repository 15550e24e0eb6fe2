use std::time::Duration;

use raftline_proto::batch::ProducerStamp;
use raftline_proto::{ErrorCode, ProducerId};

use super::rig::*;
use crate::Acks;

#[test]
fn batches_behind_one_that_was_refused_for_now_get_the_same_error() {
    let mut rig = Rig::new(&[]);
    let send = |rig: &mut Rig, base_sequence| {
        let stamp = ProducerStamp { id: ProducerId(7), epoch: 0, base_sequence };
        let ticket = rig.send(1, "a", Acks::All, Some(stamp));
        rig.result(ticket).unwrap()
    };
    let set_capacity = |rig: &mut Rig, bytes| {
        rig.disks[&1].set_capacity(bytes);
        rig.wait(Duration::from_secs(2));
    };
    assert_eq!(send(&mut rig, 0), Ok(0));
    set_capacity(&mut rig, Some(1 << 20));
    assert_eq!(send(&mut rig, 1), Err(ErrorCode::DiskFull));
    set_capacity(&mut rig, None);
    assert_eq!([2, 3].map(|sequence| send(&mut rig, sequence)), [Err(ErrorCode::DiskFull); 2]);
    assert_eq!([1, 2, 3].map(|sequence| send(&mut rig, sequence)), [Ok(1), Ok(2), Ok(3)]);
    assert_eq!(send(&mut rig, 9), Err(ErrorCode::OutOfOrderSequence));
}
