//! Data directories and whole files.

use std::path::Path;
use std::sync::Arc;

use raftline_proto::{ClusterId, DirectoryId};
use raftline_storage::{DataDir, Error, Fs, Identity, OsFs, Role, SimFs, whole_file};

fn open(fs: Arc<dyn Fs>, path: &Path, node: u32, fresh: u128) -> Result<DataDir, Error> {
    DataDir::open(fs, path, Role::Broker, node, DirectoryId::from_u128(fresh))
}

#[test]
fn a_directory_keeps_its_identity_and_refuses_every_other_owner() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("a/b");
    let refusal = |node| open(Arc::new(OsFs), &path, node, 9).unwrap_err().to_string();
    let dir = open(Arc::new(OsFs), &path, 101, 1).unwrap();
    dir.set_cluster_id(ClusterId::from_u128(7)).unwrap();
    assert!(matches!(dir.set_cluster_id(ClusterId::from_u128(8)), Err(Error::OtherCluster { .. })));
    assert!(refusal(101).ends_with("is in use by another process"));
    assert_eq!(Identity::read(&OsFs, &path).unwrap().unwrap().cluster_id, Some(ClusterId::from_u128(7)));
    drop(dir);
    assert!(refusal(102).ends_with("belongs to broker 101, not to broker 102"));
    assert_eq!(open(Arc::new(OsFs), &path, 101, 2).unwrap().directory_id(), DirectoryId::from_u128(1));
}

#[test]
fn a_directory_with_other_files_is_refused_untouched() {
    let root = tempfile::tempdir().unwrap();
    for name in [".keep", "lost+found", "thesis.txt"] {
        std::fs::write(root.path().join(name), "").unwrap();
    }
    assert!(open(Arc::new(OsFs), root.path(), 1, 1).unwrap_err().to_string().contains("thesis.txt"));
    assert_eq!(OsFs.list(root.path()).unwrap().len(), 3);
    std::fs::remove_file(root.path().join("thesis.txt")).unwrap();
    open(Arc::new(OsFs), root.path(), 1, 1).unwrap();
}

#[test]
fn a_newer_directory_is_refused_untouched() {
    let fs = SimFs::new(0);
    fs.create_dir(Path::new("/d")).unwrap();
    whole_file::write(&fs, Path::new("/d/identity"), 2, b"").unwrap();
    let before = fs.operations();
    assert!(matches!(open(fs.shared(), Path::new("/d"), 1, 1), Err(Error::NewerFormat { found: 2, .. })));
    assert_eq!(fs.operations(), before);
}

#[test]
fn a_directory_id_once_returned_survives_power_loss() {
    for seed in 0..200 {
        let (fs, path) = (SimFs::new(seed), Path::new("/a/b/c"));
        fs.halt_after(seed % 16);
        drop(open(fs.shared(), path, 1, 1));
        fs.crash_process();
        let id = open(fs.shared(), path, 1, 2).unwrap().directory_id();
        fs.cut_power();
        assert_eq!(open(fs.shared(), path, 1, 3).unwrap().directory_id(), id, "seed {seed}");
    }
}

#[test]
fn a_replaced_file_is_old_or_new_after_power_loss_and_new_once_written() {
    for seed in 0..200 {
        let (fs, path) = (SimFs::new(seed), Path::new("/vote"));
        whole_file::write(&fs, path, 1, b"old").unwrap();
        fs.halt_after(seed % 8);
        let written = whole_file::write(&fs, path, 1, b"newer").is_ok();
        fs.cut_power();
        let found = whole_file::read(&fs, path, 1).unwrap().unwrap();
        assert!(found == "newer" || (!written && found == "old"), "seed {seed}");
    }
}

#[test]
fn any_flipped_byte_in_a_whole_file_is_reported() {
    for position in 0..19 {
        let (fs, path) = (SimFs::new(position), Path::new("/vote"));
        whole_file::write(&fs, path, 1, b"abc").unwrap();
        fs.flip_byte(path, position).unwrap();
        assert!(matches!(whole_file::read(&fs, path, 1), Err(Error::Damaged { .. })));
    }
}
