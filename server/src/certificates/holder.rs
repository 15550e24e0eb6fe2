//! What the certificate of a peer says about it.
//!
//! A node's has the name [`NODE_NAME`] itself. A wildcard that covers it was made for some other purpose.

use std::sync::Arc;

use raftline_rpc::tls::NODE_NAME;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

pub(crate) enum Holder {
    Node,
    /// With whether its name differs from its subject.
    User(Arc<str>, bool),
}

/// What a certificate claims. It must have been verified.
pub(crate) struct Claims {
    pub is_node: bool,
    /// Written as in RFC 4514.
    pub subject: String,
    pub expires_unix_ms: i64,
}

impl Claims {
    pub fn of(certificate: &CertificateDer) -> Option<Claims> {
        let fields = Certificate::from_der(certificate).ok()?.tbs_certificate;
        let names = fields.get::<SubjectAltName>().ok()?.map(|(_, names)| names.0).unwrap_or_default();
        Some(Claims {
            is_node: names.iter().any(|name| matches!(name, GeneralName::DnsName(name) if name.as_str().eq_ignore_ascii_case(NODE_NAME))),
            subject: fields.subject.to_string(),
            // Its last second is still valid.
            expires_unix_ms: fields.validity.not_after.to_unix_duration().as_millis() as i64 + 1000,
        })
    }
}

/// The usual check of a server, which must also be a node.
#[derive(Debug)]
pub(crate) struct NodeVerifier(pub Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for NodeVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verified = self.0.verify_server_cert(certificate, intermediates, name, ocsp, now)?;
        match Claims::of(certificate) {
            Some(Claims { is_node: true, .. }) => Ok(verified),
            _ => Err(CertificateError::NotValidForNameContext {
                expected: name.to_owned(),
                presented: Vec::new(),
            }
            .into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
