//! Random histories, compared with a plain model of each policy's rules.

use fastrand::Rng;
use tokio::time::advance;
use tower_ballast::testing::Step;
use tower_ballast::{Class, ErrorKind, FailurePolicy, PolicyState, Restart};

use crate::common::ms;
use crate::support::Fixture;

/// Times are in milliseconds.
#[derive(Clone, Copy, Debug)]
enum Rules {
    Ignore,
    Fatal,
    Skip { limit: u32, cooldown: u64 },
    Restart { limit: u32, first: u64, cap: u64, forgive: u64 },
}

impl Rules {
    fn policy(self) -> FailurePolicy {
        match self {
            Self::Ignore => FailurePolicy::Ignore,
            Self::Fatal => FailurePolicy::Fatal,
            Self::Skip { limit, cooldown } => FailurePolicy::skip(limit, ms(cooldown)),
            Self::Restart { limit, first, cap, forgive } => {
                Restart::new(limit, ms(first)).max_hold(ms(cap)).forgive_after(ms(forgive)).into()
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum OutcomeKind {
    Success,
    Error(Class),
    Panic,
}

impl OutcomeKind {
    fn random(rng: &mut Rng, failure_share: f64) -> Self {
        use Class::{Declined, Ignored, Permanent, Throttled, Transient};
        let endings: &[Self] = match rng.f64() < failure_share {
            true => &[Self::Error(Transient), Self::Error(Permanent), Self::Panic],
            false => &[
                Self::Success,
                Self::Error(Declined),
                Self::Error(Throttled),
                Self::Error(Ignored),
            ],
        };
        *rng.choice(endings).unwrap()
    }

    fn step(self) -> Step<()> {
        match self {
            Self::Success => Step::ok(()),
            Self::Error(class) => Step::fail_as(class),
            Self::Panic => Step::panic("boom"),
        }
    }
}

#[derive(Default)]
struct Model {
    now: u64,
    held_until: u64,
    last_failure: u64,
    needs_init: bool,
    stopped: bool,
    streak: u32,
    restarts: u32,
    failures: u64,
    calls: usize,
    inits: usize,
}

impl Model {
    fn wait(&mut self, rules: Rules, time: u64) {
        self.now += time;
        let quiet = self.now - self.last_failure;
        if matches!(rules, Rules::Restart { forgive, .. } if quiet >= forgive && !self.stopped) {
            self.restarts = 0;
        }
    }

    fn call(
        &mut self,
        rules: Rules,
        init_works: bool,
        outcome_kind: OutcomeKind,
    ) -> Result<(), ErrorKind> {
        if self.stopped {
            return Err(ErrorKind::Stopped);
        }
        if self.now < self.held_until {
            return Err(ErrorKind::Suppressed);
        }
        if std::mem::take(&mut self.needs_init) {
            self.inits += 1;
            if !init_works {
                return self.fail(rules, ErrorKind::Suppressed);
            }
        }
        self.calls += 1;
        if matches!(outcome_kind, OutcomeKind::Success | OutcomeKind::Error(Class::Declined)) {
            self.streak = 0;
        }
        match outcome_kind {
            OutcomeKind::Success => Ok(()),
            OutcomeKind::Panic => self.fail(rules, ErrorKind::Panicked),
            OutcomeKind::Error(Class::Transient | Class::Permanent) => {
                self.fail(rules, ErrorKind::Inner)
            }
            OutcomeKind::Error(_) => Err(ErrorKind::Inner),
        }
    }

    fn fail(&mut self, rules: Rules, kind: ErrorKind) -> Result<(), ErrorKind> {
        (self.failures, self.last_failure) = (self.failures + 1, self.now);
        match rules {
            Rules::Skip { limit, cooldown } if self.streak + 1 == limit => {
                (self.streak, self.held_until) = (0, self.now + cooldown);
            }
            Rules::Ignore | Rules::Skip { .. } => self.streak += 1,
            Rules::Restart { limit, first, cap, .. } if self.restarts < limit => {
                self.held_until = self.now + cap.min(first << self.restarts);
                (self.restarts, self.needs_init) = (self.restarts + 1, true);
            }
            Rules::Fatal | Rules::Restart { .. } => self.stopped = true,
        }
        Err(if self.stopped { ErrorKind::Stopped } else { kind })
    }

    fn state(&self, rules: Rules) -> PolicyState {
        match rules {
            _ if self.stopped => PolicyState::Stopped,
            Rules::Skip { .. } if self.now < self.held_until => PolicyState::Suppressed,
            Rules::Ignore | Rules::Skip { .. } => PolicyState::Active,
            Rules::Fatal => PolicyState::Armed,
            Rules::Restart { .. } if self.needs_init => PolicyState::Backoff,
            Rules::Restart { .. } if self.restarts > 0 => PolicyState::Recovered,
            Rules::Restart { .. } => PolicyState::Healthy,
        }
    }

    #[track_caller]
    fn assert_matches(&self, node: &Fixture, rules: Rules, at: &str) {
        let seen = node.handler.snapshot();
        let hold = (self.now < self.held_until).then(|| ms(self.held_until - self.now));
        assert_eq!((seen.state, seen.retry_after), (self.state(rules), hold), "{at}");
        assert_eq!(node.handler.should_allow(), hold.is_none() && !self.stopped, "{at}");
        assert_eq!(
            (seen.failure_count, seen.restart_count, seen.total_failures),
            (self.streak, self.restarts, self.failures),
            "{at}"
        );
        assert_eq!(
            (node.script.calls(), node.init.calls(), node.safe_state_count()),
            (self.calls, self.inits, usize::from(self.stopped)),
            "{at}"
        );
    }
}

async fn compare(random_rules: fn(&mut Rng) -> Rules) {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let (rules, failure_share) = (random_rules(&mut rng), rng.f64() * rng.f64());
        let (node, mut model) = (Fixture::new(rules.policy(), [Step::ok(())]), Model::default());
        for step in 0..100 {
            let at = format!("seed {seed}, step {step}, {rules:?}");
            let pause = if rng.u8(..10) == 0 { rng.u64(..60) } else { rng.u64(..4) };
            advance(ms(pause)).await;
            model.wait(rules, pause);
            model.assert_matches(&node, rules, &at);

            let (outcome_kind, init_works) =
                (OutcomeKind::random(&mut rng, failure_share), rng.u8(..5) > 0);
            node.script.set([outcome_kind.step()]);
            node.init.set([if init_works { Step::ok(()) } else { Step::fail() }]);
            assert_eq!(node.outcome().await, model.call(rules, init_works, outcome_kind), "{at}");
            model.assert_matches(&node, rules, &at);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn ignore_follows_its_model() {
    compare(|_| Rules::Ignore).await;
}

#[tokio::test(start_paused = true)]
async fn fatal_follows_its_model() {
    compare(|_| Rules::Fatal).await;
}

#[tokio::test(start_paused = true)]
async fn skip_follows_its_model() {
    compare(|rng| Rules::Skip { limit: rng.u32(1..5), cooldown: rng.u64(1..20) }).await;
}

#[tokio::test(start_paused = true)]
async fn restart_follows_its_model() {
    compare(|rng| Rules::Restart {
        limit: rng.u32(..8),
        first: rng.u64(..5),
        cap: rng.u64(5..20),
        forgive: rng.u64(20..60),
    })
    .await;
}
