//! Computes the expected inputs of each node from only the graph and the recorded attempts.

use std::collections::BTreeMap;
use std::ops::Range;

use tokio::time::Instant;
use tower_ballast::Tier;
use tower_ballast::cycle::Freshness;

use crate::actor::{Attempt, ObservedInput, Sample};
use crate::graph::{Spec, find_sources};
use crate::provenance::Provenance;

/// The number of occurrences of each situation.
#[derive(Debug, Default)]
pub struct Coverage(pub BTreeMap<&'static str, u64>);

impl Coverage {
    pub fn record(&mut self, situation: &'static str) {
        *self.0.entry(situation).or_default() += 1;
    }
}

/// The output of a node's last success.
#[derive(Debug)]
struct ExpectedOutput {
    sample: Sample,
    written: Instant,
    provenance: Provenance,
    had_marked_input: bool,
    /// Set when the writer first misses a run. For a slow node, the time is known only to within
    /// its tick.
    expiry: Option<Range<Instant>>,
}

pub struct Oracle<'a> {
    graph: &'a [Spec],
    ranks: Vec<Vec<usize>>,
    board: Vec<Option<ExpectedOutput>>,
    /// The expiry of every value that has become `LastGood` or been withdrawn, with its writer.
    expiries: Vec<(usize, Range<Instant>)>,
    tick_starts: Vec<Instant>,
    pub coverage: &'a mut Coverage,
}

impl<'a> Oracle<'a> {
    pub fn new(graph: &'a [Spec], coverage: &'a mut Coverage) -> Self {
        let mut ranks = BTreeMap::<_, Vec<_>>::new();
        for (node, spec) in graph.iter().enumerate() {
            ranks.entry(spec.rank()).or_default().push(node);
        }
        let board = graph.iter().map(|_| None).collect();
        Self {
            graph,
            ranks: ranks.into_values().collect(),
            board,
            expiries: Vec::new(),
            tick_starts: Vec::new(),
            coverage,
        }
    }

    /// Replays a tick that lasted for `span`. A node in `skipped` misses a run even if it was not due,
    /// as when its required input expires.
    pub fn check_tick(
        &mut self,
        tick: u64,
        span: Range<Instant>,
        attempts: &[Attempt],
        skipped: &[usize],
    ) {
        self.tick_starts.push(span.start);
        self.check_gate(attempts);
        for rank in 0..self.ranks.len() {
            let mut results = Vec::new();
            for node in self.ranks[rank].clone() {
                let own: Vec<_> =
                    attempts.iter().filter(|attempt| attempt.output.writer == node).collect();
                results.push((node, self.check_run(tick, node, &own)));
            }
            for (node, success) in results {
                match success {
                    Some(expected_output) => self.board[node] = Some(expected_output),
                    None => self.record_miss_if_due(tick, node, &span, skipped.contains(&node)),
                }
            }
        }
    }

    /// Returns whether every node has succeeded in its last due run, with fresh inputs.
    pub fn is_all_fresh(&self) -> bool {
        let is_fresh = |expected_output: &ExpectedOutput| {
            expected_output.expiry.is_none() && !expected_output.had_marked_input
        };
        self.board.iter().all(|expected_output| expected_output.as_ref().is_some_and(is_fresh))
    }

    fn check_gate(&mut self, attempts: &[Attempt]) {
        let spec = |attempt: &Attempt| &self.graph[attempt.output.writer];
        assert!(
            attempts.is_sorted_by_key(|attempt| spec(attempt).rank()),
            "out of order: {attempts:#?}"
        );
        let checks = attempts.iter().filter(|attempt| spec(attempt).is_safety());
        let passed =
            checks.filter(|attempt| attempt.succeeded.is_some() && !attempt.vetoed).count();
        if passed != self.graph.iter().filter(|spec| spec.is_safety()).count() {
            let safety_nodes = (0..self.graph.len()).filter(|&node| self.graph[node].is_safety());
            let is_sensing =
                |spec: &Spec| matches!(spec.tier, Some(Tier::Knowledge | Tier::Perception));
            let sensors = find_sources(self.graph, safety_nodes.collect(), is_sensing);
            let may_run = |attempt: &Attempt| {
                spec(attempt).is_safety() || sensors.contains(&attempt.output.writer)
            };
            assert!(attempts.iter().all(may_run), "safety did not pass: {attempts:#?}");
            let vetoed = attempts.iter().any(|attempt| attempt.vetoed);
            self.coverage.record(if vetoed { "veto" } else { "safety failure" });
        }
    }

    fn check_run(
        &mut self,
        tick: u64,
        node: usize,
        attempts: &[&Attempt],
    ) -> Option<ExpectedOutput> {
        let (spec, first, last) = (&self.graph[node], attempts.first()?, attempts.last()?);
        for attempt in attempts {
            assert!(attempt.was_initialised, "ticked without an `init`: {attempt:?}");
            assert_eq!((attempt.output.tick, &attempt.inputs), (tick, &first.inputs));
        }
        if attempts.len() > 1 {
            self.coverage.record("retry");
        }
        if let Some(previous) = &self.board[node] {
            assert!(tick >= previous.sample.tick + u64::from(spec.every), "early: {first:?}");
        }

        let mut provenance = Provenance::default();
        for (input, &observed) in spec.inputs.iter().zip(&first.inputs) {
            assert!(
                observed.is_some() || !input.required || spec.is_safety(),
                "not skipped: {first:?}"
            );
            let expected_output = self.board[input.writer].as_ref();
            let may_have_lost_source = expected_output.is_some_and(|expected_output| {
                // Each previous-tick edge between the source and the writer adds one tick of lag.
                let first_tick =
                    (expected_output.sample.tick as usize).saturating_sub(self.graph.len());
                let earliest_read = self.tick_starts[first_tick];
                let sources = find_sources(self.graph, vec![input.writer], |_| true);
                self.expiries.iter().any(|(source, expiry)| {
                    sources.contains(source)
                        && expiry.start <= first.start_time
                        && expiry.end >= earliest_read
                })
            });
            let situation = match observed {
                None if may_have_lost_source => Ok("expired with a source"),
                _ => check_input(observed, expected_output, first.start_time),
            };
            match situation {
                Ok(situation) => self.coverage.record(situation),
                Err(fault) => {
                    panic!("{fault}: {input:?} in {first:#?} should be {expected_output:#?}")
                }
            }
            if let Some(expected_output) = observed.and(expected_output) {
                provenance.inherit(node, &expected_output.provenance);
            }
        }
        let had_marked_input =
            first.inputs.iter().flatten().any(|observed| observed.freshness != Freshness::Fresh);
        let (sample, written) = (last.output, last.succeeded?);
        Some(ExpectedOutput { sample, written, provenance, had_marked_input, expiry: None })
    }

    fn record_miss_if_due(
        &mut self,
        tick: u64,
        node: usize,
        span: &Range<Instant>,
        is_skipped: bool,
    ) {
        let spec = &self.graph[node];
        if spec.is_safety() {
            if self.board[node].take().is_some() {
                self.expiries.push((node, span.start + spec.ttl..span.end + spec.ttl));
            }
        } else if let Some(expected_output) = &mut self.board[node]
            && expected_output.expiry.is_none()
            && (is_skipped || tick >= expected_output.sample.tick + u64::from(spec.every))
        {
            let since = if spec.every == 1 {
                expected_output.written..expected_output.written
            } else {
                span.clone()
            };
            expected_output.expiry = Some(since.start + spec.ttl..since.end + spec.ttl);
            self.expiries.extend(expected_output.expiry.clone().map(|expiry| (node, expiry)));
            expected_output.provenance.mark_stale(node, expected_output.written);
        }
    }
}

/// Returns the name of the situation, or a description of the violation.
fn check_input(
    observed: Option<ObservedInput>,
    expected_output: Option<&ExpectedOutput>,
    now: Instant,
) -> Result<&'static str, &'static str> {
    let Some(expected_output) = expected_output else {
        return observed.map_or(Ok("missing"), |_| Err("a value that no success stands behind"));
    };
    let Some(observed) = observed else {
        let has_expired = expected_output.expiry.as_ref().is_some_and(|expiry| now >= expiry.start);
        return if has_expired { Ok("expired") } else { Err("withdrawn early") };
    };
    let oldest = expected_output.provenance.oldest();
    match (observed.freshness, &expected_output.expiry) {
        _ if observed.sample != expected_output.sample => Err("not the last success"),
        (_, Some(expiry)) if now >= expiry.end => Err("expired"),
        _ if observed.age < now - oldest.unwrap_or(expected_output.written) => {
            Err("older than its age")
        }
        _ if !expected_output.had_marked_input && observed.age != now - expected_output.written => {
            Err("wrong age")
        }
        (Freshness::LastGood, Some(_)) => Ok("last-good"),
        (Freshness::Derived, None) if expected_output.had_marked_input => Ok("derived"),
        (Freshness::Fresh, None) if !expected_output.had_marked_input => Ok("fresh"),
        (Freshness::Fresh, None) if oldest.is_none() => Ok("lapsed in a loop"),
        _ => Err("wrongly marked"),
    }
}
