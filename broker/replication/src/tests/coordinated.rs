use raftline_proto::batch::{BatchBuilder, Compression, ValidBatch};
use raftline_proto::{BrokerId, ErrorCode, LeaderEpoch, Offset};

use super::rig::*;
use crate::Leadership;

#[test]
fn a_coordinator_writes_only_under_the_epoch_that_it_loaded() {
    let mut rig = Rig::new(&[]);
    let append = |rig: &mut Rig, epoch| {
        let mut builder = BatchBuilder::default();
        builder.push(0, Some(b"key"), Some(b"value"), &[]);
        let batch = ValidBatch::new(&builder.finish(Compression::None, None), usize::MAX).unwrap();
        let led = Leadership { partition: P, epoch: LeaderEpoch(epoch) };
        rig.brokers.get_mut(&1).unwrap().append_under(led, batch, None, rig.now).map_err(|error| error.code)
    };
    assert_eq!(append(&mut rig, 0), Ok(Offset(1)));
    rig.run();
    for leader in [2, 1] {
        rig.change(|partition| partition.leader = Some(BrokerId(leader)));
        assert_eq!(append(&mut rig, 0), Err(ErrorCode::NotLeader));
    }
    assert_eq!(append(&mut rig, 2), Ok(Offset(2)));
}
