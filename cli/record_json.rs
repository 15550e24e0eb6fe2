//! A record as a line of JSON, which `consume` writes and `produce` reads back with nothing lost.
//!
//! Bytes are a string if they are UTF-8, and `{"base64": "..."}` if not. Null is null, and not the
//! same as empty.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::de::{self, IgnoredAny, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::failure::{Failure, Result};

const BASE64: &str = "base64";

#[derive(Debug, PartialEq, Eq)]
pub struct Data(pub Bytes);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub key: Data,
    pub value: Option<Data>,
}

#[derive(Debug, Serialize)]
pub struct Written<'a> {
    pub topic: &'a str,
    pub partition: u32,
    pub offset: u64,
    pub timestamp: i64,
    pub key: Option<Data>,
    pub value: Option<Data>,
    pub headers: Vec<Header>,
    /// Why no consumer of committed records gets it. `produce` refuses such a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hidden: Option<&'static str>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    pub key: Option<Data>,
    /// It must be there, if only as null: a misspelling must not turn into a deletion marker.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<Data>,
    #[serde(default)]
    pub headers: Vec<Header>,
    pub timestamp: Option<i64>,
    /// Its producer may have had a partitioner of its own, so a copy keeps this.
    pub partition: Option<u32>,
    #[serde(rename = "topic")]
    _topic: Option<IgnoredAny>,
    #[serde(rename = "offset")]
    _offset: Option<IgnoredAny>,
    hidden: Option<String>,
}

impl Read {
    pub fn parse(line: &[u8]) -> Result<Read> {
        // Left to itself, serde would also take an array of the fields in order.
        let parsed: serde_json::Result<Read> = match line.trim_ascii_start() {
            [b'{', ..] => serde_json::from_slice(line),
            _ => Err(de::Error::custom("expected a JSON object")),
        };
        if let Ok(Read { hidden: Some(why), .. }) = parsed {
            return Err(Failure::new(format!("it is marked {why:?}, and no consumer would get it"))
                .help("run `log dump` without --all"));
        }
        parsed.map_err(|error| {
            Failure::new(format!("it is not a record: {error}").replace(" at line 1 column", " at column")).help(
                r#"with --json each line is like {"key": "k", "value": "v"}; without it, any line is sent as it is"#,
            )
        })
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(&self.0) {
            return serializer.serialize_str(text);
        }
        let mut object = serializer.serialize_map(Some(1))?;
        object.serialize_entry(BASE64, &BASE64_STANDARD.encode(&self.0))?;
        object.end()
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Data, D::Error> {
        deserializer.deserialize_any(DataVisitor)
    }
}

struct DataVisitor;

impl<'de> Visitor<'de> for DataVisitor {
    type Value = Data;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(r#"a string or {"base64": "..."}"#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Data, E> {
        Ok(Data(Bytes::copy_from_slice(text.as_bytes())))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> std::result::Result<Data, A::Error> {
        if object.next_key::<String>()?.is_some_and(|key| key == BASE64) {
            let text: String = object.next_value()?;
            if object.next_key::<IgnoredAny>()?.is_none() {
                let bytes = BASE64_STANDARD.decode(text);
                return bytes.map(|bytes| Data(bytes.into())).map_err(|_| de::Error::custom("bad base64"));
            }
        }
        Err(de::Error::invalid_type(de::Unexpected::Other("another object"), &self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn data(bytes: &'static [u8]) -> Option<Data> {
        Some(Data(Bytes::from_static(bytes)))
    }

    #[test]
    fn binary_empty_and_null_stay_apart() {
        for (key, value) in [(None, data(b"")), (data(b"\xff\0"), None), (data(b"a\n\0"), data(b"\x80"))] {
            let headers = vec![Header { key: Data(Bytes::from_static(b"\xfe")), value: None }];
            let written = Written {
                topic: "t",
                partition: 1,
                offset: 2,
                timestamp: 3,
                key,
                value,
                headers,
                hidden: None,
            };
            let read = Read::parse(&serde_json::to_vec(&written).unwrap()).unwrap();
            assert_eq!((read.key, read.value), (written.key, written.value));
            assert_eq!((read.headers, read.timestamp), (written.headers, Some(3)));
        }
    }

    #[test]
    fn other_json_is_refused_with_the_cause() {
        for (line, cause) in [
            (r#"{"key": "k"}"#, "missing field `value`"),
            (r#"{"vaule": "v"}"#, "unknown field `vaule`"),
            (r#"{"value": 5}"#, "expected a string or"),
            (r#"{"value": {"a": 1}}"#, "another object"),
            (r#"{"value": {"base64": "", "a": 1}}"#, "another object"),
            (r#"{"value": {"base64": "!"}}"#, "bad base64"),
            (r#"["k", "v"]"#, "expected a JSON object"),
            (r#"{"value": "v""#, "at column 13"),
        ] {
            let failure = Read::parse(line.as_bytes()).unwrap_err();
            assert!(failure.message().contains(cause), "{failure:?}");
        }
    }
}
