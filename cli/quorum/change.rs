//! `raftline quorum add`, `remove` and `transfer`.

use std::time::Duration;

use raftline_metadata::Voter;
use raftline_proto::ids;
use raftline_proto::v1::{AddControllerRequest, RemoveControllerRequest, TransferLeadershipRequest};
use raftline_rpc::v1::quorum_client::QuorumClient;
use serde_json::json;

use crate::connection::ClientFlags;
use crate::failure::{Result, warn};
use crate::metadata::source::PATIENCE;
use crate::output::Output;

const CATCH_UP_PAUSE: Duration = Duration::from_millis(100);
/// A controller that takes longer than this many pauses to catch up is worth a word.
const QUIET_PAUSES: u32 = 30;

pub async fn add(voter: Voter, no_wait: bool, client: &ClientFlags, out: &mut Output) -> Result {
    let (contacts, id) = (client.contacts()?, voter.id.0);
    let mut pauses = 0;
    let answer = loop {
        let call = contacts.call(PATIENCE, |node| {
            let request = AddControllerRequest { id, address: voter.address.clone() };
            async move { QuorumClient::new(node).add_controller(request).await }
        });
        let answer = call.await?;
        if answer.is_voter || no_wait {
            break answer;
        }
        pauses += 1;
        if pauses == QUIET_PAUSES {
            warn(&format!("controller {id} is still catching up; that goes on if this command is stopped"));
        }
        tokio::time::sleep(CATCH_UP_PAUSE).await;
    };
    let role = if answer.is_voter { "voter" } else { "learner" };
    if client.json {
        return out.json(&json!({ "id": id, "role": role, "voters": answer.voters }));
    }
    out.line(format!("controller {id} is a {role}; the voters are {}", ids::list(&answer.voters)))
}

pub async fn remove(id: u32, client: &ClientFlags, out: &mut Output) -> Result {
    let call =
        |node| async move { QuorumClient::new(node).remove_controller(RemoveControllerRequest { id }).await };
    let answer = client.contacts()?.call(PATIENCE, call).await?;
    if client.json {
        return out.json(&json!({ "id": id, "removed": answer.removed, "voters": answer.voters }));
    }
    let outcome = if answer.removed { "was removed, and can be stopped" } else { "is not in the quorum" };
    out.line(format!("controller {id} {outcome}; the voters are {}", ids::list(&answer.voters)))
}

pub async fn transfer(to: Option<u32>, client: &ClientFlags, out: &mut Output) -> Result {
    let request = TransferLeadershipRequest { to, epoch: client.admin().await?.quorum_status().await?.epoch };
    let call = |node| async move { QuorumClient::new(node).transfer_leadership(request).await };
    let answer = client.contacts()?.call(PATIENCE, call).await?;
    if client.json {
        return out.json(&json!({ "leader": answer.leader, "epoch": answer.epoch }));
    }
    out.line(format!("controller {} leads in epoch {}", answer.leader, answer.epoch))
}
