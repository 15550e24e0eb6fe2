//! Saved configurations: a TOML file each, which only its owner may read.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::config::{invalid, variable};
use crate::{ClientConfig, Error, Result};

pub const DEFAULT: &str = "default";
const VERSION: i64 = 1;
const MAX_FILE_BYTES: u64 = 64 << 10;

impl ClientConfig {
    /// What `raftline profile save` has saved under this name.
    pub fn from_profile(name: &str) -> Result<Self> {
        read(name)?.ok_or_else(|| missing(name))
    }

    /// What the command line would use: the profile that `RAFTLINE_PROFILE` names, or else the one called
    /// `default` if there is one, changed by [the variables](Self::with_env).
    pub fn from_env() -> Result<Self> {
        match variable("PROFILE")? {
            Some(name) => Self::from_profile(&name)?,
            None => read(DEFAULT)?.unwrap_or_default(),
        }
        .with_env()
    }
}

/// `None` for a process that has no home.
pub fn directory() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(given.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("raftline").join("profiles"))
}

pub fn path(name: &str) -> Result<Option<PathBuf>> {
    if !(1..=64).contains(&name.len())
        || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    {
        return Err(invalid(format!("{name:?} is not a name for a profile"))
            .with_help("use 1 to 64 of the characters a-z, A-Z, 0-9, '_' and '-'"));
    }
    Ok(directory().map(|directory| directory.join(format!("{name}.toml"))))
}

pub fn missing(name: &str) -> Error {
    invalid(format!("there is no profile {name:?}"))
        .with_help("see the profiles with `raftline profile list`")
}

pub fn read(name: &str) -> Result<Option<ClientConfig>> {
    let Some(path) = path(name)?.filter(|path| path.exists()) else { return Ok(None) };
    let mut text = String::new();
    let config =
        match File::open(&path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)) {
            Ok(bytes) if bytes as u64 > MAX_FILE_BYTES => Err("it is larger than 64KiB".into()),
            Ok(_) => parse(&text, path.parent().unwrap_or(&path)),
            Err(error) => Err(error.to_string()),
        };
    config.map(Some).map_err(|cause| invalid(format!("cannot read the profile in {path:?}: {cause}")))
}

/// No error quotes the file, which holds a password. Relative paths start at `directory`.
fn parse(text: &str, directory: &Path) -> std::result::Result<ClientConfig, String> {
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })?;
    let mut config = ClientConfig::new();
    for (key, value) in table {
        config = match (key.replace('_', "-").as_str(), value) {
            ("version", Value::Integer(VERSION)) => config,
            ("version", _) => return Err(format!("this release reads only version {VERSION}")),
            ("bootstrap", Value::String(addresses)) => config.bootstrap(addresses),
            ("user", Value::String(name)) => config.user(name),
            ("password", Value::String(password)) => config.password(password),
            ("tls", Value::Boolean(tls)) => ClientConfig { tls, ..config },
            ("tls-ca", Value::String(path)) => config.tls_ca(directory.join(path)),
            ("tls-cert", Value::String(path)) => config.tls_cert(directory.join(path)),
            ("tls-key", Value::String(path)) => config.tls_key(directory.join(path)),
            ("client-id", Value::String(id)) => config.client_id(id),
            ("token-file", Value::String(path)) => config.token_file(directory.join(path)),
            ("oauth-issuer", Value::String(url)) => config.oauth_issuer(url),
            ("oauth-client-id", Value::String(id)) => config.oauth_client_id(id),
            ("oauth-secret", Value::String(secret)) => config.oauth_secret(secret),
            ("oauth-scope", Value::String(scope)) => config.oauth_scope(scope),
            ("oauth-audience", Value::String(audience)) => config.oauth_audience(audience),
            ("oauth-ca", Value::String(path)) => config.oauth_ca(directory.join(path)),
            _ => {
                return Err(format!(
                    "{key:?} is unknown or of the wrong type: tls is true or false, and the other keys, such as \
                     bootstrap, user, password and tls-ca, are text"
                ));
            }
        };
    }
    Ok(as_saved(config))
}

fn as_saved(mut config: ClientConfig) -> ClientConfig {
    (config.password_is_saved, config.oauth.secret_is_saved) = (true, true);
    config
}

fn render(config: &ClientConfig) -> io::Result<String> {
    let mut table = Table::from_iter([("version".into(), VERSION.into()), ("tls".into(), config.tls.into())]);
    for (key, text) in [
        ("bootstrap", &config.bootstrap),
        ("user", &config.user),
        ("password", &config.password),
        ("client-id", &config.client_id),
        ("oauth-issuer", &config.oauth.issuer),
        ("oauth-client-id", &config.oauth.client_id),
        ("oauth-secret", &config.oauth.client_secret),
        ("oauth-scope", &config.oauth.scope),
        ("oauth-audience", &config.oauth.audience),
    ] {
        table.extend(text.clone().map(|text| (key.into(), text.into())));
    }
    for (key, path) in [
        ("tls-ca", &config.tls_ca),
        ("tls-cert", &config.tls_cert),
        ("tls-key", &config.tls_key),
        ("token-file", &config.token_file),
        ("oauth-ca", &config.oauth.ca),
    ] {
        if let Some(path) = path.as_ref().map(std::path::absolute).transpose()? {
            let text = path.to_str().ok_or_else(|| io::Error::other(format!("{path:?} is not UTF-8")))?;
            table.insert(key.into(), text.into());
        }
    }
    Ok(table.to_string())
}

/// Replaces the profile whole or not at all, and returns its file.
pub fn save(name: &str, config: &ClientConfig) -> Result<PathBuf> {
    let path = path(name)?.ok_or_else(|| invalid("there is nowhere to save a profile: set HOME"))?;
    let write = || {
        let (mut folder, mut file) = (DirBuilder::new(), OpenOptions::new());
        #[cfg(unix)]
        {
            std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
            std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
        }
        folder.recursive(true).create(path.parent().unwrap_or(&path))?;
        let (text, draft) = (render(config)?, path.with_extension(format!("{}.new", std::process::id())));
        let mut file = file.write(true).create_new(true).open(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, &path)
    };
    write().map_err(|error| invalid(format!("cannot write {path:?}: {error}")))?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_reads_back_as_it_was_saved() {
        let config =
            ClientConfig::new().bootstrap("a:1").user("u").password("\"p' \\ \u{e9}").tls_ca("/ca.pem");
        let saved = |config| Ok(as_saved(config));
        assert_eq!(parse(&render(&config).unwrap(), Path::new("/else")), saved(config));
        let config = ClientConfig::new()
            .oauth_issuer("https://id")
            .oauth_client_id("c")
            .oauth_secret("s")
            .client_id("web");
        assert_eq!(parse(&render(&config).unwrap(), Path::new("/else")), saved(config));
        let elsewhere = as_saved(ClientConfig::new().oauth_issuer("https://id").oauth_secret("s"))
            .oauth_issuer("https://other");
        assert_eq!(elsewhere.oauth.client_secret, None);
        let by_hand = parse("\u{feff}tls_ca = 'ca.pem'\r\n", Path::new("/here"));
        assert_eq!(by_hand, saved(ClientConfig::new().tls_ca("/here/ca.pem")));
    }

    #[test]
    fn a_mistake_is_named_and_the_password_is_not() {
        let error = |text| parse(text, Path::new("")).unwrap_err();
        let unquoted = error("user = 'u'\npassword = hunter2");
        assert!(unquoted.starts_with("line 2: ") && !unquoted.contains("hunter2"), "{unquoted}");
        assert!(error("pasword = 'x'").starts_with("\"pasword\" is unknown"));
        assert_eq!(error("version = 2"), "this release reads only version 1");
        assert!(!format!("{:?}", ClientConfig::new().password("hunter2")).contains("hunter2"));
    }
}
