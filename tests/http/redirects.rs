//! A layer that follows redirects beneath `HttpLayer`: its errors may belong to a second request.

use http::Request;
use tower::{Layer, ServiceExt, service_fn};
use tower_ballast::http::{Overrides, Replay};
use tower_http::follow_redirect::FollowRedirectLayer;

use crate::support::body::{TestBody, empty, full};
use crate::support::origin::{Origin, refuse_stream, status};
use crate::support::transport::{HTTP1, HTTP2, Port};
use crate::support::{create_layer, get, request, send, with_overrides};

#[tokio::test]
async fn a_post_whose_redirect_fails_runs_once() {
    for transport in [HTTP1, HTTP2] {
        let dead_port = Port::reserve(transport);
        let refusing_url = transport.serve(&Origin::new([refuse_stream()]));
        for target in [dead_port.url(), refusing_url] {
            for keeps_extensions in [true, false] {
                for body in [empty(), full("pay")] {
                    let origin = Origin::new([status(303).header("location", &target)]);
                    let redirects =
                        FollowRedirectLayer::new().preserve_extensions(keeps_extensions);
                    let post = request("POST", &transport.serve(&origin), body);
                    let error = send(&create_layer(), &redirects.layer(transport.client()), post)
                        .await
                        .unwrap_err();
                    assert_eq!(origin.calls(), 1, "{transport:?} {target}");
                    assert!(error.is_outcome_unknown(), "{error}");
                }
            }
        }
    }
}

#[tokio::test]
async fn a_post_runs_once_if_the_redirect_layer_replaces_its_extensions_or_its_body() {
    for keeps_body in [true, false] {
        let (dead_port, origin) = (Port::reserve(HTTP1), Origin::new([status(303)]));
        let redirecting = service_fn(async |original: Request<Replay<TestBody>>| {
            let (parts, body) = original.into_parts();
            let first = match keeps_body {
                true => Request::post(parts.uri).body(body).unwrap(),
                false => Request::from_parts(parts, Replay::default()),
            };
            HTTP1.client().request(first).await?;
            HTTP1.client().get(dead_port.url().parse().unwrap()).await
        });
        send(&create_layer(), &redirecting, request("POST", &HTTP1.serve(&origin), empty()))
            .await
            .unwrap_err();
        assert_eq!(origin.calls(), 1, "{keeps_body}");
    }
}

#[tokio::test]
async fn a_post_that_never_connected_is_retried_through_other_layers() {
    let (dead_port, client) =
        (Port::reserve(HTTP1), FollowRedirectLayer::new().layer(HTTP1.client()));
    for body in [empty(), full("pay")] {
        let error = send(&create_layer(), &client, request("POST", &dead_port.url(), body))
            .await
            .unwrap_err();
        assert_eq!((error.attempts(), error.is_outcome_unknown()), (3, false));
    }
}

#[tokio::test]
async fn a_refused_post_is_retried_only_if_no_redirect_can_have_preceded_it() {
    let create_post =
        || request("POST", &HTTP2.serve(&Origin::new([refuse_stream()])), full("pay"));
    let signing = HTTP2.client().map_request(std::convert::identity);
    assert_eq!(send(&create_layer(), &signing, create_post()).await.unwrap_err().attempts(), 3);

    let opaque = HTTP2.client().boxed_clone();
    for (layer, expected) in [(create_layer(), 1), (create_layer().without_redirects(), 3)] {
        assert_eq!(send(&layer, &opaque, create_post()).await.unwrap_err().attempts(), expected);
    }
}

#[tokio::test]
async fn a_non_repeatable_get_whose_redirect_fails_runs_once_after_an_http_1_response() {
    let dead_port = Port::reserve(HTTP1);
    let origin = Origin::new([status(200), status(303).header("location", dead_port.url())]);
    let url = HTTP1.serve(&origin);
    let service = create_layer().layer(FollowRedirectLayer::new().layer(HTTP1.client()));
    service.clone().oneshot(get(&url)).await.unwrap();
    let request = with_overrides(get(&url), Overrides::new().repeatable(false));
    service.oneshot(request).await.unwrap_err();
    assert_eq!(origin.calls(), 2);
}
