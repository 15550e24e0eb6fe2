//! `raftline log`: the records in a broker's files, read offline. No file is changed or locked.

mod dump;
mod hidden;
mod verify;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use raftline_controller::history::Archive;
use raftline_metadata::Image;
use raftline_proto::{Clock, PartitionId, TopicId};
use raftline_storage::{AsideSegment, Identity, Inspection, Log, OsFs, Role};

use crate::failure::{Failure, Result};
use crate::offline::{self, TopicOrPartition};
use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print the records in a broker's data directory, without markers and what is aborted or undecided
    Dump(dump::Args),
    /// Check every record in a broker's data directory, and say where any damage is
    Verify(verify::Args),
}

pub fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Dump(args) => dump::run(&args, out),
        Command::Verify(args) => verify::run(&args, out),
    }
}

#[derive(Debug, clap::Args)]
struct Flags {
    /// Only this topic or partition. The topic is a name or an id [default: all]
    #[arg(value_name = "TOPIC[/PARTITION]", value_parser = TopicOrPartition::parse)]
    only: Option<TopicOrPartition>,
    /// The broker's data directory
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// A controller's data directory, which knows the names of topics [default: one beside --data-dir]
    #[arg(long, value_name = "DIR")]
    names_from: Option<PathBuf>,
    /// Use JSON, one value per line
    #[arg(long)]
    json: bool,
}

struct Files {
    inspection: Inspection,
    /// Empty unless they were asked for.
    set_aside: Vec<AsideSegment>,
    /// A broker's files know topics only by id. This is empty if no controller's are at hand.
    names: Image,
    only: Option<(TopicId, Option<u32>)>,
}

impl Files {
    fn open(flags: &Flags, set_aside: bool) -> Result<Files> {
        let identity = offline::identity(&flags.data_dir, Role::Broker)?;
        let names = match &flags.names_from {
            Some(dir) => names_in(dir, &identity)?,
            None => offline::children(&flags.data_dir.join(".."))
                .find_map(|dir| names_in(&dir, &identity).ok())
                .unwrap_or_default(),
        };
        let find = |TopicOrPartition { topic, partition }: &TopicOrPartition| {
            let id = names.topic_named(topic).map(|topic| topic.id).or_else(|| topic.parse().ok());
            id.map(|id| (id, *partition)).ok_or_else(|| match names.cluster_id() {
                Some(_) => Failure::new(format!("there is no topic {topic:?}")),
                None => Failure::new(format!("a broker's files know topics by id, and not as {topic:?}"))
                    .help("pass --names-from with a controller's data directory")
                    .help("or give the id, which `raftline topic describe NAME --json` shows"),
            })
        };
        let only = flags.only.as_ref().map(find).transpose()?;
        let inspection = Inspection::open(Arc::new(OsFs), &flags.data_dir, Clock::start().now())?;
        let set_aside =
            if set_aside { AsideSegment::list(Arc::new(OsFs), &flags.data_dir)? } else { Vec::new() };
        let files = Files { inspection, set_aside, names, only };
        match &flags.only {
            Some(only) if files.logs().is_empty() && files.set_aside().next().is_none() => {
                Err(Failure::new(format!("broker {} has no records of {only}", identity.node_id))
                    .help("with no topic, `raftline log verify` lists the partitions that it has"))
            }
            _ => Ok(files),
        }
    }

    fn is_wanted(&self, id: PartitionId) -> bool {
        self.only
            .is_none_or(|(topic, index)| topic == id.topic && index.is_none_or(|index| index == id.index))
    }

    fn set_aside(&self) -> impl Iterator<Item = &AsideSegment> {
        self.set_aside.iter().filter(|segment| self.is_wanted(segment.partition()))
    }

    /// Fails if the journal or the checkpoints are damaged.
    fn check_whole(&self) -> Result {
        self.inspection.damage().map_or(Ok(()), |damage| {
            Err(Failure::new(format!("{damage}; the latest records of any partition may be missing"))
                .help("the broker rebuilds its logs from the segments when it starts"))
        })
    }

    /// The logs that were asked for, in order of name.
    fn logs(&self) -> Vec<(PartitionId, &Log)> {
        let mut logs: Vec<_> = self.inspection.logs().filter(|(id, _)| self.is_wanted(*id)).collect();
        logs.sort_by_key(|(id, _)| (self.names.topic(id.topic).map(|topic| &topic.name), *id));
        logs
    }

    /// Its name, or else its id.
    fn topic(&self, id: TopicId) -> String {
        self.names.topic(id).map_or_else(|| id.to_string(), |topic| topic.name.to_string())
    }

    fn damage(&self, message: String) -> Failure {
        let failure = Failure::new(message).help(
            "a broker copies a damaged partition again from another replica, once a read meets the damage",
        );
        if self.inspection.stopped_cleanly() {
            failure
        } else {
            failure.help(
                "if this broker is running, a file that it has just removed can look like damage: try again",
            )
        }
    }
}

fn names_in(dir: &Path, broker: &Identity) -> Result<Image> {
    if offline::identity(dir, Role::Controller)?.cluster_id != broker.cluster_id {
        return Err(Failure::new(format!("{dir:?} belongs to another cluster than the broker")));
    }
    Ok(Archive::open(Arc::new(OsFs), dir)?.now().clone())
}
