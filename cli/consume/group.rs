//! `raftline consume --group`: commits the records that have been printed and flushed, and no others.
//!
//! The consumer counts records as handled when it is asked for more, which happens only after a flush.

use std::time::Duration;

use raftline_client::{GroupConfig, GroupConsumer, GroupType, Position};
use raftline_proto::units::parse_duration;
use tokio_util::sync::CancellationToken;

use super::{Args, receive};
use crate::failure::{Failure, Result, warn};
use crate::output::Output;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Consumer groups")]
pub struct GroupFlags {
    /// Share the partitions with this group, go on from its commits, and commit what is printed.
    /// --from-beginning and --from apply only where it has no commit
    #[arg(long = "group", id = "group", value_name = "G", conflicts_with = "partition")]
    pub name: Option<String>,
    /// Be a static member: keep the partitions over a restart within the session timeout
    #[arg(long, value_name = "ID", requires = "group")]
    instance_id: Option<String>,
    /// How long after a crash the partitions go to other members [default: 10s]
    #[arg(long, value_name = "TIME", requires = "group", value_parser = parse_duration)]
    session_timeout: Option<Duration>,
}

pub async fn run(group: &str, args: &Args, out: &mut Output, stop: &CancellationToken) -> Result {
    let Some(consumer) = stop.run_until_cancelled(join(group, args)).await else { return Ok(()) };
    let mut consumer = consumer?;
    let printing = receive::print_all(&mut consumer, args.max.unwrap_or(u64::MAX), args, out);
    match stop.run_until_cancelled(printing).await.unwrap_or(Ok(())) {
        Ok(()) => Ok(consumer.close().await?),
        Err(Failure::OutputClosed) => {
            consumer.leave().await.map_err(Failure::from).and(Err(Failure::OutputClosed))
        }
        Err(failure) => {
            consumer.leave().await.unwrap_or_else(|error| warn(error.message()));
            Err(failure)
        }
    }
}

async fn join(group: &str, args: &Args) -> Result<GroupConsumer> {
    let config = GroupConfig::new(group).topics(&args.topics).start(args.position());
    let config =
        config.consumer(raftline_client::ConsumerConfig::new().read_uncommitted(args.read_uncommitted));
    let config = args.group.instance_id.iter().fold(config, GroupConfig::instance_id);
    let config = args.group.session_timeout.into_iter().fold(config, GroupConfig::session_timeout);
    let client = args.client.connect_from(args.rack.as_deref()).await?;
    let consumer = client.group_consumer(config).await?;
    if args.until_end
        && args.position() == Position::End
        && client.admin().group_offsets(group).await?.is_empty()
        // A queue has no commits, and the first receive says that it is one.
        && !client.admin().describe_group(group).await.is_ok_and(|it| it.kind == GroupType::Share)
    {
        warn("the group has no commit, so it starts at the end; to read what is there, `group reset` it");
    }
    Ok(consumer)
}
