//! One segment of a crashed broker's directory, with any contents. The broker must start. Unless the
//! checksums were corrected, it must serve no batch that it was not given.

use std::path::PathBuf;
use std::sync::LazyLock;

use raftline_proto::Offset;
use raftline_proto::batch::{Batch, Header};

use crate::directory::{self, CRASHED};
use crate::{batches, with_mode};

const GAP_LEN: usize = 16;
/// Where the part of a batch begins that its checksum covers.
const CHECKED_FROM: usize = 21;

static FILES: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| CRASHED.files("logs"));

/// The lowest bit of the mode asks for sealing, and the others choose the file.
pub fn seeds() -> Vec<Vec<u8>> {
    assert!(FILES.iter().any(|(_, bytes)| holds(bytes, b"\xffgap")));
    (0..2 * FILES.len()).map(|mode| with_mode(mode as u8, &FILES[mode / 2].1)).collect()
}

pub fn check(input: &[u8]) {
    let Some((&mode, bytes)) = input.split_first() else { return };
    let (is_sealed, (path, _), mut bytes) =
        (mode % 2 == 1, &FILES[usize::from(mode / 2) % FILES.len()], bytes.to_vec());
    if is_sealed {
        seal(&mut bytes);
    }
    let fs = CRASHED.with_file(path, &bytes);
    let logs = directory::open(&fs).unwrap();
    if !is_sealed {
        // A batch that passes its checksum is one of ours, though the fuzzer may have moved it.
        let ours = |batch: &Batch| FILES.iter().any(|(_, file)| holds(file, &batch.bytes()[CHECKED_FROM..]));
        let read = |id| directory::read(&logs, id, Offset(0)).unwrap_or_default();
        let original = |batch: &Batch| CRASHED.batches.values().flatten().any(|known| known == batch);
        assert!(logs.ids().flat_map(read).all(|batch| original(&batch) || ours(&batch)));
    }
    directory::exercise(&fs, logs);
}

fn seal(mut bytes: &mut [u8]) {
    loop {
        let gap = if bytes.first() == Some(&0xff) { GAP_LEN } else { 0 };
        let Some(Ok(header)) = bytes.get(gap..).map(Header::parse) else { return };
        let Some(entry) = bytes.split_off_mut(..gap + header.len) else { return };
        batches::seal(&mut entry[gap..]);
    }
}

fn holds(file: &[u8], part: &[u8]) -> bool {
    file.windows(part.len()).any(|window| window == part)
}
