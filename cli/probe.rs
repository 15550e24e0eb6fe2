//! `raftline probe`: asks one node's `/readyz`, for the health check of an image that has no `curl`.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::failure::{Failure, Result};
use crate::flags::{self, DEFAULT_BROKER};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u64 = 16 << 10;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A broker or a controller
    #[arg(value_name = "HOST:PORT", value_parser = flags::address, default_value = DEFAULT_BROKER)]
    node: String,
    /// It must have caught up too, so that the next node may be restarted
    #[arg(long)]
    in_sync: bool,
}

pub async fn run(Args { node, in_sync }: Args) -> Result {
    let path = if in_sync { "/readyz?in-sync" } else { "/readyz" };
    let verdict = match tokio::time::timeout(PATIENCE, get(&node, path)).await {
        Ok(Ok(answer)) => judge(&String::from_utf8_lossy(&answer)),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("no answer in {PATIENCE:?}")),
    };
    verdict.map_err(|why| Failure::new(format!("{node} is not ready: {why}")))
}

async fn get(node: &str, path: &str) -> io::Result<Vec<u8>> {
    let mut socket = TcpStream::connect(node).await?;
    // Every node accepts this `Host`, by whatever name it was reached.
    socket
        .write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").as_bytes())
        .await?;
    let mut answer = Vec::new();
    socket.take(MAX_ANSWER_BYTES).read_to_end(&mut answer).await?;
    Ok(answer)
}

fn judge(answer: &str) -> std::result::Result<(), String> {
    let parts = answer.strip_prefix("HTTP/1.1 ").and_then(|rest| rest.split_once("\r\n\r\n"));
    match parts {
        Some((head, "ok\n")) if head.starts_with("200 ") => Ok(()),
        Some((head, why)) if head.starts_with("503 ") => Err(format!("{:.500}", why.trim())),
        _ => Err("it does not answer like a raftline node".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_nodes_own_yes_passes() {
        assert_eq!(judge("HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\nok\n"), Ok(()));
        assert_eq!(
            judge("HTTP/1.1 503 Service Unavailable\r\n\r\nit is fenced\n"),
            Err("it is fenced".into())
        );
        for other in
            ["", "SSH-2.0\r\n", "HTTP/1.1 200 OK\r\n\r\n<html>", "HTTP/1.1 404 Not Found\r\n\r\nok\n"]
        {
            assert_eq!(judge(other), Err("it does not answer like a raftline node".into()));
        }
    }
}
