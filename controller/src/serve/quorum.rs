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
        let is_voter = voter_changes::change(&active, caller.identity.user(), self.node.add(&voter)).await?;
        Ok(Response::new(v1::AddControllerResponse { is_voter, voters: self.voter_ids() }))
    }

    async fn remove_controller(
        &self,
        request: Request<v1::RemoveControllerRequest>,
    ) -> Result<Response<v1::RemoveControllerResponse>> {
        let (active, caller, request) = self.admit(request, Operation::Alter)?;
        let removed = voter_changes::change(
            &active,
            caller.identity.user(),
            self.node.remove(ControllerId(request.id)),
        )
        .await?;
        Ok(Response::new(v1::RemoveControllerResponse { removed, voters: self.voter_ids() }))
    }

    async fn transfer_leadership(
        &self,
        request: Request<v1::TransferLeadershipRequest>,
    ) -> Result<Response<v1::TransferLeadershipResponse>> {
        let (.., v1::TransferLeadershipRequest { to, epoch }) = self.admit(request, Operation::Alter)?;
        let (active, leader) = (self.confirmed_active().await?, self.node.id().0);
        if to.map_or(active.epoch.0 > epoch, |to| to == leader) {
            return Ok(Response::new(v1::TransferLeadershipResponse { leader, epoch: active.epoch.0 }));
        }
        // The caller is sent on, so it hears of success from the new leader itself.
        Err(self.node.transfer(to.map(ControllerId)).await.into())
    }
}
