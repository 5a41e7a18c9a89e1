//! The service interfaces that every candidate wraps and provides.

use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::Empty;
use tower::BoxError;
use tower::util::BoxCloneSyncService;

pub type Body = Empty<Bytes>;

/// An in-memory HTTP client that dispatches on the authority of the request.
pub type Transport = BoxCloneSyncService<Request<Body>, Response<Body>, std::io::Error>;

/// A service whose request is the item number in `GET /route0/{item}`. Only a 2xx is `Ok`.
pub type Client = BoxCloneSyncService<u64, (), BoxError>;

/// Creates an instance of a candidate from a transport and the number of replicas.
pub type CreateClient = fn(Transport, usize) -> Client;

pub fn format_replica_origin(index: usize) -> String {
    format!("http://replica-{index}")
}

pub fn parse_replica_index(uri: &Uri) -> usize {
    uri.host()
        .and_then(|host| host.strip_prefix("replica-")?.parse().ok())
        .unwrap_or_else(|| panic!("expected the host replica-INDEX, got the URI {uri}"))
}

pub fn create_request(origin: &str, item: u64) -> Request<Body> {
    Request::get(format!("{origin}/route0/{item}")).body(Empty::new()).unwrap()
}

pub fn check_status<B>(result: Result<Response<B>, impl Into<BoxError>>) -> Result<(), BoxError> {
    match result.map_err(Into::into)?.status() {
        status if status.is_success() => Ok(()),
        status => Err(format!("expected a 2xx status, got {status}").into()),
    }
}
