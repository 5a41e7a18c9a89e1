//! A dependency that fails, panics and hangs at random, seeded by each request's `id`.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use tower_ballast::Class;

pub type Key = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultProfile {
    Healthy,
    FailsOnce,
    /// `percent` of the attempts fail, hang or panic.
    Random {
        percent: u8,
        may_panic: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Request {
    pub key: Key,
    /// Identifies the call, and seeds its faults.
    pub id: u64,
    pub fault_profile: FaultProfile,
    pub attempts: Arc<AtomicU64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Response {
    pub key: Key,
    pub id: u64,
}

#[derive(Debug)]
pub struct Fault {
    pub id: u64,
    pub class: Class,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Fault {}

enum AttemptOutcome {
    Response,
    Fail(Class),
    Hang,
    Panic,
}

/// The payload of a panic of the dependency.
pub struct PlannedPanic;

/// Unwinds without calling the panic hook, so nothing is printed.
fn panic_without_hook() -> ! {
    resume_unwind(Box::new(PlannedPanic))
}

pub fn call(request: Request) -> impl Future<Output = Result<Response, Fault>> {
    let attempt = request.attempts.fetch_add(1, Relaxed);
    let mut rng = Rng::with_seed(request.id.wrapping_add(attempt));
    let attempt_outcome = match request.fault_profile {
        FaultProfile::FailsOnce if attempt == 0 => AttemptOutcome::Fail(Class::Transient),
        FaultProfile::Random { percent, may_panic } if rng.u8(..100) < percent => {
            match rng.u8(..16) {
                0 if may_panic => panic_without_hook(),
                1 if may_panic => AttemptOutcome::Panic,
                2 | 3 => AttemptOutcome::Hang,
                4 => AttemptOutcome::Fail(Class::Permanent),
                5 => AttemptOutcome::Fail(Class::Throttled),
                6 => AttemptOutcome::Fail(Class::Declined),
                7 => AttemptOutcome::Fail(Class::Ignored),
                _ => AttemptOutcome::Fail(Class::Transient),
            }
        }
        _ => AttemptOutcome::Response,
    };
    async move {
        let request @ Request { key, id, .. } = request;
        match (request.fault_profile, rng.u8(..16)) {
            (FaultProfile::Random { .. }, 0) => tokio::time::sleep(Duration::from_millis(1)).await,
            (FaultProfile::Random { .. }, 1..8) => tokio::task::yield_now().await,
            _ => {}
        }
        match attempt_outcome {
            AttemptOutcome::Response => Ok(Response { key, id }),
            AttemptOutcome::Fail(class) => Err(Fault { id, class }),
            AttemptOutcome::Hang => std::future::pending().await,
            AttemptOutcome::Panic => panic_without_hook(),
        }
    }
}
