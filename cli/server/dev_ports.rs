//! The ports of `raftline dev`.
//!
//! The nodes always reach each other on loopback. With `--listen` or `--advertise`, clients get a listener of their own
//! on each broker, so that its advertised address may be one that only a container's host can reach.

use std::collections::BTreeMap;

use raftline_broker::Sockets;
use raftline_proto::address::split_address;
use tokio::net::TcpListener;

use super::dev_layout::Layout;
use super::{is_wildcard, listen, port_of};
use crate::failure::{Failure, Result};
use crate::flags;

const LOOPBACK: &str = "127.0.0.1";
const CLIENTS: &str = "clients";
/// How far the controllers' ports lie above the first broker's, which leaves room for more brokers.
const CONTROLLER_PORT_GAP: u16 = 100;

#[derive(Debug, clap::Args)]
pub(super) struct PortFlags {
    /// The first broker's port; the others follow it. With 0, every node takes any free port
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(..=65_000))]
    port: u16,
    /// Where the brokers listen for clients. A port here overrides --port [default: 127.0.0.1]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = place)]
    listen: Option<Place>,
    /// Where clients reach the first broker; the others' ports follow it [default: where it listens, or localhost for 0.0.0.0]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = advertised)]
    advertise: Option<Place>,
}

#[derive(Clone, Debug)]
struct Place {
    host: String,
    port: Option<u16>,
}

pub(super) struct Ports {
    pub controllers: Vec<(String, TcpListener)>,
    pub brokers: Vec<BrokerPorts>,
}

pub(super) struct BrokerPorts {
    pub sockets: Sockets,
    pub address: String,
    pub listeners: BTreeMap<String, String>,
}

fn place(text: &str) -> std::result::Result<Place, String> {
    let has_port = text.contains(':') && !text.trim_end().ends_with(']');
    let address = flags::address(&if has_port { text.to_owned() } else { format!("{}:0", text.trim()) })?;
    let (host, port) = split_address(&address).map_err(|error| error.message)?;
    Ok(Place { host: host.into(), port: has_port.then_some(port) })
}

fn advertised(text: &str) -> std::result::Result<Place, String> {
    Some(place(text)?).filter(|place| !place.is_wildcard() && place.port != Some(0)).ok_or_else(|| {
        "nobody can connect to it; give the name or IP address by which clients reach this machine".into()
    })
}

impl Place {
    fn is_wildcard(&self) -> bool {
        is_wildcard(&format!("{}:1", self.host))
    }
}

impl BrokerPorts {
    /// The address for clients.
    pub fn shown(&self) -> String {
        self.listeners.get(CLIENTS).unwrap_or(&self.address).clone()
    }
}

impl PortFlags {
    fn advertised_host(&self) -> Option<&str> {
        let place = self.advertise.as_ref().or(self.listen.as_ref())?;
        Some(if place.is_wildcard() { "localhost" } else { &place.host })
    }

    /// Those by which clients may reach the brokers.
    pub fn names(&self) -> Vec<String> {
        let names = ["localhost", LOOPBACK].into_iter().chain(self.advertised_host());
        names.map(|name| name.trim_matches(['[', ']']).to_owned()).collect()
    }

    pub async fn bind(&self, layout: Layout) -> Result<Ports> {
        let first = self.listen.as_ref().and_then(|place| place.port).unwrap_or(self.port);
        let nth_port = |first: u16, nth: u16| match first {
            0 => Ok(0),
            _ => first
                .checked_add(nth)
                .ok_or_else(|| Failure::new(format!("there is no port {nth} above {first}"))),
        };
        let bind = async |host: &str, port: u16| {
            let remedy =
                "stop the process that has it (another `raftline dev`?), or move the cluster with --port";
            let socket = listen(&format!("{host}:{port}"), remedy).await?;
            Ok::<_, Failure>((port_of(&socket)?, socket))
        };
        let mut ports = Ports { controllers: Vec::new(), brokers: Vec::new() };
        for nth in 0..layout.brokers {
            let host = self.listen.as_ref().map_or(LOOPBACK, |place| &place.host);
            let (port, socket) = bind(host, nth_port(first, nth)?).await?;
            let Some(host) = self.advertised_host() else {
                let (sockets, address) = (socket.into(), format!("{LOOPBACK}:{port}"));
                ports.brokers.push(BrokerPorts { sockets, address, listeners: BTreeMap::new() });
                continue;
            };
            let advertised = self.advertise.as_ref().and_then(|place| place.port);
            let advertised = advertised.map_or(Ok(port), |first| nth_port(first, nth))?;
            let (own_port, main) = bind(LOOPBACK, 0).await?;
            ports.brokers.push(BrokerPorts {
                sockets: Sockets { main, named: [(CLIENTS.into(), socket)].into() },
                address: format!("{LOOPBACK}:{own_port}"),
                listeners: [(CLIENTS.into(), format!("{host}:{advertised}"))].into(),
            });
        }
        for nth in 0..layout.controllers {
            let (port, socket) = bind(LOOPBACK, nth_port(first, CONTROLLER_PORT_GAP + nth)?).await?;
            ports.controllers.push((format!("{LOOPBACK}:{port}"), socket));
        }
        Ok(ports)
    }
}
