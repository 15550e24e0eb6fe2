//! Checks on the addresses and the listener names that nodes announce.

use crate::{Error, ErrorCode};

/// Splits `HOST:PORT`. An IPv6 host goes in brackets, which it keeps.
pub fn split_address(address: &str) -> Result<(&str, u16), Error> {
    let valid_host = |host: &str| match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(v6) => v6.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            (1..=253).contains(&host.len())
                && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
        }
    };
    address
        .rsplit_once(':')
        .and_then(|(host, port)| Some((host, port.parse().ok()?)))
        .filter(|(host, _)| valid_host(host))
        .ok_or_else(|| {
            Error::new(ErrorCode::InvalidRequest, format!("{address:?} is not an address"))
                .with_help("write it as HOST:PORT, like 127.0.0.1:9092")
        })
}

pub fn check_listener_name(name: &str) -> Result<(), Error> {
    if (1..=64).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    {
        return Ok(());
    }
    Err(Error::new(ErrorCode::InvalidRequest, format!("{name:?} is not a name for a listener"))
        .with_help("use 1 to 64 of the characters a-z, A-Z, 0-9, '_' and '-'"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_a_host_and_a_port() {
        assert_eq!(split_address("broker-1.example:9092"), Ok(("broker-1.example", 9092)));
        assert_eq!(split_address("[::1]:9092"), Ok(("[::1]", 9092)));
        for bad in ["", "host", ":9092", "host:", "host:99999", "http://host:1", "::1:9092", "a b:1"] {
            assert!(split_address(bad).is_err(), "{bad}");
        }
    }
}
