//! A node's certificates: checked when they are read, and read again when their files change.

pub mod holder;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_metadata::access::check_login_name;
use raftline_proto::Error;
use raftline_rpc::Dialer;
use raftline_rpc::tls::{NODE_NAME, Pem, certified_key, client_config, failure, flaw, provider};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, RootCertStore, ServerConfig};
use tokio::sync::watch;
use x509_cert::Certificate;
use x509_cert::crl::CertificateList;
use x509_cert::der::Decode;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::ext::pkix::CrlNumber;

use self::holder::{Claims, Holder, NodeVerifier};
use crate::config::{Config, KeyFiles};
use crate::wall_clock::time_until;

/// A clock may be set, so a certificate that is in use is looked at again after this long at the latest.
const RECHECK_AFTER: Duration = Duration::from_secs(600);

pub(crate) struct Certificates {
    config: Config,
    dialer: Dialer,
    in_use: Mutex<Loaded>,
    watch: Mutex<Watch>,
    reloads: watch::Sender<()>,
}

struct Watch {
    /// What the files held at the last look.
    seen: Result<Files, Error>,
    /// A failure to use that, if it is yet to be reported. Files that are replaced one after the other
    /// do not match for a moment, so it is reported only if it lasts.
    unreported: Option<Error>,
}

#[derive(Clone, PartialEq)]
struct Files {
    /// The certificate, the key and the authorities.
    node: Option<[Pem; 3]>,
    user_authorities: Option<Pem>,
    revocation_lists: Option<Pem>,
    listeners: BTreeMap<String, Option<[Pem; 2]>>,
}

struct Loaded {
    main: Option<Arc<ServerConfig>>,
    listeners: BTreeMap<String, Option<Arc<ServerConfig>>>,
    outgoing: Option<Arc<ClientConfig>>,
    expiry: Option<u64>,
    /// The checks of a node's certificate, and of anyone's.
    peers: Option<[Arc<dyn ClientCertVerifier>; 2]>,
}

impl Certificates {
    pub fn load(config: &Config) -> Result<Certificates, Error> {
        let files = Files::read(config)?;
        let loaded = files.check()?;
        let dialer = Dialer::default().of_a_node().falling_back(config.allows_plaintext);
        let dialer = loaded.outgoing.iter().cloned().fold(dialer, Dialer::with_tls);
        let watch = Mutex::new(Watch { seen: Ok(files), unreported: None });
        Ok(Certificates {
            config: config.clone(),
            dialer,
            in_use: Mutex::new(loaded),
            watch,
            reloads: watch::Sender::new(()),
        })
    }

    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    /// `None` if that listener is plain text.
    pub fn for_listener(&self, name: Option<&str>) -> Option<Arc<ServerConfig>> {
        let in_use = self.in_use.lock();
        name.and_then(|name| in_use.listeners.get(name)).unwrap_or(&in_use.main).clone()
    }

    pub fn expiry(&self) -> Option<u64> {
        self.in_use.lock().expiry
    }

    /// Whose a chain is that has passed the handshake. Only the nodes' own authorities make nodes. An error says why it
    /// is nobody's.
    pub fn holder(&self, chain: &[CertificateDer]) -> Result<Holder, String> {
        let (claims, peers) = (
            Claims::of(&chain[0]).ok_or("its certificate cannot be read")?,
            self.in_use.lock().peers.clone(),
        );
        let is_vouched_for = |[nodes, _]: [Arc<dyn ClientCertVerifier>; 2]| {
            nodes.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).is_ok()
        };
        if claims.is_node && peers.is_some_and(is_vouched_for) {
            return Ok(Holder::Node);
        }
        let name = self.config.node.as_ref().and_then(|node| node.names.apply(&claims.subject));
        let name = name.ok_or_else(|| format!("no rule of --tls-user-rules matches {:?}", claims.subject))?;
        check_login_name(&name)
            .map(|()| Holder::User(name.as_str().into(), name != claims.subject))
            .map_err(|error| error.message)
    }

    /// Waits until a chain that is in use has expired, has been revoked or has lost its authority, and says which.
    pub async fn lapse(&self, chain: Vec<CertificateDer<'static>>, is_node: bool) -> String {
        let end = chain.iter().filter_map(Claims::of).map(|claims| claims.expires_unix_ms).min().unwrap_or(0);
        let mut reloads = self.reloads.subscribe();
        // The lists may have changed during the handshake.
        let mut pause = Duration::from_secs(1);
        loop {
            _ = tokio::time::timeout(pause, reloads.changed()).await;
            let Some(peers) = self.in_use.lock().peers.clone() else { return "is not trusted".into() };
            match peers[usize::from(!is_node)].verify_client_cert(&chain[0], &chain[1..], UnixTime::now()) {
                Ok(_) => {
                    pause = Some(time_until(end))
                        .filter(|left| !left.is_zero())
                        .map_or(RECHECK_AFTER, |left| left.min(RECHECK_AFTER))
                }
                Err(rustls::Error::InvalidCertificate(error)) => return flaw(&error),
                Err(error) => return format!("is not valid: {error}"),
            }
        }
    }

    /// Files that cannot be used leave the old certificates in place. It blocks.
    pub fn reload(&self) {
        let (files, mut watch) = (Files::read(&self.config), self.watch.lock());
        if files == watch.seen {
            if let Some(error) = watch.unreported.take() {
                tracing::error!("the old certificates stay in use: {error}");
            }
            return;
        }
        watch.seen = files.clone();
        watch.unreported = match files.and_then(|files| files.check()) {
            Ok(loaded) => {
                loaded.outgoing.iter().for_each(|config| self.dialer.renew(config.clone()));
                *self.in_use.lock() = loaded;
                self.reloads.send_replace(());
                tracing::info!("reloaded the certificates");
                None
            }
            Err(error) => Some(error),
        };
    }
}

impl Files {
    fn read(config: &Config) -> Result<Files, Error> {
        let pair =
            |files: &KeyFiles| Ok::<_, Error>([Pem::read(&files.certificate)?, Pem::read(&files.key)?]);
        let mut files =
            Files { node: None, user_authorities: None, revocation_lists: None, listeners: BTreeMap::new() };
        if let Some(node) = &config.node {
            let [certificate, key] = pair(&node.own)?;
            files.node = Some([certificate, key, Pem::read(&node.authorities)?]);
            files.user_authorities = node.user_authorities.as_deref().map(Pem::read).transpose()?;
            files.revocation_lists = node.revocation_lists.as_deref().map(Pem::read).transpose()?;
        }
        for (name, own) in &config.listeners {
            files.listeners.insert(name.clone(), own.as_ref().map(pair).transpose()?);
        }
        Ok(files)
    }

    fn check(&self) -> Result<Loaded, Error> {
        let mut loaded =
            Loaded { main: None, listeners: BTreeMap::new(), outgoing: None, expiry: None, peers: None };
        let mut clients = WebPkiClientVerifier::no_client_auth();
        if let Some([certificate, key, authorities]) = &self.node {
            let own = loaded.admit(certificate, key)?;
            let (servers, nodes) = self.check_node(&own, certificate, authorities)?;
            clients = nodes.clone();
            if let Some(of_users) = &self.user_authorities {
                let mut roots = authorities.authorities()?;
                roots.extend(of_users.authorities()?.roots);
                clients = self.client_verifier(roots, of_users)?;
                loaded.note_expiry(&of_users.certificates()?, of_users)?;
            }
            loaded.peers = Some([nodes, clients.clone()]);
            let mut outgoing = Arc::unwrap_or_clone(client_config(Some(authorities), Some(own.clone()))?);
            outgoing.dangerous().set_certificate_verifier(Arc::new(servers));
            loaded.outgoing = Some(Arc::new(outgoing));
            loaded.note_expiry(&authorities.certificates()?, authorities)?;
            loaded.main = Some(server_config(own, clients.clone())?);
        }
        for (name, files) in &self.listeners {
            let own = files.as_ref().map(|[certificate, key]| loaded.admit(certificate, key)).transpose()?;
            let config = own.map(|own| server_config(own, clients.clone())).transpose()?;
            loaded.listeners.insert(name.clone(), config);
        }
        Ok(loaded)
    }

    /// The newest come first, since of two lists by one authority only the first counts.
    fn revocation_lists(&self) -> Result<Vec<CertificateRevocationListDer<'static>>, Error> {
        let mut lists = self.revocation_lists.as_ref().map_or(Ok(Vec::new()), Pem::revocation_lists)?;
        lists.sort_by_cached_key(|list| Reverse(edition_of(list)));
        Ok(lists)
    }

    /// An authority that has no list has revoked nothing.
    fn client_verifier(
        &self,
        roots: RootCertStore,
        file: &Pem,
    ) -> Result<Arc<dyn ClientCertVerifier>, Error> {
        let builder = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider());
        let built = builder
            .with_crls(self.revocation_lists()?)
            .allow_unknown_revocation_status()
            .allow_unauthenticated()
            .build();
        built.map_err(|error| match (&error, &self.revocation_lists) {
            (VerifierBuilderError::InvalidCrl(_), Some(lists)) => failure(format!("{}: {error}", lists.name))
                .with_help(
                    "a list must have version 2, with a CRL number, and be neither a delta nor indirect",
                ),
            _ => failure(format!("{}: {error}", file.name)),
        })
    }

    /// Checks a node's own certificate as the other nodes will, and returns the checks for those of peers.
    fn check_node(
        &self,
        own: &CertifiedKey,
        certificate: &Pem,
        authorities: &Pem,
    ) -> Result<(NodeVerifier, Arc<dyn ClientCertVerifier>), Error> {
        let clients = self.client_verifier(authorities.authorities()?, authorities)?;
        let servers =
            WebPkiServerVerifier::builder_with_provider(Arc::new(authorities.authorities()?), provider())
                .with_crls(self.revocation_lists()?)
                .allow_unknown_revocation_status()
                .build()
                .map(NodeVerifier)
                .map_err(|error| failure(format!("{}: {error}", authorities.name)))?;
        let (first, rest, now) = (&own.cert[0], &own.cert[1..], UnixTime::now());
        let name = ServerName::try_from(NODE_NAME).expect("it is a DNS name");
        let as_server = servers.verify_server_cert(first, rest, &name, &[], now);
        match as_server.and_then(|_| clients.verify_client_cert(first, rest, now)) {
        Ok(_) => Ok((servers, clients)),
        Err(rustls::Error::InvalidCertificate(error)) => Err(unusable(certificate, &error).with_help(format!(
            "a node's certificate is signed by an authority in {}, has the DNS name {NODE_NAME}, and is for \
             both servers and clients; `raftline cert node` makes one",
            authorities.name
        ))),
        Err(error) => Err(failure(format!("{}: {error}", certificate.name))),
    }
    }
}

impl Loaded {
    fn admit(&mut self, certificate: &Pem, key: &Pem) -> Result<Arc<CertifiedKey>, Error> {
        let own = certified_key(certificate, key)?;
        self.note_expiry(&own.cert, certificate)?;
        let (time, not_after) = (UnixTime::now(), not_after(&own.cert[0], certificate)?);
        if not_after < time {
            return Err(unusable(certificate, &CertificateError::ExpiredContext { time, not_after }));
        }
        Ok(own)
    }

    fn note_expiry(&mut self, certificates: &[CertificateDer], file: &Pem) -> Result<(), Error> {
        for certificate in certificates {
            self.expiry = Some(not_after(certificate, file)?.as_secs().min(self.expiry.unwrap_or(u64::MAX)));
        }
        Ok(())
    }
}

fn not_after(certificate: &CertificateDer, file: &Pem) -> Result<UnixTime, Error> {
    let parsed = Certificate::from_der(certificate)
        .map_err(|error| failure(format!("the certificate in {} is damaged: {error}", file.name)))?;
    Ok(UnixTime::since_unix_epoch(parsed.tbs_certificate.validity.not_after.to_unix_duration()))
}

/// A list's number, as its length and its digits, and its time.
fn edition_of(list: &CertificateRevocationListDer) -> Option<(usize, Vec<u8>, Duration)> {
    let fields = CertificateList::from_der(list).ok()?.tbs_cert_list;
    let number =
        fields.crl_extensions.into_iter().flatten().find(|extension| extension.extn_id == CrlNumber::OID);
    let digits = number.map(|number| number.extn_value.into_bytes()).unwrap_or_default();
    Some((digits.len(), digits, fields.this_update.to_unix_duration()))
}

fn unusable(certificate: &Pem, error: &CertificateError) -> Error {
    failure(format!("the certificate in {} {}", certificate.name, flaw(error)))
}

fn server_config(
    own: Arc<CertifiedKey>,
    clients: Arc<dyn ClientCertVerifier>,
) -> Result<Arc<ServerConfig>, Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| failure(error.to_string()))?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    // A resumed session would skip the check of a client's certificate, which may have expired since.
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}
