//! `raftline quorum recover`: works on one controller's files, and says what may be lost.

use std::path::PathBuf;
use std::sync::Arc;

use raftline_controller::recover::{self, Recovered};
use raftline_proto::ids;
use raftline_storage::OsFs;
use serde_json::json;

use crate::failure::Result;
use crate::moment::{local_time, utc_time};
use crate::output::{Output, count};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The data directory of the surviving controller, which must be stopped
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The generation to start. Brokers name the one that they need, if it is not the next
    #[arg(long, value_name = "N")]
    generation: Option<u32>,
    /// Use JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let Recovered { survivor, found, recovery_epoch: generation, kept } =
        recover::run(Arc::new(OsFs), &args.data_dir, args.generation).await?;
    let id = survivor.id;
    let brokers: Vec<_> = found.brokers().map(|broker| broker.id.0).collect();
    if args.json {
        return out.json(&json!({
            "controller": id.0,
            "generation": generation,
            "last_offset": found.offset().0,
            "last_time": utc_time(found.unix_ms()),
            "topics": found.topic_count(),
            "partitions": found.partition_count(),
            "brokers": brokers,
            "old_files": kept.to_string_lossy(),
        }));
    }
    let text = format!(
        "controller {id} is now a quorum of one, in generation {generation}
it has the metadata up to offset {offset}, of {time}: {topics}, {partitions}, brokers {brokers}
its old files are kept in {kept:?}

What may be lost: every change to the metadata after that time.
  Topics and partitions created since are unknown. Brokers move their logs to set-aside/.
  Topics deleted since come back empty. Settings, moves and drains go back to how they were.
  The other partitions keep their records: each waits for its brokers, and elects the longest log.

What to do next:
  1. Make sure that the other controllers stay down, or have empty data directories.
  2. Start controller {id} as before, and every broker that is not running.
  3. See with `raftline cluster status` that the partitions have leaders.
  4. Grow the quorum again with `raftline quorum add`.",
        offset = found.offset(),
        time = local_time(found.unix_ms()),
        topics = count(found.topic_count() as u64, "topic"),
        partitions = count(found.partition_count() as u64, "partition"),
        brokers = if brokers.is_empty() { "none".into() } else { ids::list(&brokers) },
    );
    text.lines().try_for_each(|line| out.line(line))
}
