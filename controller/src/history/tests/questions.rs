//! `why`, `log` and `diff` on a cluster that is driven by hand, with and without the index.

use std::time::Instant;

use raftline_metadata::{Broker, BrokerState, Partition};
use raftline_proto::{BrokerEpoch, BrokerId, DirectoryId, IncarnationId, TopicId};
use raftline_storage::OsFs;
use tempfile::TempDir;

use super::*;

/// Entries at the offsets from 1.
#[derive(Default)]
struct Script {
    image: Image,
    entries: Vec<Applied>,
}

impl Script {
    /// Brokers 101 to 103, and topic `t` with eight partitions on all of them, at offset 3.
    fn new() -> Script {
        let mut script = Script::default();
        script.push(
            "founded",
            vec![Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level::NEWEST }],
        );
        script.push("started", (101..=103).map(|id| broker(id, BrokerState::Active)).collect());
        script.create(1);
        script
    }

    fn push(&mut self, cause: &str, records: Vec<Record>) {
        let (before, changes) = (self.image.clone(), vec![Change { cause: cause.into(), records }]);
        let entry =
            Entry { unix_ms: 1000 * before.offset().next().0 as i64, decided_on: before.offset(), changes };
        self.image.apply(before.offset().next(), &entry, &mut Delta::default()).unwrap();
        self.entries.push(Applied { before, after: self.image.clone(), bytes: entry.encode() });
    }

    fn create(&mut self, id: u128) {
        let (id, replicas) = (TopicId::from_u128(id), [103, 101, 102].map(BrokerId).repeat(8));
        let set = Record::TopicSet { id, name: "t".into(), settings: Default::default() };
        self.push("create", vec![set, Record::PartitionsAdded { topic: id, replicas_each: 3, replicas }]);
    }

    /// The first of `isr` leads.
    fn set(&mut self, cause: &str, indexes: std::ops::Range<u32>, isr: &[u32], eligible: &[u32]) {
        let topic = self.image.topic_named("t").unwrap();
        let members = |ids: &[u32]| ids.iter().copied().map(BrokerId).collect();
        let partitions = indexes.map(|index| {
            let old = topic.partition(index).unwrap();
            let (epoch, leader_epoch) = (old.epoch.next(), old.leader_epoch.next());
            let (leader, isr, eligible) =
                (isr.first().copied().map(BrokerId), members(isr), members(eligible));
            (index, Partition { leader, epoch, leader_epoch, isr, eligible, ..old.clone() })
        });
        self.push(cause, vec![Record::PartitionsSet { topic: topic.id, partitions: partitions.collect() }]);
    }

    fn churn(mut self, entries: u32) -> Script {
        for n in 0..entries {
            self.set(&format!("cause {n}"), n % 8..8, &[101 + n % 3], &[]);
        }
        self
    }

    async fn archive(&self) -> Archive {
        history(&SimFs::new(1), UNLIMITED, &self.entries).await.whole().await
    }
}

fn broker(id: u32, state: BrokerState) -> Record {
    Record::BrokerSet(Broker {
        id: BrokerId(id),
        epoch: BrokerEpoch(id.into()),
        directory: DirectoryId::from_u128(id.into()),
        incarnation: IncarnationId::from_u128(id.into()),
        address: format!("b{id}:1"),
        listeners: Default::default(),
        rack: None,
        state,
        reason: raftline_metadata::Reason::CaughtUp,
        ailment: None,
        draining: false,
    })
}

fn about(topic: &str, partition: Option<u32>, broker: Option<u32>) -> v1::ExplainMetadataRequest {
    v1::ExplainMetadataRequest { topic: topic.into(), partition, broker, limit: Some(MAX_LIMIT), at: None }
}

fn offset(offset: u64) -> Option<v1::Moment> {
    Some(v1::Moment { at: Some(v1::moment::At::Offset(offset)) })
}

fn told(answer: &v1::ExplainMetadataResponse) -> Vec<String> {
    answer.steps.iter().map(|step| format!("{}: {}", step.text, step.cause)).collect()
}

const ERAS: Limits = Limits { bytes: 64_000, ..UNLIMITED };

async fn indexed(dir: &TempDir, limits: Limits, entries: &[Applied]) -> History {
    let (files, index) = (dir.path().join(DIR), dir.path().join(INDEX_DIR));
    let history = History::start(Arc::new(OsFs), files, Some(index), limits, Faults::default());
    for applied in entries {
        history.record(applied.clone()).await;
    }
    history
}

/// Every answer must be that of a replay, and in the end each must come from the index.
async fn check_index(history: &History) {
    let archive = history.whole().await;
    let plain = Archive {
        rights: raftline_metadata::access::Rights::ALL,
        store: archive.store.clone(),
        index: None,
        now: archive.now.clone(),
    };
    let few = v1::ExplainMetadataRequest {
        limit: Some(7),
        at: offset(archive.now.offset().0 - 9),
        ..about("t", Some(7), None)
    };
    let requests = [about("t", Some(3), None), about("t", None, None), about("", None, Some(102)), few];
    blocking(move || {
        for request in requests {
            let (expected, started) = (plain.explain(&request).unwrap(), Instant::now());
            loop {
                let answer = archive.explain(&request).unwrap();
                assert_eq!(v1::ExplainMetadataResponse { from_index: false, ..answer.clone() }, expected);
                if answer.from_index {
                    break;
                }
                assert!(started.elapsed() < Duration::from_secs(120), "the index never answered");
            }
        }
    })
    .await;
}

/// Changes a closed index behind its back.
fn tamper(dir: &TempDir, change: impl FnOnce(&sled::Db)) {
    // sled's own threads may hold its lock a moment longer.
    let open = || sled::Config::new().path(dir.path().join(INDEX_DIR)).flush_every_ms(None).open().ok();
    let started = Instant::now();
    let db = std::iter::repeat_with(open)
        .take_while(|_| started.elapsed().as_secs() < 60)
        .flatten()
        .next()
        .unwrap();
    change(&db);
    db.flush().unwrap();
}

#[tokio::test]
async fn an_offline_partition_is_explained_with_the_broker_that_must_return() {
    let mut script = Script::new();
    script.set("103 died", 0..8, &[101, 102], &[]);
    script.push("101 died", vec![broker(101, BrokerState::Fenced)]);
    script.set("101 died", 0..1, &[], &[101]);
    let archive = script.archive().await;

    let answer = archive.explain(&about("t", Some(0), None)).unwrap();
    let story = [
        "added, replicas 103,101,102, leader 103, ISR 103,101,102: create",
        "leader 103 -> 101, ISR loses 103: 103 died",
        "leader 101 -> none, ISR loses 101,102, eligible gains 101: 101 died",
    ];
    assert_eq!(told(&answer), story);
    let verdict = answer.verdict.unwrap();
    assert_eq!((&*verdict.state, &*verdict.waiting_for), ("offline", &[101][..]));
    assert_eq!(verdict.advice[0], "Broker 101 must return: it holds every committed record.");

    let topic = archive.explain(&about("t", None, None)).unwrap();
    assert_eq!(
        told(&topic)[2],
        "8 partitions changed (8 got a new leader, 8 lost an in-sync replica): 103 died"
    );
    assert_eq!(topic.verdict.unwrap().findings[0], "1 of 8 partitions is offline: t/0.");
    let broker = archive.explain(&about("", None, Some(101))).unwrap();
    assert_eq!(told(&broker).last().unwrap(), "leaves the ISR of t/0; stops leading t/0: 101 died");
    assert_eq!(broker.verdict.unwrap().waiting_for, [101]);
    let then =
        archive.explain(&v1::ExplainMetadataRequest { at: offset(3), ..about("t", Some(0), None) }).unwrap();
    assert_eq!((then.steps.len(), &*then.verdict.unwrap().state), (1, "healthy"));
}

#[tokio::test]
async fn a_story_runs_through_deletion_and_recreation() {
    let mut script = Script::new();
    script.push("delete", vec![Record::TopicDeleted(TopicId::from_u128(1))]);
    let gone = script.archive().await.explain(&about("t", Some(0), None)).unwrap();
    assert_eq!((&*told(&gone)[1], &*gone.verdict.unwrap().state), ("deleted: delete", "gone"));
    script.create(2);
    let archive = script.archive().await;
    let back = archive.explain(&about("t", Some(0), None)).unwrap();
    assert_eq!((back.steps.len(), &*back.verdict.unwrap().state), (3, "healthy"));

    let diff = archive.diff(&v1::DiffMetadataRequest { from: offset(3), ..Default::default() }).unwrap();
    assert_eq!(
        diff.differences.iter().map(|d| &d.text).collect::<Vec<_>>(),
        ["deleted", "created", "partitions 0 -> 8"]
    );
    let help = |request| archive.explain(&request).unwrap_err().help.unwrap();
    assert!(help(about("t", Some(8), None)).contains("has 8 partitions"));
    assert!(help(about("103", None, None)).contains("--broker 103"));
    assert!(help(about("", None, Some(7))).contains("101, 102, 103"));
}

#[tokio::test]
async fn a_story_tells_of_a_soft_deletion_and_of_the_way_back() {
    let (mut script, id) = (Script::new(), TopicId::from_u128(1));
    let mark = raftline_metadata::SoftDeletion { unix_ms: 0, is_held: false };
    script.push("delete", vec![Record::TopicSoftDeleted(id, mark)]);
    let gone = script.archive().await.explain(&about("t", None, None)).unwrap();
    assert_eq!(told(&gone).last().unwrap(), "deleted: delete");
    assert!(gone.verdict.unwrap().advice[0].contains("raftline topic restore t"));
    script.push("restore", vec![Record::TopicRestored { id, name: "t".into() }]);
    let archive = script.archive().await;
    let back = told(&archive.explain(&about("t", Some(0), None)).unwrap());
    assert!(
        back[1] == "deleted: delete" && back[2].starts_with("restored, replicas 103,101,102, leader 103"),
        "{back:?}"
    );
    let broker = told(&archive.explain(&about("", None, Some(101))).unwrap());
    assert!(!broker.concat().contains("drops"), "{broker:?}");
}

#[tokio::test]
async fn a_story_says_what_it_lacks() {
    let entries = Script::new().churn(10).entries;
    let archive =
        history(&SimFs::new(1), UNLIMITED, &[&entries[3..5], &entries[9..]].concat()).await.whole().await;
    let notes = archive.explain(&about("t", Some(7), None)).unwrap().notes;
    assert!(
        notes[0].contains("no history of offsets 6 to 9") && notes[1].contains("starts after offset 3"),
        "{notes:?}"
    );
    let few =
        archive.explain(&v1::ExplainMetadataRequest { limit: Some(2), ..about("t", Some(7), None) }).unwrap();
    assert_eq!(few.steps.iter().map(|step| step.offset).collect::<Vec<_>>(), [12, 13]);
    assert_eq!(few.notes, ["only the newest 2 steps are shown"]);
}

#[tokio::test]
async fn a_limited_log_is_the_end_of_the_whole_one_under_any_filter() {
    let archive = history(&SimFs::new(1), ERAS, &Script::new().churn(150).entries).await.whole().await;
    assert!(archive.eras().len() > 2);
    let events = |request| -> Vec<_> {
        let changes = archive.log(request).unwrap().flat_map(|page| page.unwrap().changes);
        changes
            .flat_map(|change| change.events.into_iter().map(move |event| (change.offset, event)))
            .collect()
    };
    let all = v1::ReadMetadataLogRequest::default;
    for (request, count) in [
        (v1::ReadMetadataLogRequest { kinds: vec!["broker".into(), "cluster".into()], ..all() }, 4),
        (v1::ReadMetadataLogRequest { topic: "t".into(), partition: Some(7), ..all() }, 152),
        (v1::ReadMetadataLogRequest { broker: Some(101), until: offset(4), ..all() }, 9),
        (v1::ReadMetadataLogRequest { from_unix_ms: Some(12_000), until: offset(139), ..all() }, 16 * 36),
        (v1::ReadMetadataLogRequest { from_offset: Some(153), ..all() }, 3),
    ] {
        let whole = events(request.clone());
        assert_eq!(whole.len(), count, "{request:?}");
        for limit in [1, 5, 140, 1000] {
            let limited = events(v1::ReadMetadataLogRequest { limit: Some(limit), ..request.clone() });
            assert_eq!(limited, whole[count.saturating_sub(limit as usize)..], "{request:?}");
        }
    }
    assert!(archive.log(v1::ReadMetadataLogRequest { kinds: vec!["brokers".into()], ..all() }).is_err());
}

#[tokio::test]
async fn a_missing_or_damaged_index_is_rebuilt_and_never_changes_an_answer() {
    let harms: [fn(&TempDir); 6] = [
        |dir| std::fs::remove_dir_all(dir.path().join(INDEX_DIR)).unwrap(),
        |dir| std::fs::write(dir.path().join(INDEX_DIR).join("conf"), "not what sled wrote").unwrap(),
        |dir| std::fs::write(dir.path().join(INDEX_DIR).join("opening"), "").unwrap(),
        |dir| {
            let file = dir.path().join(INDEX_DIR).join("db");
            let mut bytes = std::fs::read(&file).unwrap();
            bytes.iter_mut().skip(500).step_by(997).for_each(|byte| *byte ^= 0x10);
            std::fs::write(file, bytes).unwrap();
        },
        |dir| {
            tamper(dir, |db| {
                db.iter().keys().flatten().filter(|key| key.len() > 8).for_each(|key| drop(db.remove(key)))
            })
        },
        |dir| {
            tamper(dir, |db| {
                db.iter()
                    .keys()
                    .flatten()
                    .filter(|key| key.len() > 8)
                    .for_each(|key| drop(db.insert(key, "other")))
            })
        },
    ];
    let (dir, entries) = (TempDir::new().unwrap(), Script::new().churn(100).entries);
    for harm in harms.into_iter().map(Some).chain([None]) {
        let history = indexed(&dir, ERAS, &entries).await;
        check_index(&history).await;
        history.close().await;
        harm.iter().for_each(|harm| harm(&dir));
    }
}

#[tokio::test]
async fn the_index_follows_a_history_that_grows_is_trimmed_or_is_replaced() {
    let (dir, entries) = (TempDir::new().unwrap(), Script::new().churn(400).entries);
    let limits = Limits { bytes: 16_000, ..UNLIMITED };
    let history = indexed(&dir, limits, &[]).await;
    for some in entries.chunks(101) {
        for applied in some {
            history.record(applied.clone()).await;
        }
        check_index(&history).await;
    }
    assert!(history.whole().await.eras()[0].base.offset.0 > 200);
    history.close().await;

    std::fs::remove_dir_all(dir.path().join(DIR)).unwrap();
    let history = indexed(&dir, UNLIMITED, &entries[..20]).await;
    check_index(&history).await;
    history.close().await;
}

#[tokio::test]
async fn shards_go_with_their_eras() {
    let (dir, entries) = (TempDir::new().unwrap(), Script::new().churn(400).entries);
    let history = history(&SimFs::new(1), Limits { bytes: 16_000, ..UNLIMITED }, &[]).await;
    let store = history.flush(false).await.unwrap();
    let mut shards = index::Shards::open(&dir.path().join(INDEX_DIR), store.clone()).unwrap();
    for some in entries.chunks(101) {
        for applied in some {
            history.record(applied.clone()).await;
        }
        history.settle().await.unwrap();
        store.lock().trim(0).unwrap();
        while shards.work().unwrap() {}
    }
    drop(shards);
    let oldest = store.lock().eras()[0].base.offset.0;
    assert!(oldest > 200);
    tamper(&dir, |db| assert_eq!(*db.first().unwrap().unwrap().0, oldest.to_be_bytes()));
}
