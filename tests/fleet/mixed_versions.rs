//! Instances of this version in one fleet with those of 0.1, whose script is `exchange-0.1.lua`.

use serde_json::{Value, json};

use crate::common::wait_until;
use crate::server::Redis;
use crate::support::*;

/// Sends the report of a 0.1 instance whose breaker opened a minute ago, and returns the response.
fn report_as_version_0_1(redis: &Redis, deed: &str) -> Value {
    let report = json!({
        "deed": deed, "outage": 0, "age": 60_000, "hold": 0, "longest_cooldown": 50,
        "cooldowns": 0, "wants_turn": false,
    });
    let script = ["EVAL", include_str!("exchange-0.1.lua"), "2", RECORD_KEY, INDEX_KEY];
    let arguments = [r#"["prices",null]"#, "ballast:1:{shop}", "old", "2", &report.to_string()];
    let response = redis.query::<String>(&[script, arguments].concat());
    let response: Value = serde_json::from_str(&response).unwrap();
    assert_eq!(response["damaged"], false);
    response
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn each_version_applies_the_commands_of_the_other() {
    let redis = Redis::start().await;
    let instance = Instance::join(&redis, short_cooldown_config()).await;
    for _ in 0..2 {
        instance.fleet.force_open(NAME, ()).await.unwrap();
        assert_eq!(report_as_version_0_1(&redis, "nothing")["forced"], true);
        report_as_version_0_1(&redis, "held");
        report_as_version_0_1(&redis, "reset");
        wait_until(|| instance.is_closed()).await;
        assert!(Instance::join(&redis, short_cooldown_config()).await.is_closed());

        report_as_version_0_1(&redis, "force");
        wait_until(|| !instance.is_closed()).await;
        instance.fleet.reset(NAME, ()).await.unwrap();
        let response = report_as_version_0_1(&redis, "held");
        assert_eq!((&response["reset"], &response["forced"]), (&json!(true), &json!(false)));
    }
    assert_eq!(instance.fleet_events(), []);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reset_by_version_0_1_overrides_the_command_log_with_no_instance_running() {
    let redis = Redis::start().await;
    assert!(crate::child::Process::join(&redis).query("force"));
    report_as_version_0_1(&redis, "reset");
    assert!(Instance::join(&redis, short_cooldown_config()).await.is_closed());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_command_of_version_0_1_is_restored_for_that_version_after_a_data_loss() {
    let redis = Redis::start().await;
    let instance = Instance::join(&redis, short_cooldown_config()).await;
    for (command, is_forced) in [("force", true), ("reset", false)] {
        report_as_version_0_1(&redis, command);
        wait_until(|| instance.is_closed() != is_forced).await;
        redis.execute(&["FLUSHALL"]);
        wait_until(|| redis.query(&["EXISTS", RECORD_KEY])).await;
        assert_eq!(report_as_version_0_1(&redis, "held")["forced"], is_forced);
    }
}
