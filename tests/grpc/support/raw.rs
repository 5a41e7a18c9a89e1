//! Peers that tonic cannot simulate: proxies, refused streams and closed ports.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use h2::Reason;
use http::{HeaderMap, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tonic::transport::Channel;
use tower_ballast::grpc::GrpcLayer;

use super::Client;
use crate::common::reserve_port;

type Fields = &'static [(&'static str, &'static str)];

/// The length-prefixed gRPC message `ok`.
pub const MESSAGE: &[u8] = b"\0\0\0\0\x02ok";
pub const OK: Reply = Reply::Body(MESSAGE, &[("grpc-status", "0")]);

#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Reset(Reason),
    /// Response headers that end the stream.
    Head(u16, Fields),
    /// A 200 with data, followed by these trailers unless they are empty.
    Body(&'static [u8], Fields),
    /// A 200 with these headers, and an HTML page.
    Page(Fields),
    /// A 200 with data. The stream then stays open.
    Stall(&'static [u8]),
    /// A GOAWAY that marks this stream as processed. The connection then closes.
    Crash,
}

/// The `grpc-previous-rpc-attempts` value of each stream, or `-` for a missing header.
#[derive(Clone, Default)]
pub struct StreamLog(Arc<Mutex<Vec<String>>>);

impl StreamLog {
    pub fn previous_attempts(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

pub fn create_channel(address: SocketAddr) -> Channel {
    Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy()
}

/// Returns a socket that reserves a port without listening, and a channel to that port.
pub fn reserve_closed_port() -> (TcpSocket, Channel) {
    let socket = reserve_port();
    let channel = create_channel(socket.local_addr().unwrap());
    (socket, channel)
}

/// Starts an HTTP/2 server that sends `replies` in order. The last reply repeats.
pub async fn start_raw_server(layer: &GrpcLayer, replies: &[Reply]) -> (StreamLog, Client) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(layer, create_channel(listener.local_addr().unwrap()));
    let (streams, replies) = (StreamLog::default(), replies.to_vec());
    let log = streams.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            tokio::spawn(serve(socket, replies.clone(), log.clone()));
        }
    });
    (streams, client)
}

async fn serve(socket: TcpStream, replies: Vec<Reply>, log: StreamLog) -> Result<(), h2::Error> {
    let map = |fields: Fields| -> HeaderMap {
        fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    };
    let (mut connection, mut kept_open) = (h2::server::handshake(socket).await?, Vec::new());
    while let Some((request, mut respond)) = connection.accept().await.transpose()? {
        let previous = request.headers().get("grpc-previous-rpc-attempts");
        let reply = replies[log.previous_attempts().len().min(replies.len() - 1)];
        log.0.lock().unwrap().push(previous.map_or("-", |value| value.to_str().unwrap()).into());
        let (mut head, mut body) = (Response::new(()), None);
        match reply {
            Reply::Reset(reason) => respond.send_reset(reason),
            Reply::Crash => connection.abrupt_shutdown(Reason::INTERNAL_ERROR),
            Reply::Head(status, fields) => {
                (*head.status_mut(), *head.headers_mut()) =
                    (status.try_into().unwrap(), map(fields));
                respond.send_response(head, true)?;
            }
            Reply::Page(fields) => {
                *head.headers_mut() = map(fields);
                let body = body.insert(respond.send_response(head, false)?);
                body.send_data(Bytes::from_static(b"<html>Please sign in"), false)?;
            }
            Reply::Body(data, _) | Reply::Stall(data) => {
                let body = body.insert(respond.send_response(head, false)?);
                body.send_data(Bytes::from_static(data), matches!(reply, Reply::Body(_, [])))?;
                if let Reply::Body(_, trailers @ [_, ..]) = reply {
                    body.send_trailers(map(trailers))?;
                }
            }
        }
        kept_open.push((request, body));
    }
    Ok(())
}

/// Accepts one connection and responds to its first stream with a GOAWAY that marks the stream as
/// unprocessed. The frames are hand-written, because h2 cannot send that GOAWAY.
pub async fn send_goaway(listener: &TcpListener) -> TcpStream {
    const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
    const GOAWAY: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";
    const HEADERS_TYPE: u8 = 1;
    let (mut socket, _) = listener.accept().await.unwrap();
    socket.write_all(SETTINGS).await.unwrap();
    let (mut preface, mut frame) = ([0; 24], [0; 9]);
    socket.read_exact(&mut preface).await.unwrap();
    while frame[3] != HEADERS_TYPE {
        socket.read_exact(&mut frame).await.unwrap();
        let length = u16::from_be_bytes([frame[1], frame[2]]);
        socket.read_exact(&mut vec![0; length.into()]).await.unwrap();
    }
    socket.write_all(GOAWAY).await.unwrap();
    socket
}
