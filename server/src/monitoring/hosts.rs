//! The names by which a node may be called over loopback.
//!
//! Whoever owns a domain can point it at 127.0.0.1, and a browser then lets that domain's pages read
//! from a local node. Such a request still carries the domain as its `Host`.

use std::net::IpAddr;

use axum::http::uri::Authority;

pub struct Hosts {
    names: Vec<String>,
    /// The port is advertised on loopback, so its requests may have been passed on from there, as a
    /// container's are.
    pub(crate) advertised_locally: bool,
}

impl Hosts {
    /// Takes the node's own addresses, as `HOST:PORT`. The first is that of the port being served.
    pub fn new<'a>(addresses: impl IntoIterator<Item = &'a String>) -> Hosts {
        let names: Vec<_> = addresses.into_iter().filter_map(|address| name(address.as_bytes())).collect();
        Hosts { advertised_locally: names.first().is_some_and(|name| is_local(name)), names }
    }

    /// The port does not count: a tunnel may have another.
    pub(crate) fn include(&self, host: &[u8]) -> bool {
        name(host).is_some_and(|name| self.names.contains(&name) || is_local(&name))
    }
}

fn is_local(name: &str) -> bool {
    name == "localhost"
        || name.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified())
}

fn name(address: &[u8]) -> Option<String> {
    let authority = Authority::try_from(address).ok()?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_and_advertised_names_are_the_nodes_own() {
        let hosts = Hosts::new(&["Broker-1.example:9092".to_owned(), "[2001:db8::1]:9092".to_owned()]);
        for own in [
            "localhost",
            "LOCALHOST.:80",
            "127.0.0.2:1",
            "[::1]:9092",
            "broker-1.example:8080",
            "[2001:db8::1]",
        ] {
            assert!(hosts.include(own.as_bytes()), "{own}");
        }
        for foreign in
            ["", "other.example", "localhost.other.example", "127.0.0.1.example", "192.0.2.1", "a b"]
        {
            assert!(!hosts.include(foreign.as_bytes()), "{foreign}");
        }
    }
}
