//! tower-ballast with its default settings.

use http::{Request, Uri};
use tower::{Layer, ServiceExt};
use tower_ballast::EndpointPool;
use tower_ballast::http::HttpLayer;

use crate::client::{Body, Client, Transport, check_status, create_request, format_replica_origin};

const ORIGIN: &str = "http://prices";

pub fn create_pool_client(transport: Transport, replica_count: usize) -> Client {
    let endpoints = (0..replica_count).map(|index| {
        (format!("replica-{index}"), format_replica_origin(index).parse::<Uri>().unwrap())
    });
    let pool = EndpointPool::new("prices", endpoints);
    let transport = transport.map_request(|request: Request<_>| request.map(|_| Body::new()));
    let service = HttpLayer::new().with_pool(ORIGIN, pool).unwrap().layer(transport);
    Client::new(service.map_request(|item| create_request(ORIGIN, item)).map_result(check_status))
}
