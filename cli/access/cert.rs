//! `raftline cert`: a small certificate authority, for whoever has none. It works offline.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::ToSpan;
use raftline_proto::address::split_address;
use raftline_rpc::tls::{NODE_NAME, Pem, certified_key};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

use crate::failure::{Failure, Result};
use crate::output::Output;

const AUTHORITY: &str = "ca";
const AUTHORITY_NAME: &str = "raftline authority";
const AUTHORITY_DAYS: u16 = 20 * 365;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Make a certificate for a controller or a broker. Whoever has its key has every right
    Node {
        /// The names and IP addresses by which clients reach the node
        #[arg(long, value_name = "HOST,...", required = true, value_delimiter = ',', value_parser = host)]
        host: Vec<String>,
        #[command(flatten)]
        files: Files,
    },
    /// Make a certificate that logs in as the user CN=NAME
    User(Files),
}

#[derive(Debug, clap::Args)]
pub struct Files {
    /// Writes NAME.pem and NAME.key
    #[arg(value_parser = name)]
    name: String,
    /// Where they go, beside the authority's ca.pem and ca.key. Those are made if they are missing
    #[arg(long, value_name = "DIR", default_value = "certs")]
    dir: PathBuf,
    /// How long the certificate is valid
    #[arg(long, value_name = "N", default_value_t = 730, value_parser = clap::value_parser!(u16).range(1..=i64::from(AUTHORITY_DAYS)))]
    days: u16,
    /// Replace the files if they exist
    #[arg(long)]
    renew: bool,
}

fn name(text: &str) -> std::result::Result<String, String> {
    let is_plain =
        text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.@".contains(&b)) && !text.starts_with('.');
    if is_plain && (1..=64).contains(&text.len()) && !text.eq_ignore_ascii_case(AUTHORITY) {
        return Ok(text.into());
    }
    Err(format!("use 1 to 64 letters, digits and the signs - _ . @, and not {AUTHORITY:?}"))
}

fn host(text: &str) -> std::result::Result<String, String> {
    let text = text.trim().trim_matches(['[', ']']);
    let is_name = split_address(&format!("{}:1", text.strip_prefix("*.").unwrap_or(text))).is_ok();
    if is_name || text.parse::<std::net::IpAddr>().is_ok() {
        return Ok(text.into());
    }
    Err("write a DNS name or an IP address, with no port".into())
}

pub fn run(command: Command, out: &mut Output) -> Result {
    let (Files { name, dir, days, renew }, hosts) = match command {
        Command::Node { host, files } => (files, Some(host)),
        Command::User(files) => (files, None),
    };
    let paths = paths(&dir, &name);
    if let Some(path) = paths.iter().find(|path| !renew && path.exists()) {
        return Err(Failure::new(format!("{path:?} exists already")).help("pass --renew to replace it"));
    }
    let whose = if hosts.is_some() { "a node".into() } else { format!("user CN={name}") };
    let is_first = !self::paths(&dir, AUTHORITY)[0].exists();
    let until = issue(&dir, &name, days, hosts)?;
    if is_first {
        let [certificate, key] = self::paths(&dir, AUTHORITY).map(|path| path.display().to_string());
        out.line(format!("made an authority: nodes and clients need {certificate}; keep {key} to yourself"))?;
    }
    let [certificate, key] = paths.each_ref().map(|path| path.display());
    out.line(format!("wrote {certificate} and {key}, for {whose} until {until}"))
}

/// With `hosts` it is a node's. Returns the day on which it ends.
pub fn issue(dir: &Path, name: &str, days: u16, hosts: Option<Vec<String>>) -> Result<String> {
    let mut wanted = params(name, days)?;
    wanted.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    wanted.extended_key_usages = vec![ClientAuth];
    (wanted.is_ca, wanted.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
    if let Some(hosts) = hosts {
        wanted.subject_alt_names =
            CertificateParams::new([vec![NODE_NAME.into()], hosts].concat())?.subject_alt_names;
        wanted.extended_key_usages.push(ServerAuth);
    }
    let key = KeyPair::generate()?;
    write(&paths(dir, name), &wanted.signed_by(&key, &authority(dir)?)?, &key)?;
    Ok(wanted.not_after.date().to_string())
}

fn paths(dir: &Path, name: &str) -> [PathBuf; 2] {
    ["pem", "key"].map(|ending| dir.join(format!("{name}.{ending}")))
}

/// It is valid from yesterday, for the sake of clocks that are behind.
fn params(name: &str, days: u16) -> Result<CertificateParams> {
    let today = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
    let [first, last] = [-1, i64::from(days) + 1].map(|days| today.saturating_add(days.days()));
    let mut params = CertificateParams::new([])?;
    [params.not_before, params.not_after] =
        [first, last].map(|day| rcgen::date_time_ymd(day.year().into(), day.month() as u8, day.day() as u8));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

fn authority(dir: &Path) -> Result<Issuer<'static, KeyPair>> {
    let mut own = params(AUTHORITY_NAME, AUTHORITY_DAYS)?;
    own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let paths = paths(dir, AUTHORITY);
    if !paths.iter().any(|path| path.exists()) {
        let key = KeyPair::generate()?;
        write(&paths, &own.self_signed(&key)?, &key)?;
    }
    let (certificate, key) = (Pem::read(&paths[0])?, Pem::read(&paths[1])?);
    if memchr::memmem::find(&certified_key(&certificate, &key)?.cert[0], AUTHORITY_NAME.as_bytes()).is_none()
    {
        return Err(Failure::new(format!("the authority in {:?} was not made by `raftline cert`", paths[0]))
            .help("sign with the tool that made it; docs/security.md says what a certificate needs"));
    }
    Ok(Issuer::new(own, KeyPair::try_from(&key.key()?)?))
}

/// A running node never sees half of a file.
fn write(paths: &[PathBuf; 2], certificate: &rcgen::Certificate, key: &KeyPair) -> Result {
    for (path, text, mode) in [(&paths[1], key.serialize_pem(), 0o600), (&paths[0], certificate.pem(), 0o644)]
    {
        let draft = path.with_extension(format!("{}.new", std::process::id()));
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            let mut file = File::options().write(true).create_new(true).mode(mode).open(&draft)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, path)
        };
        write().map_err(|error| Failure::new(format!("cannot write {path:?}: {error}")))?;
    }
    Ok(())
}

impl From<rcgen::Error> for Failure {
    fn from(error: rcgen::Error) -> Failure {
        Failure::new(format!("cannot make the certificate: {error}"))
    }
}
