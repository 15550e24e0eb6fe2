//! `raftline consume --key`, `--text`, `--match` and `--header`: the brokers search, and only the matches come here.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use raftline_client::{ConsumerRecord, Query};
use raftline_proto::units::format_size;

use super::{Args, print};
use crate::failure::Result;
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
    let mut newest = BTreeMap::<_, ConsumerRecord>::new();
    for topic in &args.topics {
        let (mut search, mut bytes) = (client.search(query(args, topic)), 0);
        bar.set_prefix(topic.clone());
        while left > 0
            && let Some(matches) = search.next().await?
        {
            (matched, bytes) = (matched + matches.records.len() as u64, matches.searched_bytes);
            if let Some(last) = args.last {
                for record in matches.records {
                    newest.insert(
                        (record.timestamp, record.topic.clone(), record.partition, record.offset),
                        record,
                    );
                    if newest.len() > last as usize {
                        newest.pop_first();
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
    }
    let is_shown = !bar.is_hidden();
    drop(bar);
    if is_shown && matched == 0 && left > 0 {
        eprintln!("no record matches, in {}", format_size(searched));
    }
    newest.into_values().take(left as usize).try_for_each(|record| print(out, args, record))
}
