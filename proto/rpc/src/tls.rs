//! Reading certificates, keys and passwords, and saying in plain words why a handshake failed.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use raftline_proto::{Error, ErrorCode};
use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig, ConfigBuilder, RootCertStore};

/// A certificate that has this DNS name, from the cluster's authority, is a node's. Nodes know each
/// other by it, whatever their addresses. No public authority issues names under `.internal`.
pub const NODE_NAME: &str = "node.raftline.internal";

/// Room for a revocation list with some 300,000 certificates.
const MAX_FILE_BYTES: u64 = 16 << 20;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // It takes less CPU time than AES-256, which stays available.
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

pub fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::TlsFailed, message)
}

/// The contents of a PEM file, and what to call it in an error.
#[derive(Clone, PartialEq, Eq)]
pub struct Pem {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Pem {
    pub fn read(path: &Path) -> Result<Pem, Error> {
        let (name, mut bytes) = (format!("{path:?}"), Vec::new());
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| failure(format!("cannot read {name}: {error}")))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(failure(format!("{name} is larger than 16MiB")));
        }
        Ok(Pem { name, bytes })
    }

    fn text(&self) -> &[u8] {
        self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes)
    }

    fn lacks(&self, what: &str, error: &pem::Error) -> Error {
        let name = &self.name;
        let is_encrypted = String::from_utf8_lossy(&self.bytes).contains("ENCRYPTED");
        match error {
            _ if is_encrypted => failure(format!("{name} is encrypted with a passphrase"))
                .with_help("write a plain copy with `openssl pkey`, readable only by its owner"),
            pem::Error::NoItemsFound => failure(format!("{name} holds no {what} in PEM form"))
                .with_help("a PEM file is text, with a line that starts with -----BEGIN"),
            _ => failure(format!("{name} holds a {what} that is cut short or damaged")),
        }
    }

    /// At least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.text()).collect();
        all.and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
            .map_err(|error| self.lacks("certificate", &error))
    }

    /// At least one.
    pub fn revocation_lists(&self) -> Result<Vec<CertificateRevocationListDer<'static>>, Error> {
        let all: Result<Vec<_>, _> = CertificateRevocationListDer::pem_slice_iter(self.text()).collect();
        all.and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
            .map_err(|error| self.lacks("revocation list", &error))
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        PrivateKeyDer::from_pem_slice(self.text()).map_err(|error| self.lacks("private key", &error))
    }

    pub fn authorities(&self) -> Result<RootCertStore, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|error| failure(format!("{}: {error}", self.name)))?;
        }
        Ok(roots)
    }
}

impl std::fmt::Debug for Pem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

pub fn read_password(path: &Path) -> Result<String, Error> {
    read_secret(path, "password")
}

/// The one line of a file, without its line end. `what` is its name in an error.
pub fn read_secret(path: &Path, what: &str) -> Result<String, Error> {
    let invalid = |message| Error::new(ErrorCode::InvalidRequest, message);
    let file = Pem::read(path).map_err(|error| invalid(error.message))?;
    let text =
        str::from_utf8(file.text()).map_err(|_| invalid(format!("the {what} in {path:?} is not UTF-8")))?;
    match text.trim_end_matches(['\r', '\n']) {
        "" => Err(invalid(format!("{path:?} holds no {what}"))),
        line if line.contains(char::is_control) => {
            Err(invalid(format!("{path:?} must hold a {what} and nothing else, as one line of UTF-8")))
        }
        line => Ok(line.into()),
    }
}

pub fn certified_key(certificate: &Pem, key: &Pem) -> Result<Arc<CertifiedKey>, Error> {
    let pair = CertifiedKey::from_der(certificate.certificates()?, key.key()?, &provider());
    let (certificate, key) = (&certificate.name, &key.name);
    pair.map(Arc::new).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            failure(format!("the key in {key} does not match the certificate in {certificate}"))
                .with_help("give the key that was made with it; in a chain, its own certificate comes first")
        }
        error => failure(format!("cannot use {certificate} with the key in {key}: {error}")),
    })
}

/// Trusts `authorities`, or else those of the system, and shows `own` to a server that asks.
pub fn client_config(
    authorities: Option<&Pem>,
    own: Option<Arc<CertifiedKey>>,
) -> Result<Arc<ClientConfig>, Error> {
    let roots = authorities.map_or_else(|| Ok(system_authorities()), Pem::authorities)?;
    let builder: ConfigBuilder<_, WantsClientCert> = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| failure(error.to_string()))?
        .with_root_certificates(roots);
    let mut config = match own {
        Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config))
}

pub fn system_authorities() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

/// What is wrong with a certificate, to follow the words "the certificate".
pub fn flaw(error: &CertificateError) -> String {
    use CertificateError::*;
    let date = |time: &rustls::pki_types::UnixTime| {
        humantime::format_rfc3339(std::time::UNIX_EPOCH + std::time::Duration::from_secs(time.as_secs()))
    };
    match error {
        Expired => "has expired".into(),
        ExpiredContext { not_after, .. } => format!("expired at {}", date(not_after)),
        Revoked => "has been revoked".into(),
        NotValidYet => "is not valid yet".into(),
        NotValidYetContext { not_before, .. } => format!("is not valid before {}", date(not_before)),
        UnknownIssuer | BadSignature => "is not from a trusted authority".into(),
        NotValidForNameContext { expected, .. } => format!("is not for the name {}", expected.to_str()),
        other => format!("is not valid: {other}"),
    }
}

/// Why TLS failed, if it is TLS that failed. `peer` is the other end, like "the server".
pub fn explain(error: &io::Error, peer: &str) -> Option<Error> {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateUnknown, DecryptError, UnknownCA};
    Some(match error.get_ref()?.downcast_ref::<rustls::Error>()? {
        rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        ) => failure(format!("{peer}'s certificate is not from a trusted authority"))
            .with_help("give the certificate of the authority that signed it, as with --tls-ca"),
        rustls::Error::InvalidCertificate(error) => failure(format!("{peer}'s certificate {}", flaw(error))),
        rustls::Error::InvalidMessage(_) => failure(format!("{peer} does not speak TLS on this port")),
        rustls::Error::AlertReceived(alert) => failure(match alert {
            CertificateExpired => {
                format!("{peer} refuses our certificate: it has expired, or is not valid yet")
            }
            UnknownCA | DecryptError => {
                format!("{peer} refuses our certificate: it does not trust its authority")
            }
            AlertDescription::CertificateRevoked => {
                format!("{peer} refuses our certificate: it has been revoked")
            }
            BadCertificate | CertificateUnknown => format!("{peer} refuses our certificate"),
            alert => format!("{peer} ended the TLS handshake: {alert:?}"),
        }),
        error => failure(format!("TLS with {peer} failed: {error}")),
    })
}
