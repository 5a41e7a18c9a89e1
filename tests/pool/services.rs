//! A pool of plain services.

use tokio::time::sleep;
use tower::{BoxError, ServiceExt, service_fn};
use tower_ballast::EndpointPool;

use crate::common::{EventRecorder, secs};

#[tokio::test(start_paused = true)]
async fn a_slow_call_is_hedged_only_if_the_service_is_declared_hedged() {
    let replica = service_fn(|()| async {
        sleep(secs(2)).await;
        Ok::<_, BoxError>(())
    });
    for is_hedged in [false, true] {
        let pool = EndpointPool::new("prices", [("a", replica), ("b", replica)]);
        let events = EventRecorder::default();
        pool.subscribe(events.listener());
        let service = if is_hedged { pool.service().hedged() } else { pool.service() };
        service.oneshot(()).await.unwrap();
        assert_eq!(events.kind_names().contains(&"hedging"), is_hedged);
    }
}

#[test]
fn debug_shows_the_name_and_no_endpoint() {
    let pool = EndpointPool::new("prices", [("a", "secret")]);
    assert_eq!(format!("{pool:?}"), r#"EndpointPool { name: "prices", .. }"#);
}
