//! The replication state of one open breaker on one instance.
//!
//! [`Replica`] builds the breaker's reports, and converts each response into a command for the
//! breaker. It takes `now` as an argument, and does no I/O.

use std::time::Duration;

use super::protocol::{Report, ReportKind, Response};
use crate::breaker::{Forced, ReplicationCommand, ReplicationStatus};
use crate::time::Timestamp;

/// The interval between requests for the probe lease, and between renewals. It must be shorter than
/// `LEASE_TTL` and `LEASE_LEAD_TIME` in `exchange.lua`.
const LEASE_INTERVAL: Duration = Duration::from_millis(200);
/// The minimum interval between the failure reports of an instance that is below the quorum.
const VOTE_INTERVAL: Duration = Duration::from_secs(1);
/// After the cooldown, a failure that is older than this is not reported.
const VOTE_TTL: Duration = Duration::from_secs(10);
/// The interval between reports for a breaker that does not change.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Replica {
    /// The ID of the fleet outage that the breaker follows, or 0.
    outage_id: u64,
    /// The time of the last failure that was reported.
    reported_failure_at: Option<Timestamp>,
    /// True if the instance has a vote, which it must withdraw when the breaker closes.
    has_voted: bool,
    /// True if `Fleet::force_open` applies. A local reset does not clear the shared state.
    is_forced: bool,
    lease: LeaseState,
    /// Before this time, the instance neither requests the lease nor votes below the quorum.
    throttled_until: Timestamp,
    /// The time at which the worker must build the next report.
    pub(super) next_report_at: Timestamp,
}

/// The state of this instance's probe lease. One instance at a time probes during a fleet outage.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum LeaseState {
    #[default]
    None,
    /// The lease is granted, and no probe has started. The instance keeps this state even if the
    /// lease expires in Redis, because otherwise an instance with few calls might never probe.
    Granted,
    /// A probe is running, and times out at `deadline`.
    Probing { deadline: Timestamp },
}

impl Replica {
    /// Builds the report for a closed breaker. Unless `was_closed_by_probes` is true, the report
    /// only withdraws the vote, so a breaker that was reset locally rejoins the fleet outage.
    pub(super) fn build_closed_report(
        &mut self,
        was_closed_by_probes: bool,
        now: Timestamp,
    ) -> Report {
        self.next_report_at = now + REFRESH_INTERVAL;
        let has_shared_state = self.has_voted || self.is_forced || self.outage_id != 0;
        Report {
            kind: if has_shared_state { ReportKind::Recovered } else { ReportKind::Unchanged },
            outage_id: if was_closed_by_probes { self.outage_id } else { 0 },
            ..Report::default()
        }
    }

    /// Builds the report for a breaker that is open or half-open.
    pub(super) fn build_open_report(
        &mut self,
        status: ReplicationStatus,
        now: Timestamp,
    ) -> Report {
        self.next_report_at = now + REFRESH_INTERVAL;
        let open_state = status.open_state;
        let kind = match open_state.forced {
            Some(Forced::ByFleet) => ReportKind::StillForced,
            // Neither a local `force_open`, which drains one instance, nor `observe_only` may open
            // the breaker on other instances.
            Some(Forced::Locally) => ReportKind::Unchanged,
            None if status.is_observe_only => ReportKind::Unchanged,
            None => self.select_report_kind(status, now),
        };
        let is_throttled = now < self.throttled_until;
        if is_throttled && (status.requests_lease || self.reported_failure_at != status.failed_at) {
            self.next_report_at = self.next_report_at.min(self.throttled_until);
        }
        Report {
            kind,
            outage_id: self.outage_id,
            age: status.age,
            // A breaker that waits for a manual reset reports zero, so that others can still probe.
            remaining_cooldown: open_state.hold.unwrap_or_default(),
            max_cooldown: status.longest_cooldown,
            cooldown_count: open_state.cooldowns,
            requests_lease: status.requests_lease && !is_throttled,
            is_open: true,
            command: None,
            cause: None,
        }
    }

    /// Returns the event to report for a breaker that is not forced, and updates the vote and the
    /// lease to match.
    fn select_report_kind(&mut self, status: ReplicationStatus, now: Timestamp) -> ReportKind {
        let failed_at = status.failed_at;
        let probe_deadline = status.probe_expires_at;
        let remaining_cooldown = status.open_state.hold;
        let is_in_cooldown = remaining_cooldown.is_some_and(|remaining| !remaining.is_zero());
        let is_recent = failed_at.is_some_and(|time| is_in_cooldown || now - time < VOTE_TTL);
        let can_vote = self.outage_id != 0 || now >= self.throttled_until;
        if is_recent && failed_at != self.reported_failure_at && can_vote {
            self.reported_failure_at = failed_at;
            self.has_voted = true;
            self.lease = LeaseState::None;
            return ReportKind::Failed;
        }
        if remaining_cooldown.is_none() && self.outage_id != 0 {
            // A breaker that waits for a manual reset never requests the lease. This report renews
            // the record instead, so that instances that join later still find the outage.
            return ReportKind::LeaseReleased;
        }
        // A probe that is past its deadline started under an earlier lease.
        if self.lease == LeaseState::Granted
            && let Some(deadline) = probe_deadline.filter(|deadline| now < *deadline)
        {
            self.lease = LeaseState::Probing { deadline };
        }
        match (self.lease, probe_deadline) {
            (LeaseState::Probing { deadline }, Some(_)) if now < deadline => {
                self.next_report_at = deadline.min(now + LEASE_INTERVAL);
                ReportKind::Probing
            }
            // The probe succeeded, but the breaker needs more successes to close. Keep the lease.
            (LeaseState::Probing { .. }, None) if status.has_succeeded => {
                self.lease = LeaseState::Granted;
                ReportKind::Probing
            }
            (LeaseState::Probing { .. }, _) => {
                self.lease = LeaseState::None;
                ReportKind::LeaseReleased
            }
            (LeaseState::None | LeaseState::Granted, _) => ReportKind::Unchanged,
        }
    }

    /// Applies the `response` to `report`, and returns the command for the local breaker.
    pub(super) fn apply_response(
        &mut self,
        report: &Report,
        response: &Response,
        now: Timestamp,
    ) -> ReplicationCommand {
        let has_outage = response.outage_id != 0;
        if response.is_forced || response.was_reset || (response.has_outage_ended && !has_outage) {
            *self = Self {
                next_report_at: now + REFRESH_INTERVAL,
                reported_failure_at: self.reported_failure_at,
                is_forced: response.is_forced,
                ..Self::default()
            };
            return if response.is_forced {
                ReplicationCommand::Force
            } else if response.was_reset {
                // Report again immediately, because a new outage may have begun since the reset.
                self.next_report_at = now;
                ReplicationCommand::Reset
            } else {
                ReplicationCommand::Recover
            };
        }
        if has_outage {
            return self.follow_outage(report, response, now);
        }
        if self.outage_id != 0 && report.kind != ReportKind::Recovered {
            // Redis no longer has the outage, so report the last failure again.
            self.reported_failure_at = None;
            self.next_report_at = now;
        }
        self.throttled_until =
            if report.kind == ReportKind::Failed { now + VOTE_INTERVAL } else { now };
        self.outage_id = 0;
        self.lease = LeaseState::None;
        ReplicationCommand::UseLocalState
    }

    fn follow_outage(
        &mut self,
        report: &Report,
        response: &Response,
        now: Timestamp,
    ) -> ReplicationCommand {
        let mut remaining = Duration::from_millis(response.remaining_cooldown_ms);
        if report.requests_lease {
            self.throttled_until =
                now + remaining.saturating_sub(LEASE_INTERVAL).max(LEASE_INTERVAL);
        }
        let is_new_outage = self.outage_id != response.outage_id;
        if is_new_outage {
            self.lease = LeaseState::None;
        }
        // Ignore the shared cooldown while an unused lease waits for a call. Otherwise each failed
        // probe of another instance would postpone this instance's probe again.
        if self.lease == LeaseState::Granted && !response.owns_lease {
            remaining = Duration::ZERO;
        }
        if response.owns_lease && self.lease == LeaseState::None {
            self.lease = LeaseState::Granted;
        }
        if response.owns_lease || is_new_outage {
            self.throttled_until = now;
        }
        self.outage_id = response.outage_id;
        ReplicationCommand::Follow {
            hold: remaining,
            cooldowns: response.cooldown_count,
            has_lease: self.lease != LeaseState::None,
            opens: !report.is_open,
        }
    }

    /// Clears the lease and the record of reported failures after a connection failure, because
    /// Redis may restart without its data.
    pub(super) fn handle_disconnect(&mut self) {
        *self = Self { outage_id: self.outage_id, has_voted: self.has_voted, ..Self::default() };
    }
}
