//! Executes one tick: runs the stages in order, and holds nodes back when a check does not pass.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::checks::CheckState;
use super::control::Control;
use super::emergency::EmergencyMonitor;
use super::journal::Journal;
use super::plan::{Plan, Stage};
use super::shutdown::{Shutdown, is_stopping};
use crate::cycle::blackboard::DropReason;
use crate::cycle::node::{
    Effect, NodeEntry, PendingOutput, RunResult, SafeStateScope, Turn, TurnContext,
};
use crate::cycle::summary::{OrderTime, SkipReason};
use crate::last_good::allows_fallback;
use crate::policy::PolicyState;
use crate::time::Timestamp;

#[derive(Clone, Copy)]
pub(super) struct TickConfig {
    pub(super) init_timeout: Duration,
    pub(super) stop_timeout: Duration,
    pub(super) is_manual_reset: bool,
}

type PendingTurn = BoxFuture<'static, (usize, PendingOutput)>;

/// The state of a running tick. Dropping it early holds back the nodes that have not finished.
pub(super) struct TickExecutor<'a> {
    nodes: &'a mut [NodeEntry],
    plan: &'a Plan,
    journal: &'a mut Journal,
    shutdown: &'a mut Shutdown,
    control: &'a Control,
    emergency: EmergencyMonitor<'a>,
    config: TickConfig,
    /// The time of the last event. Reusing it saves a clock read for each node.
    now: Timestamp,
    next_stage_index: usize,
    /// The nodes whose runs the current stage is waiting for.
    pending_runs: BTreeSet<usize>,
    /// The nodes whose `init` the current stage is waiting for.
    pending_inits: BTreeSet<usize>,
    /// Applied when the stage ends, so that its nodes do not see each other's outputs.
    effects: Vec<(usize, Effect)>,
    /// The checks of the current stage, and whether each passed. They apply after `effects`, so that
    /// they cover the commands which a gate writes.
    reviews: Vec<(usize, bool)>,
    /// Stays set until the end of the tick, even if the emergency ends.
    is_emergency: bool,
    checks: CheckState,
}

impl<'a> TickExecutor<'a> {
    pub(super) fn new(
        nodes: &'a mut [NodeEntry],
        plan: &'a Plan,
        journal: &'a mut Journal,
        shutdown: &'a mut Shutdown,
        control: &'a Control,
        config: TickConfig,
    ) -> Self {
        let TickConfig { is_manual_reset, stop_timeout, .. } = config;
        Self {
            nodes,
            plan,
            journal,
            shutdown,
            control,
            emergency: EmergencyMonitor::new(control, plan, is_manual_reset, stop_timeout),
            config,
            now: Timestamp::now(),
            next_stage_index: 0,
            pending_runs: BTreeSet::new(),
            pending_inits: BTreeSet::new(),
            effects: Vec::new(),
            reviews: Vec::new(),
            is_emergency: false,
            checks: CheckState::default(),
        }
    }

    /// Runs the tick, and then waits for new safe states for at most `max_safe_state_wait`.
    pub(super) async fn run(mut self, max_safe_state_wait: Duration) {
        self.control.interrupt().take();
        self.publish_background_results();
        self.emergency.apply_reset(self.nodes, self.journal);
        self.update_emergency();

        let stages = self.plan.stages();
        let safety_stage_count = stages.partition_point(|stage| stage.rank.is_safety());
        self.run_stages(safety_stage_count).await;
        if self.update_emergency() && self.checks.has_safety_failed() {
            self.emergency.publish_stop(self.journal);
        }
        self.run_stages(stages.len()).await;
        self.wait_for_safe_states(max_safe_state_wait).await;
    }

    fn is_stopping(&self) -> bool {
        is_stopping(self.control, self.journal)
    }

    fn publish_background_results(&mut self) {
        for &index in self.plan.background_nodes() {
            if let Some(result) = self.nodes[index].take_background_result() {
                self.finish_run(index, result);
                // A source may have expired during the run.
                self.effects.push((index, Effect::Retain));
            }
        }
        self.apply_effects();
    }

    /// Returns whether an emergency is active.
    fn update_emergency(&mut self) -> bool {
        let is_active = self.emergency.update(self.nodes, self.journal);
        if is_active {
            self.enter_emergency();
        }
        is_active
    }

    fn enter_emergency(&mut self) {
        self.is_emergency = true;
        self.journal.summary_mut().emergency_mode = true;
        self.abandon_normal_turns();
        self.emergency.halt_normal_nodes(self.nodes, self.journal);
    }

    async fn run_stages(&mut self, end_index: usize) {
        while self.next_stage_index < end_index && !self.is_stopping() {
            self.run_stage(&self.plan.stages()[self.next_stage_index]).await;
            self.next_stage_index += 1;
        }
    }

    async fn run_stage(&mut self, stage: &Stage) {
        self.now = Timestamp::now();
        let (started_at, interrupt) = (self.now, self.control.interrupt());
        let is_held_back = stage.nodes.iter().all(|&index| self.get_hold_reason(index).is_some());
        let mut unstarted = stage.nodes.iter();
        let mut pending = FuturesUnordered::new();
        loop {
            if interrupt.take() {
                if self.is_stopping() {
                    break;
                }
                if !self.is_emergency && self.emergency.update(self.nodes, self.journal) {
                    if !stage.rank.is_safety() {
                        pending.clear();
                    }
                    self.enter_emergency();
                }
            }
            if let Some(&index) = unstarted.next() {
                pending.extend(self.start_turn(index));
                continue;
            }
            match interrupt.run_until_raised(pending.next()).await {
                Some(Some((index, output))) => pending.extend(self.resume_turn(index, output)),
                Some(None) => break,
                None => self.now = Timestamp::now(),
            }
        }
        drop(pending);
        self.abandon_turns();
        self.apply_effects();
        if !is_held_back {
            let time = OrderTime {
                order: stage.rank.order(),
                tier: stage.tier,
                time: self.now - started_at,
            };
            self.journal.summary_mut().order_times.push(time);
        }
        self.journal.process_events(self.nodes);
    }

    /// Returns why the checks of this tick keep the node from running, if they do.
    #[inline]
    fn get_hold_reason(&self, index: usize) -> Option<SkipReason> {
        let node = &self.nodes[index];
        if node.is_safety() {
            None
        } else if self.is_emergency {
            Some(SkipReason::Emergency)
        } else if self.plan.feeds_safety(index) {
            None
        } else {
            self.checks.get_hold_reason(node)
        }
    }

    #[inline]
    fn start_turn(&mut self, index: usize) -> Option<PendingTurn> {
        if let Some(reason) = self.get_hold_reason(index) {
            self.hold_back(index, reason);
            return None;
        }
        let context = TurnContext {
            tick_id: self.journal.tick_id(),
            now: self.now,
            is_emergency: self.is_emergency,
            init_timeout: self.config.init_timeout,
        };
        match self.nodes[index].start_turn(context, self.journal.board_mut()) {
            Turn::Finished(result) => self.finish_run(index, result),
            Turn::Pending { future, is_init } => {
                self.now = Timestamp::now();
                let waiting =
                    if is_init { &mut self.pending_inits } else { &mut self.pending_runs };
                waiting.insert(index);
                return Some(Box::pin(future.map(move |output| (index, output))));
            }
            Turn::NotDue => self.effects.push((index, Effect::Retain)),
            Turn::NoCommand { failing_key } => {
                self.enter_safe_state(index);
                self.complete_check(index, true);
                match failing_key {
                    Some(key) => self.record_skip(index, SkipReason::MissingInput(key)),
                    None => self.effects.push((index, Effect::Retain)),
                }
            }
            Turn::Skipped(reason) => self.skip(index, Some(reason)),
            Turn::Uninitialized => self.skip_uninitialized(index),
        }
        None
    }

    fn resume_turn(&mut self, index: usize, output: PendingOutput) -> Option<PendingTurn> {
        self.now = Timestamp::now();
        match output {
            PendingOutput::Run(result) => {
                self.pending_runs.remove(&index);
                self.finish_run(index, self.nodes[index].finish_run(result, self.now));
                None
            }
            PendingOutput::Init(error) => {
                self.pending_inits.remove(&index);
                error.into_iter().for_each(|error| self.shutdown.offer_cause(index, error));
                self.start_turn(index)
            }
        }
    }

    #[inline]
    fn finish_run(&mut self, index: usize, result: RunResult) {
        if result.is_undeclared_veto() && !self.nodes[index].is_background() {
            self.close_gate(index);
            let own_rank = self.nodes[index].rank();
            self.journal
                .board_mut()
                .commands()
                .discard(DropReason::Rejected, |rank| rank > own_rank);
        }
        match result {
            RunResult::Succeeded { outputs, duration, finished_at } => {
                self.now = self.now.max(finished_at);
                self.journal.summary_mut().add_node_time(index, duration);
                self.complete_check(index, outputs.veto().is_none());
                if let Some(reason) = outputs.veto() {
                    self.journal.record_veto(&self.nodes[index], reason);
                }
                if !self.nodes[index].outputs().is_empty() {
                    self.effects
                        .push((index, Effect::Publish { outputs, written_at: finished_at }));
                }
            }
            RunResult::Rejected(reason) => self.skip(index, Some(reason)),
            RunResult::Failed { error, duration } => {
                self.now = Timestamp::now();
                self.journal.summary_mut().add_node_time(index, duration);
                if self.nodes[index].is_suspended() {
                    self.enter_safe_state(index);
                }
                self.complete_check(index, false);
                let keeps_outputs = allows_fallback(error.class(), error.kind());
                let effect = if keeps_outputs { Effect::MarkStale } else { Effect::Withdraw };
                self.effects.push((index, effect));
                self.shutdown.offer_cause(index, *error);
            }
        }
    }

    /// Handles a node that is due but cannot run. Without a `reason`, the summary has its failure.
    #[cold]
    fn skip(&mut self, index: usize, reason: Option<SkipReason>) {
        self.enter_safe_state(index);
        self.complete_check(index, false);
        self.nodes[index].count_missed_check();
        match reason {
            Some(reason) => self.record_skip(index, reason),
            None => self.effects.push((index, Effect::MarkStale)),
        }
    }

    fn record_skip(&mut self, index: usize, reason: SkipReason) {
        self.journal.summary_mut().skipped.insert(self.nodes[index].name().to_string(), reason);
        self.effects.push((index, Effect::MarkStale));
    }

    #[cold]
    fn skip_uninitialized(&mut self, index: usize) {
        self.journal.process_events(self.nodes);
        let node = &self.nodes[index];
        let reason = match node.handler().state() {
            _ if self.journal.summary_mut().failed.contains_key(&**node.name()) => None,
            PolicyState::Suppressed => Some(SkipReason::Suppressed),
            _ => Some(SkipReason::Restarting),
        };
        self.skip(index, reason);
    }

    /// Handles a node that an emergency, a safety node or a gate keeps from running.
    fn hold_back(&mut self, index: usize, reason: SkipReason) {
        self.enter_safe_state(index);
        if self.nodes[index].is_due(self.journal.tick_id()) {
            self.record_skip(index, reason);
        } else {
            self.effects.push((index, Effect::Retain));
        }
    }

    /// Applies the result of a turn, if the node is a safety node or a gate.
    #[inline]
    fn complete_check(&mut self, index: usize, has_passed: bool) {
        let node = &self.nodes[index];
        if !node.is_gate() && !node.is_safety() {
            return;
        }
        self.reviews.push((index, has_passed));
        if !has_passed && node.is_gate() {
            self.close_gate(index);
        } else if !has_passed && self.checks.record_safety_failure() {
            self.enter_held_safe_states();
        }
    }

    #[cold]
    fn close_gate(&mut self, index: usize) {
        self.checks.close_gate(&self.nodes[index]);
        self.enter_held_safe_states();
    }

    /// Makes the held nodes safe now, so that they do not wait for the rest of the current stage.
    #[cold]
    fn enter_held_safe_states(&mut self) {
        for index in 0..self.nodes.len() {
            if self.get_hold_reason(index).is_some() {
                self.enter_safe_state(index);
            }
        }
    }

    fn enter_safe_state(&mut self, index: usize) {
        let (timeout, board) = (self.config.stop_timeout, self.journal.board_mut());
        self.nodes[index].enter_safe_state(SafeStateScope::Ticked, timeout, board);
    }

    /// Accounts for the turns of a normal stage whose futures an emergency has dropped.
    fn abandon_normal_turns(&mut self) {
        let waiting = self.pending_runs.union(&self.pending_inits);
        let waiting: Vec<_> =
            waiting.filter(|&&index| !self.nodes[index].is_safety()).copied().collect();
        if !waiting.is_empty() {
            self.abandon_turns();
            waiting.into_iter().for_each(|index| self.hold_back(index, SkipReason::Emergency));
        }
    }

    /// Accounts for the waiting turns after their futures have been dropped. No failure is counted.
    fn abandon_turns(&mut self) {
        for index in std::mem::take(&mut self.pending_inits) {
            self.effects.push((index, Effect::MarkStale));
        }
        for index in std::mem::take(&mut self.pending_runs) {
            self.nodes[index].abandon_run(self.journal.board_mut());
            self.reviews.push((index, false));
            self.enter_safe_state(index);
        }
    }

    fn apply_effects(&mut self) {
        for (index, effect) in self.effects.drain(..) {
            self.nodes[index].apply(effect, self.journal.board_mut(), self.now);
        }
        for (index, has_passed) in self.reviews.drain(..) {
            self.journal.board_mut().commands().review(index, has_passed);
        }
    }

    async fn wait_for_safe_states(&mut self, max_wait: Duration) {
        if self.is_stopping() {
            return;
        }
        let (timeout, tick_limit) = (self.config.stop_timeout, Timestamp::now() + max_wait);
        let board = self.journal.board_mut();
        let mut waits: Vec<_> = (self.nodes.iter_mut().enumerate())
            .filter_map(|(index, node)| Some((index, node.end_tick(timeout, board)?)))
            .collect();
        loop {
            if self.control.interrupt().take() && !self.is_stopping() && !self.is_emergency {
                self.update_emergency();
            }
            let Some(&(index, limit)) = waits.last().filter(|_| !self.is_stopping()) else {
                return;
            };
            let wait = self.nodes[index].wait_for_safe_state(limit.min(tick_limit));
            if self.control.interrupt().run_until_raised(wait).await.is_some() {
                waits.pop();
            }
        }
    }
}

impl Drop for TickExecutor<'_> {
    fn drop(&mut self) {
        let unfinished_stages = &self.plan.stages()[self.next_stage_index..];
        if unfinished_stages.is_empty() || self.is_stopping() {
            return self.apply_effects();
        }
        self.now = Timestamp::now();
        self.abandon_turns();
        for &index in unfinished_stages[1..].iter().flat_map(|stage| &stage.nodes) {
            self.enter_safe_state(index);
            let is_due = self.nodes[index].is_due(self.journal.tick_id());
            self.effects.push((index, if is_due { Effect::MarkStale } else { Effect::Retain }));
        }
        self.apply_effects();
    }
}
