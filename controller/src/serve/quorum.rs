//! Changes to the set of controllers, for operators.

use raftline_metadata::Voter;
use raftline_metadata::access::Operation;
use raftline_proto::{ControllerId, v1};
use raftline_rpc::v1::quorum_server::Quorum;
use tonic::{Request, Response, Result};

use super::Services;
use crate::voter_changes;

impl Services {
    fn voter_ids(&self) -> Vec<u32> {
        self.node.voters().iter().map(|voter| voter.id.0).collect()
    }
}

#[tonic::async_trait]
impl Quorum for Services {
    async fn add_controller(
        &self,
        request: Request<v1::AddControllerRequest>,
    ) -> Result<Response<v1::AddControllerResponse>> {
        let (active, caller, v1::AddControllerRequest { id, address }) =
            self.admit(request, Operation::Alter)?;
        raftline_proto::address::split_address(&address)?;
        let voter = Voter { id: ControllerId(id), address };
        let change = voter_changes::change(&active, caller.identity.user(), self.node.add(&voter));
        let is_voter =
            caller.rights().change(format!("add controller {id} at {:?}", voter.address), change).await?;
        Ok(Response::new(v1::AddControllerResponse { is_voter, voters: self.voter_ids() }))
    }

    async fn remove_controller(
        &self,
        request: Request<v1::RemoveControllerRequest>,
    ) -> Result<Response<v1::RemoveControllerResponse>> {
        let (active, caller, request) = self.admit(request, Operation::Alter)?;
        let change = voter_changes::change(
            &active,
            caller.identity.user(),
            self.node.remove(ControllerId(request.id)),
        );
        let removed = caller.rights().change(format!("remove controller {}", request.id), change).await?;
        Ok(Response::new(v1::RemoveControllerResponse { removed, voters: self.voter_ids() }))
    }

    async fn transfer_leadership(
        &self,
        request: Request<v1::TransferLeadershipRequest>,
    ) -> Result<Response<v1::TransferLeadershipResponse>> {
        let (_, caller, v1::TransferLeadershipRequest { to, epoch }) =
            self.admit(request, Operation::Alter)?;
        let (active, leader) = (self.confirmed_active().await?, self.node.id().0);
        if to.map_or(active.epoch.0 > epoch, |to| to == leader) {
            return Ok(Response::new(v1::TransferLeadershipResponse { leader, epoch: active.epoch.0 }));
        }
        let successor = to.map_or("another".into(), |id| id.to_string());
        let action = format!("transfer the quorum's leadership from controller {leader} to {successor}");
        caller.rights().change(action, self.node.transfer(to.map(ControllerId))).await?;
        // The caller is sent on, so it hears of success from the new leader itself.
        Err(self.node.redirect().into())
    }
}
