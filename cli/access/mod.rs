//! The commands for security: users, ACLs, quotas, the audit trail, certificates and saved credentials.

pub mod acl;
mod acl_check;
mod acl_forms;
pub mod audit;
pub mod cert;
mod import;
pub mod profile;
pub mod quota;
pub mod user;

use std::time::Duration;

use raftline_rpc::v1::access_client::AccessClient;
use raftline_rpc::{Channel, Patience, with_limits};
use tonic::{Response, Status};

use crate::connection::ClientFlags;
use crate::failure::Result;

/// A broker waits 10 s for the controllers, and then says why.
const PATIENCE: Patience = Patience {
    attempt: Duration::from_secs(11),
    total: Duration::from_secs(12),
    unreachable: Duration::from_secs(2),
};

async fn call<R: Clone, T, F>(
    client: &ClientFlags,
    request: R,
    call: impl Fn(AccessClient<Channel>, R) -> F,
) -> Result<T>
where
    F: Future<Output = std::result::Result<Response<T>, Status>>,
{
    let contacts = client.contacts()?;
    Ok(contacts.call(PATIENCE, |node| call(with_limits!(AccessClient::new(node)), request.clone())).await?)
}
