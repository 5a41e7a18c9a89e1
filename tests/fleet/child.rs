//! Fleet instances in child processes. Each re-executes this binary and reads commands from stdin.

use std::io::{BufRead, BufReader, Lines, Read, Seek, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use tower_ballast::fleet::Fleet;
use tracing_subscriber::filter::LevelFilter;

use crate::common::wait_until;
use crate::server::{Redis, send_signal};
use crate::support::*;

const URL_VARIABLE: &str = "BALLAST_TEST_INSTANCE_OF";
/// The test that runs as a child instance when the environment variable `URL_VARIABLE` is set.
const CHILD_TEST_NAME: &str = "child::processes_share_a_trip_and_a_recovery";

pub struct Process {
    child: Child,
    replies: Lines<BufReader<ChildStdout>>,
    log: std::fs::File,
}

impl Process {
    pub fn spawn(url: &str) -> Self {
        let log = tempfile::tempfile().unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args([CHILD_TEST_NAME, "--exact", "--ignored", "--nocapture"])
            .env(URL_VARIABLE, url)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.try_clone().unwrap())
            .spawn()
            .unwrap();
        Self { replies: BufReader::new(child.stdout.take().unwrap()).lines(), child, log }
    }

    pub fn join(redis: &Redis) -> Self {
        let mut process = Self::spawn(&redis.url());
        assert!(process.query("sync"));
        process
    }

    pub fn query(&mut self, command: &str) -> bool {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").unwrap();
        let mut lines = self.replies.by_ref().map(Result::unwrap);
        let reply = lines.find_map(|line| line.split_once("reply: ")?.1.parse().ok());
        reply.unwrap_or_else(|| panic!("the instance ended: {}", self.kill_and_read_log()))
    }

    pub fn send_signal(&self, name: &str) {
        send_signal(&self.child, name);
    }

    /// Kills the process and returns its log.
    pub fn kill_and_read_log(&mut self) -> String {
        let (mut text, _) = (String::new(), (self.child.kill(), self.child.wait()));
        self.log.rewind().and_then(|()| self.log.read_to_string(&mut text)).unwrap();
        text
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

async fn run_commands(url: String) {
    let log = tracing_subscriber::fmt().with_max_level(LevelFilter::TRACE);
    log.with_writer(std::io::stderr).init();
    let builder = Fleet::builder(url, NAMESPACE);
    let instance = Instance::new(builder.clone().join().unwrap(), short_cooldown_config());
    tracing::info!(?builder, ?instance.fleet);
    let logged = |error: &_| tracing::info!("{error} {error:?}");
    let mut probes = Vec::new();
    for command in std::io::stdin().lines() {
        let reply = match &*command.unwrap() {
            "sync" => instance.fleet.synced().await.inspect_err(logged).is_ok(),
            "force" => instance.fleet.force_open(NAME, ()).await.inspect_err(logged).is_ok(),
            "reset" => instance.fleet.reset(NAME, ()).await.inspect_err(logged).is_ok(),
            "fail" => instance.fail(),
            "succeed" => instance.succeed(),
            "begin a call" => {
                instance.breaker.try_acquire().map(|permit| probes.push(permit)).is_ok()
            }
            "is closed" => instance.is_closed(),
            "leave" => return drop_and_wait_for_thread(instance).await,
            other => panic!("{other}"),
        };
        println!("reply: {reply}");
    }
}

async fn drop_and_wait_for_thread(Instance { fleet, breaker, .. }: Instance) {
    let has_thread = || {
        let mut threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        threads.any(|thread| {
            std::fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"ballast-fleet\n")
        })
    };
    wait_until(has_thread).await;
    drop((fleet, breaker));
    wait_until(|| !has_thread()).await;
    println!("reply: true");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn processes_share_a_trip_and_a_recovery() {
    if let Ok(url) = std::env::var(URL_VARIABLE) {
        return run_commands(url).await;
    }
    let redis = Redis::start().await;
    let [mut a, mut b, mut c] = [(); 3].map(|()| Process::join(&redis));
    assert!(a.query("fail") && a.query("sync") && c.query("sync") && c.query("is closed"));
    assert!(b.query("fail"));
    wait_until(|| !c.query("is closed")).await;

    let mut late = Process::join(&redis);
    assert!(!late.query("is closed"));
    wait_until(|| late.query("succeed")).await;
    wait_until(|| a.query("is closed") && b.query("is closed") && c.query("is closed")).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_thread_ends_with_the_last_handle_whether_redis_is_up_paused_or_down() {
    let mut redis = Redis::start().await;
    let [mut up, mut paused, mut down] = [(); 3].map(|()| Process::join(&redis));
    assert!(up.query("fail") && up.query("leave"));
    redis.send_signal("STOP");
    assert!(paused.query("fail") && paused.query("leave"));
    redis.kill();
    assert!(down.query("leave"));
}
