//! The retry loop. The future polls, and the [`RetryDriver`] decides on each [`Transition`].
//!
//! ```text
//!                                start
//!            ┌─────── ready ───────┴─── not ready ────┐
//!            ▼                                        ▼
//!      ┌──────────┐ ◀── ready: start attempt ── ┌──────────────┐ ── error ─▶ ┌─────────────────┐
//!      │ InFlight │ ─── hedging delay ends ───▶ │ PollingReady │             │ ReadinessFailed │
//!      └──────────┘                             └──────────────┘             └─────────────────┘
//!        │      │                                  ▲        │                         │
//!        │      │ retryable     ┌─────────┐  delay │        │ deadline, halted,       │
//!        │      └─ failure or ─▶│ Backoff │─ ends ─┘        │ or body not             │
//!        │         timeout      └─────────┘                 │ replayable              │
//!        │                                                  ▼                         │
//!        └── success, or no retry is allowed ───────────▶ Done ◀──────────────────────┘
//! ```
//!
//! - `start` enters `ReadinessFailed` directly if its `poll_ready` fails.
//! - The halt signal of an outer breaker or failure policy ends `Backoff` early.
//! - A hedged call can have attempts in flight in every state except `Done`. They are polled first,
//!   and their outcome can complete the call or start a backoff. While an attempt is in flight,
//!   `PollingReady` and `ReadinessFailed` return to `InFlight` instead of completing the call.

use std::mem::replace;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;

use super::clone_strategy::{CloneRequest, CloneStrategy};
use super::driver::{RetryContext, RetryDriver, Transition};
use super::in_flight::InFlightAttempts;
use super::request_policy::RequestPolicy;
use super::shared::Shared;
use super::span::AttemptSpan;
use crate::classify::{AnyResponse, AsResponse};
use crate::error::{BoxError, Error};
use crate::event::GiveUpReason;
use crate::service::dispatch::{POLLED_AFTER_COMPLETION, ReadyService, opaque_debug};
use crate::service::{retry_signal, wait_signal};
use crate::sync::sharded_arc::ShardedArc;
use crate::time::{Timer, Timestamp};

pin_project! {
    /// The response future of a [`RetryService`](super::RetryService).
    pub struct RetryFuture<S, Req, R: ?Sized = AnyResponse, Q = CloneRequest>
    where
        S: Service<Req>,
        Q: CloneStrategy<Req>,
    {
        #[pin]
        attempts: InFlightAttempts<S::Future>,
        state: State<S::Response>,
        // The service and the request for the next attempt. The service is not polled until the
        // backoff ends, so that it reserves no capacity during the delay.
        next_attempt: Option<(S, Req)>,
        driver: RetryDriver<Req, R, Q>,
        timer: Timer,
    }
}

/// See the diagram in the module documentation.
enum State<Res> {
    /// At least one attempt is in flight, and no further attempt is scheduled.
    InFlight,
    /// The next attempt is scheduled and waits for its delay.
    Backoff {
        /// The failed response, which the caller gets if no further attempt starts.
        response: Option<Box<Res>>,
        /// True once this state has been polled, and so has yielded to the executor.
        has_yielded: bool,
    },
    /// The next attempt waits for the inner service to become ready.
    PollingReady,
    /// The inner service returned an error from `poll_ready`, or a pool has no endpoint.
    ReadinessFailed(Box<Error>),
    /// The future has returned its output.
    Done,
}

impl<S, Req, R, Q> RetryFuture<S, Req, R, Q>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    R: AsResponse<S::Response> + ?Sized,
    Q: CloneStrategy<Req, RequestPolicy: RequestPolicy<Req, S::Response>>,
{
    /// Starts the deadline, and starts the first attempt if the inner service is ready.
    #[inline(always)]
    pub(super) fn start(
        shared: ShardedArc<Shared<R, Q>>,
        inner: &mut ReadyService<S>,
        mut request: Req,
        request_policy: Q::RequestPolicy,
    ) -> Self {
        let (mut driver, mut budget, now) = RetryDriver::new(shared, &mut request, request_policy);
        let readiness = if now < driver.attempt_state.deadline {
            inner
                .poll_ready_now()
                .map(|result| result.and_then(|()| driver.select_endpoint(&mut budget)))
        } else {
            Poll::Pending
        };
        let mut first_attempt = None;
        let mut first_span = None;
        let mut next_attempt = None;
        let state = match readiness {
            Poll::Ready(Ok(())) => {
                let next_request = driver.begin_attempt(&mut request, &budget, now);
                first_span = driver.create_span(&request);
                let _entered = first_span.as_ref().map(AttemptSpan::enter);
                first_attempt = Some(inner.call_ready(request));
                next_attempt = next_request.map(|request| (inner.clone_service(), request));
                State::InFlight
            }
            Poll::Ready(Err(error)) => State::ReadinessFailed(Box::new(error)),
            Poll::Pending => {
                next_attempt = Some((inner.take(), request));
                State::PollingReady
            }
        };
        Self {
            attempts: InFlightAttempts::new(first_attempt, first_span),
            state,
            next_attempt,
            driver,
            timer: Timer::default(),
        }
    }

    /// Returns the deadline of the call.
    #[cfg(feature = "grpc")]
    pub(crate) fn deadline(&self) -> Timestamp {
        self.driver.attempt_state.deadline
    }

    #[cfg(feature = "grpc")]
    pub(crate) fn request_policy(&self) -> &Q::RequestPolicy {
        &self.driver.request_policy
    }

    /// Polls the attempts in flight, then the scheduled attempt or, if there is none, the timer.
    #[inline(always)]
    fn poll_transition(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        is_halted: bool,
    ) -> Poll<Transition<S::Response>> {
        let mut this = self.as_mut().project();
        // Retries that start while the attempts are polled belong to inner retry layers.
        let retry_count = retry_signal::get_retry_count();
        let queued_count = wait_signal::get_queued_count();
        let mut completed = this.attempts.as_mut().poll_next(cx);
        let ready_at = wait_signal::find_queued_since(queued_count);
        if (ready_at.is_some() || this.driver.attempt_state.is_queued())
            && matches!(this.state, State::InFlight)
            && this.driver.on_queue_change(ready_at.filter(|_| completed.is_pending()))
        {
            completed = wait_signal::reject_queued(|| this.attempts.as_mut().poll_next(cx));
        }
        let inner_retry_count = retry_signal::get_retry_count().wrapping_sub(retry_count);
        this.driver.attempt_state.add_inner_retries(inner_retry_count);
        let context = RetryContext {
            request: this.next_attempt.as_mut().map(|(_, request)| request),
            is_halted,
            is_attempt_scheduled: !matches!(this.state, State::InFlight),
            has_attempts_in_flight: !this.attempts.is_empty(),
            is_backup: false,
            spans: &mut [],
        };
        match completed {
            Poll::Ready((outcome, hedged_number)) => {
                let mut outcome = outcome.map_err(Error::from_inner);
                let number = hedged_number.unwrap_or(this.driver.attempt_state.attempt_count);
                let mut span = this.attempts.take_span(number);
                let context = RetryContext { spans: span.as_mut_slice(), ..context };
                this.driver.request_policy.on_attempt_end(&mut outcome, number);
                Poll::Ready(match hedged_number {
                    None => this.driver.on_outcome(outcome, number, context),
                    Some(_) => this.driver.on_hedged_outcome(outcome, number, context),
                })
            }
            Poll::Pending if context.is_attempt_scheduled => {
                self.poll_scheduled_attempt(cx, is_halted)
            }
            Poll::Pending => {
                ready!(this.timer.poll_until(this.driver.attempt_state.timer_deadline(), cx));
                let spans = this.attempts.as_mut().spans_mut();
                let transition = this.driver.on_timeout(RetryContext { spans, ..context });
                if matches!(transition, Transition::Backoff(_)) {
                    // Cancel the attempts that timed out.
                    this.attempts.set(InFlightAttempts::new(None, None));
                }
                Poll::Ready(transition)
            }
        }
    }

    /// Waits for the backoff delay and for readiness, then starts the scheduled attempt.
    #[cold]
    fn poll_scheduled_attempt(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        is_halted: bool,
    ) -> Poll<Transition<S::Response>> {
        let this = self.project();
        let driver = this.driver;
        let has_attempts_in_flight = !this.attempts.is_empty();
        if let State::Backoff { has_yielded, .. } = this.state {
            let is_first_poll = !replace(has_yielded, true);
            if !is_halted && Timestamp::now() < driver.attempt_state.timer_deadline() {
                if driver.attempt_state.was_throttled() {
                    wait_signal::announce_delayed();
                }
                ready!(this.timer.poll_until(driver.attempt_state.timer_deadline(), cx));
            } else if is_first_poll {
                // Yield once even if the delay is zero, so that retries cannot starve other tasks.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        let response = match replace(this.state, State::PollingReady) {
            State::Backoff { response, .. } => response,
            State::PollingReady => None,
            State::ReadinessFailed(_) if has_attempts_in_flight => {
                *this.next_attempt = None;
                return Poll::Ready(driver.await_in_flight());
            }
            State::ReadinessFailed(mut error) => {
                error.set_attempts(driver.attempt_state.attempt_count);
                error.mark_retries_exhausted();
                driver.shared.classifier.classify_error_value(&mut error);
                return Poll::Ready(Transition::Finish(Err(*error)));
            }
            State::InFlight | State::Done => panic!("{POLLED_AFTER_COMPLETION}"),
        };

        // Check on every poll that the attempt is still allowed.
        let (service, request) =
            this.next_attempt.as_mut().expect("a scheduled attempt requires `next_attempt`");
        let now = Timestamp::now();
        let give_up_reason = if is_halted && driver.attempt_state.attempt_count > 0 {
            Some(GiveUpReason::Breaker)
        } else if now >= driver.attempt_state.deadline {
            Some(GiveUpReason::Deadline)
        } else {
            let can_send = if has_attempts_in_flight {
                driver.request_policy.may_hedge()
            } else {
                driver.request_policy.claim_body(request)
            };
            (!can_send).then_some(GiveUpReason::NotRepeatable)
        };
        match give_up_reason {
            Some(_) if has_attempts_in_flight => return Poll::Ready(driver.await_in_flight()),
            Some(reason) => {
                let outcome = response
                    .map(|response| *response)
                    .ok_or_else(|| driver.attempt_state.take_last_failure());
                return Poll::Ready(Transition::Finish(driver.give_up(outcome, reason, now)));
            }
            // The response may hold the connection that the next attempt needs.
            None => drop(response),
        }

        let mut budget = driver.get_budget();
        let readiness = service.poll_ready(cx).map_err(Error::from_inner);
        match readiness.map(|result| result.and_then(|()| driver.select_endpoint(&mut budget))) {
            Poll::Pending => ready!(this.timer.poll_until(driver.attempt_state.deadline, cx)),
            Poll::Ready(Err(error)) => {
                *this.state = State::ReadinessFailed(Box::new(error));
            }
            Poll::Ready(Ok(())) => {
                let (mut service, mut request) =
                    this.next_attempt.take().expect("`next_attempt` was checked above");
                let next_request = driver.begin_attempt(&mut request, &budget, now);
                let span = driver.create_span(&request);
                let entered = span.as_ref().map(AttemptSpan::enter);
                let attempt = service.call(request);
                drop(entered);
                this.attempts.push(attempt, driver.attempt_state.attempt_count, span);
                *this.state = State::InFlight;
                *this.next_attempt = next_request.map(|request| (service, request));
            }
        }
        Poll::Ready(Transition::Continue)
    }
}

impl<S, Req, R, Q> Future for RetryFuture<S, Req, R, Q>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    R: AsResponse<S::Response> + ?Sized,
    Q: CloneStrategy<Req, RequestPolicy: RequestPolicy<Req, S::Response>>,
{
    type Output = Result<S::Response, Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // The halt signal applies to this layer only. Clear it, so that a stack that the inner
        // service calls can still retry.
        let is_halted = retry_signal::is_halted();
        let _signal_scope = is_halted.then(|| retry_signal::set_halted(false));
        loop {
            let transition = ready!(self.as_mut().poll_transition(cx, is_halted));
            let mut this = self.as_mut().project();
            match transition {
                Transition::Continue => {}
                Transition::AwaitInFlight => *this.state = State::InFlight,
                Transition::Hedge => *this.state = State::PollingReady,
                Transition::Backoff(response) => {
                    *this.state =
                        State::Backoff { response: response.map(Box::new), has_yielded: false };
                }
                Transition::Finish(mut outcome) => {
                    this.driver.request_policy.on_call_end(&mut outcome);
                    this.driver.end_routed_attempts(None);
                    // A completed future must not retain a connection or a permit.
                    this.attempts.set(InFlightAttempts::new(None, None));
                    *this.state = State::Done;
                    *this.next_attempt = None;
                    #[cfg(feature = "metrics")]
                    this.driver
                        .shared
                        .core
                        .events
                        .record_call(this.driver.call_started_at, outcome.as_ref().err());
                    return Poll::Ready(outcome);
                }
            }
        }
    }
}

opaque_debug!(RetryFuture<S, Req, R, Q> where S: Service<Req>, R: ?Sized, Q: CloneStrategy<Req>);
