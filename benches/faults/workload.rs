//! The workload model: groups of callers that send calls to routes with faults. Times are in
//! seconds.

use std::ops::Range;

use crate::client::Failure;

/// When a group of callers starts its calls.
#[derive(Clone, Copy, Debug)]
pub enum Arrivals {
    /// Poisson arrivals at `rate` calls per second.
    OpenLoop { rate: f64 },
    /// Until the workload's duration ends, each caller sends `fan_out` concurrent calls, waits for
    /// all of them, and sleeps for 0.5 to 1.5 times `think_time`.
    ClosedLoop { caller_count: usize, fan_out: usize, think_time: f64 },
    /// `caller_count` callers share `call_count` calls, however long they take.
    Batch { caller_count: usize, call_count: u64 },
    /// `call_count` concurrent calls start every `interval`, beginning at time 0.
    Bursts { call_count: usize, interval: f64 },
}

#[derive(Clone, Debug)]
pub struct CallerGroup {
    pub arrivals: Arrivals,
    /// Each call goes to a random route in this range.
    pub route_indices: Range<usize>,
    pub caller_timeout: f64,
    /// Whether every call requests item 0. Otherwise each call requests the next item.
    pub repeats_item: bool,
    /// Whether the group's calls count in the score.
    pub is_scored: bool,
    /// The group stops after this many calls, which bounds a closed loop whose calls fail fast.
    pub max_call_count: u64,
}

impl CallerGroup {
    /// Creates a scored group that calls route 0 with a timeout of 60 s.
    pub fn new(arrivals: Arrivals) -> Self {
        Self {
            arrivals,
            route_indices: 0..1,
            caller_timeout: 60.0,
            repeats_item: false,
            is_scored: true,
            max_call_count: u64::MAX,
        }
    }
}

/// The attempts to which a fault applies.
#[derive(Clone, Debug)]
pub enum FaultWindow {
    Time(Range<f64>),
    Items(Range<u64>),
}

#[derive(Clone, Copy, Debug)]
pub enum FaultEffect {
    /// The attempt ends with `failure` after `latency`.
    Fail { failure: Failure, latency: f64 },
    /// The attempt never ends.
    Hang,
}

#[derive(Clone, Debug)]
pub struct RouteFault {
    pub window: FaultWindow,
    /// The fraction of the attempts in `window` that `effect` applies to.
    pub share: f64,
    pub effect: FaultEffect,
}

#[derive(Clone, Debug)]
pub struct Route {
    /// The mean latency of a success.
    pub latency: f64,
    /// Latencies are uniform within this fraction of `latency` on either side.
    pub jitter: f64,
    pub faults: Vec<RouteFault>,
}

impl Route {
    /// Returns the fault whose window contains `time` or `item`.
    pub fn find_fault(&self, time: f64, item: u64) -> Option<&RouteFault> {
        self.faults.iter().find(|fault| match &fault.window {
            FaultWindow::Time(times) => times.contains(&time),
            FaultWindow::Items(items) => items.contains(&item),
        })
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub description: String,
    /// No call starts after this time, except in a batch.
    pub duration: f64,
    pub groups: Vec<CallerGroup>,
    pub routes: Vec<Route>,
}
