//! The manual's ACL grants exactly the commands that a fleet uses.

use std::collections::BTreeSet;

use tower_ballast::fleet::Fleet;

use crate::access::assert_shares_outage;
use crate::server::Redis;
use crate::support::*;

const ACL_OF_VERSION_0_1: &str = "ACL SETUSER ballast on >PASSWORD ~ballast:* resetchannels \
    &ballast:* +@connection +@scripting +@pubsub +select +get +set +del +type +pexpire +zadd +zrem \
    +zrange +zremrangebyscore +time";

fn read_acl_from_manual() -> &'static str {
    let manual = include_str!("../../docs/fleet.md");
    manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap()
}

fn apply_acl(redis: &Redis, acl: &str) {
    redis.execute(&acl.split(' ').collect::<Vec<_>>());
}

/// Runs a trip, a probe, a recovery and a force as the user `ballast`, with no command denied.
async fn run_fleet_as_user(redis: &Redis) {
    // Replacing an index of the wrong type takes `DEL`.
    let mut admin = redis::Client::open(redis.url() + "/1").unwrap().get_connection().unwrap();
    redis::cmd("SET").arg((INDEX_KEY, "text")).exec(&mut admin).unwrap();
    redis.execute(&["CONFIG", "RESETSTAT"]);
    let url = format!("redis://ballast:PASSWORD@{}/1", redis.address);
    assert_shares_outage(Fleet::builder(url, NAMESPACE)).await;
    assert_eq!(redis.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_acl_in_the_manual_grants_only_commands_that_are_used() {
    let redis = Redis::start().await;
    // The line must also revoke what an existing user has.
    apply_acl(&redis, ACL_OF_VERSION_0_1);
    apply_acl(&redis, read_acl_from_manual());
    run_fleet_as_user(&redis).await;

    let statistics: String = redis.query(&["INFO", "commandstats"]);
    let used_commands: BTreeSet<_> = statistics
        .lines()
        .filter_map(|line| Some(line.strip_prefix("cmdstat_")?.split_once(':')?.0))
        .collect();
    let users: Vec<String> = redis.query(&["ACL", "LIST"]);
    let rules = users.iter().find(|user| user.starts_with("user ballast ")).unwrap();
    let granted_commands: BTreeSet<_> =
        rules.split(' ').filter_map(|rule| rule.strip_prefix('+')).collect();
    assert!(granted_commands.contains("evalsha"), "{rules}");
    assert_eq!(&granted_commands - &used_commands, BTreeSet::new());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_acl_in_the_manual_denies_access_to_other_clients_and_their_data() {
    let redis = Redis::start().await;
    apply_acl(&redis, read_acl_from_manual());
    let url = format!("redis://ballast:PASSWORD@{}", redis.address);
    let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    for command in [
        "CLIENT KILL TYPE pubsub",
        "CLIENT LIST",
        "FUNCTION FLUSH",
        "SCRIPT FLUSH",
        "PUBSUB CHANNELS",
        "FLUSHALL",
        "GET other",
        "PUBLISH other text",
    ] {
        let words: Vec<_> = command.split(' ').collect();
        let error = redis::cmd(words[0]).arg(&words[1..]).exec(&mut connection).expect_err(command);
        assert_eq!(error.code(), Some("NOPERM"), "{command}: {error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_acl_of_version_0_1_is_sufficient() {
    let redis = Redis::start().await;
    apply_acl(&redis, ACL_OF_VERSION_0_1);
    run_fleet_as_user(&redis).await;
}
