//! The few calls of Kubernetes' API that the helpers make, as a pod's service account.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use raftline_rpc::tls::{Pem, client_config};
use reqwest::{Client, Method, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::failure::{Failure, Result};

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, clap::Args)]
pub struct ApiFlags {
    /// The API server's address
    #[arg(long, value_name = "HOST", env = "KUBERNETES_SERVICE_HOST")]
    api_host: String,
    /// The API server's port
    #[arg(long, value_name = "PORT", env = "KUBERNETES_SERVICE_PORT", default_value_t = 443)]
    api_port: u16,
    /// The folder with the service account's token and ca.crt
    #[arg(long, value_name = "DIR", default_value = "/var/run/secrets/kubernetes.io/serviceaccount")]
    account_dir: PathBuf,
}

pub struct Api {
    client: Client,
    url: String,
    token: PathBuf,
}

#[derive(Debug, Deserialize)]
pub struct Object {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub generation: Option<u64>,
    pub deletion_timestamp: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
pub struct List {
    pub items: Vec<Object>,
}

/// It becomes a part of a path.
pub fn name(text: &str) -> std::result::Result<String, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    (is_plain && text.starts_with(|first: char| first.is_ascii_alphanumeric()))
        .then(|| text.to_owned())
        .ok_or_else(|| "a name in Kubernetes has letters, digits, hyphens and dots".into())
}

impl Api {
    pub fn new(ApiFlags { api_host, api_port, account_dir }: ApiFlags) -> Result<Api> {
        let mut tls =
            Arc::unwrap_or_clone(client_config(Some(&Pem::read(&account_dir.join("ca.crt"))?), None)?);
        tls.alpn_protocols.clear();
        let client = Client::builder().tls_backend_preconfigured(tls).no_proxy().timeout(PATIENCE).build();
        let host = if api_host.contains(':') { format!("[{api_host}]") } else { api_host };
        Ok(Api {
            client: client.map_err(|error| Failure::new(format!("cannot call Kubernetes: {error}")))?,
            url: format!("https://{host}:{api_port}"),
            token: account_dir.join("token"),
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, None).await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        // The kubelet replaces the token before it expires.
        let token = std::fs::read_to_string(&self.token)
            .map_err(|error| Failure::new(format!("cannot read {:?}: {error}", self.token)))?;
        let request = self.client.request(method, format!("{}/{path}", self.url)).bearer_auth(token.trim());
        let request = request.header(header::CONTENT_TYPE, "application/json");
        let unreachable = |error: reqwest::Error| {
            let cause =
                std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source()).last();
            Failure::new(format!("cannot reach Kubernetes at {}: {}", self.url, cause.unwrap_or(&error)))
        };
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let response = request.body(body).send().await.map_err(unreachable)?;
        let (status, bytes) = (response.status(), response.bytes().await.map_err(unreachable)?);
        if !status.is_success() {
            let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
            return Err(Failure::new(format!(
                "Kubernetes answers {status}: {:.500}",
                answer["message"].as_str().unwrap_or("")
            )));
        }
        serde_json::from_slice(&bytes)
            .map_err(|error| Failure::new(format!("Kubernetes' answer makes no sense: {error}")))
    }
}
