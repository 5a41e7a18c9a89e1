//! The protocol layers in a fleet.

use std::future::ready;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Empty;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::fleet::Fleet;
use tower_ballast::http::HttpLayer;
use tower_ballast::{CircuitState, ErrorKind};

use crate::common::wait_until;
use crate::server::Redis;
use crate::support::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn http_layers_share_each_origin() {
    let redis = Redis::start().await;
    let all = [(); 3].map(|()| {
        let layer =
            HttpLayer::new().named(NAME).breaker_config(long_cooldown_config().build().unwrap());
        (Fleet::join(redis.url(), NAMESPACE).unwrap().share(&layer).unwrap().clone(), layer)
    });
    let post = async |instance: usize, url: &str| {
        let origin =
            service_fn(|_| ready(Response::builder().status(500).body(Empty::<Bytes>::new())));
        let request = Request::post(url).body(Empty::<Bytes>::new()).unwrap();
        let response = all[instance].1.layer(origin).oneshot(request).await;
        response.map(|response| response.status().as_u16()).map_err(|error| error.kind())
    };
    for instance in 0..2 {
        assert_eq!(post(instance, "http://down.test/a").await, Ok(500));
    }
    sync_fleets(all.iter().map(|member| &member.0)).await;
    assert_eq!(post(2, "http://down.test/b").await, Err(ErrorKind::CircuitOpen));
    assert_eq!(post(2, "http://other.test/").await, Ok(500));

    all[0].0.reset(NAME, "http://down.test").await.unwrap();
    wait_until(|| all[2].1.breakers().state(&"http://down.test".into()) == CircuitState::Closed)
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_origin_key_of_a_command_is_normalized_or_refused() {
    let redis = Redis::start().await;
    let layer = HttpLayer::new().named(NAME);
    let custom = HttpLayer::new().named("custom").key_by(|parts| parts.uri.to_string());
    let [member, operator] = [(); 2].map(|()| Fleet::join(redis.url(), NAMESPACE).unwrap());
    member.share(&layer).unwrap().share(&custom).unwrap().synced().await.unwrap();
    let get_state = async |layer: &HttpLayer, key: &str| {
        member.synced().await.unwrap();
        layer.breakers().state(&key.to_owned())
    };
    for sender in [&member, &operator] {
        sender.force_open(NAME, "https://down.test/").await.unwrap();
        assert_eq!(get_state(&layer, "https://down.test").await, CircuitState::Open);
        sender.reset(NAME, "HTTPS://Down.test:443").await.unwrap();
        assert_eq!(get_state(&layer, "https://down.test").await, CircuitState::Closed);
        for key in [
            "down.test",
            "down.test:443",
            "https://down.test/a",
            "https://down.test:84433",
            "https://down.test:8o80",
            "https://u:sesame@down.test",
        ] {
            for result in [sender.force_open(NAME, key).await, sender.reset(NAME, key).await] {
                let error = result.expect_err(key).to_string();
                assert!(
                    error.contains("must be an origin") && !error.contains("sesame"),
                    "{error}"
                );
            }
        }
    }
    assert_eq!(redis.query::<u32>(&["ZCARD", INDEX_KEY]), 0);

    for key in ["https://down.test/", "down.test"] {
        operator.force_open("custom", key).await.unwrap();
        assert_eq!(get_state(&custom, key).await, CircuitState::Open);
    }
}

#[cfg(feature = "grpc")]
#[tokio::test]
#[ignore = "needs redis-server"]
async fn grpc_channels_share_their_breaker_also_when_made_later() {
    use tonic::{Status, body::Body};
    use tower_ballast::grpc::GrpcLayer;

    let redis = Redis::start().await;
    let server =
        service_fn(|_| ready(Ok::<_, Status>(Status::internal("down").into_http::<Body>())));
    let connect = || {
        let layer =
            GrpcLayer::new().named(NAME).breaker_config(long_cooldown_config().build().unwrap());
        let fleet = Fleet::join(redis.url(), NAMESPACE).unwrap().share(&layer).unwrap().clone();
        (fleet, layer.layer(server))
    };
    for (fleet, channel) in &[connect(), connect()] {
        let _ = channel.clone().oneshot(Request::post("/p.S/M").body(Body::empty()).unwrap()).await;
        fleet.synced().await.unwrap();
    }
    let (fleet, channel) = connect();
    wait_until(|| channel.breakers().state(&String::new()) == CircuitState::Open).await;
    fleet.reset(NAME, ()).await.unwrap();
    wait_until(|| channel.breakers().state(&String::new()) == CircuitState::Closed).await;
}
