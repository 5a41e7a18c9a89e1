//! Compares the breaker with a naive model of its documented rules, over seeded random histories.
//!
//! The model keeps every outcome and counts time in ticks. A tick is a whole number of the steps
//! in which the time windows slide, so the two must agree exactly.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use tower_ballast::breaker::{BreakerSnapshot, Permit};
use tower_ballast::*;

const TICK: Duration = Duration::from_millis(100);
const HISTORIES: u64 = 600;
const STEPS: usize = 400;

#[derive(Clone, Copy, Debug)]
enum Span {
    Calls(u32),
    Ticks(u32),
}

#[derive(Clone, Copy, Debug)]
struct Rate {
    quarters: u32,
    span: Span,
    minimum: u32,
}

impl Rate {
    fn random(rng: &mut Rng) -> Self {
        let minimum = rng.u32(1..6);
        let spans = [Span::Calls(minimum + rng.u32(..6)), Span::Ticks(8 << rng.u32(..4))];
        Self { quarters: rng.u32(1..=4), span: spans[rng.usize(..2)], minimum }
    }

    fn settings(self) -> (f64, Window, u32) {
        let window = match self.span {
            Span::Calls(calls) => Window::Calls(calls),
            Span::Ticks(ticks) => Window::Time(ticks * TICK),
        };
        (f64::from(self.quarters) / 4.0, window, self.minimum)
    }

    fn reached(self, log: &[Outcome], now: u32, bad: impl Fn(&Outcome) -> bool) -> bool {
        let recent: Vec<_> = match self.span {
            Span::Calls(calls) => log.iter().rev().take(calls as usize).collect(),
            Span::Ticks(ticks) => log.iter().filter(|outcome| now - outcome.at < ticks).collect(),
        };
        let (all, bad) =
            (recent.len() as u32, recent.iter().filter(|outcome| bad(outcome)).count() as u32);
        all >= self.minimum && bad * 4 >= all * self.quarters
    }
}

/// Times are in ticks.
#[derive(Clone, Copy, Debug)]
struct Settings {
    /// The number of consecutive failures, and their minimum duration.
    streak: Option<(u32, u32)>,
    /// The number of failures, and the period in which they must occur.
    within: Option<(u32, u32)>,
    failure_rate: Option<Rate>,
    slow_rate: Option<(u32, Rate)>,
    first_cooldown: u32,
    longest_cooldown: u32,
    forgive_after: u32,
    successes: u32,
    probes: u32,
    probe_timeout: u32,
    blame_dropped_after: Option<u32>,
    manual_reset: bool,
    observe_only: bool,
}

impl Settings {
    fn random(rng: &mut Rng) -> Self {
        let (rules, first_cooldown) = (rng.u8(1..16), rng.u32(1..8));
        Self {
            streak: (rules & 1 != 0).then(|| (rng.u32(1..5), rng.u32(..2) * rng.u32(..6))),
            within: (rules & 2 != 0).then(|| (rng.u32(1..6), rng.u32(1..30))),
            failure_rate: (rules & 4 != 0).then(|| Rate::random(rng)),
            slow_rate: (rules & 8 != 0).then(|| (rng.u32(1..6), Rate::random(rng))),
            first_cooldown,
            longest_cooldown: first_cooldown * rng.u32(1..7),
            forgive_after: rng.u32(1..40),
            successes: rng.u32(1..4),
            probes: rng.u32(1..4),
            probe_timeout: rng.u32(1..12),
            blame_dropped_after: rng.bool().then(|| rng.u32(1..8)),
            manual_reset: rng.u8(..10) == 0,
            observe_only: rng.u8(..10) == 0,
        }
    }

    fn config(&self) -> BreakerConfig {
        let (first, cap) = (self.first_cooldown * TICK, self.longest_cooldown * TICK);
        let mut builder = BreakerConfig::builder()
            .cooldown(Backoff::exponential(first, 2.0, cap))
            .forgive_after(self.forgive_after * TICK)
            .success_threshold(self.successes)
            .max_probes(self.probes)
            .probe_timeout(self.probe_timeout * TICK)
            .blame_dropped_after(self.blame_dropped_after.map(|ticks| ticks * TICK))
            .manual_reset(self.manual_reset)
            .observe_only(self.observe_only);
        builder = match self.streak {
            Some((failures, 0)) => builder.failure_threshold(failures),
            Some((failures, lasting)) => builder.failure_streak(failures, lasting * TICK),
            None => builder,
        };
        if let Some((failures, period)) = self.within {
            // Whether the period includes its own end is left open, so no failure falls on it.
            builder = builder.failures_within(failures, period * TICK - TICK / 2);
        }
        if let Some((rate, window, minimum)) = self.failure_rate.map(Rate::settings) {
            builder = builder.failure_rate(rate, window, minimum);
        }
        if let Some((slow, rate)) = self.slow_rate {
            let (rate, window, minimum) = rate.settings();
            builder = builder.slow_call_rate(slow * TICK, rate, window, minimum);
        }
        builder.build().unwrap()
    }
}

struct Outcome {
    at: u32,
    took: u32,
    failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct AdmissionToken {
    number: usize,
    /// How many changes of state came before it. `None` if it passed only as an observer.
    era: Option<u32>,
    issued: u32,
    probe: bool,
}

#[derive(Debug)]
enum Phase {
    Closed { since: u32 },
    Held { forced: bool },
    Tripped { until: u32, next_probe: u32, successes: u32, probes: Vec<AdmissionToken> },
}

struct Model {
    settings: Settings,
    phase: Phase,
    era: u32,
    log: Vec<Outcome>,
    /// The latest cooldown, or 0 if none counts any more.
    cooldown: u32,
    /// The rules that the history has exercised.
    used: BTreeSet<&'static str>,
}

impl Model {
    fn new(settings: Settings) -> Self {
        let phase = Phase::Closed { since: 0 };
        Self { settings, phase, era: 0, log: Vec::new(), cooldown: 0, used: BTreeSet::new() }
    }

    fn enter(&mut self, phase: Phase, why: &'static str) {
        (self.phase, self.era) = (phase, self.era + 1);
        self.log.clear();
        self.used.insert(why);
    }

    fn state(&self, now: u32) -> (CircuitState, Option<Duration>) {
        match self.phase {
            Phase::Closed { .. } => (CircuitState::Closed, None),
            Phase::Held { .. } => (CircuitState::Open, None),
            Phase::Tripped { until, .. } if now < until => {
                (CircuitState::Open, Some((until - now) * TICK))
            }
            Phase::Tripped { .. } => (CircuitState::HalfOpen, None),
        }
    }

    fn acquire(&mut self, number: usize, now: u32) -> Option<AdmissionToken> {
        let token = AdmissionToken { number, era: Some(self.era), issued: now, probe: false };
        match &mut self.phase {
            Phase::Closed { .. } => return Some(token),
            Phase::Held { forced: true } => return None,
            Phase::Tripped { next_probe, probes, .. } if now >= *next_probe => {
                probes.retain(|probe| now - probe.issued < self.settings.probe_timeout);
                if probes.len() < self.settings.probes as usize {
                    probes.push(AdmissionToken { probe: true, ..token });
                    return probes.last().copied();
                }
                self.used.insert("no free slot");
            }
            _ => {}
        }
        self.settings.observe_only.then_some(AdmissionToken { era: None, ..token })
    }

    fn dropped(&mut self, token: AdmissionToken, now: u32) {
        let blamed = self
            .settings
            .blame_dropped_after
            .is_some_and(|threshold| now - token.issued >= threshold);
        self.record(token, if blamed { Class::Transient } else { Class::Ignored }, 0, now);
    }

    fn record(&mut self, token: AdmissionToken, class: Class, delay: u32, now: u32) {
        if token.era != Some(self.era) {
            self.used.insert("late result");
            return;
        }
        let failed = matches!(class, Class::Transient | Class::Permanent);
        let succeeded = matches!(class, Class::Success | Class::Declined);
        let slow = self.settings.slow_rate.is_some_and(|(slow, _)| now - token.issued > slow);
        match &mut self.phase {
            &mut Phase::Closed { since } if failed || succeeded => {
                self.log.push(Outcome { at: now, took: now - token.issued, failed });
                if let Some(rule) = self.find_violated_rule(now) {
                    if now - since >= self.settings.forgive_after {
                        self.cooldown = 0;
                    }
                    self.trip(now, rule);
                }
            }
            // Under a slow-call rule, a slow response does not count as a successful probe.
            Phase::Tripped { .. } if failed || (succeeded && slow) => {
                self.trip(now, "failed probe")
            }
            Phase::Tripped { next_probe, successes, probes, .. } => {
                probes.retain(|probe| *probe != token);
                *successes += u32::from(succeeded);
                if class == Class::Throttled {
                    *next_probe = (now + delay.min(self.cooldown)).max(*next_probe);
                    self.used.insert("throttled probe");
                } else if *successes == self.settings.successes {
                    self.enter(Phase::Closed { since: now }, "recovery");
                }
            }
            _ => {}
        }
    }

    fn find_violated_rule(&self, now: u32) -> Option<&'static str> {
        let (Settings { streak, within, failure_rate, slow_rate, .. }, log) =
            (self.settings, &self.log);
        let run: Vec<_> = log.iter().rev().take_while(|outcome| outcome.failed).collect();
        let failures_in = |period| {
            log.iter().filter(|outcome| outcome.failed && now - outcome.at < period).count()
        };
        if streak.is_some_and(|(failures, lasting)| {
            run.len() >= failures as usize && now - run[run.len() - 1].at >= lasting
        }) {
            Some("streak")
        } else if within.is_some_and(|(failures, period)| failures_in(period) >= failures as usize)
        {
            Some("count")
        } else if failure_rate.is_some_and(|rate| rate.reached(log, now, |outcome| outcome.failed))
        {
            Some("failure rate")
        } else if slow_rate
            .is_some_and(|(slow, rate)| rate.reached(log, now, |outcome| outcome.took > slow))
        {
            Some("slow rate")
        } else {
            None
        }
    }

    fn trip(&mut self, now: u32, why: &'static str) {
        let Settings { first_cooldown, longest_cooldown, manual_reset, .. } = self.settings;
        self.cooldown = (self.cooldown * 2).clamp(first_cooldown, longest_cooldown);
        let until = now + self.cooldown;
        let cooling = Phase::Tripped { until, next_probe: until, successes: 0, probes: Vec::new() };
        self.enter(if manual_reset { Phase::Held { forced: false } } else { cooling }, why);
    }

    fn reset(&mut self, now: u32) {
        self.cooldown = 0;
        match self.phase {
            // The state does not change, so in-flight calls still count.
            Phase::Closed { .. } => self.log.clear(),
            _ => self.enter(Phase::Closed { since: now }, "reset"),
        }
    }
}

/// The single and the keyed breaker behind one face.
struct Subject<K: Key> {
    acquire: Box<dyn Fn(usize) -> Result<Permit<K>, Error>>,
    snapshot: Box<dyn Fn(usize) -> BreakerSnapshot>,
    force_open: Box<dyn Fn(usize)>,
    reset: Box<dyn Fn(usize)>,
}

/// Plays one history, with a model for each key. Returns the rules that came into play.
async fn compare<K: Key>(
    subject: Subject<K>,
    settings: &[Settings],
    rng: &mut Rng,
    seed: u64,
) -> Vec<&'static str> {
    let mut models: Vec<_> = settings.iter().copied().map(Model::new).collect();
    let (mut now, mut held, mut history) = (0, Vec::new(), Vec::new());
    let failing = rng.u8(15..60);
    for number in 0..STEPS * settings.len() {
        let (key, action) = (rng.usize(..models.len()), rng.u8(..100));
        let mut admissions = (None, None);
        match action {
            0 => {
                history.push(format!("{now}: force {key} open"));
                (subject.force_open)(key);
                models[key].enter(Phase::Held { forced: true }, "forced open");
            }
            1..=3 if action == 1 || matches!(models[key].phase, Phase::Held { .. }) => {
                history.push(format!("{now}: reset {key}"));
                (subject.reset)(key);
                models[key].reset(now);
            }
            4..=20 => {
                let ticks = if rng.u8(..12) == 0 { rng.u32(..70) } else { rng.u32(1..3) };
                now += ticks;
                tokio::time::advance(ticks * TICK).await;
            }
            21..=60 if !held.is_empty() => {
                let (key, token, permit): (usize, _, Permit<K>) =
                    held.swap_remove(rng.usize(..held.len()));
                let (class, delay) = (random_class(rng, failing), rng.u32(..12));
                if action < 27 {
                    history.push(format!("{now}: drop {key} {token:?}"));
                    drop(permit);
                    models[key].dropped(token, now);
                } else {
                    history.push(format!("{now}: {class:?} after {delay} for {key} {token:?}"));
                    permit.record(class.after(delay * TICK));
                    models[key].record(token, class, delay, now);
                }
            }
            _ if held.len() < 6 => {
                let (permit, token) = ((subject.acquire)(key), models[key].acquire(number, now));
                history.push(format!("{now}: acquire {key}: {token:?}"));
                admissions =
                    (permit.as_ref().ok().map(Permit::is_probe), token.map(|token| token.probe));
                held.extend(token.zip(permit.ok()).map(|(token, permit)| (key, token, permit)));
            }
            _ => {}
        }
        for (key, model) in models.iter().enumerate() {
            let BreakerSnapshot { state, retry_after, .. } = (subject.snapshot)(key);
            assert_eq!(
                ((state, retry_after.filter(|_| state == CircuitState::Open)), admissions.0),
                (model.state(now), admissions.1),
                "breaker (left) and model differ: seed {seed}, key {key}, tick {now}\n{:?}\n{}",
                model.settings,
                history[history.len().saturating_sub(30)..].join("\n"),
            );
        }
    }
    models.into_iter().flat_map(|model| model.used).collect()
}

fn random_class(rng: &mut Rng, percent_failing: u8) -> Class {
    use Class::*;
    match rng.u8(..100) < percent_failing {
        true => [Transient, Permanent][rng.usize(..2)],
        false => [Success, Success, Success, Declined, Throttled, Ignored][rng.usize(..6)],
    }
}

async fn compare_histories<K: Key>(keys: usize, make: impl Fn(&mut [Settings]) -> Subject<K>) {
    let mut used = BTreeSet::new();
    for seed in 0..HISTORIES / keys as u64 {
        let mut rng = Rng::with_seed(seed);
        let mut settings: Vec<_> = (0..keys).map(|_| Settings::random(&mut rng)).collect();
        used.extend(compare(make(&mut settings), &settings, &mut rng, seed).await);
    }
    assert_eq!(used.len(), 11, "some rule never came into play: {used:?}");
}

#[tokio::test(start_paused = true)]
async fn a_breaker_follows_the_model() {
    compare_histories(1, |settings| {
        let breaker = CircuitBreaker::new("model", settings[0].config());
        let [a, b, c, d] = std::array::from_fn(|_| breaker.clone());
        Subject {
            acquire: Box::new(move |_| a.try_acquire()),
            snapshot: Box::new(move |_| b.snapshot()),
            force_open: Box::new(move |_| c.force_open()),
            reset: Box::new(move |_| d.reset()),
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn each_key_follows_a_model_of_its_own() {
    compare_histories(3, |settings| {
        settings[1] = settings[0];
        let breakers = CircuitBreakers::new("model", settings[0].config());
        breakers.override_config(&2, settings[2].config());
        let [a, b, c, d] = std::array::from_fn(|_| breakers.clone());
        Subject {
            acquire: Box::new(move |key| a.try_acquire(key)),
            snapshot: Box::new(move |key| b.snapshot(&key)),
            force_open: Box::new(move |key| c.force_open(&key)),
            reset: Box::new(move |key| d.reset(&key)),
        }
    })
    .await;
}
