//! Making, verifying and restoring recovery points. Brokers pass the calls on to here.

use std::sync::Arc;
use std::time::Duration;

use raftline_archive::{RecoveryPoint, Restore};
use raftline_decide::Command;
use raftline_metadata::Feature;
use raftline_metadata::access::Operation::Alter;
use raftline_proto::{Error, ErrorCode, v1};
use raftline_rpc::v1::backups_server::Backups;
use tonic::{Request, Response, Result};

use super::Services;
use crate::active::ActiveController;
use crate::archiving::{Archiving, Work};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(600);
const MAX_PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_REQUEST_ID_BYTES: usize = 64;

fn archiving(active: &ActiveController) -> std::result::Result<&Archiving, Error> {
    active.publisher.image().require(Feature::Archive)?;
    active.archiving.as_ref().ok_or_else(|| {
        Error::new(ErrorCode::StoreFailed, "this cluster has no object store")
            .with_help("start every controller and broker with --object-store URL; a restored cluster needs one of its own")
    })
}

#[tonic::async_trait]
impl Backups for Services {
    async fn back_up(&self, request: Request<v1::BackUpRequest>) -> Result<Response<v1::BackUpResponse>> {
        let (active, caller, v1::BackUpRequest { timeout_ms }) = self.admit(request, Alter)?;
        let patience = if timeout_ms == 0 {
            DEFAULT_PATIENCE
        } else {
            MAX_PATIENCE.min(Duration::from_millis(timeout_ms))
        };
        let change = async { active.during(archiving(&active)?.back_up(patience)).await };
        caller.rights().change("make a recovery point".to_owned(), change).await?;
        Ok(Response::new(v1::BackUpResponse { store: active.store_status() }))
    }

    async fn forget_store(
        &self,
        request: Request<v1::ForgetStoreRequest>,
    ) -> Result<Response<v1::ForgetStoreResponse>> {
        let (active, caller, _) = self.admit(request, Alter)?;
        let (rights, action) = (caller.rights(), "give up the object store");
        rights.require_administrator(action)?;
        rights
            .change(action.to_owned(), active.submit(Command::SetStore(None).by(caller.identity.user())))
            .await?;
        Ok(Response::new(v1::ForgetStoreResponse {}))
    }

    async fn verify_backup(
        &self,
        request: Request<v1::VerifyBackupRequest>,
    ) -> Result<Response<v1::VerifyBackupResponse>> {
        let (active, caller, _) = self.admit(request, Alter)?;
        // A fault names its topic.
        caller.rights().require_every_topic()?;
        let store = archiving(&active)?.store.clone();
        let verification = raftline_store::spawn(async move {
            let point = RecoveryPoint::find(store, None).await?;
            let verified = point.verify().await?;
            let (point_unix_ms, objects, bytes) = (point.point.unix_ms, verified.objects, verified.bytes);
            Ok(v1::VerifyBackupResponse { point_unix_ms, objects, bytes, faults: verified.faults })
        });
        let found = active.during(verification).await?;
        let fault = found
            .faults
            .first()
            .map(|fault| format!("`raftline cluster backup --verify` last found: {fault}"));
        archiving(&active)?.note(Work::Verify, fault.map(|fault| Error::new(ErrorCode::BadObject, fault)));
        Ok(Response::new(found))
    }

    async fn restore_cluster(
        &self,
        request: Request<v1::RestoreClusterRequest>,
    ) -> Result<Response<v1::RestoreClusterResponse>> {
        let (active, caller, request) = self.admit(request, Alter)?;
        caller.rights().require_administrator("restore from an object store")?;
        if request.request_id.len() > MAX_REQUEST_ID_BYTES {
            let message = format!("a request id has at most {MAX_REQUEST_ID_BYTES} bytes");
            return Err(Error::new(ErrorCode::InvalidRequest, message).into());
        }
        let user = caller.identity.user().map(Arc::as_ref).map(String::from);
        // A URL that does not parse may hold a secret.
        let from = request
            .url
            .parse::<raftline_store::Location>()
            .map_or("a URL that is not valid".into(), |it| it.to_string());
        let topics =
            if request.topics.is_empty() { "the cluster".into() } else { format!("{:?}", request.topics) };
        let action = (!request.dry_run).then(|| format!("restore {topics} from {from}"));
        let change = async { active.during(archiving(&active)?.restore(Restore { request, user })).await };
        let report = caller.rights().change(action, change).await?;
        active.brokers_catch_up().await;
        Ok(Response::new(report))
    }
}
