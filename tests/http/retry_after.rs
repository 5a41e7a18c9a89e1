//! `Retry-After`, well formed and not.

use std::time::SystemTime;

use tower_ballast::http::HttpLayer;

use crate::common::{secs, three_attempt_budget};
use crate::support::body::read_to_end;
use crate::support::origin::{Origin, Step, status};
use crate::support::transport::TRANSPORTS;
use crate::support::{MOCK_URL, create_layer, create_layer_with, get, send};

const DATE: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

fn unavailable(retry_after: impl AsRef<[u8]>) -> Step {
    status(503).header("retry-after", retry_after)
}

async fn measure_retry_delay_millis(first: Step) -> u128 {
    let origin = Origin::new([first, status(200)]);
    let response =
        send(&create_layer_with(three_attempt_budget().deadline(secs(30))), &origin, get(MOCK_URL))
            .await;
    assert_eq!(response.unwrap().status(), 200);
    origin.call_millis()[1]
}

#[tokio::test(start_paused = true)]
async fn seconds_replace_the_backoff() {
    for value in ["2", " 2 ", "002"] {
        assert_eq!(measure_retry_delay_millis(unavailable(value)).await, 2000, "{value:?}");
    }
    assert_eq!(measure_retry_delay_millis(status(429).header("retry-after", "29")).await, 29_000);
}

#[tokio::test(start_paused = true)]
async fn each_form_of_date_is_measured_from_the_date_of_the_response() {
    for date in [
        "Sun, 06 Nov 1994 08:49:42 GMT",
        "Sunday, 06-Nov-94 08:49:42 GMT",
        "Sun Nov  6 08:49:42 1994",
    ] {
        assert_eq!(measure_retry_delay_millis(unavailable(date).header("date", DATE)).await, 5000);
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_readable_date_our_own_clock_measures() {
    let ahead = || unavailable(httpdate::fmt_http_date(SystemTime::now() + secs(20)));
    for step in [ahead(), ahead().header("date", "yesterday"), ahead().header("date", b"\xff")] {
        // A date has whole seconds, and the wall clock is not paused.
        let waited = measure_retry_delay_millis(step).await;
        assert!((15_000..=20_001).contains(&waited), "{waited}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_is_useless_or_unreadable_leaves_the_normal_delay() {
    let texts = ["0", DATE, "-5", "+5", "1m0s", "1.5.0", ".", "0.0", "1e3", "2, x", "", " ", "٢"];
    for value in texts.map(str::as_bytes).into_iter().chain([&b"\xff\xfe"[..], b"2\xff"]) {
        assert_eq!(measure_retry_delay_millis(unavailable(value)).await, 100, "{value:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_delay_beyond_the_deadline_returns_the_response_now() {
    for value in ["30", "9999999999", &"9".repeat(30), "Fri, 31 Dec 9999 23:59:59 GMT"] {
        let origin = Origin::new([unavailable(value)]);
        let layer = create_layer_with(three_attempt_budget().deadline(secs(30)));
        assert_eq!(read_to_end(send(&layer, &origin, get(MOCK_URL)).await.unwrap()).await, "503");
        assert_eq!((origin.calls(), origin.elapsed()), (1, secs(0)), "{value}");
    }
}

#[tokio::test]
async fn unusual_headers_affect_no_response_on_any_transport() {
    for transport in TRANSPORTS {
        for (code, value) in [(200, &b"\xff"[..]), (200, b"5"), (404, b"5"), (503, b"9999999999")] {
            let odd = status(code).header("retry-after", value).header("date", b"\xfe");
            let origin = Origin::new([odd]);
            let response =
                send(&create_layer(), &transport.client(), get(&transport.serve(&origin)))
                    .await
                    .unwrap();
            assert_eq!(response.headers()["retry-after"].as_bytes(), value);
            assert_eq!((read_to_end(response).await, origin.calls()), (code.to_string().into(), 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_retry_precedes_a_fraction_or_the_longest_of_several_values() {
    for (value, expected) in
        [("2.0", 2000), ("0.503", 503), (".5", 500), ("0.5031", 504), ("2, 3", 3000)]
    {
        assert_eq!(measure_retry_delay_millis(unavailable(value)).await, expected, "{value}");
    }
    assert_eq!(measure_retry_delay_millis(unavailable("1").header("retry-after", "4")).await, 4000);
}

#[tokio::test(start_paused = true)]
async fn the_delay_that_a_backup_attempt_got_holds_for_the_retry_of_the_first() {
    let throttled = status(429).header("retry-after", "5");
    let origin = Origin::new([status(503).after(secs(11)), throttled, status(200)]);
    send(&HttpLayer::new(), &origin, get(MOCK_URL)).await.unwrap();
    assert_eq!(origin.call_millis(), [0, 10_000, 15_000]);
}
