//! The operating system's file system.

use std::fs::{self, OpenOptions};
use std::io::{self, IoSlice};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::io::retry_on_intr;

use super::{File, Fs, Lock, Mode, Space};

#[derive(Clone, Copy, Debug, Default)]
pub struct OsFs;

impl Fs for OsFs {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(mode != Mode::Read).create(mode == Mode::Create).mode(0o600);
        Ok(Arc::new(OsFile {
            file: options.open(path)?,
            #[cfg(target_os = "linux")]
            direct: Default::default(),
        }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::DirBuilder::new()
            .mode(0o700)
            .create(path)
            .or_else(|error| if path.is_dir() { Ok(()) } else { Err(error) })
    }

    fn make_private(&self, path: &Path) -> io::Result<()> {
        match fs::metadata(path)?.permissions().mode() {
            mode if mode & 0o077 == 0 => Ok(()),
            mode => fs::set_permissions(path, fs::Permissions::from_mode(mode & !0o077)),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    #[cfg(target_os = "linux")]
    fn volume(&self, dir: &Path) -> Option<Box<dyn super::Volume>> {
        // Ext4, XFS and Btrfs. Through some other file systems `syncfs` does not reach the disk.
        const TRUSTED: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];
        let dir = fs::File::open(dir).ok()?;
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
        let version: Vec<u32> = release.split('.').take(2).map_while(|part| part.parse().ok()).collect();
        // Older kernels do not report all failures to `syncfs`.
        let reports_failures = version[..] >= [5, 17][..];
        let is_trusted = TRUSTED.contains(&(rustix::fs::fstatfs(&dir).ok()?.f_type as u32));
        (reports_failures && is_trusted).then(|| Box::new(OsVolume(dir)) as _)
    }

    fn lock(&self, dir: &Path) -> io::Result<Lock> {
        let dir = fs::File::open(dir)?;
        dir.try_lock()?;
        Ok(Box::new(dir))
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(dir)?;
        Ok(Space {
            available_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
            total_bytes: stats.f_blocks.saturating_mul(stats.f_frsize),
        })
    }
}

#[derive(Debug)]
struct OsFile {
    file: fs::File,
    #[cfg(target_os = "linux")]
    direct: super::direct::Direct,
}

#[cfg(target_os = "linux")]
#[derive(Debug)]
struct OsVolume(fs::File);

#[cfg(target_os = "linux")]
impl super::Volume for OsVolume {
    fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(&self.0)?)
    }
}

impl File for OsFile {
    fn read_at(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        // Reading into spare capacity saves zeroing the buffer first.
        let mut bytes = Vec::with_capacity(len);
        #[cfg(target_os = "linux")]
        self.direct.read_if_uncached(&self.file, position, len, &mut bytes);
        while bytes.len() < len {
            let at = position + bytes.len() as u64;
            if retry_on_intr(|| rustix::io::pread(&self.file, spare_capacity(&mut bytes), at))? == 0 {
                break;
            }
        }
        bytes.truncate(len);
        Ok(bytes)
    }

    fn write_at(&self, mut position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let mut slices: Vec<_> =
            parts.iter().filter(|part| !part.is_empty()).map(|p| IoSlice::new(p)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = retry_on_intr(|| rustix::io::pwritev(&self.file, rest, position))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            position += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    #[cfg(target_os = "linux")]
    fn write_uncached(&self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.direct.write(&self.file, position, parts)
    }

    fn sync(&self) -> io::Result<()> {
        let synced = self.file.sync_data();
        // Linux keeps the pages that it failed to write, and calls them clean. Unless they are dropped,
        // the next start reads them from the cache and takes them for durable.
        #[cfg(target_os = "linux")]
        if synced.is_err() {
            let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
        }
        synced
    }

    #[cfg(target_os = "linux")]
    fn release(&self, range: std::ops::Range<u64>) {
        if let Some(len) = std::num::NonZero::new(range.end - range.start) {
            let _ = rustix::fs::fadvise(&self.file, range.start, Some(len), rustix::fs::Advice::DontNeed);
        }
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }
}
