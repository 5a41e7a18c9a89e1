//! Two schedulers in one fleet.

use tower_ballast::cycle::{Scheduler, node_fn};
use tower_ballast::fleet::Fleet;
use tower_ballast::{CircuitState, Tier};

use crate::common::wait_until;
use crate::server::Redis;
use crate::support::{NAMESPACE, sync_fleets};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_breakers_of_safety_nodes_stay_local() {
    let redis = Redis::start().await;
    let robots = [(); 2].map(|()| {
        let (fleet, mut robot) = (Fleet::join(redis.url(), NAMESPACE).unwrap(), Scheduler::new());
        robot.add(node_fn("early guard", |_| Ok(()))).tier(Tier::Safety).done().unwrap();
        fleet.share(&robot).unwrap();
        robot.add(node_fn("late guard", |_| Ok(()))).tier(Tier::Safety).done().unwrap();
        robot.add(node_fn("maps", |_| Ok(()))).tier(Tier::Knowledge).done().unwrap();
        (fleet, robot)
    });
    let [(fleet, _), (_, other)] = &robots;
    for name in ["early guard", "late guard", "maps"] {
        fleet.force_open(name, ()).await.unwrap();
    }
    let get_state = |name| other.breaker(name).unwrap().state();
    wait_until(|| get_state("maps") == CircuitState::Open).await;
    sync_fleets(robots.iter().map(|(fleet, _)| fleet)).await;
    assert_eq!(["early guard", "late guard"].map(get_state), [CircuitState::Closed; 2]);
}
