//! The in-flight attempts of one call: their connections, and the evidence that the server did not
//! process an attempt.

use std::sync::Arc;

use hyper_util::client::legacy::{Error as ClientError, ResponseFuture};

use super::connection::Connection;
use crate::error::Error;
use crate::error::class::MIN_COUNTED_TIMEOUT;
use crate::time::Timestamp;
use crate::transport::failure::TransportFailure;
use crate::transport::replay::BodyUsage;

/// The redirect behaviour of the service inside the retry layer. If that service follows redirects,
/// an error can belong to a second request, after the server has processed the first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ClientKind {
    /// The service returns the future of hyper-util's client, so each attempt is exactly one
    /// request.
    Hyper,
    /// The user has declared that the service follows no redirects.
    WithoutRedirects,
    Unknown,
}

impl ClientKind {
    /// Returns the kind of a service whose response future is `F`.
    pub(super) fn new<F>(may_follow_redirects: bool) -> Self {
        if typeid::of::<F>() == typeid::of::<ResponseFuture>() {
            Self::Hyper
        } else if may_follow_redirects {
            Self::Unknown
        } else {
            Self::WithoutRedirects
        }
    }
}

/// The state of one in-flight attempt.
#[derive(Debug)]
pub(super) struct Exchange {
    pub(super) number: u32,
    pub(super) started_at: Timestamp,
    pub(super) connection: Option<Connection>,
    /// The usage of the request body, which is tracked only for writes.
    pub(super) body_usage: Option<Arc<BodyUsage>>,
}

impl Exchange {
    /// Returns whether `error` proves that the server did not process this request.
    pub(super) fn was_not_processed(&self, error: &Error, client: ClientKind) -> bool {
        // An inner `HttpLayer` sets this flag from all of its attempts, whereas the source of
        // `error` describes only the last attempt.
        if error.is_outcome_unknown() {
            return false;
        }
        let body = self.body_usage.as_deref();
        let was_body_polled = body.is_some_and(BodyUsage::was_polled);
        // A request that was redirected has had a connection, and its body has been consumed.
        let is_unsent = || {
            !body.is_some_and(BodyUsage::was_consumed)
                && !self.connection.as_ref().is_some_and(Connection::is_established)
        };
        let is_from_hyper = || error.causes().next().is_some_and(|cause| cause.is::<ClientError>());
        match (TransportFailure::from_error(error), client) {
            (TransportFailure::LocalRejection, _) => is_unsent(),
            _ if error.is_unprocessed() => true,
            (TransportFailure::Connect, ClientKind::Unknown) => is_from_hyper() && is_unsent(),
            (TransportFailure::Connect, _) => !was_body_polled,
            (TransportFailure::RefusedStream, _) => client != ClientKind::Unknown,
            (TransportFailure::GoAway, _) => client == ClientKind::Hyper && was_body_polled,
            // The request was invalid, or its connection closed before it left hyper's queue.
            (_, ClientKind::Hyper) => {
                !body.is_some_and(BodyUsage::was_inspected) && !error.is_timeout()
            }
            _ => false,
        }
    }

    /// Poisons the connection if the attempt has run for at least `MIN_COUNTED_TIMEOUT`. An
    /// unresponsive HTTP/2 connection otherwise stays in the pool and stalls every later call. A
    /// shorter wait is not evidence that the connection is unresponsive.
    pub(super) fn poison_if_unresponsive(&self) {
        if let Some(connection) = &self.connection
            && Timestamp::now() - self.started_at >= MIN_COUNTED_TIMEOUT
        {
            connection.poison();
        }
    }
}

/// The attempts that have no outcome yet. Dropping this set poisons their unresponsive connections.
#[derive(Debug, Default)]
pub(super) struct Exchanges {
    newest: Option<Exchange>,
    /// Empty unless the call is hedged.
    older: Vec<Exchange>,
}

impl Exchanges {
    pub(super) fn is_empty(&self) -> bool {
        self.newest.is_none() && self.older.is_empty()
    }

    /// Adds an attempt that is about to be sent.
    pub(super) fn insert(&mut self, exchange: Exchange) {
        self.older.extend(self.newest.replace(exchange));
    }

    /// Poisons the connections of unresponsive attempts, so that no new attempt uses them.
    pub(super) fn poison_unresponsive(&self) {
        self.older.iter().chain(&self.newest).for_each(Exchange::poison_if_unresponsive);
    }

    pub(super) fn remove(&mut self, number: u32) -> Option<Exchange> {
        let has_number = |exchange: &mut Exchange| exchange.number == number;
        self.newest.take_if(has_number).or_else(|| self.older.extract_if(.., has_number).next())
    }

    /// Removes all attempts because they have timed out, and poisons their connections.
    pub(super) fn poison_all(&mut self) {
        let exchanges = self.older.drain(..).chain(self.newest.take());
        exchanges
            .filter_map(|exchange| exchange.connection)
            .for_each(|connection| connection.poison());
    }
}

impl Drop for Exchanges {
    fn drop(&mut self) {
        self.poison_unresponsive();
    }
}
