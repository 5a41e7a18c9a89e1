//! No part of a password is in a log, an error or `Debug`.

use tower_ballast::fleet::Fleet;

use crate::child::Process;
use crate::server::Redis;
use crate::support::NAMESPACE;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn logs_and_errors_name_the_server_and_no_password() {
    let passwords =
        ["sesame", "sesame%40%2F%0D%0A%22%27x", "a@sesame:b", "sesame%zz", &"sesame".repeat(50)];
    // The last repeats the arguments of the command that it does not know.
    let refusing = Redis::start_with(&["--requirepass", "other"]).await;
    let old = Redis::start_with(&["--rename-command", "HELLO", ""]).await;
    for redis in [&Redis::reserve(), &refusing, &old] {
        for password in passwords {
            let mut process = Process::spawn(&format!("redis://user:{password}@{}", redis.address));
            assert!(!process.query("force") && !process.query("sync"));
            let log = process.kill_and_read_log();
            assert!(
                log.contains("Redis unavailable") && log.contains(&redis.address.to_string()),
                "{log}"
            );
            assert!(!log.contains("sesa"), "{log}");
        }
    }
}

#[tokio::test]
async fn a_short_password_cannot_be_read_from_the_gaps_in_a_message() {
    let redis = Redis::reserve();
    let fleet = Fleet::join(format!("redis://:ref@{}", redis.address), NAMESPACE).unwrap();
    let error = fleet.synced().await.unwrap_err().to_string();
    assert!(error.contains("Connection refused"), "{error}");
}

#[test]
fn a_malformed_url_is_refused_and_not_quoted() {
    let redis = Redis::reserve();
    // In the last four, a URL's parser takes a part of the password for the address.
    for url in [
        "sesame",
        "sesame://HERE",
        "redis:/:sesame@HERE",
        "redis://:sesame@",
        "redis://:sesame",
        "redis://:sesame@HERE/sesame",
        "redis://:sesame%ff@HERE",
        "redis://:sesame/x@HERE",
        "redis://:sesame@HERE?protocol=sesame",
        "redis://:x@HERE#sesame@HERE",
        "redis://:x@HERE?sesame@HERE",
        "redis://HERE#sesame@HERE",
        "redis://HERE/?sesame@HERE",
    ] {
        let builder = Fleet::builder(url.replace("HERE", &redis.address.to_string()), NAMESPACE);
        let error = builder.clone().join().expect_err(url);
        let text = format!("{builder:?} {error} {error:?}");
        assert!(text.contains("url") && !text.contains("sesame"), "{url}: {text}");
    }
}
