//! `EndpointPool` beside `tower`'s balancer with retries, over five endpoints.

use std::sync::Mutex;
use std::task::{Context, Waker};
use std::time::Duration;

use tower::balance::p2c::Balance;
use tower::buffer::Buffer;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PeakEwmaDiscover};
use tower::{Service, service_fn};
use tower_ballast::EndpointPool;

use super::{BALLAST, BARE};
use crate::cases::Case;
use crate::harness::Candidate;
use crate::leaf::Leaf;
use crate::mix::create_retry;

fn create_balancer(leaf: Leaf) -> Balance<PeakEwmaDiscover<ServiceList<[Leaf; 5]>>, u64> {
    Balance::new(PeakEwmaDiscover::new::<u64>(
        ServiceList::new::<u64>([leaf; 5]),
        Duration::from_millis(30),
        Duration::from_secs(10),
        CompleteOnResponse::default(),
    ))
}

pub fn create_case() -> Case {
    let ballast = Candidate::new(BALLAST, |leaf| {
        EndpointPool::new("bench", ["a", "b", "c", "d", "e"].map(|name| (name, leaf))).service()
    });
    // `Balance` is not `Clone`. A buffer is Tower's way to share it.
    let buffered = Candidate::new("p2c in a buffer, retry", |leaf| {
        create_retry(Buffer::new(create_balancer(leaf), 1024))
    });
    // A mutex is faster, but works only for endpoints that are always ready.
    let locked = Candidate::new("p2c in a mutex, retry", |leaf| {
        let balancer = &*Box::leak(Box::new(Mutex::new(create_balancer(leaf))));
        create_retry(service_fn(move |request| {
            let mut balancer = balancer.lock().unwrap();
            assert!(balancer.poll_ready(&mut Context::from_waker(Waker::noop())).is_ready());
            balancer.call(request)
        }))
    });
    ("pool".into(), vec![ballast, buffered, locked, Candidate::new(BARE, |leaf| leaf)])
}
