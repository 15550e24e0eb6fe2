//! Each cloud's client, with the credentials and the endpoint that its own tools take from the environment.
//!
//! Given no credentials, a client would call the cloud's metadata address. That happens only on request.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3};
use object_store::azure::{AzureConfigKey as Azure, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Google};
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, RetryConfig};
use raftline_proto::Error;

use crate::failure;
use crate::location::{Cloud, Location};

/// The next round tries again anyway, and a reader's client does.
const RETRIES: usize = 3;
const RETRY_TIME: Duration = Duration::from_secs(10);
const GCLOUD_LOGIN: &str = ".config/gcloud/application_default_credentials.json";

pub fn build(location: &Location, asks_instance: bool) -> Result<Arc<dyn ObjectStore>, Error> {
    let unusable = |error: object_store::Error| failure(format!("cannot use {location}: {error}"));
    let (cloud, bucket) = match location {
        Location::Folder(path) if !path.is_dir() => return Err(failure(format!("{path:?} is not a folder"))),
        Location::Folder(path) => {
            return Ok(Arc::new(LocalFileSystem::new_with_prefix(path).map_err(unusable)?.with_fsync(true)));
        }
        Location::Bucket { cloud, bucket, .. } => (cloud, bucket),
    };
    // It fails if one is installed already.
    _ = Arc::unwrap_or_clone(raftline_rpc::tls::provider()).install_default();
    let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_TIME, ..RetryConfig::default() };
    let require = |has_credentials: bool, variables: &str| match has_credentials || asks_instance {
        true => Ok(()),
        false => Err(failure(format!("there are no credentials for {location}")).with_help(format!(
            "set {variables}, or pass --object-store-instance-credentials to take the machine's own"
        ))),
    };
    let is_plain = |endpoint: Option<String>| endpoint.is_some_and(|url| url.starts_with("http://"));
    Ok(match cloud {
        Cloud::S3 => {
            let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
            let has = |key| builder.get_config_value(&key).is_some();
            let has_credentials = has(S3::AccessKeyId)
                || has(S3::SecretAccessKey)
                || (has(S3::WebIdentityTokenFile) && has(S3::RoleArn))
                || has(S3::ContainerCredentialsRelativeUri)
                || (has(S3::ContainerCredentialsFullUri) && has(S3::ContainerAuthorizationTokenFile));
            require(has_credentials, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")?;
            let endpoint =
                builder.get_config_value(&S3::S3Endpoint).or(builder.get_config_value(&S3::Endpoint));
            Arc::new(builder.with_allow_http(is_plain(endpoint)).build().map_err(unusable)?)
        }
        Cloud::Google => {
            let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retry);
            let keys = [Google::ServiceAccount, Google::ServiceAccountKey, Google::ApplicationCredentials];
            let has_logged_in = std::env::home_dir().is_some_and(|home| home.join(GCLOUD_LOGIN).exists());
            let has_credentials =
                has_logged_in || keys.iter().any(|key| builder.get_config_value(key).is_some());
            require(has_credentials, "GOOGLE_APPLICATION_CREDENTIALS")?;
            Arc::new(builder.build().map_err(unusable)?)
        }
        Cloud::Azure => {
            let builder = MicrosoftAzureBuilder::from_env().with_container_name(bucket).with_retry(retry);
            let has = |key| builder.get_config_value(&key).is_some();
            let is_application = has(Azure::ClientId) && has(Azure::AuthorityId);
            let has_credentials = has(Azure::AccessKey)
                || has(Azure::SasKey)
                || has(Azure::Token)
                || (is_application && (has(Azure::ClientSecret) || has(Azure::FederatedTokenFile)));
            require(has_credentials, "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY")?;
            let allows_http = is_plain(builder.get_config_value(&Azure::Endpoint));
            Arc::new(builder.with_allow_http(allows_http).build().map_err(unusable)?)
        }
    })
}

/// The innermost error, which says what happened. The outer ones repeat the request.
pub fn cause(error: &object_store::Error, kind: &str) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let text = chain.last().map(ToString::to_string).unwrap_or_default();
    // A listing or a deletion that is refused has no error of its own kind.
    if text.contains("403 Forbidden") {
        return format!("the credentials are wrong, or lack the right to {kind} objects");
    }
    // The store wrote it, and it goes to terminals and pages.
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(300).collect()
}
