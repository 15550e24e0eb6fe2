//! From an open port to connections that are ready for a protocol.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use raftline_metadata::access::Identity;
use raftline_rpc::{ReadAhead, tls};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::link::Transport;
use super::register::Seat;
use crate::certificates::holder::Holder;
use crate::config::STRANGER_TIME;
use crate::{Gate, Link, STRANGER_BYTES, Socket};

const TLS_HANDSHAKE: u8 = 0x16;
/// TLS libraries report this as an answer that is not TLS, which says more than a closed connection.
const NO_TLS: &[u8] = b"HTTP/1.1 400 This port does not speak TLS\r\n\r\n";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Speaks {
    /// gRPC too.
    Http,
    Kafka,
}

impl Speaks {
    /// HTTP starts with a method in capitals. Kafka starts with a length, which is never that large.
    fn after(first: u8) -> Speaks {
        if first.is_ascii_uppercase() { Speaks::Http } else { Speaks::Kafka }
    }
}

impl Gate {
    /// Runs `serve` as a task for each connection of the listener that has this name, until it is dropped.
    /// That ends the tasks too.
    pub async fn accept<F: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        listener: TcpListener,
        name: Option<Arc<str>>,
        serve: impl FnOnce(Socket, Speaks) -> F + Clone + Send + 'static,
    ) {
        let ended = CancellationToken::new();
        let _ends = ended.clone().drop_guard();
        let mut connections = pin!(raftline_rpc::incoming(listener));
        while let Some(Ok(connection)) = connections.next().await {
            let Some(seat) = self.seat(&connection) else { continue };
            let (name, serve) = (name.clone(), serve.clone());
            tokio::spawn(ended.clone().run_until_cancelled_owned(async move {
                let link = seat.link.clone();
                tracing::debug!("accepted a connection from {}", link.peer);
                // Boxed, so that an open connection does not carry the state of its handshake.
                let greeting = link.until_closed(Box::pin(greet(connection, seat, name))).await;
                match greeting {
                    Some(Ok(Some((socket, speaks)))) => serve(socket, speaks).await,
                    Some(Err(error)) => tracing::debug!("lost the connection from {}: {error}", link.peer),
                    _ => {}
                }
            }));
        }
    }
}

async fn greet(
    mut connection: TcpStream,
    seat: Seat,
    name: Option<Arc<str>>,
) -> io::Result<Option<(Socket, Speaks)>> {
    let link = seat.link.clone();
    let mut first = [0];
    if connection.peek(&mut first).await? == 0 {
        return Ok(None);
    }
    limit_unsent(&connection)?;
    let config = link.gate.certificates.for_listener(name.as_deref());
    let (stream, transport, speaks) = match (config, first[0]) {
        (None, TLS_HANDSHAKE) => {
            link.complain("the client speaks TLS, and this port does not");
            // Closing with bytes unread would reset the connection, and lose the answer.
            _ = connection.read(&mut vec![0; STRANGER_BYTES]).await?;
            return connection.write_all(NO_TLS).await.map(|()| None);
        }
        (None, first) => (Either::Left(connection), Transport::Plain, Speaks::after(first)),
        (Some(config), TLS_HANDSHAKE) => {
            let handshake =
                timeout(STRANGER_TIME, TlsAcceptor::from(config).accept(ReadAhead::new(connection)));
            let mut stream = Box::new(handshake.await?.inspect_err(|error| explain(&link, error))?);
            let chain =
                stream.get_ref().1.peer_certificates().filter(|chain| !chain.is_empty()).map(<[_]>::to_vec);
            link.shake_hands(Transport::Tls(chain.and_then(|chain| holder(&link, chain))));
            let Some(&first) = stream.fill_buf().await?.first() else { return Ok(None) };
            return Ok(admit(Socket::new(Either::Right(stream), seat), Speaks::after(first)));
        }
        (Some(_), first) if link.gate.allows_plaintext => {
            (Either::Left(connection), Transport::Open, Speaks::after(first))
        }
        (Some(_), first) => (Either::Left(connection), Transport::LacksTls, Speaks::after(first)),
    };
    link.shake_hands(transport);
    Ok(admit(Socket::new(stream, seat), speaks))
}

fn explain(link: &Link, error: &io::Error) {
    let is_its_certificate = matches!(
        error.get_ref().and_then(|it| it.downcast_ref()),
        Some(rustls::Error::InvalidCertificate(_))
    );
    match tls::explain(error, "the client") {
        Some(error) if is_its_certificate => link.refuse_login(None, "with a certificate", &error),
        Some(error) => link.complain(error),
        None => {}
    }
}

/// The connection is closed when its certificate no longer passes.
fn holder(link: &Arc<Link>, chain: Vec<CertificateDer<'static>>) -> Option<Holder> {
    let holder = link
        .gate
        .certificates
        .holder(&chain)
        .and_then(|holder| match &holder {
            Holder::User(name, true)
                if link.gate.image().access().user(name).is_some_and(|it| !it.verifiers.is_empty()) =>
            {
                Err(format!("its subject maps to {name:?}, who is a user with a password"))
            }
            _ => Ok(holder),
        })
        .inspect_err(|why| link.refuse_login(None, "with a certificate", why))
        .ok()?;
    let (link, is_node) = (link.clone(), matches!(holder, Holder::Node));
    tokio::spawn(async move {
        if let Some(flaw) = link.until_closed(link.gate.certificates.lapse(chain, is_node)).await {
            link.gate
                .register
                .complain(format_args!("closed the connection from {}: its certificate {flaw}", link.peer));
            link.close();
        }
    });
    Some(holder)
}

/// Over HTTP a refusal can say why, and probes are answered in any case. The Kafka protocol has no place for that.
fn admit(socket: Socket, speaks: Speaks) -> Option<(Socket, Speaks)> {
    match socket.link().check_admitted() {
        Err(error) if speaks == Speaks::Kafka => {
            socket.link().complain(error);
            None
        }
        _ => {
            if speaks == Speaks::Kafka && socket.link().caller().identity == Identity::Unchecked {
                socket.link().announce_unchecked();
            }
            Some((socket, speaks))
        }
    }
}

/// Without this the kernel keeps megabytes for each peer that has stopped reading.
fn limit_unsent(_connection: &TcpStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(_connection).set_tcp_notsent_lowat(256 << 10)?;
    Ok(())
}
