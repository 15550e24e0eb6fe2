mod questions;

use raftline_metadata::{Change, Delta, Entry, Level, Record};
use raftline_proto::{ClusterId, ControllerEpoch, ControllerId, MetadataOffset, v1};
use raftline_storage::SimFs;

use super::replay::{At, Replay};
use super::*;

const UNLIMITED: Limits = Limits { age: Duration::MAX, bytes: u64::MAX };
const SMALL: Limits = Limits { bytes: 4000, ..UNLIMITED };

/// Entries at the even offsets from 2, a second apart, that end about now.
fn entries(count: u64) -> Vec<Applied> {
    let start = time::unix_ms() - 1000 * count as i64;
    let mut image = Image::default();
    let next = |n: u64| {
        let record = match n {
            1 => Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level::NEWEST },
            _ => Record::ControllerElected { id: ControllerId(1), epoch: ControllerEpoch(n) },
        };
        let changes = vec![Change { cause: format!("cause {n}"), records: vec![record] }];
        let entry = Entry { unix_ms: start + 1000 * n as i64, decided_on: image.offset(), changes };
        let before = image.clone();
        image.apply(MetadataOffset(2 * n), &entry, &mut Delta::default()).unwrap();
        Applied { before, after: image.clone(), bytes: entry.encode() }
    };
    (1..=count).map(next).collect()
}

async fn history(fs: &SimFs, limits: Limits, entries: &[Applied]) -> History {
    let history = History::start(fs.shared(), "/history".into(), None, limits, Faults::default());
    for applied in entries {
        history.record(applied.clone()).await;
    }
    history.settle().await.unwrap();
    history
}

impl History {
    async fn image_at(&self, at: At) -> Result<Image, Error> {
        Replay::start(self.flush(false).await?, Some(at))?.image_at(at)
    }

    /// Up to the last entry that was recorded.
    async fn whole(&self) -> Archive {
        self.archive(self.image_at(at(u64::MAX)).await.unwrap()).await.unwrap()
    }
}

async fn causes(history: &History, from_offset: Option<u64>) -> Vec<String> {
    let pages = history.whole().await.log(v1::ReadMetadataLogRequest { from_offset, ..Default::default() });
    pages.unwrap().flat_map(|page| page.unwrap().changes).map(|change| change.cause).collect()
}

fn at(offset: u64) -> At {
    At::Offset(MetadataOffset(offset))
}

#[tokio::test]
async fn the_image_at_any_offset_or_time_is_the_one_that_was_live_then() {
    let entries = entries(30);
    let history = history(&SimFs::new(1), SMALL, &entries).await;
    assert!(history.flush(false).await.unwrap().lock().eras().len() > 1);
    for Applied { after, .. } in &entries {
        let (offset, unix_ms) = (after.offset().0, after.unix_ms());
        for at in [at(offset), at(offset + 1), At::UnixMs(unix_ms), At::UnixMs(unix_ms + 999)] {
            assert_eq!(history.image_at(at).await.as_ref(), Ok(after), "{at:?}");
        }
    }
    assert_eq!(causes(&history, None).await.len(), 30);
    assert_eq!(causes(&history, Some(57)).await, ["cause 29", "cause 30"]);
    assert_eq!(
        history.whole().await.image_at(Some(at(1))).unwrap_err().message,
        "the cluster had not been founded by then"
    );
}

#[tokio::test]
async fn the_oldest_history_goes_at_either_limit_and_is_then_refused_by_name() {
    let entries = entries(400);
    for limits in [SMALL, Limits { age: Duration::from_secs(100), ..UNLIMITED }] {
        let fs = SimFs::new(1);
        history(&fs, limits, &entries).await.close().await;
        let history = history(&fs, limits, &[]).await;
        let error = history.image_at(at(100)).await.unwrap_err();
        assert!(error.message.starts_with("the history no longer reaches that far"), "{error}");
        assert!((30..150).contains(&causes(&history, None).await.len()));
        assert_eq!(history.image_at(at(790)).await.unwrap(), entries[394].after);
    }
}

#[tokio::test]
async fn entries_lost_in_a_power_cut_come_back_once_from_the_raft_log() {
    let entries = entries(30);
    for seed in 0..20 {
        let fs = SimFs::new(seed);
        let first = history(&fs, SMALL, &entries[..10]).await;
        first.sync().await.unwrap();
        for applied in &entries[10..] {
            first.record(applied.clone()).await;
        }
        first.close().await;
        fs.cut_power();
        let expected: Vec<_> = (1..=30).map(|n| format!("cause {n}")).collect();
        assert_eq!(causes(&history(&fs, SMALL, &entries[10..]).await, None).await, expected);
    }
}

#[tokio::test]
async fn entries_skipped_by_a_snapshot_are_reported_as_missing() {
    let entries = entries(6);
    let history = history(&SimFs::new(1), UNLIMITED, &[&entries[..2], &entries[5..]].concat()).await;
    let gap = "this controller has no history of offsets 5 to 10: it caught up from a snapshot";
    assert_eq!(causes(&history, None).await, ["cause 1", "cause 2", gap, "cause 6"]);
    assert_eq!(history.image_at(at(6)).await.unwrap_err().message, gap);
    assert_eq!(history.image_at(at(4)).await.unwrap(), entries[1].after);
    assert_eq!(history.image_at(at(10)).await.unwrap(), entries[4].after);
}

#[tokio::test]
async fn a_damaged_history_is_set_aside() {
    let (fs, entries) = (SimFs::new(1), entries(6));
    let first = history(&fs, UNLIMITED, &entries[..5]).await;
    first.sync().await.unwrap();
    first.close().await;
    let dir = Path::new("/history");
    let file = dir.join(&fs.list(dir).unwrap()[0]);
    let size = fs.open(&file, raftline_storage::fs::Mode::Read).unwrap().size().unwrap();
    fs.flip_byte(&file, size - 20).unwrap();
    assert_eq!(causes(&history(&fs, UNLIMITED, &entries[5..]).await, None).await, ["cause 6"]);
    assert!(fs.list(Path::new("/")).unwrap().iter().any(|name| name.starts_with("history.damaged")));
}
