//! Each interface that users call, beside its fastest peer.
//!
//! The first candidate of a case is tower-ballast, and the last is the bare service.

mod axum;
mod grpc;
mod http;
mod limiters;
mod peer;
mod pipeline;
mod pool;
mod reqwest;
mod shape;

use crate::cases::Case;

const BALLAST: &str = "tower-ballast";
const BARE: &str = "none";

pub fn create_cases() -> Vec<Case> {
    let interfaces = [
        http::create_case,
        reqwest::create_service_case,
        reqwest::create_middleware_case,
        axum::create_case,
        grpc::create_case,
    ];
    let mut cases: Vec<_> =
        interfaces.into_iter().flat_map(|create_case| shape::SHAPES.map(create_case)).collect();
    cases.push(http::create_case(shape::HTTP_2));
    cases.push(pool::create_case());
    cases.extend(limiters::create_cases());
    cases.push(pipeline::create_case());
    cases
}
