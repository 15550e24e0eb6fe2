//! What a change of settings deletes, as `topic alter` and `cluster config` tell it.

use bytesize::ByteSize;
use raftline_client::Deletion;
use raftline_proto::ids;
use serde_json::{Value, json};

use crate::failure::Result;
use crate::output::{Output, count};

/// `null` if it is not known.
pub fn json(deletion: Option<&Deletion>) -> Value {
    deletion.map_or(Value::Null, |deletion| {
        json!({
            "records": deletion.records,
            "bytes": deletion.bytes,
            "partitions": deletion.partitions,
            "unknown_partitions": deletion.unknown_partitions,
            "compacted_bytes": deletion.compacted_bytes,
            "topics": deletion.topics,
        })
    })
}

/// A real change that deletes nothing needs no word.
pub fn show(out: &mut Output, deletion: Option<&Deletion>, dry_run: bool) -> Result {
    let [deletes, compacts] =
        if dry_run { ["would delete", "would compact"] } else { ["deletes", "compacts"] };
    let mut lines = Vec::new();
    if let Some(deletion) = deletion {
        if deletion.records > 0 {
            let (records, partitions) =
                (count(deletion.records, "record"), count(deletion.partitions, "partition"));
            lines.push(format!("this {deletes} {records} ({}) from {partitions}", ByteSize(deletion.bytes)));
        }
        if deletion.compacted_bytes > 0 {
            let size = ByteSize(deletion.compacted_bytes);
            lines.push(format!("this {compacts} {size}, keeping only the last record of each key"));
        }
        if !deletion.topics.is_empty() {
            lines.push(format!("most affected: {}", ids::list(&deletion.topics)));
        }
        if deletion.unknown_partitions > 0 {
            let partitions = count(deletion.unknown_partitions, "partition");
            lines.push(format!("what it {deletes} from {partitions} is not known: no leader has answered"));
        }
    } else {
        lines.push(format!("what this {deletes} is not known, because some nodes run an older release"));
    }
    if dry_run {
        lines.extend(lines.is_empty().then(|| "this would delete no records now".into()));
        lines.push("nothing was changed".into());
    }
    lines.into_iter().try_for_each(|line| out.line(line))
}
