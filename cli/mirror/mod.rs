//! `raftline mirror`: copy topics from a Kafka or another raftline, and take them over.

mod check;
mod promote;
mod spec;
mod status;
mod verify;

use std::time::Duration;

use raftline_metadata::mirror::view;
use raftline_proto::{MirrorId, v1};
use raftline_rpc::v1::mirrors_client::MirrorsClient;
use raftline_rpc::{Channel, Patience, with_limits};
use tonic::{Response, Status};

use self::spec::{Changes, SpecFlags};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result, warn};
use crate::output::{Output, count};

/// The brokers wait for the source and for a drain, and then say why they gave up.
const PATIENCE: Duration = Duration::from_secs(300);
const LIST_PATIENCE: Patience = Patience {
    attempt: Duration::from_secs(3),
    total: Duration::from_secs(12),
    unreachable: Duration::from_secs(2),
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Say what a mirror would carry over, what it would not, and how much disk it needs
    Check {
        #[command(flatten)]
        spec: SpecFlags,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Start to copy. The topics are read-only here until they are promoted
    Create {
        name: String,
        #[command(flatten)]
        spec: SpecFlags,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// List the mirrors
    List {
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Show each topic's state and lag
    Status(Named),
    /// Compare both sides offset by offset, and name the first difference
    Verify(verify::Args),
    /// Change which topics a mirror takes, how it reaches the source, or its throttle
    ///
    /// Each flag replaces all that the mirror had for it. Topics that have been taken stay.
    #[command(mut_group("Changes", |group| group.required(true)))]
    Alter {
        name: String,
        #[command(flatten)]
        changes: Changes,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Stop copying for now
    Pause(Named),
    /// Go on copying, and try the topics that have failed again
    Resume(Named),
    /// End the copying, and open the topics for writes
    Promote(promote::Args),
    /// Forget a mirror. Its topics stay, and take writes from then on
    Delete {
        name: String,
        /// Do not ask
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        client: ClientFlags,
    },
}

#[derive(Debug, clap::Args)]
pub struct Named {
    name: String,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Check { spec, client } => check::run(spec.into(), &client, out).await,
        Command::Create { name, spec, client } => create(name, spec.into(), &client, out).await,
        Command::List { client } => status::list(&list(&client).await?, &client, out),
        Command::Status(Named { name, client }) => status::run(name, &client, out).await,
        Command::Verify(args) => verify::run(args, out).await,
        Command::Alter { name, changes, client } => {
            let spec = changes.applied_to(find(&client, &name).await?.spec.unwrap_or_default());
            alter(v1::AlterMirrorRequest { name, spec: Some(spec), paused: None }, "altered", &client, out)
                .await
        }
        Command::Pause(Named { name, client }) => {
            alter(v1::AlterMirrorRequest { name, spec: None, paused: Some(true) }, "paused", &client, out)
                .await
        }
        Command::Resume(Named { name, client }) => {
            alter(v1::AlterMirrorRequest { name, spec: None, paused: Some(false) }, "resumed", &client, out)
                .await
        }
        Command::Promote(args) => promote::run(args, out).await,
        Command::Delete { name, yes, client } => promote::delete(name, yes, &client, out).await,
    }
}

/// Finds a broker that answers, and asks it once. These calls are slow, and a repeat would hide their errors.
async fn call<T, F>(client: &ClientFlags, call: impl FnOnce(MirrorsClient<Channel>) -> F) -> Result<T>
where
    F: Future<Output = std::result::Result<Response<T>, Status>>,
{
    let contacts = client.contacts()?;
    let ping = |node| async move { MirrorsClient::new(node).list_mirrors(v1::ListMirrorsRequest {}).await };
    contacts.call(LIST_PATIENCE, ping).await?;
    match tokio::time::timeout(PATIENCE, call(with_limits!(MirrorsClient::new(contacts.current().1)))).await {
        Ok(answer) => Ok(answer.map_err(raftline_proto::Error::from)?.into_inner()),
        Err(_) => Err(Failure::new("the broker did not answer")
            .help("see what has happened with `raftline mirror list`")),
    }
}

async fn list(client: &ClientFlags) -> Result<Vec<v1::Mirror>> {
    Ok(call(client, |mut node| async move { node.list_mirrors(v1::ListMirrorsRequest {}).await })
        .await?
        .mirrors)
}

async fn find(client: &ClientFlags, name: &str) -> Result<v1::Mirror> {
    list(client).await?.into_iter().find(|mirror| mirror.name == name).ok_or_else(|| {
        Failure::new(format!("mirror {name:?} does not exist"))
            .help("see the mirrors with `raftline mirror list`")
    })
}

async fn create(name: String, spec: v1::MirrorSpec, client: &ClientFlags, out: &mut Output) -> Result {
    let request =
        v1::CreateMirrorRequest { name, spec: Some(spec), mirror_id: MirrorId::random().to_bytes() };
    let created = call(client, |mut node| async move { node.create_mirror(request).await }).await?;
    let mirror = created.mirror.unwrap_or_default();
    created.notes.iter().for_each(|note| warn(note));
    if client.json {
        return out.json(&status::mirror_json(&mirror));
    }
    let (name, topics) = (mirror.name, count(mirror.topics, "topic"));
    out.line(format!("created mirror {name}, with {topics}; follow it with `raftline mirror status {name}`"))
}

async fn alter(
    request: v1::AlterMirrorRequest,
    verb: &str,
    client: &ClientFlags,
    out: &mut Output,
) -> Result {
    let has_spec = request.spec.is_some();
    let altered = call(client, |mut node| async move { node.alter_mirror(request).await }).await?;
    let mirror = altered.mirror.unwrap_or_default();
    altered.notes.iter().for_each(|note| warn(note));
    if client.json {
        return out.json(&status::mirror_json(&mirror));
    }
    let selection =
        mirror.spec.filter(|_| has_spec).map(|spec| format!("; it now copies {}", view::spec(&spec)));
    out.line(format!("{verb} mirror {}{}", mirror.name, selection.unwrap_or_default()))
}
