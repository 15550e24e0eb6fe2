//! `raftline log dump`: records or batches, a line each. It reads on past damage, and then fails.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use raftline_proto::batch::{Batch, Record};
use raftline_proto::{Offset, PartitionId};
use raftline_storage::{AsideSegment, Log, ReadError};
use serde_json::json;

use super::hidden::{Hidden, Outcomes};
use super::{Files, Flags};
use crate::failure::{Result, warn};
use crate::moment::local_time;
use crate::output::{Output, count};
use crate::record_json::{Data, Header, Written};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Flags,
    /// Start at this offset of each partition
    #[arg(long, value_name = "OFFSET", default_value_t = 0)]
    from: u64,
    /// Stop after this many lines
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// Print the batches' headers instead of the records
    #[arg(long)]
    batches: bool,
    /// Also print what a consumer does not get, marked: aborted and undecided records, and transaction markers
    #[arg(long, conflicts_with = "batches")]
    all: bool,
    /// Print the segments in set-aside/ instead of the partitions' logs
    #[arg(long)]
    set_aside: bool,
}

/// A log, or one file that was set aside.
struct Source<'a> {
    id: PartitionId,
    start: Offset,
    file: Option<&'a Path>,
    damage: Vec<String>,
    outcomes: Rc<Outcomes<'a>>,
    batches: Box<dyn Iterator<Item = std::result::Result<Batch, ReadError>> + 'a>,
}

fn sources<'a>(files: &'a Files, args: &Args) -> Vec<Source<'a>> {
    let from = Offset(args.from);
    if args.set_aside {
        let is_early = move |batch: &Batch| batch.header().end_offset() <= from;
        let mut segments = BTreeMap::<_, Vec<_>>::new();
        files.set_aside().for_each(|segment| segments.entry(segment.partition()).or_default().push(segment));
        let outcomes = |segments: Vec<&AsideSegment>| {
            Rc::new(Outcomes::of_markers(segments.into_iter().flat_map(AsideSegment::batches).flatten()))
        };
        let outcomes: BTreeMap<_, _> =
            segments.into_iter().map(|(id, segments)| (id, outcomes(segments))).collect();
        let source = |segment: &'a AsideSegment| Source {
            outcomes: outcomes[&segment.partition()].clone(),
            id: segment.partition(),
            start: from,
            file: Some(segment.path()),
            damage: Vec::new(),
            batches: Box::new(segment.batches().filter(move |batch| !batch.as_ref().is_ok_and(is_early))),
        };
        return files.set_aside().map(source).collect();
    }
    let source = |(id, log): (PartitionId, &'a Log)| {
        let aborted = files.inspection.aborted(id);
        let unread = aborted.as_ref().err().map(ToString::to_string);
        Source {
            outcomes: Rc::new(Outcomes::Log(log, aborted.unwrap_or_else(|_| log.aborted()))),
            id,
            start: from.max(log.start()),
            file: None,
            damage: log.damage().map(String::from).into_iter().chain(unread).collect(),
            batches: Box::new(files.inspection.batches(id, from)),
        }
    };
    files.logs().into_iter().map(source).collect()
}

pub fn run(args: &Args, out: &mut Output) -> Result {
    let files = Files::open(&args.files, args.set_aside)?;
    let (mut room, mut faults) = (args.max.unwrap_or(u64::MAX), 0u64);
    let mut undecided = 0u64;
    for Source { id, start, file, mut damage, outcomes, mut batches } in sources(&files, args) {
        let mut printer = Printer { out, topic: files.topic(id.topic), id, json: args.files.json };
        while room > 0
            && let Some(batch) = batches.next()
        {
            match batch {
                Err(error) => damage.push(error.to_string()),
                Ok(batch) if args.batches => {
                    printer.batch(&batch)?;
                    room -= 1;
                }
                Ok(batch) => match files.records(id, &batch, file) {
                    Err(what) => damage.push(what),
                    Ok(records) => {
                        let hidden = outcomes.hides(&batch);
                        let wanted = records.into_iter().filter(|record| record.offset >= start);
                        if hidden.is_some() && !args.all {
                            undecided +=
                                if hidden == Some(Hidden::Undecided) { wanted.count() as u64 } else { 0 };
                            continue;
                        }
                        for record in wanted.take(usize::try_from(room).unwrap_or(usize::MAX)) {
                            printer.record(record, hidden.map(Hidden::name))?;
                            room -= 1;
                        }
                    }
                },
            }
        }
        damage.dedup();
        for what in damage {
            out.flush()?;
            warn(&format!("{}: {what}", files.names.partition_name(id)));
            faults += 1;
        }
    }
    if undecided > 0 {
        out.flush()?;
        warn(&format!(
            "left out {} of transactions that have not ended in these files; --all prints them",
            count(undecided, "record")
        ));
    }
    match faults {
        0 if args.set_aside => Ok(()),
        0 => out.flush().and_then(|()| files.check_whole()),
        _ => Err(files
            .damage(format!("records are missing from the output: damage in {}", count(faults, "place")))),
    }
}

impl Files {
    /// The error says which batch cannot be read, and where it is: in `file`, or else in the log.
    pub(super) fn records(
        &self,
        id: PartitionId,
        batch: &Batch,
        file: Option<&Path>,
    ) -> std::result::Result<Vec<Record>, String> {
        batch.records().and_then(Iterator::collect).map_err(|error| {
            let offset = batch.header().base_offset;
            let file =
                file.map(Path::to_owned).or_else(|| self.inspection.file_of(id, offset)).unwrap_or_default();
            format!("{file:?} is damaged at offset {offset}: {error}")
        })
    }
}

struct Printer<'a> {
    out: &'a mut Output,
    topic: String,
    id: PartitionId,
    json: bool,
}

impl Printer<'_> {
    fn record(
        &mut self,
        Record { offset, timestamp, key, value, headers }: Record,
        hidden: Option<&'static str>,
    ) -> Result {
        let (topic, partition) = (self.topic.as_str(), self.id.index);
        if self.json {
            let headers = headers.into_iter().map(|h| Header { key: Data(h.key), value: h.value.map(Data) });
            let (key, value, headers) = (key.map(Data), value.map(Data), headers.collect());
            return self.out.json(&Written {
                topic,
                partition,
                offset: offset.0,
                timestamp,
                key,
                value,
                headers,
                hidden,
            });
        }
        self.out.data(format!("{topic}/{partition}\t{offset}\t{}", local_time(timestamp)).as_bytes())?;
        for field in [key, value] {
            self.out.data(b"\t")?;
            self.out.data(field.as_deref().unwrap_or(b"null"))?;
        }
        hidden.into_iter().try_for_each(|why| self.out.data(format!("\t({why})").as_bytes()))?;
        self.out.end_line()
    }

    fn batch(&mut self, batch: &Batch) -> Result {
        let (topic, partition, header) = (&self.topic, self.id.index, batch.header());
        let (first, last) = (header.base_offset.0, header.end_offset().0 - 1);
        if self.json {
            return self.out.json(&json!({
                "topic": topic,
                "partition": partition,
                "first_offset": first,
                "last_offset": last,
                "records": header.record_count,
                "bytes": header.len,
                "leader_epoch": header.leader_epoch.0,
                "compression": header.compression.to_string(),
                "max_timestamp": header.max_timestamp,
                "producer": header.producer.map(|p| json!({ "id": p.id.0, "epoch": p.epoch, "sequence": p.base_sequence })),
                "transactional": header.transactional,
                "control": header.control,
            }));
        }
        let producer = header
            .producer
            .map(|p| format!(", producer {} (epoch {}, sequence {})", p.id, p.epoch, p.base_sequence));
        self.out.line(format!(
            "{topic}/{partition}\t{first}-{last}\t{}\t{} in {} bytes, leader epoch {}, compression {}{}",
            local_time(header.max_timestamp),
            count(header.record_count, "record"),
            header.len,
            header.leader_epoch,
            header.compression,
            producer.unwrap_or_default(),
        ))
    }
}
