//! `raftline combined`: a controller and a broker with one id, in one process.

use std::path::PathBuf;

use raftline_metadata::Voter;
use raftline_proto::{BrokerId, ControllerId};
use raftline_storage::{Identity, OsFs};

use super::gate::{AdminFlags, LimitFlags, ListenerFlags, SecurityFlags};
use super::nodes::{self, Nodes};
use super::{ProcessFlags, broker, controller, listen, node_id};
use crate::failure::{Failure, Result};
use crate::flags;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The id of both the controller and the broker
    #[arg(long, value_parser = node_id)]
    id: u32,
    /// Where they keep their data, in the folders controller and broker. Created if missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Every controller, this one included
    #[arg(long, value_name = "ID@HOST:PORT,...", required = true, value_delimiter = ',', value_parser = controller::voter)]
    quorum: Vec<Voter>,
    /// The address that the controller listens on [default: its own address in --quorum]
    #[arg(long, value_name = "HOST:PORT", value_parser = flags::address)]
    controller_listen: Option<String>,
    #[command(flatten)]
    place: broker::Place,
    #[command(flatten)]
    process: ProcessFlags,
    #[command(flatten)]
    store: super::store::StoreFlags,
    #[command(flatten)]
    security: SecurityFlags,
    #[command(flatten)]
    listener_security: ListenerFlags,
    #[command(flatten)]
    admin: AdminFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    controller: controller::Tuning,
    #[command(flatten)]
    broker: broker::Tuning,
}

pub async fn run(args: Args) -> Result {
    let (id, dir) = (args.id, &args.data_dir);
    let own = controller::own_entry(ControllerId(id), &args.quorum)?;
    let stop = args.process.prepare("info")?;
    // Starting beside that node's files would look like the loss of its disk.
    if let Some(Identity { role, node_id, .. }) = Identity::read(&OsFs, dir)? {
        return Err(Failure::new(format!("data directory {dir:?} belongs to {role} {node_id} alone"))
            .help(format!("to keep its data, move all that is in it to {:?}", dir.join(role.to_string()))));
    }
    let remedy = "give the controller and the broker a port each, in --quorum and --listen";
    let listener = listen(args.controller_listen.as_ref().unwrap_or(&own.address), remedy).await?;
    args.security.check_exposure(&listener)?;
    let (gate, addresses) =
        (args.security.config(&args.limits)?, args.quorum.iter().map(|it| it.address.clone()));
    let of_broker = raftline_broker::Config {
        gate: gate.clone(),
        object_store: args.store.config(),
        ..raftline_broker::Config::new(BrokerId(id), dir.join("broker"), String::new(), addresses.collect())
    };
    let (of_broker, sockets) = args.place.open(of_broker, &args.security, args.listener_security).await?;
    if args.quorum.iter().any(|voter| voter.address == of_broker.advertise) {
        return Err(Failure::new(format!(
            "the broker would advertise {}, which is a controller's address",
            of_broker.advertise
        ))
        .help(remedy));
    }
    let of_controller = args.controller.applied_to(raftline_controller::Config {
        first_admin: args.admin.first_admin(&gate)?,
        gate,
        object_store: args.store.config(),
        ..raftline_controller::Config::new(ControllerId(id), dir.join("controller"), args.quorum)
    })?;

    let (mut controllers, mut brokers) = (Nodes::default(), Nodes::default());
    let node = raftline_controller::run(of_controller, listener, controllers.stop.clone());
    controllers.spawn(format!("controller {id}"), node);
    let node = raftline_broker::run(
        args.broker.applied_to(of_broker),
        sockets,
        broker::FRONT_ENDS,
        brokers.stop.clone(),
    );
    brokers.spawn(format!("broker {id}"), node);
    nodes::run(controllers, brokers, async {
        stop.cancelled().await;
        Ok(())
    })
    .await
}
