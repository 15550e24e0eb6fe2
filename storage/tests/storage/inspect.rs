//! Reading a broker's files without changing them.

use std::path::{Path, PathBuf};

use raftline_proto::Offset;
use raftline_storage::fs::Mode;
use raftline_storage::{Fs, Inspection};

use crate::rig::{DIR, P, Rig};

fn contents(rig: &Rig) -> Vec<(PathBuf, Vec<u8>)> {
    let files = ["logs", "journal", "checkpoints"].into_iter().flat_map(|folder| rig.files(folder, ""));
    files.map(|path| (path.clone(), rig.fs.open(&path, Mode::Read).unwrap().read_all().unwrap())).collect()
}

fn inspect(rig: &Rig) -> Inspection {
    Inspection::open(rig.fs.shared(), Path::new(DIR), rig.now).unwrap()
}

#[test]
fn an_inspection_sees_batches_that_are_only_in_the_journal_and_changes_nothing() {
    let mut rig = Rig::new();
    let mut written = rig.fill(2, 300 << 10);
    rig.wait(120);
    written.extend(rig.fill(5, 100));
    rig.fs.cut_power();
    let before = contents(&rig);
    let inspection = inspect(&rig);
    assert!(!inspection.stopped_cleanly());
    assert_eq!(inspection.batches(P, Offset(0)).collect::<Result<Vec<_>, _>>().unwrap(), written);
    assert_eq!(inspection.batches(P, Offset(5)).count(), 2);
    assert!(contents(&rig) == before);
}

#[test]
fn an_inspection_names_the_place_of_damage_and_goes_on_with_the_next_segment() {
    let mut rig = Rig::new();
    rig.config.segment_bytes = 2500;
    let written = rig.fill(6, 1000);
    rig.cut_power();
    let file = &rig.files("logs", ".log")[0];
    let second = written[0].bytes().len();
    rig.fs.flip_byte(file, second as u64 + 500).unwrap();
    let read: Vec<_> =
        inspect(&rig).batches(P, Offset(0)).map(|batch| batch.map_err(|e| e.to_string())).collect();
    let damage: Vec<_> = read.iter().filter_map(|batch| batch.as_ref().err()).collect();
    assert_eq!(damage.len(), 1);
    assert!(damage[0].starts_with(&format!("{file:?} is damaged near byte {second}")), "{damage:?}");
    assert_eq!((read[0].as_ref(), read.last().unwrap().as_ref()), (Ok(&written[0]), Ok(&written[5])));
}
