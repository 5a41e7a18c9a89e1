//! The public handle of a fleet.

use std::fmt;
use std::sync::Arc;

use futures_util::future::select;
use serde::Serialize;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use super::client::RedisClient;
use super::config::FleetConfig;
use super::error::FleetError;
use super::origin::normalize_origin_key;
use super::protocol::{BreakerId, Report, ReportKind};
use super::redirect::RedirectRetry;
use super::work_queue::ChangeSource;
use super::worker::{Worker, WorkerShared};
use crate::breaker::{Group, JsonKeyedBreakers};
use crate::error::Error;
use crate::error::config::ConfigError;
use crate::event::{Emitter, Event, EventKind};
use crate::registry::Register;
use crate::registry::stateful::Stateful;
use crate::sync::unwind;

/// Shares breakers with the other instances in a Redis namespace. Clones refer to the same
/// instance.
///
/// Calls through a shared breaker never wait for Redis. The instance stays in the fleet until every
/// clone and every component passed to [`share`](Self::share) have been dropped.
///
/// ```no_run
/// use tower_ballast::{Pipeline, fleet::Fleet};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let pipeline = Pipeline::new("payments");
/// let fleet = Fleet::builder("redis://127.0.0.1", "checkout").quorum(3).join()?;
/// fleet.share(&pipeline)?.synced().await?;
///
/// // Open the breaker on every instance in the namespace `checkout`.
/// fleet.force_open("payments", ()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Fleet(Arc<FleetInner>);

struct FleetInner {
    shared: Arc<WorkerShared>,
    /// The runtime of the worker thread.
    runtime: Handle,
    /// Dropping this sender stops the worker thread.
    _shutdown_sender: oneshot::Sender<()>,
}

impl Fleet {
    pub(super) fn spawn(config: &FleetConfig) -> Result<Self, ConfigError> {
        let client = RedisClient::new(config)?;
        let shared = Arc::new(WorkerShared::new(client, Emitter::new(&*config.namespace)));
        let worker = Worker::new(shared.clone());
        let (shutdown_sender, shutdown) = oneshot::channel();
        let spawn_thread = || {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let handle = runtime.handle().clone();
            std::thread::Builder::new()
                .name("ballast-fleet".to_owned())
                .spawn(move || drop(runtime.block_on(select(shutdown, Box::pin(worker.run())))))
                .map(|_| handle)
        };
        let runtime = spawn_thread().map_err(|error| ConfigError::new("fleet", error))?;
        Ok(Self(Arc::new(FleetInner { shared, runtime, _shutdown_sender: shutdown_sender })))
    }

    /// Shares the breakers of `component` with the breakers of the same name and key on other
    /// instances. This includes a scheduler's nodes and a gRPC layer's channel, even if they are
    /// added later. The breakers of safety nodes stay local, and a failure policy is never shared.
    ///
    /// # Errors
    ///
    /// Fails if another breaker is already shared under the same name. The rejected breaker
    /// acquires the name when the other breaker is dropped.
    pub fn share<T: Stateful + 'static>(&self, component: &T) -> Result<&Self, ConfigError> {
        let fleet = self.clone();
        let has_origin_keys = component.has_origin_keys();
        #[cfg(feature = "cycle")]
        let is_local = component.scheduler().map(|scheduler| scheduler.get_safety_breaker_filter());
        component.events().visit_components(move |name, child| {
            let Some(breakers) = child.downcast::<Group<T::Key>>() else { return Ok(()) };
            #[cfg(feature = "cycle")]
            if is_local.as_ref().is_some_and(|is_local| is_local(Arc::as_ptr(&breakers).addr())) {
                return Ok(());
            }
            breakers.track_successes(&fleet.0.shared.success_clock);
            fleet.replicate_breakers(name, breakers)?;
            if has_origin_keys {
                fleet.0.shared.origin_names.lock().insert(name.to_owned());
                fleet.0.shared.queue.request_full_sync(None);
            }
            Ok(())
        })?;
        Ok(self)
    }

    fn replicate_breakers(
        &self,
        name: &str,
        breakers: Arc<dyn JsonKeyedBreakers>,
    ) -> Result<(), ConfigError> {
        let fleet = self.clone();
        let on_release =
            move |name: &str, next_owner| drop(fleet.replicate_breakers(name, next_owner));
        let Some(guard) = self.0.shared.breakers.acquire_with_guard(name, &breakers, on_release)?
        else {
            return Ok(());
        };
        let shared = self.0.shared.clone();
        breakers.subscribe_to_changes(Box::new(move |_, key| {
            shared
                .queue
                .push(BreakerId { name: guard.name().to_owned(), key }, ChangeSource::Local);
        }));
        self.0.shared.queue.request_full_sync(None);
        Ok(())
    }

    /// Completes when every shared breaker has the fleet's current state. Await it after
    /// [`share`](Self::share) if a breaker that is open in the fleet must reject the first call.
    ///
    /// # Errors
    ///
    /// Fails if Redis is unavailable. The breakers continue with their local state, and the
    /// instance keeps reconnecting.
    pub async fn synced(&self) -> Result<(), FleetError> {
        let (waiter, result) = oneshot::channel();
        self.0.shared.queue.request_full_sync(Some(waiter));
        result.await.map_err(|error| self.0.shared.client.create_error(error))?
    }

    /// Opens a breaker on all instances until [`reset`](Self::reset). `key` is `()` for a single
    /// breaker or a gRPC channel. This instance does not have to share the breaker.
    ///
    /// If a connected instance shares `name` as an HTTP layer whose keys are origins, `key` is
    /// normalized: `HTTPS://Example.com:443/` becomes `https://example.com`.
    ///
    /// # Errors
    ///
    /// Fails if Redis does not confirm the command, or if `key` must be an origin and is not one.
    pub async fn force_open(&self, name: &str, key: impl Serialize) -> Result<(), FleetError> {
        self.send_command(BreakerId::new(name, key)?, ReportKind::Force).await
    }

    /// Closes a breaker on all instances, regardless of why it is open. `key` is normalized as in
    /// [`force_open`](Self::force_open).
    ///
    /// # Errors
    ///
    /// Fails if Redis does not confirm the command, or if `key` must be an origin and is not one.
    pub async fn reset(&self, name: &str, key: impl Serialize) -> Result<(), FleetError> {
        self.send_command(BreakerId::new(name, key)?, ReportKind::Reset).await
    }

    async fn send_command(&self, id: BreakerId, kind: ReportKind) -> Result<(), FleetError> {
        let shared = self.0.shared.clone();
        let task = self.0.runtime.spawn(async move {
            let mut retry = RedirectRetry::default();
            loop {
                let Err(error) = run_command(&shared, &id, kind).await else { return Ok(()) };
                if !retry.wait_to_retry(&error, shared.client.timeout).await {
                    return Err(error);
                }
            }
        });
        task.await.map_err(|error| self.0.shared.client.create_error(error))??;
        // Redis has stored the command, so it has succeeded even if this instance syncs only later.
        let _ = self.synced().await;
        Ok(())
    }

    /// Calls `listener` with `FleetLost` when Redis becomes unavailable or is already unavailable,
    /// and with `FleetRejoined` when the instance has reconnected.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        let shared = self.0.shared.clone();
        // Subscribe on the worker thread, so that `listener` gets each `FleetLost` exactly once.
        self.0.runtime.spawn(async move {
            let error = shared.connection_error.lock().clone().map(Error::from_inner);
            if let Some(error) = &error {
                let name = shared.events.label().name();
                let kind = EventKind::FleetLost;
                let _ = unwind::catch(|| {
                    listener(&Event {
                        name,
                        key: None,
                        kind,
                        error: Some(error),
                        coverage: None,
                        cause: None,
                    })
                });
            }
            shared.events.subscribe(listener);
        });
    }
}

/// Runs an operator's command on a connection of its own.
async fn run_command(
    shared: &WorkerShared,
    id: &BreakerId,
    kind: ReportKind,
) -> Result<(), FleetError> {
    let (mut connection, _) = shared.client.connect(|_| ()).await?;
    let normalized = normalize_origin_key(id);
    let is_local_origin = shared.origin_names.lock().contains(&id.name);
    let needs_normalization = normalized.as_ref() != Ok(id)
        && (is_local_origin || connection.query_origin_keys(&id.name).await?);
    let id = if needs_normalization { normalized? } else { id.clone() };
    let report = Report { kind, ..Report::default() };
    let responses = connection.send_reports(&[(id.clone(), report)]).await?;
    let command = responses.first().and_then(|response| response.command.as_ref());
    connection.merge_commands(command.map(|command| (&id, command))).await.map(drop)
}

impl Register for Fleet {
    fn events(&self) -> &Emitter {
        &self.0.shared.events
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fleet").field(&self.events().label().name()).finish()
    }
}
