//! The introductory use of the scheduler's public API.

use std::time::Duration;

use tower_ballast::{FailurePolicy, Tier};

use crate::support::node;

#[tokio::test(start_paused = true)]
async fn a_camera_that_panics_is_recorded_and_the_drive_runs_on() -> Result<(), tower::BoxError> {
    let (bumper, camera, drive) = (node("bumper", "S"), node("camera", "P"), node("drive", "S"));

    let mut scheduler = tower_ballast::cycle::Scheduler::new().blackbox(64);
    scheduler.add(bumper).tier(Tier::Safety).done()?;
    scheduler
        .add(camera)
        .order(1)
        .failure_policy(FailurePolicy::restart(4, Duration::from_millis(50)))
        .done()?;
    scheduler.add(drive).order(9).failure_policy(FailurePolicy::Fatal).done()?;
    let summary = scheduler.tick().await?;
    let faults = scheduler.get_blackbox().map(|blackbox| blackbox.anomalies());

    assert_eq!((summary.tick_id, faults.unwrap().len()), (1, 1));
    assert!(summary.failed.keys().eq(["camera"]));
    assert!(summary.node_times().map(|(name, _)| name).eq(["bumper", "camera", "drive"]));
    Ok(())
}
