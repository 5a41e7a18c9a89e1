//! The page in a real browser.

use axum::Router;
use axum::response::Response;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::time::{interval, timeout};
use tower_ballast::health::AdminService;
use tower_ballast::{BreakerConfig, CircuitState, Class, EndpointPool, RateLimiter};

use crate::chromium::browse;
use crate::common::secs;
use crate::loopback::serve;
use crate::support::{Fixture, UNESCAPED_TEXT, record_success, trip_breaker};

const FITS_VIEWPORT: &str = "document.documentElement.scrollWidth <= innerWidth";

fn create_router(fixture: &Fixture) -> Router {
    Router::new().nest_service("/ops/health", fixture.health.clone())
}

async fn serve_page(fixture: &Fixture) -> String {
    format!("{}/ops/health", serve(create_router(fixture)).await)
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn it_sees_a_breaker_open_and_close_without_a_reload() {
    let fixture = Fixture::new();
    let (breaker, url) = (fixture.register_breaker("prices"), serve_page(&fixture).await);
    let cooldown = |time| {
        let builder = BreakerConfig::builder().failure_threshold(1).success_threshold(1);
        breaker.set_config(builder.cooldown(time).build().unwrap());
    };
    browse(async |browser| {
        for slash in ["", "/"] {
            browser.open(&format!("{url}{slash}")).await;
            browser.wait_for_text("#breakers .badge", "closed").await;
            browser.eval("window.loadedOnce = true").await;

            cooldown(secs(100));
            trip_breaker(&breaker, "connection refused").await;
            browser.wait_for_text("#breakers .badge.bad", "open").await;
            browser.wait_for_text("#breakers .detail", "probe in").await;
            browser.wait_for_text("#breakers .note", "connection refused").await;

            browser.eval("getSelection().selectAllChildren($('#breakers .note'))").await;
            cooldown(secs(1));
            browser.wait_for_text("#breakers .badge", "half open").await;
            assert_eq!(browser.eval("getSelection().toString()").await, "connection refused");

            record_success(&breaker).await;
            browser.wait_for_text("#breakers .badge", "closed").await;
            browser.wait_for_text("#recent li:nth-child(1)", "closed").await;
            browser.wait_for_text("#recent li:nth-child(2)", "connection refused").await;
            assert_eq!(browser.eval("window.loadedOnce").await, true);
        }
        let fetched = "performance.getEntriesByType('resource').map((it) => it.name)";
        let all_status = format!("{fetched}.every((it) => it.startsWith('{url}/status?'))");
        assert_eq!(browser.eval(&all_status).await, true);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn it_shows_tier_timings_and_a_banner_for_as_long_as_an_emergency_lasts() {
    let fixture = Fixture::new();
    let (mut robot, url) = (fixture.register_robot(), serve_page(&fixture).await);
    browse(async |browser| {
        browser.open(&url).await;
        browser.wait_for_text("#schedulers", "no tick yet").await;
        robot.cause_emergency().await;
        browser.wait_for_text("#emergency", "Emergency in robot").await;
        browser.wait_for_text("#ready", "not ready").await;
        browser.wait_for_text("#schedulers", "no echo").await;

        robot.scheduler.control().reset_emergency();
        robot.scheduler.tick().await.unwrap();
        browser.wait_for_text("#schedulers li:has(.bar) + li:has(.bar)", "execution").await;
        assert_eq!(browser.eval("$('#emergency').checkVisibility()").await, false);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn markup_stays_text_and_long_words_fit_a_narrow_viewport() {
    let fixture = Fixture::new();
    let (breaker, hosts, url) = (
        fixture.register_breaker(UNESCAPED_TEXT),
        fixture.register_breakers("hosts"),
        serve_page(&fixture).await,
    );
    trip_breaker(&breaker, &format!("{UNESCAPED_TEXT}{}", "w".repeat(900))).await;
    hosts.force_open(&format!("<img src=x>{}", "w".repeat(200)));
    browse(async |browser| {
        browser.set_viewport_width(320).await;
        browser.open(&url).await;
        for place in ["#breakers b", "#breakers .note", "#recent li:last-child .note"] {
            browser.wait_for_text(place, UNESCAPED_TEXT).await;
        }
        browser.wait_for_text("#traffic li", UNESCAPED_TEXT).await;
        browser.wait_for_text("#breakers li:last-child", "hosts <img src=x>").await;
        assert_eq!(browser.eval("$('img') === null").await, true);
        assert_eq!(browser.eval(FITS_VIEWPORT).await, true);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn among_ten_thousand_breakers_it_shows_a_few_and_finds_any() {
    let fixture = Fixture::new();
    let (shards, url) = (fixture.register_breakers("shards"), serve_page(&fixture).await);
    (0..10_000).for_each(|shard| shards.try_acquire(shard).unwrap().record(Class::Transient));
    browse(async |browser| {
        let rows = "$('#breakers ul').children.length";
        browser.open(&url).await;
        browser.wait_for_text("#tiles", "10,000 tripped").await;
        assert_eq!(browser.eval(rows).await, 8);
        browser.eval("$('#breakers button').click()").await;
        assert_eq!(browser.eval(rows).await, 100);

        browser.eval("$('#search').value = '9876'").await;
        browser.wait_for_text("#breakers h2", "1 of 10,000 found").await;
        browser.wait_for_text("#breakers li", "shards 9876").await;

        browser.eval("$('#search').value = 'shards 7'").await;
        browser.wait_for_text("#breakers h2", "3,439 of 10,000 found").await;
        assert_eq!(browser.eval("$('#breakers li > :nth-child(2)').textContent").await, "shards 7");

        browser.eval("$('#search').value = 'shards 1234'").await;
        browser
            .wait_for_text("#recent h2", "no matching events · 9,800 older events dropped")
            .await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn it_lets_the_server_shut_down_and_then_reports_that_it_is_offline() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/ops/health", listener.local_addr().unwrap());
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let server = axum::serve(listener, create_router(&Fixture::new()));
    let server =
        tokio::spawn(server.with_graceful_shutdown(async { stopped.await.unwrap() }).into_future());
    browse(async |browser| {
        browser.open(&url).await;
        browser.wait_for_text("#breakers", "none is registered").await;
        stop.send(()).unwrap();
        timeout(secs(10), server).await.expect("the page holds the server up").unwrap().unwrap();
        browser.wait_for_text("#ready", "offline").await;

        let age_seconds = r"Number($('#offline').textContent.match(/is ([\d.]+) s old/)?.[1])";
        browser.wait_until(&format!("{age_seconds} >= 2 && {age_seconds} < 60")).await;
        browser.eval("($('main').style.height = '5000px', scrollTo(0, 3000))").await;
        let is_in_view = "scrollY > 0 && $('#offline').checkVisibility() \
            && $('#offline').getBoundingClientRect().top === 0";
        assert_eq!(browser.eval(is_in_view).await, true);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_page_from_another_origin_gives_no_order_even_where_cors_allows_all() {
    let fixture = Fixture::new();
    let breaker = fixture.register_breaker("prices");
    let allow_all = async |mut response: Response| {
        for name in ["access-control-allow-origin", "access-control-allow-headers"] {
            response.headers_mut().insert(name, "*".parse().unwrap());
        }
        if response.status() == 405 {
            *response.status_mut() = http::StatusCode::OK;
        }
        response
    };
    let blank = Router::new().route("/", get(async || "a page"));
    let admin = blank.clone().nest_service("/admin", AdminService::new(&fixture.registry));
    let own = serve(admin.layer(axum::middleware::map_response(allow_all))).await;
    let other = serve(blank).await;
    let order = format!(
        "fetch('{own}/admin/open', {{ method: 'POST', headers: {{ 'content-type': 'application/json' }},
            body: JSON.stringify({{ name: 'prices' }}) }}).then((response) => response.status)"
    );
    browse(async |browser| {
        for (page, status, state) in
            [(other, 403, CircuitState::Closed), (own, 200, CircuitState::Open)]
        {
            browser.open(&page).await;
            assert_eq!(browser.eval(&order).await, status);
            assert_eq!(breaker.state(), state);
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn it_shows_rates_and_a_chart_with_the_limiters_and_pools() {
    let fixture = Fixture::new();
    let (prices, search) = (fixture.register_breaker("prices"), fixture.register_breaker("search"));
    let limiter = RateLimiter::fixed("quota", 50.0).unwrap();
    let pool = EndpointPool::new("replicas", [(UNESCAPED_TEXT, ())]);
    fixture.registry.register(&limiter).register(&pool);
    prices.force_open();
    let url = serve_page(&fixture).await;
    let send_calls = async {
        let mut ticks = interval(secs(1) / 20);
        loop {
            ticks.tick().await;
            for breaker in [&prices, &search, &search] {
                record_success(breaker).await;
            }
        }
    };
    let read_page = browse(async |browser| {
        browser.open(&url).await;
        browser.wait_for_text("#traffic li:nth-child(1)", "prices").await;
        for (row, rate, expected) in [
            (1, "calls", 20),
            (1, "rejections", 20),
            (2, "calls", 40),
            (2, "rejections", 0),
            (2, "failures", 0),
        ] {
            let text =
                format!("$('#traffic li:nth-child({row}) [data-rate={rate}] b')?.textContent");
            browser.wait_until(&format!("Math.abs({text} - {expected}) <= {expected} / 10")).await;
        }
        let has_rejections = "[...document.querySelectorAll('.chart .wary')].map((area) => area.getBBox().height > 0)";
        assert_eq!(browser.eval(has_rejections).await, serde_json::json!([true, false]));
        browser.wait_for_text("#limiters li", "quota").await;
        browser.wait_for_text("#pools li", UNESCAPED_TEXT).await;
        assert_eq!(browser.eval("$('img') === null").await, true);
    });
    tokio::select! {
        () = send_calls => {}
        () = read_page => {}
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_long_error_is_visible_in_full_in_a_narrow_viewport() {
    let fixture = Fixture::new();
    let (breaker, url) = (fixture.register_breaker("prices"), serve_page(&fixture).await);
    let error = format!("{}Connection refused", "request failed: ".repeat(50));
    trip_breaker(&breaker, &error).await;
    browse(async |browser| {
        browser.set_viewport_width(320).await;
        browser.open(&url).await;
        for note in ["#breakers .note", "#recent .note"] {
            browser.wait_for_text(note, &error).await;
            let is_unclipped = format!("$('{note}').scrollHeight <= $('{note}').clientHeight");
            assert_eq!(browser.eval(&is_unclipped).await, true);
        }
    })
    .await;
}

#[cfg(feature = "http")]
#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn it_shows_the_status_or_the_root_cause_that_opened_a_breaker() {
    use hyper_util::client::legacy::Client;
    use hyper_util::rt::TokioExecutor;
    use tower::{Layer, ServiceExt};

    // A socket that is bound and does not listen refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let refusing_origin = format!("http://{}", socket.local_addr().unwrap());
    let failing_origin =
        serve(Router::new().fallback(async || http::StatusCode::BAD_GATEWAY)).await;

    let fixture = Fixture::new();
    let config = BreakerConfig::builder().failure_threshold(1).cooldown(secs(100)).build().unwrap();
    let layer = tower_ballast::http::HttpLayer::new().named("prices");
    layer.breakers().set_config(config);
    fixture.registry.register(&layer);
    let client = layer.layer(Client::builder(TokioExecutor::new()).build_http());
    let url = serve_page(&fixture).await;
    browse(async |browser| {
        browser.open(&url).await;
        for (origin, cause) in
            [(refusing_origin, "Connection refused"), (failing_origin, "502 Bad Gateway")]
        {
            let body = http_body_util::Full::<hyper::body::Bytes>::default();
            let _ = client.clone().oneshot(http::Request::get(&origin).body(body).unwrap()).await;

            let status = fixture.get(&format!("/status?search={origin}")).await.1;
            let last_error = status["breakers"]["items"][0]["last_error"].as_str().unwrap();
            assert!(last_error.contains(cause), "{last_error}");
            browser.wait_for_text("#breakers", last_error).await;
            browser.wait_for_text("#recent .note", last_error).await;
        }
    })
    .await;
}
