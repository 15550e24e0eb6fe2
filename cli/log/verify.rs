//! `raftline log verify`: reads every batch and record, and fails if any is damaged.

use indicatif::HumanBytes;
use serde_json::json;

use super::{Files, Flags};
use crate::failure::Result;
use crate::output::{Output, count, or_dash};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Flags,
}

pub fn run(args: &Args, out: &mut Output) -> Result {
    let files = Files::open(&args.files, false)?;
    let (mut rows, mut findings) = (Vec::new(), Vec::new());
    let (logs, mut total, mut damaged) = (files.logs(), 0u64, 0u64);
    for &(id, log) in &logs {
        let (mut records, mut damage) = (0, Vec::from_iter(log.damage().map(String::from)));
        for batch in files.inspection.batches(id, log.local_start()) {
            match batch.map_err(|error| error.to_string()).and_then(|batch| files.records(id, &batch, None)) {
                Ok(read) => {
                    records += read.iter().filter(|record| record.offset >= log.local_start()).count() as u64
                }
                Err(what) if damage.contains(&what) => {}
                Err(what) => damage.push(what),
            }
        }
        total += records;
        damaged += u64::from(!damage.is_empty());
        if args.files.json {
            out.json(&json!({
                "topic": files.names.topic(id.topic).map(|topic| &*topic.name),
                "topic_id": id.topic.to_string(),
                "partition": id.index,
                "start": log.local_start().0,
                "end": log.end().0,
                "last_epoch": log.last_epoch().map(|epoch| epoch.0),
                "records": records,
                "bytes": log.size(),
                "damage": damage,
            }))?;
            continue;
        }
        let (name, state) =
            (files.names.partition_name(id), if damage.is_empty() { "ok" } else { "DAMAGED" });
        findings.extend(damage.iter().map(|what| format!("{name}: {what}")));
        let [start, end, records] =
            [log.local_start().0, log.end().0, records].map(|number| number.to_string());
        let epoch = or_dash(log.last_epoch());
        rows.push([name, start, end, epoch, records, HumanBytes(log.size()).to_string(), state.into()]);
    }
    let partitions = count(logs.len() as u64, "partition");
    if !args.files.json {
        if !rows.is_empty() {
            out.table(["PARTITION", "START", "END", "EPOCH", "RECORDS", "SIZE", "STATE"], rows)?;
            out.end_line()?;
        }
        findings.iter().try_for_each(|finding| out.line(finding))?;
        if damaged == 0 && files.inspection.damage().is_none() {
            out.line(format!("no damage in {partitions} with {}", count(total, "record")))?;
        }
    }
    out.flush()?;
    files.check_whole()?;
    if damaged == 0 {
        Ok(())
    } else {
        Err(files.damage(format!("found damage in {damaged} of {partitions}")))
    }
}
