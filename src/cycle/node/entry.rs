//! The state of one node in a scheduler, and the rules for its turn in a tick.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;

use super::background::BackgroundRun;
use super::bindings::{Bindings, Effect, MissingInput};
use super::config::NodeConfig;
use super::context::{Input, Port};
use super::init::Initializer;
use super::lifecycle::{Lifecycle, SafeStateScope};
use super::outputs::Outputs;
use super::reporter::{ReportQueue, Reporter};
use super::service::NodeService;
use super::settings::{NodeTtl, SafetyBreaker, SafetyNode};
use super::stack::Stack;
use super::turn::{PendingOutput, RunResult, Turn, TurnContext};
use super::worker::Worker;
use crate::breaker::{CircuitBreaker, CircuitState};
use crate::cycle::blackboard::{Blackboard, Feedback, Rank};
use crate::cycle::summary::SkipReason;
use crate::error::class::Class;
use crate::error::config::ConfigError;
use crate::error::{Error, ErrorKind};
use crate::policy::FailureHandler;
use crate::tier::Tier;
use crate::time::Timestamp;

/// How long a tick waits for the safe state of a background node. A slower one continues in its own task.
const BACKGROUND_SAFE_STATE_WAIT: Duration = Duration::from_millis(1);

pub(crate) struct NodeEntry {
    name: Arc<str>,
    tier: Option<Tier>,
    rank: Rank,
    is_background: bool,
    interval: u32,
    next_due_tick_id: u64,
    service: NodeService,
    breaker: Option<CircuitBreaker>,
    handler: FailureHandler,
    stack: Stack,
    bindings: Bindings,
    initializer: Initializer,
    lifecycle: Lifecycle,
    reporter: Reporter,
    /// The service's `tick_count` before the current run.
    tick_count_before_run: u64,
    /// The deadline of the last run that reached the node.
    last_call_deadline: Timestamp,
    background_run: Option<BackgroundRun>,
    /// Until when the tick waits for a safe state that has just started.
    safe_state_wait_limit: Option<Timestamp>,
    /// Keeps the components alive that restrict a safety node's settings.
    safety_markers: Option<(Arc<SafetyNode>, Arc<SafetyBreaker>)>,
}

impl NodeEntry {
    pub(crate) fn new(
        mut config: NodeConfig,
        node_index: usize,
        reports: &Arc<ReportQueue>,
    ) -> Result<Self, ConfigError> {
        config.check_schedule()?;
        let (budget, context) = (config.build_budget()?, config.build_context()?);
        let name = Arc::<str>::from(&*config.name);
        let handler = FailureHandler::new(&*name, config.policy)
            .map_err(|error| error.within("failure_policy"))?;
        if config.is_blocking {
            let worker =
                Worker::spawn(&name).map_err(|error| ConfigError::new("blocking", error))?;
            config.service.set_worker(worker);
        }
        if config.breaker.is_none() {
            config.breaker =
                config.tier.map(|tier| CircuitBreaker::new(&*name, tier.breaker_config()));
        }
        let ttl = Arc::new(NodeTtl::new(config.ttl));
        if !config.is_safety() {
            handler.0.events.attach(Arc::downgrade(&ttl));
        }
        let (service, reporter) = (config.service.clone(), Reporter::new(node_index, reports));
        let has_safe_state = config.has_safe_state;
        Ok(Self {
            tier: config.tier,
            rank: config.get_rank(),
            is_background: config.is_background,
            interval: config.interval,
            next_due_tick_id: 0,
            stack: Stack::new(&config, budget, &handler, &reporter)?,
            bindings: Bindings::new(node_index, context, ttl, &config),
            initializer: Initializer::new(service.clone(), handler.clone()),
            lifecycle: Lifecycle::new(name.clone(), service.clone(), has_safe_state, &reporter),
            tick_count_before_run: 0,
            last_call_deadline: Timestamp::MAX,
            background_run: None,
            safe_state_wait_limit: None,
            safety_markers: config.is_safety().then(|| (SafetyNode.into(), SafetyBreaker.into())),
            breaker: config.breaker,
            name,
            service,
            handler,
            reporter,
        })
    }

    /// Connects the node's layers to registries, state files and fleets. Call it only once the node
    /// has been accepted: a shared breaker would keep reporting for a refused one.
    pub(crate) fn register(&self) {
        let layers = [self.stack.retry_events(), &self.handler.0.events];
        if let Some((node_marker, breaker_marker)) = &self.safety_markers {
            layers.iter().for_each(|events| events.attach(Arc::downgrade(node_marker)));
            self.breaker
                .iter()
                .for_each(|breaker| breaker.0.events.attach(Arc::downgrade(breaker_marker)));
        }
        layers.iter().for_each(|events| self.reporter.register_layer(events));
        self.breaker.iter().for_each(|breaker| self.reporter.subscribe_to_breaker(breaker));
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(crate) fn tier(&self) -> Option<Tier> {
        self.tier
    }

    pub(crate) fn rank(&self) -> Rank {
        self.rank
    }

    pub(crate) fn is_safety(&self) -> bool {
        self.rank.is_safety()
    }

    pub(crate) fn is_gate(&self) -> bool {
        self.rank.is_gate()
    }

    pub(crate) fn is_background(&self) -> bool {
        self.is_background
    }

    pub(crate) fn is_in_background_run(&self) -> bool {
        self.background_run.is_some()
    }

    /// Returns whether the inputs of the latest turn include a command.
    pub(crate) fn has_command(&self) -> bool {
        self.bindings.context().has_command()
    }

    pub(crate) fn breaker(&self) -> Option<&CircuitBreaker> {
        self.breaker.as_ref()
    }

    pub(crate) fn handler(&self) -> &FailureHandler {
        &self.handler
    }

    pub(crate) fn inputs(&self) -> &[Input] {
        &self.bindings.context().inputs
    }

    pub(crate) fn outputs(&self) -> &[Port] {
        &self.bindings.context().outputs
    }

    pub(crate) fn find_output(&self, key: &str) -> Option<&Port> {
        self.bindings.context().find_output(key)
    }

    pub(crate) fn get_deadline(&self) -> Duration {
        self.stack.get_deadline()
    }

    pub(crate) fn safe_state_error(&self) -> Option<&str> {
        self.lifecycle.safe_state_error()
    }

    pub(crate) fn set_feedback(&mut self, input_index: usize, feedback: Feedback) {
        self.bindings.set_feedback(input_index, feedback);
    }

    pub(crate) fn connect(&mut self, board: &mut Blackboard) {
        self.bindings.connect(board, self.rank);
    }

    #[inline]
    pub(crate) fn apply(&mut self, effect: Effect, board: &mut Blackboard, now: Timestamp) {
        self.bindings.apply(effect, board, now);
    }

    pub(crate) fn start_first_init(
        &self,
        timeout: Duration,
    ) -> Option<impl Future<Output = Result<(), Error>> + Send + use<>> {
        self.initializer.start_first(timeout)
    }

    pub(crate) fn finish_first_init(&mut self, tick_id: u64) {
        self.initializer.finish_first(tick_id);
    }

    #[inline]
    pub(crate) fn is_due(&self, tick_id: u64) -> bool {
        tick_id >= self.next_due_tick_id && self.background_run.is_none()
    }

    /// Starts a run if the node is due and able to run.
    #[inline]
    pub(crate) fn start_turn(&mut self, turn: TurnContext, board: &mut Blackboard) -> Turn {
        self.lifecycle.update_pending();
        if !self.is_due(turn.tick_id) {
            // An actuator must not wait for its next run to find that a required input is gone.
            let is_active = self.lifecycle.needs_safe_state(SafeStateScope::Ticked);
            return match self.bindings.find_expired_input(board, turn.now).filter(|_| is_active) {
                Some(key) => Turn::Skipped(SkipReason::MissingInput(key.to_owned())),
                None => Turn::NotDue,
            };
        }
        // A stuck node still goes through its layers, so that each tick counts as a failure.
        let is_stuck = self.service.is_blocked() && turn.now >= self.last_call_deadline;
        if self.lifecycle.is_pending() && !is_stuck {
            return Turn::Skipped(SkipReason::EnteringSafeState);
        }
        if !self.initializer.is_done() {
            return self.start_init(turn);
        }
        match self.bindings.read_inputs(board, turn.now) {
            Some(MissingInput::Command { failing_key }) if !self.is_safety() => {
                Turn::NoCommand { failing_key }
            }
            Some(MissingInput::Value { key }) if !self.is_safety() => {
                Turn::Skipped(SkipReason::MissingInput(key))
            }
            _ => self.start_run(turn, board),
        }
    }

    #[cold]
    fn start_init(&mut self, turn: TurnContext) -> Turn {
        match self.initializer.spawn(turn.tick_id, turn.init_timeout) {
            Some(init) if !self.is_background => {
                let init = tokio::time::timeout(self.get_deadline(), init);
                let future = init.map(|error| PendingOutput::Init(error.ok().flatten())).boxed();
                Turn::Pending { future, is_init: true }
            }
            _ => {
                self.next_due_tick_id = turn.tick_id + u64::from(self.interval);
                Turn::Uninitialized
            }
        }
    }

    #[inline]
    fn start_run(&mut self, turn: TurnContext, board: &mut Blackboard) -> Turn {
        let deadline = turn.now + self.get_deadline();
        let context = self.bindings.context_mut();
        context.tick_id = turn.tick_id;
        context.started_at = turn.now;
        context.deadline = deadline;
        context.is_emergency = turn.is_emergency;
        self.next_due_tick_id = turn.tick_id + u64::from(self.interval);
        self.tick_count_before_run = self.service.status().tick_count();

        let mut run = self.stack.call(self.bindings.context().clone());
        // Most runs finish at once. A background run is polled here only if it was rejected.
        let poll = if self.is_background && self.was_called() {
            Poll::Pending
        } else {
            run.poll_unpin(&mut Context::from_waker(Waker::noop()))
        };
        if poll.is_pending() || self.was_called() {
            self.last_call_deadline = deadline;
            self.lifecycle.clear_safe_state_error();
            self.bindings.consume_commands(board);
        }
        match poll {
            Poll::Ready(result) => Turn::Finished(self.finish_run(result, Timestamp::now())),
            Poll::Pending if self.is_background => {
                self.background_run = Some(BackgroundRun::spawn(run));
                Turn::NotDue
            }
            Poll::Pending => {
                Turn::Pending { future: run.map(PendingOutput::Run).boxed(), is_init: false }
            }
        }
    }

    /// Returns whether the current run got past the layers.
    #[inline]
    fn was_called(&self) -> bool {
        self.service.status().tick_count() != self.tick_count_before_run
    }

    #[inline]
    pub(crate) fn finish_run(&self, result: Result<Outputs, Error>, now: Timestamp) -> RunResult {
        let duration = now - self.bindings.context().started_at;
        match result {
            Ok(outputs) => RunResult::Succeeded { outputs, duration, finished_at: now },
            Err(error) => match error.kind() {
                ErrorKind::CircuitOpen if !self.was_called() => {
                    RunResult::Rejected(SkipReason::CircuitOpen)
                }
                ErrorKind::Suppressed if !self.was_called() => {
                    RunResult::Rejected(SkipReason::Suppressed)
                }
                _ => RunResult::Failed { error: Box::new(error), duration },
            },
        }
    }

    /// Returns the result of the background run, if that has ended.
    pub(crate) fn take_background_result(&mut self) -> Option<RunResult> {
        let (result, finished_at) = self.background_run.take_if(|run| run.is_finished())?.join();
        Some(self.finish_run(result, finished_at))
    }

    /// Accounts for a run that was dropped before it ended. The node is due again at once.
    pub(crate) fn abandon_run(&mut self, board: &mut Blackboard) {
        self.next_due_tick_id = 0;
        self.bindings.abandon_commands(board);
        self.apply(Effect::MarkStale, board, Timestamp::now());
    }

    /// Makes the outputs stale because ticks have ended, or withdraws them after a fatal stop. If
    /// ticks resume, the node is due at once.
    pub(crate) fn invalidate_outputs(&mut self, board: &mut Blackboard) {
        // A node that was never ticked has no outputs, and may have no slots on the blackboard.
        if self.service.status().tick_count() > 0 {
            self.next_due_tick_id = 0;
            let effect =
                if self.handler.has_stopped() { Effect::Withdraw } else { Effect::MarkStale };
            self.apply(effect, board, Timestamp::now());
        }
    }

    /// Counts a tick in which a safety node could not run as a failure of its breaker.
    pub(crate) fn count_missed_check(&self) {
        let breaker = self.breaker.as_ref().filter(|_| self.is_safety());
        if let Some(Ok(permit)) = breaker.map(CircuitBreaker::try_acquire) {
            permit.record(Class::Permanent);
        }
    }

    /// Returns whether the node's breaker, its policy or a stuck call keeps it from being ticked.
    #[inline]
    pub(crate) fn is_suspended(&self) -> bool {
        let is_open =
            |breaker: &CircuitBreaker| breaker.rejects() && breaker.state() == CircuitState::Open;
        self.handler.running_epoch().is_none()
            || (!self.is_safety() && self.breaker.as_ref().is_some_and(is_open))
            || (self.service.is_blocked() && self.background_run.is_none())
    }

    /// Cancels whatever holds the node and starts its safe state, unless `scope` excludes the node.
    pub(crate) fn enter_safe_state(
        &mut self,
        scope: SafeStateScope,
        timeout: Duration,
        board: &mut Blackboard,
    ) {
        if scope == SafeStateScope::Initialized {
            self.initializer.cancel();
        }
        if !self.lifecycle.needs_safe_state(scope) {
            return;
        }
        self.initializer.cancel();
        // The result of a run that has ended is still published by the next tick.
        let cancelled_run = self.background_run.take_if(|run| !run.is_finished());
        if cancelled_run.is_some() {
            self.abandon_run(board);
        }
        self.safe_state_wait_limit = Some(match () {
            () if self.service.is_blocked() => Timestamp::MIN,
            () if self.is_background => Timestamp::now() + BACKGROUND_SAFE_STATE_WAIT,
            () => Timestamp::MAX,
        });
        self.lifecycle.start_safe_state(timeout, cancelled_run.and_then(BackgroundRun::cancel));
    }

    /// Makes a suspended node safe, and retries a safe state that failed in an earlier tick. Returns
    /// until when the tick should [wait](Self::wait_for_safe_state), if at all.
    #[inline]
    pub(crate) fn end_tick(
        &mut self,
        timeout: Duration,
        board: &mut Blackboard,
    ) -> Option<Timestamp> {
        if self.is_suspended() {
            self.enter_safe_state(SafeStateScope::Ticked, timeout, board);
        }
        let wait_limit = self.safe_state_wait_limit.take();
        if wait_limit.is_none() && self.lifecycle.has_failed() && !self.initializer.is_running() {
            self.lifecycle.start_safe_state(timeout, None);
        }
        self.lifecycle.update_pending();
        wait_limit.filter(|&limit| self.lifecycle.is_pending() && limit > Timestamp::MIN)
    }

    pub(crate) async fn wait_for_safe_state(&mut self, limit: Timestamp) {
        self.lifecycle.wait_for_pending(limit).await;
    }

    /// Waits for the safe state at a stop, and retries it once if it fails.
    pub(crate) async fn complete_safe_state(&mut self, timeout: Duration) {
        self.lifecycle.complete_safe_state(timeout).await;
    }

    pub(crate) async fn shut_down(&mut self, timeout: Duration) {
        self.lifecycle.start_shutdown(timeout);
        self.lifecycle.wait_for_pending(Timestamp::MAX).await;
    }

    /// Blocks until the thread of a blocking node has run its safe state, or until `deadline`.
    pub(crate) fn flush_safe_state(&mut self, deadline: Timestamp) {
        self.lifecycle.flush_safe_state(deadline);
    }
}
