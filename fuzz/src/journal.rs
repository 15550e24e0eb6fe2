//! The journal of a crashed broker's directory: a file of any bytes, or if sealed, one intact round
//! with any changes in it. The broker must refuse it as damaged, or else have logs that work.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::LazyLock;

use raftline_proto::batch::crc32c;
use raftline_storage::Error;

use crate::directory::{self, CRASHED, NOW};
use crate::with_mode;

const SECTOR: usize = 512;
const HEADER_LEN: usize = 24;

struct JournalFile {
    path: PathBuf,
    generation: u64,
    bytes: Vec<u8>,
}

static JOURNAL: LazyLock<JournalFile> = LazyLock::new(|| {
    let mut written = CRASHED.files("journal").into_iter().filter(|(_, bytes)| bytes.iter().any(|&b| b != 0));
    let (path, bytes) = written.next_back().unwrap();
    JournalFile { generation: path.file_stem().unwrap().to_str().unwrap().parse().unwrap(), path, bytes }
});

/// The first round of the file, with another body.
fn seal(body: &[u8]) -> Vec<u8> {
    let fields =
        [&JOURNAL.bytes[..8], &(body.len() as u64).to_le_bytes(), &crc32c(body).to_le_bytes()].concat();
    let salt = (NOW.unix_ms as u64).rotate_left(32);
    let place = [salt, JOURNAL.generation, 0].map(u64::to_le_bytes).concat();
    let crc = crc32c(&[&place[..], &fields].concat());
    [&fields[..], &crc.to_le_bytes(), body].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut bodies, mut position) = (Vec::new(), 0);
    let number_at = |at: usize| u64::from_le_bytes(JOURNAL.bytes[at..at + 8].try_into().unwrap());
    while number_at(position) == number_at(0) + bodies.len() as u64 && number_at(position + 8) > 0 {
        let len = number_at(position + 8) as usize;
        bodies.push(&JOURNAL.bytes[position + HEADER_LEN..][..len]);
        position += (HEADER_LEN + len).next_multiple_of(SECTOR);
    }
    assert!(JOURNAL.bytes.starts_with(&seal(bodies[0])), "the format of a round has changed");
    let sealed = (1..=bodies.len()).map(|rounds| with_mode(1, &bodies[..rounds].concat()));
    sealed.chain([with_mode(0, &JOURNAL.bytes[..position])]).collect()
}

pub fn check(input: &[u8]) {
    let Some((mode, bytes)) = input.split_first() else { return };
    let fs = CRASHED.with_file(&JOURNAL.path, &if mode % 2 == 1 { seal(bytes) } else { bytes.to_vec() });
    match directory::open(&fs) {
        Ok(logs) => directory::exercise(&fs, logs),
        // A change may put a batch far out in a file.
        Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::StorageFull => {}
        Err(error) => assert!(matches!(error, Error::Damaged { .. } | Error::NewerFormat { .. }), "{error}"),
    }
}
