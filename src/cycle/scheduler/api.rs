//! The public type `Scheduler`.

use std::fmt;
use std::mem::DropGuard;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::builder::NodeBuilder;
use super::control::Control;
use super::emergency::EmergencyMonitor;
use super::executor::{TickConfig, TickExecutor};
use super::graph::Graph;
use super::journal::Journal;
use super::pacer::Pacer;
use super::shutdown::{Shutdown, complete_safe_states, is_stopping, start_safe_states};
use super::signal::listen_for_termination;
use super::startup::initialize_nodes;
use crate::breaker::CircuitBreaker;
use crate::cycle::blackboard::Blackboard;
use crate::cycle::blackbox::BlackBox;
use crate::cycle::error::CycleError;
use crate::cycle::interrupt::Interrupt;
use crate::cycle::node::{Node, NodeConfig, ReportQueue};
use crate::cycle::summary::CycleFaultSummary;
use crate::error::config::{ConfigError, require_nonzero_duration};
use crate::event::{Emitter, Event};
use crate::policy::FailureHandler;
use crate::sync::unwind;
use crate::time::Timestamp;

const MIN_STUCK_TIMEOUT: Duration = Duration::from_secs(1);
/// The default `stuck_timeout` of `run`, in periods.
const STUCK_PERIOD_COUNT: u32 = 10;

type TickListener = Box<dyn FnMut(&CycleFaultSummary, &Blackboard) + Send + Sync>;

/// Runs [`Node`]s once per tick. Each node has an order number: nodes with the same order run
/// concurrently, and the orders run in ascending sequence.
///
/// Stop the scheduler with [`shutdown`](Self::shutdown), or through its [`control`](Self::control).
/// Dropping it starts each node's `enter_safe_state`, but does not call the node's `shutdown`.
///
/// ```
/// use tower_ballast::cycle::{Key, Scheduler, node_fn};
///
/// const RANGE: Key<f64> = Key::new("range");
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tower::BoxError> {
/// let mut scheduler = Scheduler::new();
/// scheduler.add(node_fn("lidar", |tick| Ok(tick.write(&RANGE, 2.5)))).writes(&RANGE).done()?;
/// scheduler.add(node_fn("camera", |_| Err("no frame".into()))).done()?;
///
/// // The failure of one node does not stop the others.
/// assert!(scheduler.tick().await?.failed.contains_key("camera"));
/// assert_eq!(*scheduler.blackboard().get(&RANGE).unwrap(), 2.5);
/// scheduler.shutdown().await;
/// # Ok(()) }
/// ```
pub struct Scheduler {
    graph: Graph,
    journal: Journal,
    shutdown: Shutdown,
    control: Control,
    events: Arc<Emitter>,
    listeners: Vec<TickListener>,
    config: TickConfig,
    stuck_timeout: Option<Duration>,
    /// The first inits are complete. A node that is added later is initialized in its own turn.
    has_started: bool,
    /// The runtime of the last tick, for the safe states if the scheduler is dropped outside it.
    runtime: Option<Handle>,
}

impl Scheduler {
    /// Creates a scheduler named `scheduler`, with no nodes.
    pub fn new() -> Self {
        Self::named("scheduler")
    }

    /// Creates a scheduler with this name in its events and logs.
    pub fn named(name: impl Into<String>) -> Self {
        let (events, interrupt) = (Arc::new(Emitter::new(name)), Arc::<Interrupt>::default());
        let reports = ReportQueue::new(events.clone(), interrupt.clone());
        Self {
            graph: Graph::new(reports.clone()),
            journal: Journal::new(reports),
            shutdown: Shutdown::default(),
            control: Control::new(&events, interrupt),
            events,
            listeners: Vec::new(),
            config: TickConfig {
                init_timeout: Duration::from_secs(30),
                stop_timeout: Duration::from_secs(1),
                is_manual_reset: false,
            },
            stuck_timeout: None,
            has_started: false,
            runtime: None,
        }
    }

    /// Enables the black box, with a memory limit in megabytes (of 1,000,000 bytes).
    #[must_use]
    pub fn blackbox(mut self, megabytes: usize) -> Self {
        let max_bytes = megabytes.saturating_mul(1_000_000);
        self.control.set_blackbox(self.journal.recorder_mut().create_blackbox(max_bytes));
        self
    }

    /// If true, the scheduler stays in emergency mode until [`Control::reset_emergency`], even if
    /// the safety breakers close. A fatal stop by a safety node or a gate then also starts an
    /// emergency, which a state file persists across a restart.
    #[must_use]
    pub fn manual_reset(mut self, manual_reset: bool) -> Self {
        self.config.is_manual_reset = manual_reset;
        self
    }

    /// Sets the timeout of a node's `init`, except in a restart: 30 s by default.
    #[must_use]
    pub fn init_timeout(mut self, init_timeout: Duration) -> Self {
        self.config.init_timeout = init_timeout;
        self
    }

    /// Sets the timeout of a node's `enter_safe_state`, and of its `shutdown`: 1 s each by default.
    #[must_use]
    pub fn stop_timeout(mut self, stop_timeout: Duration) -> Self {
        self.config.stop_timeout = stop_timeout;
        self
    }

    /// Sets how long a tick may take before [`Control::is_stuck`] is true and `/ready` fails.
    ///
    /// For [`run`](Self::run), the default is 10 periods, and at least 1 s. For [`tick`](Self::tick),
    /// it is 1 s more than the sum of the longest deadline of each order.
    #[must_use]
    pub fn stuck_timeout(mut self, stuck_timeout: Duration) -> Self {
        self.stuck_timeout = Some(stuck_timeout);
        self
    }

    /// Returns a builder that adds `node`. Nodes may be added in any order, and between ticks.
    pub fn add(&mut self, node: impl Node) -> NodeBuilder<'_> {
        NodeBuilder::new(&mut self.graph, NodeConfig::new(node))
    }

    /// Validates the declared inputs and outputs of all nodes, without waiting for the next tick.
    ///
    /// # Errors
    ///
    /// Returns an error that names the node and the key of an input that has the wrong type, or
    /// that is required and that no earlier order writes.
    pub fn check(&mut self) -> Result<(), ConfigError> {
        self.graph.prepare_plan(self.journal.board_mut()).map(drop)
    }

    /// Calls `listener` at the end of each tick. A panic in it is caught.
    pub fn on_tick(
        &mut self,
        listener: impl FnMut(&CycleFaultSummary, &Blackboard) + Send + Sync + 'static,
    ) {
        self.listeners.push(Box::new(listener));
    }

    /// Calls `listener` for each event of any node's layers, and when an emergency begins or ends.
    pub fn subscribe(&self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.events.subscribe(listener);
    }

    /// Returns the scheduler's name.
    pub fn name(&self) -> &str {
        self.events.label().name()
    }

    /// Returns a handle that stops and observes the scheduler from other tasks.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Returns the blackboard.
    pub fn blackboard(&self) -> &Blackboard {
        self.journal.board()
    }

    /// Returns the black box, if it is enabled.
    pub fn get_blackbox(&self) -> Option<&BlackBox> {
        self.journal.recorder().blackbox()
    }

    /// Returns the breaker of `node`, if it has one.
    pub fn breaker(&self, node: &str) -> Option<&CircuitBreaker> {
        self.graph.find_node(node)?.breaker()
    }

    /// Returns the failure handler of `node`.
    pub fn handler(&self, node: &str) -> Option<&FailureHandler> {
        Some(self.graph.find_node(node)?.handler())
    }

    /// Runs one tick. The first tick also initializes the nodes, order by order.
    ///
    /// Dropping the future cancels the running nodes without counting a failure. They and the nodes
    /// of later orders enter their safe state, and their outputs become stale.
    ///
    /// # Errors
    ///
    /// Fails on a wiring error or a fatal stop, or if the scheduler has been shut down. A non-fatal
    /// failure of a node is reported in the summary instead.
    pub async fn tick(&mut self) -> Result<Arc<CycleFaultSummary>, CycleError> {
        let _guard = DropGuard::new(self.control(), |control| control.set_stuck_at(Timestamp::MAX));
        self.execute_tick(None, 0).await
    }

    /// Ticks once per `period` until [`Control::stop`] or a fatal stop, and then shuts down. Ticks
    /// never overlap or drift: a tick whose start time has passed is skipped.
    ///
    /// Dropping the future starts the safe state of every node.
    ///
    /// # Errors
    ///
    /// Fails on a wiring error or a fatal stop, if `period` is zero, or if a node did not reach its
    /// safe state.
    pub async fn run(&mut self, period: Duration) -> Result<(), CycleError> {
        require_nonzero_duration("period", period)?;
        let mut pacer = Pacer::new(period).map_err(|error| CycleError::Io(error.into()))?;
        let mut scheduler = DropGuard::new(self, Self::start_safe_states);
        loop {
            let started_at = Timestamp::now();
            match scheduler.execute_tick(Some(period), pacer.take_missed_tick_count()).await {
                Err(CycleError::ShutDown) => return Ok(()),
                result => drop(result?),
            }
            let due_at = pacer.schedule_next(Timestamp::now() - started_at);
            scheduler.control.set_stuck_at(due_at + scheduler.get_run_stuck_timeout(period));
            scheduler.wait_for_next_tick(&mut pacer).await?;
        }
    }

    /// Like [`run`](Self::run), but SIGINT and SIGTERM also stop the scheduler, as
    /// [`Control::stop`] does. On Windows, Ctrl-C does.
    ///
    /// The signal handlers stay installed, so these signals no longer end the process by themselves.
    /// The runtime must have its I/O driver enabled, as with `#[tokio::main]`.
    ///
    /// # Errors
    ///
    /// As for `run`, or if a handler cannot be installed.
    pub async fn run_until_signal(&mut self, period: Duration) -> Result<(), CycleError> {
        let signal = listen_for_termination().map_err(|error| CycleError::Io(error.into()))?;
        let control = self.control();
        let listener = tokio::spawn(async move {
            signal.await;
            control.stop();
        });
        let _guard = DropGuard::new(listener, |listener| listener.abort());
        self.run(period).await
    }

    /// Puts all nodes in their safe state, and shuts them down in reverse order. If a safe state
    /// fails, later calls of [`tick`](Self::tick) return [`CycleError::SafeStateFailed`].
    pub async fn shutdown(&mut self) {
        self.end().await;
    }

    pub(crate) fn events(&self) -> &Emitter {
        &self.events
    }

    /// Passes each new record to `sink`, and the updated record after each repeat.
    #[cfg(feature = "persist")]
    pub(crate) fn add_record_sink(
        &mut self,
        sink: impl Fn(crate::cycle::blackbox::Record) + Send + Sync + 'static,
    ) {
        self.journal.recorder_mut().add_sink(Box::new(sink));
    }

    /// Returns a predicate on breaker addresses. It also covers the nodes that are added later.
    #[cfg(feature = "redis")]
    pub(crate) fn get_safety_breaker_filter(&self) -> impl Fn(usize) -> bool + Send + Sync + use<> {
        let addresses = self.graph.safety_breakers();
        move |address| addresses.lock().contains(&address)
    }

    /// `period` is `None` outside `run`.
    async fn execute_tick(
        &mut self,
        period: Option<Duration>,
        missed_ticks: u64,
    ) -> Result<Arc<CycleFaultSummary>, CycleError> {
        if self.control.is_stopped() {
            return Err(Box::pin(self.end()).await);
        }
        let plan = self.graph.prepare_plan(self.journal.board_mut())?;
        self.graph.mark_ticked();
        self.runtime = Handle::try_current().ok();
        self.journal.start_tick(&plan, missed_ticks);
        let stuck_timeout = match period {
            Some(period) => self.get_run_stuck_timeout(period),
            None => (self.stuck_timeout)
                .unwrap_or(plan.max_tick_duration().saturating_add(MIN_STUCK_TIMEOUT)),
        };

        let Self { graph, journal, shutdown, control, config, .. } = self;
        let nodes = graph.nodes_mut();
        if !self.has_started {
            let inits = initialize_nodes(nodes, &plan, journal, shutdown, control, *config);
            self.has_started = Box::pin(inits).await;
            if control.is_stopped() {
                return Err(Box::pin(self.end()).await);
            }
        }
        let started_at = Timestamp::now();
        control.set_stuck_at(started_at + stuck_timeout);
        // A slow safe state continues in its own task, so that it costs `run` no tick.
        let max_safe_state_wait = period.map_or(Duration::MAX, |period| period / 2);
        TickExecutor::new(nodes, &plan, journal, shutdown, control, *config)
            .run(max_safe_state_wait)
            .await;

        let is_fatal = self.journal.first_stop().is_some();
        if is_fatal || self.control.is_stopped() {
            // Listeners may be slow, so they run after the safe states.
            Box::pin(self.halt()).await;
        }
        let summary = self.publish_summary(started_at);
        if is_fatal { Err(Box::pin(self.end()).await) } else { Ok(summary) }
    }

    fn get_run_stuck_timeout(&self, period: Duration) -> Duration {
        let default = period.saturating_mul(STUCK_PERIOD_COUNT).max(MIN_STUCK_TIMEOUT);
        self.stuck_timeout.unwrap_or(default)
    }

    /// Returns early for a stop, and handles an emergency without waiting for the tick.
    async fn wait_for_next_tick(&mut self, pacer: &mut Pacer) -> Result<(), CycleError> {
        let interrupt = self.control.interrupt();
        while !is_stopping(&self.control, &self.journal) {
            if interrupt.run_until_raised(pacer.wait()).await.is_some() {
                break;
            }
            interrupt.take();
            let plan = self.graph.prepare_plan(self.journal.board_mut())?;
            // Only a tick ends an emergency, so this monitor has `is_manual_reset` set.
            let monitor =
                EmergencyMonitor::new(&self.control, &plan, true, self.config.stop_timeout);
            if monitor.update(self.graph.nodes(), &mut self.journal) {
                monitor.halt_normal_nodes(self.graph.nodes_mut(), &mut self.journal);
            }
        }
        Ok(())
    }

    fn publish_summary(&mut self, started_at: Timestamp) -> Arc<CycleFaultSummary> {
        let summary = self.journal.finish_tick(self.graph.nodes(), started_at);
        self.control.publish_summary(self.events.label().name(), &summary);
        for listener in &mut self.listeners {
            drop(unwind::catch(|| listener(&summary, self.journal.board())));
        }
        summary
    }

    fn start_safe_states(&mut self) {
        let _runtime = Handle::try_current().err().and(self.runtime.as_ref()).map(Handle::enter);
        start_safe_states(self.graph.nodes_mut(), &mut self.journal, self.config.stop_timeout);
    }

    /// Marks the scheduler as stopped, and completes the safe states.
    async fn halt(&mut self) {
        self.control.stop();
        self.start_safe_states();
        let faulted = self.shutdown.record_fatal_stop(self.graph.nodes(), &mut self.journal);
        if self.config.is_manual_reset
            && faulted.is_some_and(|node| node.is_safety() || node.is_gate())
        {
            self.control.begin_emergency();
        }
        complete_safe_states(self.graph.nodes_mut(), self.config.stop_timeout).await;
    }

    /// Shuts the scheduler down, and returns the error of every later tick.
    async fn end(&mut self) -> CycleError {
        self.halt().await;
        let (nodes, timeout) = (self.graph.nodes_mut(), self.config.stop_timeout);
        self.shutdown.shut_down_nodes(nodes, &mut self.journal, timeout).await
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.start_safe_states();
        // The process may exit next, and would not wait for the threads of blocking nodes.
        let deadline = Timestamp::now() + self.config.stop_timeout;
        self.graph.nodes_mut().iter_mut().for_each(|node| node.flush_safe_state(deadline));
    }
}

impl Default for Scheduler {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler")
            .field("name", &self.name())
            .field("nodes", &self.graph.nodes().len())
            .finish_non_exhaustive()
    }
}
