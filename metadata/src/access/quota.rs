//! Whom a quota is for, and which of several applies.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use raftline_proto::units::format_rate;
use raftline_proto::{Error, ErrorCode, ids, v1};

use super::user::{ANY, check_user_name};
use raftline_proto::v1::Quota;

/// A client's id counts up to here.
pub const MAX_CLIENT_ID_BYTES: usize = 256;

/// A user, a client id, both together, or an address. [`ANY`] is the default for each.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tenant {
    pub user: Option<Arc<str>>,
    pub client: Option<Arc<str>>,
    pub address: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rate {
    Produce,
    Fetch,
    Changes,
    Connections,
}

impl Rate {
    pub const ALL: [Rate; 4] = [Rate::Produce, Rate::Fetch, Rate::Changes, Rate::Connections];

    pub fn of(self, mut quota: Quota) -> Option<u64> {
        *self.within(&mut quota)
    }

    pub fn within(self, quota: &mut Quota) -> &mut Option<u64> {
        match self {
            Rate::Produce => &mut quota.produce,
            Rate::Fetch => &mut quota.fetch,
            Rate::Changes => &mut quota.changes,
            Rate::Connections => &mut quota.connections,
        }
    }

    pub fn name(self) -> &'static str {
        ["produce", "fetch", "changes", "connections"][self as usize]
    }

    pub fn kafka_name(self) -> &'static str {
        ["producer_byte_rate", "consumer_byte_rate", "controller_mutation_rate", "connection_creation_rate"]
            [self as usize]
    }

    pub fn format(self, value: u64) -> String {
        if matches!(self, Rate::Produce | Rate::Fetch) { format_rate(value) } else { format!("{value}/s") }
    }
}

/// The rates on bytes, and the others where they are set.
pub fn describe_quota(quota: Quota) -> String {
    let part = |rate: Rate| match rate.of(quota) {
        Some(value) => Some(format!("{} {}", rate.name(), rate.format(value))),
        None => matches!(rate, Rate::Produce | Rate::Fetch).then(|| format!("{} not set", rate.name())),
    };
    Vec::from_iter(Rate::ALL.into_iter().filter_map(part)).join(", ")
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidRequest, message)
}

impl Tenant {
    /// `None` is the default user.
    pub fn user(name: Option<&str>) -> Tenant {
        Tenant { user: Some(name.unwrap_or(ANY).into()), ..Tenant::default() }
    }

    pub fn address(address: IpAddr) -> Tenant {
        Tenant { address: Some(address.to_canonical().to_string().into()), ..Tenant::default() }
    }

    /// The user, if it names nothing else.
    pub fn as_user(&self) -> Option<&str> {
        self.user.as_deref().filter(|_| self.client.is_none())
    }

    pub fn from_wire(v1::Tenant { user, client_id, address }: v1::Tenant) -> Result<Tenant, Error> {
        if address.is_some() == (user.is_some() || client_id.is_some()) {
            return Err(invalid("a quota is for a user, a client id or both, or else for an address"));
        } else if let Some(address) = address.as_deref().filter(|address| *address != ANY) {
            let unfit = |_| invalid(format!("{address:?} is not an IP address"));
            return address.parse().map(Tenant::address).map_err(unfit);
        } else if client_id.as_ref().is_some_and(|id| !(1..=MAX_CLIENT_ID_BYTES).contains(&id.len())) {
            return Err(invalid(format!("a client id in a quota has 1 to {MAX_CLIENT_ID_BYTES} bytes")));
        }
        user.as_deref().filter(|user| *user != ANY).map(check_user_name).transpose()?;
        let [user, client, address] = [user, client_id, address].map(|part| part.map(Arc::from));
        Ok(Tenant { user, client, address })
    }

    pub fn to_wire(&self) -> v1::Tenant {
        let [user, client_id, address] =
            [&self.user, &self.client, &self.address].map(|part| part.as_deref().map(Into::into));
        v1::Tenant { user, client_id, address }
    }

    /// In the form that every level takes, if it has one.
    pub fn request(&self, quota: Quota) -> v1::SetQuotaRequest {
        let user = self.as_user().filter(|user| *user != ANY).map(Into::into);
        v1::SetQuotaRequest {
            user,
            quota: Some(quota),
            tenant: self.as_user().is_none().then(|| self.to_wire()),
        }
    }

    pub fn check_rates(&self, quota: Quota) -> Result<(), Error> {
        let fits =
            |rate: &Rate| rate.of(quota).is_none() || self.address.is_some() == (*rate == Rate::Connections);
        match Rate::ALL.iter().all(fits) {
            true => Ok(()),
            false => Err(invalid("only an address has a rate of connections, and it has no other rate")),
        }
    }

    /// The quotas that may apply to this caller, in Kafka's order of precedence. Each comes with the part of the caller
    /// that shares it: a user's quota is shared by its client ids, and a default gives each its own.
    pub(super) fn candidates(&self) -> impl Iterator<Item = (Tenant, Tenant)> {
        let any = Arc::<str>::from(ANY);
        let choices = |part: &Option<Arc<str>>| {
            let named = part.iter().flat_map(|name| [Some(name.clone()), Some(any.clone())]);
            Vec::from_iter(named.chain([None]))
        };
        let (users, clients, addresses) =
            (choices(&self.user), choices(&self.client), choices(&self.address));
        let mut all = Vec::new();
        for (user, client) in users.iter().flat_map(|user| clients.iter().map(move |client| (user, client))) {
            all.extend(addresses.iter().map(|address| [user, client, address].map(Option::clone)));
        }
        all.into_iter().map(|[user, client, address]| {
            let own = |named: &Option<_>, part: &Option<_>| named.as_ref().and(part.clone());
            let sharers = Tenant {
                user: own(&user, &self.user),
                client: own(&client, &self.client),
                address: own(&address, &self.address),
            };
            (Tenant { user, client, address }, sharers)
        })
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("user", &self.user), ("client id", &self.client), ("address", &self.address)];
        f.write_str(&ids::list(parts.into_iter().filter_map(|(what, name)| match name.as_deref()? {
            ANY => Some(format!("the default {what}")),
            name => Some(format!("{what} {name:?}")),
        })))
    }
}
