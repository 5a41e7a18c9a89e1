//! The worker thread, which synchronizes the shared breakers with Redis and reconnects on failure.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, timeout_at};

use super::client::{Connection, Heartbeat, PushMessage, RedisClient};
use super::command_log::CommandLog;
use super::deferred_outages::DeferredOutages;
use super::error::FleetError;
use super::protocol::{BreakerId, Report, ReportKind, Response};
use super::redirect::RedirectRetry;
use super::replica::Replica;
use super::work_queue::{ChangeSource, PendingWork, SyncWaiter, WorkQueue};
use crate::backoff::Backoff;
use crate::breaker::{JsonKeyedBreakers, ReplicationCommand, SuccessClock};
use crate::error::Error;
use crate::event::{Emitter, EventKind};
use crate::registry::NameRegistry;
use crate::time::Timestamp;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// The maximum number of reports in one round trip.
const MAX_BATCH_SIZE: usize = 256;

/// The state that the `Fleet` handle shares with the worker thread.
pub(super) struct WorkerShared {
    pub(super) client: Arc<RedisClient>,
    pub(super) events: Emitter,
    pub(super) breakers: NameRegistry<dyn JsonKeyedBreakers>,
    /// The names of the shared breakers whose keys are origins.
    pub(super) origin_names: Mutex<HashSet<String>>,
    pub(super) success_clock: SuccessClock,
    pub(super) queue: WorkQueue,
    /// The latest error while Redis is unavailable, and otherwise `None`.
    pub(super) connection_error: Mutex<Option<FleetError>>,
}

impl WorkerShared {
    pub(super) fn new(client: RedisClient, events: Emitter) -> Self {
        Self {
            client: Arc::new(client),
            events,
            breakers: NameRegistry::default(),
            origin_names: Mutex::default(),
            success_clock: SuccessClock::default(),
            queue: WorkQueue::default(),
            connection_error: Mutex::new(None),
        }
    }

    /// Returns true if the local breaker `id` is closed, and its own calls succeed.
    fn is_succeeding(&self, id: &BreakerId) -> bool {
        self.breakers.get_owner(&id.name).is_some_and(|breakers| breakers.is_succeeding(&id.key))
    }

    /// Applies `command` to the local breaker `id`, and returns whether it is open afterwards.
    fn apply_command(
        &self,
        id: &BreakerId,
        command: ReplicationCommand,
        cause: Option<&str>,
    ) -> bool {
        let breakers = self.breakers.get_owner(&id.name);
        breakers.is_some_and(|breakers| breakers.apply_command(&id.key, command, cause))
    }
}

pub(super) struct Worker {
    shared: Arc<WorkerShared>,
    /// One entry for each breaker that is open on this instance.
    replicas: HashMap<BreakerId, Replica>,
    /// The keys of `replicas`, ordered by `Replica::next_report_at`.
    timer_queue: BTreeSet<(Timestamp, BreakerId)>,
    deferred_outages: DeferredOutages,
    commands: CommandLog,
    redirect_retry: RedirectRetry,
    /// The callers that wait for the sync that is in progress.
    waiters: Vec<SyncWaiter>,
    /// The number of consecutive sessions that have failed.
    failure_count: u32,
}

impl Worker {
    pub(super) fn new(shared: Arc<WorkerShared>) -> Self {
        Self {
            shared,
            replicas: HashMap::new(),
            timer_queue: BTreeSet::new(),
            deferred_outages: DeferredOutages::default(),
            commands: CommandLog::default(),
            redirect_retry: RedirectRetry::default(),
            waiters: Vec::new(),
            failure_count: 0,
        }
    }

    pub(super) async fn run(mut self) {
        let backoff = Backoff::exponential(Duration::from_millis(100), 2.0, Duration::from_secs(1))
            .jitter(0.5);
        tokio::spawn(self.shared.success_clock.clone().run());
        loop {
            let Err(error) = self.run_session().await;
            self.use_local_state();
            // A cluster that moves the slot is still available, so the waiters keep waiting.
            if self.redirect_retry.wait_to_retry(&error, self.shared.client.timeout).await {
                continue;
            }
            self.handle_session_error(&error);
            sleep(backoff.delay(self.failure_count)).await;
        }
    }

    /// Connects to Redis, and synchronizes the breakers until an error occurs.
    async fn run_session(&mut self) -> Result<Infallible, FleetError> {
        let shared = self.shared.clone();
        let on_push = move |message| match message {
            PushMessage::BreakerChanged(id) => shared.queue.push(id, ChangeSource::Remote),
            // A full sync sends a command, which fails immediately and ends the session.
            PushMessage::Disconnected => shared.queue.request_full_sync(None),
        };
        let (mut connection, Heartbeat { epoch, .. }) = self.shared.client.connect(on_push).await?;
        connection.subscribe_to_channels().await?;
        let mut next_heartbeat_at = Timestamp::now() + HEARTBEAT_INTERVAL;
        self.shared.queue.request_full_sync(None);
        loop {
            self.sync_pending_breakers(&mut connection).await?;
            self.redirect_retry = RedirectRetry::default();
            if Timestamp::now() >= next_heartbeat_at {
                self.check_heartbeat(&mut connection, &epoch).await?;
                next_heartbeat_at = Timestamp::now() + HEARTBEAT_INTERVAL;
                // Emit `FleetRejoined` only after a heartbeat interval, so that a server that
                // rejects every report does not cause flapping.
                if std::mem::take(&mut self.failure_count) > 0 {
                    *self.shared.connection_error.lock() = None;
                    self.shared.events.emit(EventKind::FleetRejoined, None);
                }
            }
            let timers = [
                self.timer_queue.first().map(|(time, _)| *time),
                self.deferred_outages.get_next_check_time(),
            ];
            let deadline = timers.into_iter().flatten().fold(next_heartbeat_at, Timestamp::min);
            let _ = timeout_at(deadline.to_instant(), self.shared.queue.wait_for_work()).await;
        }
    }

    /// Sends a heartbeat, and merges the command log if needed. Fails if Redis has lost its data
    /// since the session began with `session_epoch`.
    async fn check_heartbeat(
        &mut self,
        connection: &mut Connection,
        session_epoch: &str,
    ) -> Result<(), FleetError> {
        let heartbeat = connection.send_heartbeat().await?;
        if heartbeat.epoch != session_epoch {
            return Err(connection.create_error("the fleet's data was lost or overwritten"));
        }
        if self.commands.needs_merge(&heartbeat.log_digest, Timestamp::now()) {
            for id in self.merge_commands(connection).await? {
                self.shared.queue.push(id, ChangeSource::Remote);
            }
        }
        Ok(())
    }

    /// Switches every breaker to its local state, until the full sync of the next session.
    fn use_local_state(&mut self) {
        self.deferred_outages = DeferredOutages::default();
        self.timer_queue.clear();
        for (id, replica) in &mut self.replicas {
            replica.handle_disconnect();
            self.shared.apply_command(id, ReplicationCommand::UseLocalState, None);
        }
    }

    /// Reports `error` to listeners and waiters.
    fn handle_session_error(&mut self, error: &FleetError) {
        self.failure_count = self.failure_count.saturating_add(1);
        *self.shared.connection_error.lock() = Some(error.clone());
        if self.failure_count == 1 {
            self.shared.events.emit(EventKind::FleetLost, Some(&Error::from_inner(error.clone())));
        }
        for waiter in self.waiters.drain(..).chain(self.shared.queue.take_pending().waiters) {
            let _ = waiter.send(Err(error.clone()));
        }
    }

    /// Reports each breaker that is queued or whose timer has expired, and applies the responses.
    async fn sync_pending_breakers(
        &mut self,
        connection: &mut Connection,
    ) -> Result<(), FleetError> {
        let mut work = self.shared.queue.take_pending();
        self.waiters.append(&mut work.waiters);
        if work.needs_full_sync {
            let origin_names = self.shared.origin_names.lock().clone();
            connection.announce_origin_keys(origin_names).await?;
            for id in self.merge_commands(connection).await? {
                work.add_breaker(id, ChangeSource::Remote);
            }
            self.add_open_breakers(&mut work, connection.fetch_open_ids().await?);
        }
        let now = Timestamp::now();
        for (_, id) in self.timer_queue.iter().take_while(|(time, _)| *time <= now) {
            work.add_breaker(id.clone(), ChangeSource::Remote);
        }
        for id in self.deferred_outages.take_due(now, |id| self.shared.is_succeeding(id)) {
            work.add_breaker(id, ChangeSource::Remote);
        }
        let mut breakers = work.breakers.into_iter();
        let mut had_invalid_data = false;
        loop {
            let reports: Vec<_> = breakers
                .by_ref()
                .filter_map(|(id, source)| self.build_report(id, source))
                .take(MAX_BATCH_SIZE)
                .collect();
            if reports.is_empty() {
                break;
            }
            let responses = connection.send_reports(&reports).await?;
            for ((id, report), response) in reports.into_iter().zip(responses) {
                had_invalid_data |= response.had_invalid_data;
                self.apply_response(id, &report, &response);
            }
        }
        if had_invalid_data {
            let problem = "a Redis key contained invalid data and was reset";
            return Err(connection.create_error(problem));
        }
        for waiter in self.waiters.drain(..) {
            let _ = waiter.send(Ok(()));
        }
        Ok(())
    }

    /// Merges the local and the shared command log. Returns the breakers whose command changed.
    async fn merge_commands(
        &mut self,
        connection: &mut Connection,
    ) -> Result<Vec<BreakerId>, FleetError> {
        let snapshot = connection.merge_commands(self.commands.iter()).await?;
        Ok(self.commands.replace(snapshot, Timestamp::now()))
    }

    /// Adds each breaker that is open locally or in Redis, has a replica, or is forced in the log.
    fn add_open_breakers(&self, work: &mut PendingWork, remote_ids: Vec<BreakerId>) {
        let registry = &self.shared.breakers;
        let local_ids = registry.list_names().into_iter().flat_map(|name| {
            let keys = registry.get_owner(&name).map(|breakers| breakers.list_open_keys());
            keys.into_iter().flatten().map(move |key| BreakerId { name: name.clone(), key })
        });
        let forced_ids =
            self.commands.iter().filter(|(_, command)| command.forced).map(|(id, _)| id);
        let tracked_ids = self.replicas.keys().chain(forced_ids).cloned();
        for id in local_ids.chain(remote_ids).chain(tracked_ids) {
            work.add_breaker(id, ChangeSource::Remote);
        }
    }

    /// Returns `None` if the breaker needs no round trip to Redis.
    fn build_report(&mut self, id: BreakerId, source: ChangeSource) -> Option<(BreakerId, Report)> {
        let mut replica = self.take_replica(&id);
        let command = self.commands.get(&id);
        let Some(breakers) = self.shared.breakers.get_owner(&id.name) else {
            // An instance without this breaker still restores its command, or receives a later one.
            return command.map(|_| (id, Report { command, ..Report::default() }));
        };
        let status = breakers.get_status(&id.key);
        let report = match status {
            Some(status) => replica.build_open_report(status, Timestamp::now()),
            None => replica
                .build_closed_report(breakers.was_closed_by_probes(&id.key), Timestamp::now()),
        };
        // Only the timer renews a force. The local change that applying it causes is not reported.
        let has_update = report.requests_lease
            || !matches!(report.kind, ReportKind::Unchanged | ReportKind::StillForced);
        if status.is_some() || has_update {
            self.insert_replica(id.clone(), replica);
        }
        let cause =
            (report.kind == ReportKind::Failed).then(|| breakers.get_cause(&id.key)).flatten();
        (has_update || source == ChangeSource::Remote)
            .then_some((id, Report { command, cause, ..report }))
    }

    fn apply_response(&mut self, id: BreakerId, report: &Report, response: &Response) {
        if let Some(command) = response.command {
            self.commands.insert(id.clone(), command);
        }
        let mut replica = self.take_replica(&id);
        let now = Timestamp::now();
        let mut replication_command = replica.apply_response(report, response, now);
        self.deferred_outages.remove(&id);
        if let ReplicationCommand::Follow { opens, .. } = &mut replication_command
            && *opens
            && self.shared.is_succeeding(&id)
        {
            *opens = false;
            self.deferred_outages.insert(id.clone(), now);
        }
        let is_open =
            self.shared.apply_command(&id, replication_command, response.cause.as_deref());
        // A breaker that closed after the report was built still needs its replica to report that.
        if is_open || report.is_open {
            self.insert_replica(id, replica);
        }
    }

    fn insert_replica(&mut self, id: BreakerId, replica: Replica) {
        self.timer_queue.insert((replica.next_report_at, id.clone()));
        self.replicas.insert(id, replica);
    }

    /// Removes the replica of `id` and its timer. Returns a default replica if there is none.
    fn take_replica(&mut self, id: &BreakerId) -> Replica {
        let replica = self.replicas.remove(id).unwrap_or_default();
        self.timer_queue.remove(&(replica.next_report_at, id.clone()));
        replica
    }
}
