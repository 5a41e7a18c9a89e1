//! Helpers for the unit tests of the limiters.

use super::algorithm::Ticket;
use crate::test_support::to_timestamp;

pub(super) fn create_ticket(sequence: u64, admitted_at_millis: u64) -> Ticket {
    Ticket { sequence, admitted_at: to_timestamp(admitted_at_millis) }
}
