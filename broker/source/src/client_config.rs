//! How to connect to a source, from the settings of Java's client or of librdkafka.

use std::path::PathBuf;
use std::sync::Arc;

use raftline_metadata::access::{MECHANISMS, Mechanism, mechanism_name};
use raftline_proto::Error;
use regex_lite::Regex;

use crate::errors::invalid;
use crate::properties::Properties;
use crate::tls;

/// It is read again for each connection, so a new password or certificate needs no restart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigFile {
    /// The broker's `--mirror-config-dir`.
    pub folder: Option<PathBuf>,
    /// Empty for plain text with no login.
    pub name: String,
}

#[derive(Default)]
pub struct ClientConfig {
    pub tls: Option<Arc<rustls::ClientConfig>>,
    pub login: Option<Credentials>,
}

#[derive(Clone)]
pub struct Credentials {
    /// `None` is PLAIN.
    pub mechanism: Option<Mechanism>,
    pub user: String,
    pub password: String,
}

impl ConfigFile {
    pub(crate) async fn load(&self) -> Result<ClientConfig, Error> {
        let file = self.clone();
        let loaded = tokio::task::spawn_blocking(move || file.read()).await;
        loaded.unwrap_or_else(|_| Err(invalid("the broker is stopping")))
    }

    fn read(&self) -> Result<ClientConfig, Error> {
        if self.name.is_empty() {
            return Ok(ClientConfig::default());
        }
        let folder = self.folder.as_ref().ok_or_else(|| {
            invalid(format!("cannot read {:?}: the broker has no --mirror-config-dir", self.name))
                .with_help("start every broker with --mirror-config-dir DIR, and put the file in that folder")
        })?;
        let properties = Properties::read(folder, &self.name)?;
        let protocol = properties.given(&["security.protocol"]).map(str::to_ascii_uppercase);
        let (uses_tls, logs_in) = match protocol.as_deref() {
            None if properties.has_any_of(&["sasl.", "ssl."]) => {
                return Err(properties.wrong("security.protocol is missing"));
            }
            None if properties.has_any_ending(".security.protocol") => {
                return Err(properties.wrong("security.protocol has a prefix, as in a file of Connect or MirrorMaker; remove the prefixes"));
            }
            None | Some("PLAINTEXT") => (false, false),
            Some("SSL") => (true, false),
            Some("SASL_PLAINTEXT") => (false, true),
            Some("SASL_SSL") => (true, true),
            Some(_) => {
                return Err(
                    properties.wrong("security.protocol is not PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
                );
            }
        };
        Ok(ClientConfig {
            tls: uses_tls.then(|| tls::config(&properties)).transpose()?,
            login: logs_in.then(|| credentials(&properties)).transpose()?,
        })
    }
}

fn credentials(properties: &Properties) -> Result<Credentials, Error> {
    let name =
        properties.given(&["sasl.mechanism", "sasl.mechanisms"]).unwrap_or_default().to_ascii_uppercase();
    let mechanism = MECHANISMS.into_iter().find(|one| mechanism_name(*one) == name);
    if mechanism.is_none() && name != "PLAIN" {
        return Err(properties.wrong("sasl.mechanism must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"));
    }
    let jaas = properties.given(&["sasl.jaas.config"]).unwrap_or_default();
    let [user, password] = ["username", "password"].map(|option| {
        let plain = properties.given(&[&format!("sasl.{option}")]).map(str::to_owned);
        plain.or_else(|| jaas_option(jaas, option)).ok_or_else(|| {
            properties.wrong(&format!("there is no {option}, in sasl.jaas.config or as sasl.{option}"))
        })
    });
    Ok(Credentials { mechanism, user: user?, password: password? })
}

/// From a line like `...ScramLoginModule required username="a" password='b';`.
fn jaas_option(jaas: &str, wanted: &str) -> Option<String> {
    let option = r#"([\w.-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;"']+))"#;
    let option = Regex::new(option).expect("the pattern is valid");
    let found = option.captures_iter(jaas).find(|found| found[1] == *wanted)?;
    let mut rest = found.iter().skip(2).flatten().next()?.as_str().chars();
    Some(
        std::iter::from_fn(|| rest.next().and_then(|c| if c == '\\' { rest.next() } else { Some(c) }))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: impl AsRef<[u8]>) -> Result<ClientConfig, Error> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.properties"), bytes).unwrap();
        ConfigFile { folder: Some(folder.path().into()), name: "a.properties".into() }.read()
    }

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let text = "security.protocol = sasl_plaintext \n# a comment\nsasl.mechanism: SCRAM-SHA-512\n\
            sasl.jaas.config=x.ScramLoginModule required \\\n   username='al' \\\n  password=\"pé \\\\\"username=1;\";\n";
        let utf16 = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        for bytes in [
            text.into(),
            text.replace('\n', "\r\n").into_bytes(),
            format!("\u{feff}{text}").into_bytes(),
            utf16,
        ] {
            let login = read(bytes).unwrap().login.unwrap();
            assert_eq!(
                (login.mechanism, &*login.user, &*login.password),
                (Some(Mechanism::ScramSha512), "al", "pé \"username=1;")
            );
        }
        let login =
            read("security.protocol=SASL_PLAINTEXT\nsasl.mechanisms=PLAIN\nsasl.username=a\nsasl.password=b");
        assert_eq!(login.unwrap().login.map(|it| (it.mechanism, it.password)), Some((None, "b".into())));
    }

    #[test]
    fn a_mistake_is_named_without_the_password() {
        for (text, cause) in [
            ("sasl.password=hunter2", "security.protocol is missing"),
            ("ssl.ca.location=ca.pem", "security.protocol is missing"),
            ("consumer.security.protocol=SSL\nconsumer.ssl.key.password=hunter2", "has a prefix"),
            ("security.protocol=hunter2", "security.protocol is not"),
            (
                "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=GSSAPI\nsasl.password=hunter2",
                "sasl.mechanism must",
            ),
            ("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.password=hunter2", "no username"),
            ("sasl.password=\\uhunter2", "see line 1"),
        ] {
            let message = read(text).err().unwrap().message;
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn no_file_outside_the_folder_is_read() {
        let root = tempfile::tempdir().unwrap();
        let (folder, outside) = (root.path().join("allowed"), root.path().join("outside"));
        std::fs::create_dir(&folder).unwrap();
        std::fs::write(&outside, "").unwrap();
        std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
        std::fs::write(folder.join("tls"), "security.protocol=SSL\nssl.ca.location=../outside").unwrap();
        for name in ["../outside", outside.to_str().unwrap(), "link", "tls", "."] {
            let error = ConfigFile { folder: Some(folder.clone()), name: name.into() }.read().err().unwrap();
            assert!(error.message.contains("is no file inside"), "{name}: {error}");
        }
    }
}
