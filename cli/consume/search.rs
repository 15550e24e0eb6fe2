//! `raftline consume --key`, `--text`, `--match` and `--header`: the brokers search, and only the matches come here.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use raftline_client::{ConsumerRecord, Query};
use raftline_proto::units::format_size;

use super::{Args, print};
use crate::failure::{Result, warn};
use crate::output::{Output, count};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Searching, from the beginning to the present end")]
#[group(id = "search", multiple = true, conflicts_with_all = ["group", "follow"])]
pub struct SearchFlags {
    /// Only records with exactly this key
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    key: Option<OsString>,
    /// Only records whose key or value contains this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    text: Option<String>,
    /// Only records in whose key or value this regular expression matches. (?i) ignores case
    #[arg(long = "match", value_name = "REGEX", allow_hyphen_values = true)]
    pattern: Option<String>,
    /// Only records with this header. May be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    header: Vec<String>,
}

impl SearchFlags {
    pub fn are_given(&self) -> bool {
        self.key.is_some() || self.text.is_some() || self.pattern.is_some() || !self.header.is_empty()
    }
}

fn query(args: &Args, topic: &str) -> Query {
    let SearchFlags { key, text, pattern, header } = &args.search;
    let query = Query::new(topic).read_uncommitted(args.read_uncommitted);
    let query = args.partition.into_iter().fold(query, Query::partition);
    let query = args.from.into_iter().map(Into::into).fold(query, Query::from);
    let query = args.until.into_iter().map(Into::into).fold(query, Query::until);
    let query = key.iter().map(|key| key.as_bytes().to_vec()).fold(query, Query::key);
    let query = pattern.iter().fold(text.iter().fold(query, Query::text), Query::pattern);
    header.iter().fold(query, |query, header| match header.split_once('=') {
        Some((name, value)) => query.header(name, Some(Bytes::from(value.to_owned()))),
        None => query.header(header, None),
    })
}

pub async fn run(args: &Args, out: &mut Output) -> Result {
    let client = args.client.connect().await?;
    let style =
        ProgressStyle::with_template("{prefix} {wide_bar} {percent}%  {msg}").expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    let (mut left, mut matched, mut searched) = (args.max.unwrap_or(u64::MAX), 0, 0);
    let mut newest = BTreeMap::<_, VecDeque<_>>::new();
    for topic in &args.topics {
        let (mut search, mut bytes, mut omitted) = (client.search(query(args, topic)), 0, (0, 0));
        bar.set_prefix(topic.clone());
        while left > 0
            && let Some(matches) = search.next().await?
        {
            (matched, bytes) = (matched + matches.records.len() as u64, matches.searched_bytes);
            omitted = (matches.held_offsets, matches.deleted_offsets);
            if let Some(last) = args.last {
                for record in matches.records {
                    let kept = newest.entry((record.topic.clone(), record.partition)).or_default();
                    kept.push_back(record);
                    if kept.len() > last as usize {
                        kept.pop_front();
                    }
                }
            } else if !matches.records.is_empty() {
                let mut records = matches.records.into_iter().take(left as usize);
                left -= records.len() as u64;
                bar.suspend(|| {
                    records.try_for_each(|record| print(out, args, record)).and_then(|()| out.flush())
                })?;
            }
            bar.set_length(matches.total_offsets.max(1));
            bar.set_position(matches.searched_offsets);
            bar.set_message(format!("{} in {}", count(matched, "record"), format_size(searched + bytes)));
        }
        searched += bytes;
        bar.suspend(|| warn_of(topic, omitted));
    }
    let is_shown = !bar.is_hidden();
    drop(bar);
    if is_shown && matched == 0 && left > 0 {
        eprintln!("no record matches, in {}", format_size(searched));
    }
    let records = merged(newest.into_values());
    let older = records.len().saturating_sub(args.last.unwrap_or(0) as usize);
    records.into_iter().skip(older).take(left as usize).try_for_each(|record| print(out, args, record))
}

fn warn_of(topic: &str, (held, deleted): (u64, u64)) {
    if held > 0 {
        let offsets = count(held, "offset");
        warn(&format!(
            "not searched in {topic}: {offsets} from an open transaction on; --read-uncommitted includes those"
        ));
    }
    if deleted > 0 {
        warn(&format!("not searched in {topic}: {} deleted during the search", count(deleted, "offset")));
    }
}

/// By time, as for `--last` alone: a record counts as no newer than any that follows it in its partition.
fn merged(partitions: impl Iterator<Item = VecDeque<ConsumerRecord>>) -> Vec<ConsumerRecord> {
    let mut ranked = BTreeMap::new();
    for (place, records) in partitions.enumerate() {
        let mut time = i64::MAX;
        for record in records.into_iter().rev() {
            time = time.min(record.timestamp);
            ranked.insert((time, place, record.offset), record);
        }
    }
    ranked.into_values().collect()
}
