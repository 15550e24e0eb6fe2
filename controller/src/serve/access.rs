//! Users, ACLs and quotas. Brokers pass the changes on to here.

use raftline_decide::{AccessChange, Command, Reply, SetUser};
use raftline_metadata::access::{
    AccessRecord, Acl, Filter, MECHANISMS, Mechanism, Operation, Tenant, check_user_name, group,
};
use raftline_proto::{Error, ErrorCode, v1};
use raftline_rpc::v1::access_server::Access;
use raftline_server::{Caller, password};
use tonic::{Request, Response, Result};

use super::Services;
use crate::blocking;

/// Each may have to be held against every rule.
const MAX_FILTERS: usize = 1000;

impl Services {
    /// Returns what was changed, once the live brokers know of it.
    async fn change_access(&self, caller: &Caller, change: AccessChange) -> Result<Vec<AccessRecord>, Error> {
        if !matches!(&change, AccessChange::SetQuota(tenant, _) if tenant.user.is_none()) {
            self.gate.check_authenticates()?;
        }
        let reply = self.change(caller, Command::Access(change)).await?;
        Ok(if let Reply::Access(records) = reply { records } else { Vec::new() })
    }
}

fn set_user(request: v1::SetUserRequest) -> Result<SetUser, Error> {
    let v1::SetUserRequest {
        name,
        password,
        admin,
        exists,
        salted,
        remove,
        stored,
        join,
        leave,
        allows_tokens,
    } = request;
    let mut set = password.as_deref().map_or(Ok(Vec::new()), password::verifiers)?;
    if set.len() + salted.len() + stored.len() + remove.len() > MECHANISMS.len() {
        return Err(Error::new(ErrorCode::InvalidRequest, "the request names a mechanism twice"));
    }
    for salted in &salted {
        set.push(password::from_salted(salted)?);
    }
    for stored in &stored {
        set.push(password::from_stored(stored)?);
    }
    let remove = remove.into_iter().map(|code| Mechanism::try_from(code).unwrap_or_default()).collect();
    let groups = |names: Vec<String>| names.iter().map(|name| group(name)).collect::<Result<_, _>>();
    Ok(SetUser {
        name: name.into(),
        admin,
        exists,
        set,
        remove,
        join: groups(join)?,
        leave: groups(leave)?,
        allows_tokens,
    })
}

#[tonic::async_trait]
impl Access for Services {
    async fn list_users(
        &self,
        request: Request<v1::ListUsersRequest>,
    ) -> Result<Response<v1::ListUsersResponse>> {
        let (active, ..) = self.admit(request, Operation::Describe)?;
        Ok(Response::new(blocking(move || active.publisher.image().access().list_users()).await))
    }

    async fn set_user(&self, request: Request<v1::SetUserRequest>) -> Result<Response<v1::SetUserResponse>> {
        let (_, caller, request) = self.admit(request, Operation::Alter)?;
        self.change_access(&caller, AccessChange::SetUser(blocking(|| set_user(request)).await?)).await?;
        Ok(Response::new(v1::SetUserResponse {}))
    }

    async fn delete_user(
        &self,
        request: Request<v1::DeleteUserRequest>,
    ) -> Result<Response<v1::DeleteUserResponse>> {
        let (_, caller, request) = self.admit(request, Operation::Alter)?;
        let records = self.change_access(&caller, AccessChange::DeleteUser(request.name.into())).await?;
        Ok(Response::new(v1::DeleteUserResponse { deleted: !records.is_empty() }))
    }

    async fn set_quota(
        &self,
        request: Request<v1::SetQuotaRequest>,
    ) -> Result<Response<v1::SetQuotaResponse>> {
        let (_, caller, v1::SetQuotaRequest { user, quota, tenant }) =
            self.admit(request, Operation::AlterConfigs)?;
        user.as_deref().map(check_user_name).transpose()?;
        let tenant = tenant.map_or_else(|| Ok(Tenant::user(user.as_deref())), Tenant::from_wire)?;
        self.change_access(&caller, AccessChange::SetQuota(tenant, quota.unwrap_or_default())).await?;
        Ok(Response::new(v1::SetQuotaResponse {}))
    }

    async fn list_quotas(
        &self,
        request: Request<v1::ListQuotasRequest>,
    ) -> Result<Response<v1::ListQuotasResponse>> {
        let (active, ..) = self.admit(request, Operation::DescribeConfigs)?;
        Ok(Response::new(blocking(move || active.publisher.image().access().list_quotas()).await))
    }

    async fn check_access(
        &self,
        request: Request<v1::CheckAccessRequest>,
    ) -> Result<Response<v1::CheckAccessResponse>> {
        let (active, _, request) = self.admit(request, Operation::Describe)?;
        self.gate.check_authenticates()?;
        Ok(Response::new(active.publisher.image().access().check(request)?))
    }

    async fn list_acls(
        &self,
        request: Request<v1::ListAclsRequest>,
    ) -> Result<Response<v1::ListAclsResponse>> {
        let (active, _, request) = self.admit(request, Operation::Describe)?;
        Ok(Response::new(blocking(move || active.publisher.image().access().list_acls(request)).await?))
    }

    async fn create_acls(
        &self,
        request: Request<v1::CreateAclsRequest>,
    ) -> Result<Response<v1::CreateAclsResponse>> {
        let (_, caller, request) = self.admit(request, Operation::Alter)?;
        let acls = request.acls.iter().map(Acl::from_wire).collect::<Result<_, _>>()?;
        self.change_access(&caller, AccessChange::CreateAcls(acls)).await?;
        Ok(Response::new(v1::CreateAclsResponse {}))
    }

    async fn delete_acls(
        &self,
        request: Request<v1::DeleteAclsRequest>,
    ) -> Result<Response<v1::DeleteAclsResponse>> {
        let (_, caller, v1::DeleteAclsRequest { filters }) = self.admit(request, Operation::Alter)?;
        if filters.len() > MAX_FILTERS {
            let message =
                format!("the request has {} filters, and the limit is {MAX_FILTERS}", filters.len());
            return Err(Error::new(ErrorCode::LimitExceeded, message).into());
        }
        let filters = filters.into_iter().map(Filter::new).collect::<Result<_, _>>()?;
        let records = self.change_access(&caller, AccessChange::DeleteAcls(filters)).await?;
        let deleted = records.iter().filter_map(|record| match record {
            AccessRecord::AclRemoved(acl) => Some(acl.to_wire()),
            _ => None,
        });
        Ok(Response::new(v1::DeleteAclsResponse { deleted: deleted.collect() }))
    }
}
