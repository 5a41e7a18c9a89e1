//! Learning a quota, sharing a server's delay, and ignoring 429s that do not depend on the rate.

use http::Request;
use tokio::time::{Instant, sleep};
use tower_ballast::http::{HttpLayer, ReqwestLayer};
use tower_ballast::{RateConfig, RateLimiter};

use crate::common::{EventRecorder, ms, secs};
use crate::support::*;

/// Creates a server that throttles every request in its first `seconds`, with that delay.
fn create_pausing_server(seconds: u64) -> Server {
    Server::new(
        move |_, now| {
            if now < secs(seconds) { Reply::Throttled(Some(seconds)) } else { Reply::Success }
        },
    )
}

#[tokio::test(start_paused = true)]
async fn a_delay_beyond_the_deadline_rejects_later_calls_at_once() {
    for stack in STACKS {
        let server = create_pausing_server(60);
        let client = Client::new(stack, &server);
        client.run_gets(50, 1).await;
        for (outcome, latency) in client.run_gets(50, 20).await {
            assert!(
                matches!(outcome, Outcome::Overloaded(delay) if delay > secs(59)),
                "{stack:?}: {outcome:?}"
            );
            assert_eq!(latency, ms(0), "{stack:?}");
        }
        assert_eq!(server.get_arrivals().len(), 50, "{stack:?}");
        sleep(secs(61)).await;
        assert_eq!(count_failures(&client.run_gets(50, 1).await), 0, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn tasks_that_loop_send_almost_no_request_during_a_delay() {
    for (stack, task_count) in STACKS.into_iter().flat_map(|stack| [(stack, 1), (stack, 50)]) {
        let server = create_pausing_server(60);
        Client::new(stack, &server).run_gets(task_count, 20).await;
        let request_count = server.get_arrivals().len();
        assert!(request_count <= task_count + 4, "{stack:?}, {task_count} tasks: {request_count}");
    }
}

#[tokio::test(start_paused = true)]
async fn retries_after_a_shared_delay_are_spread_and_grpc_pushback_is_exact() {
    for stack in STACKS {
        let server = create_pausing_server(5);
        let results = Client::new(stack, &server).run_gets(50, 1).await;
        let retries = &server.get_arrivals()[50..];
        assert_eq!((count_failures(&results), retries.len()), (0, 50), "{stack:?}");
        assert!(retries[0] >= secs(5) + LATENCY, "{stack:?}: {retries:?}");
        match stack {
            Stack::Grpc => assert_eq!(retries[49], secs(5) + LATENCY),
            _ => assert!(retries[49] - retries[0] >= ms(250), "{stack:?}: {retries:?}"),
        }
    }
}

/// Asserts that random 429s cause no more failures or latency than without a limiter.
async fn assert_noise_is_ignored(share: f64, delay: Option<u64>) {
    let mut regressions = Vec::new();
    for (seed, stack) in (0..).zip(STACKS) {
        let task_counts: &[_] = if stack == Stack::Http { &[1, 10, 50] } else { &[50] };
        for &task_count in task_counts {
            let measure = async |config| {
                let mut random = fastrand::Rng::with_seed(seed);
                let server = Server::new(move |_, _| {
                    if random.f64() < share { Reply::Throttled(delay) } else { Reply::Success }
                });
                let client = Client::with_rate_limit(stack, config, &server);
                let results = client.run_gets(task_count, 1000 / task_count).await;
                (count_failures(&results), get_median_latency(&results))
            };
            let (expected, actual) =
                (measure(RateConfig::off()).await, measure(RateConfig::default()).await);
            // Under 10% of random 429s, chance alone fails a few calls three times.
            let tolerance = if share > 0.01 || delay > Some(30) { 10 + expected.0 / 2 } else { 0 };
            // Such a share also starts a brief trial at a lower rate.
            let max_median = if share > 0.01 { expected.1 * 11 / 10 } else { expected.1 };
            if actual.0 > expected.0 + tolerance || actual.1 > max_median {
                regressions.push(format!(
                    "{stack:?}, {task_count} tasks: {actual:?}, expected {expected:?}"
                ));
            }
        }
    }
    assert!(regressions.is_empty(), "(failure count, median latency): {regressions:#?}");
}

#[tokio::test(start_paused = true)]
async fn one_percent_of_random_429s_is_ignored() {
    assert_noise_is_ignored(0.01, None).await;
}

#[tokio::test(start_paused = true)]
async fn one_percent_of_random_429s_with_a_delay_is_ignored() {
    assert_noise_is_ignored(0.01, Some(1)).await;
}

#[tokio::test(start_paused = true)]
async fn ten_percent_of_random_429s_is_ignored() {
    assert_noise_is_ignored(0.1, None).await;
}

#[tokio::test(start_paused = true)]
async fn ten_percent_of_random_429s_with_a_delay_is_ignored() {
    assert_noise_is_ignored(0.1, Some(1)).await;
}

#[tokio::test(start_paused = true)]
async fn ten_percent_of_random_429s_with_a_delay_beyond_the_deadline_is_ignored() {
    assert_noise_is_ignored(0.1, Some(60)).await;
}

#[tokio::test(start_paused = true)]
async fn one_percent_of_random_429s_with_a_delay_beyond_the_deadline_is_ignored() {
    assert_noise_is_ignored(0.01, Some(60)).await;
}

#[tokio::test(start_paused = true)]
async fn a_quota_is_used_without_failed_calls() {
    for stack in STACKS {
        let (server, started_at) = (Server::with_quota(50.0), Instant::now());
        let results = Client::new(stack, &server).run_gets(32, 50).await;
        let figures = (count_failures(&results), server.get_arrivals().len(), started_at.elapsed());
        assert!(
            figures.0 == 0 && figures.1 < 1760 && figures.2 < secs(35),
            "{stack:?}: {figures:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn constant_429s_get_few_requests_and_every_call_ends_by_its_deadline() {
    for stack in STACKS {
        let (server, started_at) = (Server::new(|_, _| Reply::Throttled(None)), Instant::now());
        let results = Client::new(stack, &server).run_gets(20, 5).await;
        for (outcome, latency) in &results {
            assert!(
                !matches!(outcome, Outcome::Success | Outcome::Other(_)),
                "{stack:?}: {outcome:?}"
            );
            assert!(*latency <= secs(30) + LATENCY, "{stack:?}: {latency:?}");
        }
        let (request_count, elapsed) = (server.get_arrivals().len(), started_at.elapsed());
        assert!(
            request_count as u64 <= 60 + elapsed.as_secs(),
            "{stack:?}: {request_count} in {elapsed:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_paced_call_makes_at_most_three_attempts() {
    let server = Server::new(|_, _| Reply::Throttled(None));
    let client = Client::new(Stack::Http, &server);
    for _ in 0..10 {
        let request_count = server.get_arrivals().len();
        client.send_get().await;
        assert!((1..=3).contains(&(server.get_arrivals().len() - request_count)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_is_repeated_after_a_429_only_with_the_opt_in() {
    type CreateClient = fn(&Server) -> Client;
    let cases: [(CreateClient, _, _); 4] = [
        (|server| Client::new(Stack::Http, server), Outcome::Throttled, 1),
        (|server| Client::new(Stack::Reqwest, server), Outcome::Throttled, 1),
        (
            |server| Client::from_http(HttpLayer::new().retry_writes_on_429(), server),
            Outcome::Success,
            2,
        ),
        (
            |server| Client::from_reqwest(ReqwestLayer::new().retry_writes_on_429(), server),
            Outcome::Success,
            2,
        ),
    ];
    for (create_client, expected_outcome, expected_count) in cases {
        let server = create_pausing_server(1);
        let (outcome, _) = create_client(&server).send_request(Request::post(URL)).await;
        assert_eq!((outcome, server.get_arrivals().len()), (expected_outcome, expected_count));
    }
}

#[tokio::test(start_paused = true)]
async fn later_posts_are_paced() {
    let server = Server::with_quota(50.0);
    let results = Client::new(Stack::Http, &server).run_tasks(16, 100, || Request::post(URL)).await;
    assert_eq!(server.get_arrivals().len(), 1600);
    assert!(count_failures(&results) < 160, "{} failures", count_failures(&results));
}

#[tokio::test(start_paused = true)]
async fn the_limiter_becomes_inert_after_the_429s_end() {
    let (limiter, events) = (RateLimiter::adaptive("api"), EventRecorder::default());
    limiter.subscribe(events.listener());
    let client = Client::from_plain(limiter.clone(), &create_pausing_server(2));
    client.run_gets(10, 1).await;
    assert!(limiter.learned_rate().is_some());
    client.run_gets(10, 1500).await;
    assert_eq!(limiter.learned_rate(), None);
    assert_eq!(client.run_gets(100, 1).await, vec![(Outcome::Success, LATENCY); 100]);
    assert_eq!(events.kind_names(), ["limit_applied", "limit_lifted"]);
}

/// Two consecutive 429s occur once in 10,000 calls if 1% are throttled at random.
#[tokio::test(start_paused = true)]
async fn two_consecutive_429s_after_many_successes_cause_no_shared_delay() {
    let mut request_count = 0;
    let server = Server::new(move |_, _| {
        request_count += 1;
        if matches!(request_count, 101 | 102) { Reply::Throttled(Some(60)) } else { Reply::Success }
    });
    assert_eq!(count_failures(&Client::new(Stack::Http, &server).run_gets(1, 200).await), 2);
}
