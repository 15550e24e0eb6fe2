//! Rebuilds the quorum from one controller's data directory, when most controllers are gone for good.
//!
//! The survivor may lack entries that brokers have applied, and nobody can say how many. So a new
//! generation starts, in which every offset and epoch has leapt far past what those entries can have
//! reached. No broker is registered in it, and no partition has a leader or an in-sync replica: the
//! logs themselves decide, once the brokers are back. The old files are kept beside the new.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::{
    Broker, BrokerState, Change, Generation, Image, Members, Partition, Reason, Record, Voter,
};
use raftline_proto::{
    BrokerEpoch, ControllerEpoch, ControllerId, DirectoryId, Error, ErrorCode, LeaderEpoch, MetadataOffset,
    PartitionEpoch,
};
use raftline_storage::{DataDir, Fs, Identity, Role};

use crate::blocking;
use crate::fault::{Faults, fatal};
use crate::history::{self, History, Limits};
use crate::raft::Survivor;

/// How far each kind of epoch leaps for each generation. It leaves room for 2,000 recoveries.
const EPOCH_LEAP: u64 = 1_000_000;
const OFFSET_LEAP: u64 = 1_000_000_000;
/// Kafka's protocol carries epochs as signed 32-bit numbers, and a producer id holds a broker epoch.
const HIGHEST_EPOCH: u64 = i32::MAX as u64 - EPOCH_LEAP;
const RECORDS_PER_ENTRY: usize = 2000;

/// What a recovery did.
#[derive(Clone, Debug)]
pub struct Recovered {
    /// The only voter.
    pub survivor: Voter,
    /// The metadata that the survivor had. Whatever came after it is lost.
    pub found: Image,
    pub generation: u32,
    /// Where the old Raft log and snapshot are now.
    pub kept: PathBuf,
}

/// The start of a new generation.
#[derive(Debug)]
pub struct Plan {
    /// The new log starts after this epoch and offset.
    pub epoch: ControllerEpoch,
    pub offset: MetadataOffset,
    pub generation: Generation,
    /// One for each entry.
    pub changes: Vec<Change>,
}

/// Recovers from the stopped controller at `path`, into `generation` or else the next one.
pub async fn run(fs: Arc<dyn Fs>, path: &Path, generation: Option<u32>) -> Result<Recovered, Error> {
    let path = path.to_owned();
    let (dir, id) = blocking(move || open(fs, &path)).await?;
    let faults = Faults::default();
    // The controller's own limits are not known here, and it applies them when it starts.
    let unlimited = Limits { age: Duration::MAX, bytes: u64::MAX };
    let history =
        History::start(dir.fs().clone(), dir.path().join(history::DIR), None, unlimited, faults.clone());
    let recovered = async {
        let survivor = Survivor::open(&dir, id, history.clone(), faults.clone()).await?;
        let (found, voter) = (survivor.image(), survivor.voter().clone());
        let id = u128::from_be_bytes(DirectoryId::random().0) as u64;
        let plan = plan(&found, &voter, survivor.position(), generation, id)?;
        let generation = plan.generation.number;
        let kept = survivor.start_over(&dir, plan).await?;
        Ok(Recovered { survivor: voter, found, generation, kept })
    };
    let recovered = recovered.await;
    history.close().await;
    faults.check().and(recovered)
}

fn open(fs: Arc<dyn Fs>, path: &Path) -> Result<(DataDir, ControllerId), Error> {
    let identity = Identity::read(&*fs, path)?.filter(|identity| identity.role == Role::Controller);
    let Identity { node_id, directory_id, .. } = identity.ok_or_else(|| {
        Error::new(ErrorCode::Refused, format!("{path:?} is not the data directory of a controller"))
            .with_help("give the --data-dir of the surviving controller")
    })?;
    let dir = DataDir::open(fs, path, Role::Controller, node_id, directory_id)
        .map_err(|error| fatal(error).with_help("stop the controller first"))?;
    crate::formats::check(&dir).map_err(fatal)?;
    Ok((dir, ControllerId(node_id)))
}

/// Plans the recovery of `image`, by a survivor whose Raft log has reached `position`.
pub fn plan(
    image: &Image,
    survivor: &Voter,
    position: (ControllerEpoch, MetadataOffset),
    number: Option<u32>,
    id: u64,
) -> Result<Plan, Error> {
    let refused = |message: String| Error::new(ErrorCode::Refused, message);
    let old = image.generation();
    let number = number.unwrap_or(old.number + 1);
    let leaps =
        number.checked_sub(old.number).filter(|leaps| *leaps > 0).map(u64::from).ok_or_else(|| {
            refused(format!(
                "cannot recover into generation {number}: this copy is of generation {}",
                old.number
            ))
        })?;
    let leap = |highest: u64| {
        Some(highest.saturating_add(leaps * EPOCH_LEAP)).filter(|epoch| *epoch <= HIGHEST_EPOCH).ok_or_else(
            || refused(format!("cannot recover into generation {number}: the epochs would overflow")),
        )
    };
    let highest = |epoch: fn(&Partition) -> u32| {
        image.topics().flat_map(|topic| &topic.partitions).map(epoch).max().unwrap_or(0)
    };
    let leader_epoch = highest(|partition| partition.leader_epoch.0).max(old.leader_epoch.0);
    let generation = Generation {
        number,
        id,
        broker_epoch: BrokerEpoch(leap(image.last_broker_epoch().0)?),
        leader_epoch: LeaderEpoch(leap(leader_epoch.into())? as u32),
    };
    let epoch = PartitionEpoch(leap(highest(|partition| partition.epoch.0).into())? as u32);

    let cause = format!("the quorum was recovered from controller {}", survivor.id);
    let change = |records| Change { cause: cause.clone(), records };
    let fence = |broker: &Broker| {
        Record::BrokerSet(Broker {
            state: BrokerState::Fenced,
            reason: Reason::MissingSinceRecovery,
            ..broker.clone()
        })
    };
    let mut records = vec![Record::QuorumRecovered(generation), Record::QuorumSet(vec![survivor.clone()])];
    records.extend(image.brokers().map(fence));
    let (mut changes, mut size) = (Vec::new(), records.len());
    for topic in image.topics() {
        let mut rest = (0..).zip(&topic.partitions).peekable();
        while rest.peek().is_some() {
            if size >= RECORDS_PER_ENTRY {
                changes.push(change(std::mem::take(&mut records)));
                size = 0;
            }
            let distrust = |(index, old): (u32, &Partition)| {
                let partition = Partition {
                    leader: None,
                    leader_epoch: generation.leader_epoch,
                    epoch,
                    isr: Members::new(),
                    eligible: Members::new(),
                    restarted: Members::new(),
                    former: old.replicas.clone(),
                    ..old.clone()
                };
                (index, partition)
            };
            let partitions: Vec<_> = rest.by_ref().take(RECORDS_PER_ENTRY).map(distrust).collect();
            size += partitions.len();
            records.push(Record::PartitionsSet { topic: topic.id, partitions });
        }
    }
    changes.push(change(records));
    Ok(Plan {
        epoch: ControllerEpoch(leap(position.0.0)?),
        offset: MetadataOffset(position.1.0 + leaps * OFFSET_LEAP),
        generation,
        changes,
    })
}
