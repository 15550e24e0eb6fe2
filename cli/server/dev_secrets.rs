//! The certificate and the password of `raftline dev --secure`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use raftline_server::password;

use super::gate::{AdminFlags, SecurityFlags};
use crate::access::cert;
use crate::failure::{Failure, Result};

/// Puts the files in `data_dir`, and the flags as if they named those. The authority and the password last, and the
/// certificate is made anew for the names of each run.
pub(super) fn provide(
    data_dir: &Path,
    names: &[String],
    security: &mut SecurityFlags,
    admin: &mut AdminFlags,
) -> Result {
    let dir = data_dir.join("secrets");
    cert::issue(&dir, "node", 730, Some(names.to_vec()))?;
    [security.tls_cert, security.tls_key, security.tls_ca] =
        ["node.pem", "node.key", "ca.pem"].map(|name| Some(dir.join(name)));
    if admin.has_password() {
        return Ok(());
    }
    let path = admin.admin_password_file.insert(dir.join("admin-password"));
    if !path.exists() {
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let written = file.and_then(|mut file| {
            writeln!(file, "{}", password::random_text()).and_then(|()| file.sync_all())
        });
        written.map_err(|error| Failure::new(format!("cannot write {path:?}: {error}")))?;
    }
    Ok(())
}
