//! Which requests share a quota.

use std::cell::Cell;

use http::Request;
use http::request::Builder;
use tower_ballast::RateConfig;

use crate::common::secs;
use crate::support::*;

const PROTOCOL_STACKS: [Stack; 3] = [Stack::Http, Stack::Reqwest, Stack::Grpc];

/// Asserts that 429s for `create_request("limited")` do not delay `create_request("other")`.
async fn assert_isolated(stack: Stack, create_request: impl Fn(&str) -> Builder) {
    let server = Server::new(|head, _| match format!("{head:?}").contains("limited") {
        true => Reply::Throttled(Some(60)),
        false => Reply::Success,
    });
    let client = Client::new(stack, &server);
    client.run_tasks(20, 1, || create_request("limited")).await;
    client.run_tasks(20, 1, || create_request("limited")).await;
    assert_eq!(server.get_arrivals().len(), 20, "{stack:?}");
    let results = client.run_tasks(3, 1, || create_request("other")).await;
    assert_eq!(
        results,
        vec![(Outcome::Success, LATENCY); 3],
        "{stack:?}: {:?}",
        create_request("other")
    );
}

#[tokio::test(start_paused = true)]
async fn each_credential_header_and_route_has_its_own_quota() {
    for stack in PROTOCOL_STACKS {
        for name in ["authorization", "x-api-key", "apikey", "private-token", "cookie"] {
            assert_isolated(stack, |value| Request::get(URL).header(name, value)).await;
        }
        assert_isolated(stack, |route| Request::get(format!("http://api.test/prices/{route}")))
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_query_credential_and_origin_has_its_own_quota() {
    for stack in [Stack::Http, Stack::Reqwest] {
        for name in ["key", "apiKey", "api_key", "access_token"] {
            assert_isolated(stack, |value| Request::get(format!("{URL}?page=1&{name}={value}")))
                .await;
        }
        assert_isolated(stack, |host| Request::get(format!("http://{host}.test/"))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn less_common_credential_headers_have_their_own_quota() {
    for name in ["x-auth", "x-api-secret", "client-id", "x-tenant-id", "x-session-id"] {
        assert_isolated(Stack::Http, |value| Request::get(URL).header(name, value)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn less_common_query_credentials_have_their_own_quota() {
    for name in ["access_key", "auth_token", "subscription-key", "client_id", "app_id"] {
        assert_isolated(Stack::Http, |value| Request::get(format!("{URL}?{name}={value}"))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_with_identifiers_shares_one_delay() {
    let (server, index) = (Server::new(|_, _| Reply::Throttled(Some(60))), Cell::new(0));
    let create_request = || {
        index.update(|index| index + 1);
        Request::get(format!("http://api.test/users/{}", index.get()))
            .header("idempotency-key", index.get())
    };
    Client::new(Stack::Http, &server).run_tasks(10, 10, create_request).await;
    assert_eq!(server.get_arrivals().len(), 11, "one 429 alone causes no shared delay");
}

/// AWS Signature Version 4 and OAuth 1 give each request a different `Authorization` header.
#[tokio::test(start_paused = true)]
async fn a_fixed_rate_applies_to_signed_requests() {
    let (server, index) = (Server::new(|_, _| Reply::Success), Cell::new(0));
    let create_request = || {
        index.update(|index| index + 1);
        Request::get(URL).header(
            "authorization",
            format!("AWS4-HMAC-SHA256 Credential=a, Signature={}", index.get()),
        )
    };
    let config = RateConfig::builder().max_rate(10.0).build().unwrap();
    Client::with_rate_limit(Stack::Http, config, &server).run_tasks(11, 1, create_request).await;
    assert!(server.get_arrivals()[10] >= secs(1), "{:?}", server.get_arrivals());
}

#[tokio::test(start_paused = true)]
async fn routes_with_capital_letters_or_dots_have_their_own_quota() {
    for suffix in ["Items", ".json", ".list"] {
        let create_request = |route: &str| Request::get(format!("http://api.test/{route}{suffix}"));
        assert_isolated(Stack::Http, create_request).await;
    }
}
