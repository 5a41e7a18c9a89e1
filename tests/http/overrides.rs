//! Per-request overrides.

use std::time::Duration;

use http::Request;
use tower_ballast::ErrorKind;
use tower_ballast::http::{HttpLayer, Overrides};

use crate::common::{ms, secs};
use crate::support::body::{TestBody, full};
use crate::support::origin::{Origin, hang, status};
use crate::support::transport::{HTTP1, Port};
use crate::support::{MOCK_URL, create_layer, get_failure_count, request, send};

fn with(overrides: Overrides, method: &str, url: &str) -> Request<TestBody> {
    let mut request = request(method, url, full("ab"));
    request.extensions_mut().insert(overrides);
    request
}

#[tokio::test(start_paused = true)]
async fn attempts_and_repeatability_are_overridden_for_that_request() {
    let none = Overrides::new();
    for (overrides, method, calls) in [
        (none, "PUT", 3),
        (none.max_attempts(5), "PUT", 5),
        (none.max_attempts(1), "PUT", 1),
        (none.max_attempts(0), "PUT", 1),
        (none.max_attempts(5), "POST", 1),
        (none.repeatable(true), "POST", 3),
        (none.repeatable(false), "PUT", 1),
        (none.deadline(ms(150)), "PUT", 2),
        (none.deadline(Duration::MAX), "PUT", 3),
    ] {
        let origin = Origin::new([status(503)]);
        send(&create_layer(), &origin, with(overrides, method, MOCK_URL)).await.unwrap();
        assert_eq!(origin.bodies(), vec!["ab"; calls], "{method} {overrides:?}");
    }
}

#[tokio::test]
async fn an_unsent_request_is_retried_unless_it_has_one_attempt() {
    let (none, port) = (Overrides::new(), Port::reserve(HTTP1));
    for (overrides, attempts) in [(none.repeatable(false), 3), (none.max_attempts(1), 1)] {
        let outcome =
            send(&create_layer(), &HTTP1.client(), with(overrides, "PUT", &port.url())).await;
        assert_eq!(outcome.unwrap_err().attempts(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_may_be_shorter_or_longer_and_counts_against_the_origin_once_overdue() {
    for (deadline, blamed) in [(ms(0), 0), (ms(999), 0), (ms(3999), 0), (secs(4), 1), (secs(90), 1)]
    {
        let (layer, origin) = (HttpLayer::new(), Origin::new([hang()]));
        let put = with(Overrides::new().deadline(deadline), "PUT", MOCK_URL);
        let error = send(&layer, &origin, put).await.unwrap_err();
        assert_eq!((error.kind(), origin.elapsed()), (ErrorKind::DeadlineExceeded, deadline));
        assert_eq!(get_failure_count(&layer, MOCK_URL), blamed, "{deadline:?}");
        assert_eq!(error.attempts() == 0, deadline.is_zero(), "{deadline:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn deadline_header_has_the_remaining_time_of_each_attempt() {
    let layer = create_layer().deadline_header("x-timeout-ms".parse().unwrap());
    let deadline = Overrides::new().deadline(secs(5));
    for (overrides, initial_value, expected) in [
        (deadline, 9999, ["5000", "3900"]),
        (deadline, 4500, ["4500", "3900"]),
        (deadline.attempt_timeout(secs(4)), 9999, ["4000", "3900"]),
    ] {
        let origin = Origin::new([status(503).after(secs(1)), status(200)]);
        let mut put = with(overrides, "PUT", MOCK_URL);
        put.headers_mut().insert("x-timeout-ms", initial_value.into());
        send(&layer, &origin, put).await.unwrap();
        let requests = origin.requests();
        let values = requests.iter().flat_map(|seen| seen.head.headers.get_all("x-timeout-ms"));
        assert_eq!(values.collect::<Vec<_>>(), expected);
    }
}
