//! `consume --format`: a template for each record's line, with the letters of kcat and rpk.

use raftline_client::{ConsumerRecord, Header};

use crate::failure::Result;
use crate::moment::utc_time;
use crate::output::Output;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    LineEnd,
    Topic,
    Partition,
    Offset,
    Key,
    Value,
    Headers,
    KeySize,
    ValueSize,
    UnixMs,
    Time,
}

impl Format {
    /// A line end is added, unless the text has one last.
    pub fn parse(text: &str) -> std::result::Result<Format, String> {
        let (mut parts, mut letters) = (Vec::new(), text.chars());
        while let Some(letter) = letters.next() {
            let part = match (letter, matches!(letter, '%' | '\\').then(|| letters.next()).flatten()) {
                ('%', Some('t')) => Part::Topic,
                ('%', Some('p')) => Part::Partition,
                ('%', Some('o')) => Part::Offset,
                ('%', Some('k')) => Part::Key,
                ('%', Some('v' | 's')) => Part::Value,
                ('%', Some('h')) => Part::Headers,
                ('%', Some('K')) => Part::KeySize,
                ('%', Some('V' | 'S')) => Part::ValueSize,
                ('%', Some('T')) => Part::UnixMs,
                ('%', Some('d')) => Part::Time,
                ('\\', Some('n')) | ('\n', _) => Part::LineEnd,
                ('\\', Some('t')) => Part::Text("\t".into()),
                ('%', Some('%')) | ('\\', Some('\\')) => Part::Text(letter.into()),
                ('%' | '\\', next) => {
                    let written = String::from_iter([letter].into_iter().chain(next));
                    return Err(format!(
                        r"{written} means nothing here; use %t %p %o %k %v %h %K %V %T %d %% \t \n or \\"
                    ));
                }
                _ => Part::Text(letter.into()),
            };
            match (parts.last_mut(), part) {
                (Some(Part::Text(before)), Part::Text(more)) => before.push_str(&more),
                (_, part) => parts.push(part),
            }
        }
        if parts.last() != Some(&Part::LineEnd) {
            parts.push(Part::LineEnd);
        }
        Ok(Format(parts))
    }

    pub fn print(&self, out: &mut Output, record: &ConsumerRecord) -> Result {
        let size = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64).to_string();
        self.0.iter().try_for_each(|part| match part {
            Part::Text(text) => out.data(text.as_bytes()),
            Part::LineEnd => out.end_line(),
            Part::Topic => out.data(record.topic.as_bytes()),
            Part::Partition => out.data(record.partition.to_string().as_bytes()),
            Part::Offset => out.data(record.offset.to_string().as_bytes()),
            Part::Key => out.data(record.key.as_deref().unwrap_or_default()),
            Part::Value => out.data(record.value.as_deref().unwrap_or_default()),
            Part::Headers => print_headers(out, &record.headers),
            Part::KeySize => out.data(size(record.key.as_deref()).as_bytes()),
            Part::ValueSize => out.data(size(record.value.as_deref()).as_bytes()),
            Part::UnixMs => out.data(record.timestamp.to_string().as_bytes()),
            Part::Time => {
                let time = utc_time(record.timestamp).filter(|_| record.timestamp >= 0);
                out.data(time.as_deref().unwrap_or("-").as_bytes())
            }
        })
    }
}

/// `KEY=VALUE,KEY=VALUE`.
pub fn print_headers(out: &mut Output, headers: &[Header]) -> Result {
    for (position, header) in headers.iter().enumerate() {
        out.data(if position == 0 { b"" } else { b"," })?;
        out.data(&header.key)?;
        if let Some(value) = &header.value {
            out.data(b"=")?;
            out.data(value)?;
        }
    }
    Ok(())
}
