//! What reaches `tracing`.

use std::cell::RefCell;
use std::io;
use std::sync::Once;

use tokio::time::advance;
use tower_ballast::FailurePolicy;

use crate::common::secs;
use crate::support::{Fixture, parse_steps};

thread_local!(static WRITTEN: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

struct ThreadLocalWriter;

impl io::Write for ThreadLocalWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        WRITTEN.with_borrow_mut(|written| written.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn capture_log_lines(scenario: impl Future<Output = ()>) -> Vec<String> {
    // Global, since a test thread with no subscriber would switch the call sites off for all.
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing_subscriber::fmt()
            .with_ansi(false)
            .without_time()
            .with_writer(|| ThreadLocalWriter)
            .init()
    });
    WRITTEN.take();
    scenario.await;
    String::from_utf8(WRITTEN.take()).unwrap().lines().map(str::to_owned).collect()
}

#[tokio::test(start_paused = true)]
async fn an_hour_of_failures_takes_few_lines_which_account_for_the_rest() {
    let node = Fixture::new(FailurePolicy::Ignore, parse_steps("F"));
    let lines = capture_log_lines(async {
        for _ in 0..=3_600 {
            node.call_repeatedly(1).await;
            advance(secs(1)).await;
        }
    })
    .await;
    assert!(lines.len() < 100, "{} lines", lines.len());
    for part in ["WARN", "camera", "fault in call 1"] {
        assert!(lines[0].contains(part), "{}", lines[0]);
    }
    let omitted = lines.iter().filter_map(|line| line.split_once("omitted="));
    let omitted: usize = omitted.map(|(_, count)| count.parse::<usize>().unwrap()).sum();
    assert_eq!((lines.len() + omitted, node.events().len()), (3_601, 3_601));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_failures_silences_neither_the_stop_nor_another_node() {
    let [noisy, quiet] = [(); 2].map(|()| Fixture::new(FailurePolicy::Ignore, parse_steps("F")));
    capture_log_lines(noisy.call_repeatedly(100)).await;
    assert_eq!(capture_log_lines(quiet.call_repeatedly(1)).await.len(), 1);

    noisy.handler.set_policy(FailurePolicy::Fatal).unwrap();
    let lines = capture_log_lines(noisy.call_repeatedly(100)).await;
    assert!(matches!(&lines[..], [line] if line.contains("ERROR") && line.contains("stopped")));
}

#[cfg(all(feature = "persist", feature = "http"))]
#[tokio::test(start_paused = true)]
async fn a_duplicate_name_in_a_state_file_logs_a_warning() {
    let directory = tempfile::tempdir().unwrap();
    let file = tower_ballast::persist::StateFile::open(directory.path().join("state")).unwrap();
    let [first, second] =
        ["prices", "orders"].map(|name| tower_ballast::http::HttpLayer::new().named(name));
    file.keep(&first).unwrap().keep(&second).unwrap();
    let lines = capture_log_lines(async { drop(second.named("prices")) }).await;
    assert!(
        matches!(&lines[..], [line] if line.contains("WARN") && line.contains("prices")),
        "{lines:?}"
    );
}
