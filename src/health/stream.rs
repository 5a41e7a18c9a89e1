//! Server-sent events.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use http::{HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::json;
use tokio::sync::SetOnce;

use super::json;
use super::reply::{Reply, with_body};
use crate::registry::{Update, Updates};

/// Proxies close a connection that is silent for longer.
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PING: &str = "event: ping\ndata: {}\n\n";

pub(super) fn serve_events(updates: Updates, ended: Arc<SetOnce<()>>) -> Reply {
    let messages = stream::unfold(updates, |mut updates| async {
        let next = tokio::time::timeout(PING_INTERVAL, updates.next()).await;
        Some((next.map_or(PING.to_owned(), format_message), updates))
    });
    let messages = messages.take_until(async move { *ended.wait().await });
    // The first ping flushes the response head through any buffering proxy.
    let frames =
        stream::iter([PING.to_owned()]).chain(messages).map(|text| Ok(Frame::data(text.into())));
    let mut reply =
        with_body(StatusCode::OK, "text/event-stream", StreamBody::new(frames).boxed_unsync());
    reply.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    reply
}

/// JSON has no raw line break, so no text can end a message early.
fn format_message(update: Update) -> String {
    let (event, data) = match update {
        Update::Event(notice) => ("transition", json::encode_notice(&notice)),
        #[cfg(feature = "cycle")]
        Update::Tick { scheduler, summary } => ("tick", json::encode_tick(&scheduler, &summary)),
        Update::Missed(count) => ("missed", json!({ "count": count })),
    };
    format!("event: {event}\ndata: {data}\n\n")
}
