//! Measures a closed breaker in three configurations: standalone, persisted to a state file, and
//! shared with a fleet. Requires `redis-server`.

use std::cell::LazyCell;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tower::Layer;
use tower_ballast::fleet::Fleet;
use tower_ballast::persist::StateFile;
use tower_ballast::{BreakerConfig, CircuitBreaker, CircuitBreakerLayer};

use crate::ballast;
use crate::cases::Case;
use crate::harness::Candidate;

struct Redis {
    server: Child,
    url: String,
    _directory: TempDir,
}

impl Redis {
    fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let server = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &free.port().to_string()])
            .current_dir(&directory)
            .stdout(Stdio::null())
            .spawn()
            .expect("this case needs redis-server");
        while std::net::TcpStream::connect(free).is_err() {
            std::thread::yield_now();
        }
        Self { server, url: format!("redis://{free}"), _directory: directory }
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}

fn candidate(name: &'static str, set_up: impl Fn(&CircuitBreaker) + 'static) -> Candidate {
    Candidate::new(name, move |leaf| {
        let breaker = ballast::create_breaker(BreakerConfig::default());
        set_up(&breaker);
        CircuitBreakerLayer::new(breaker).classifier(ballast::create_classifier()).layer(leaf)
    })
}

pub fn create_case() -> Case {
    let (directory, redis) = (TempDir::new().unwrap(), LazyCell::new(Redis::start));
    let candidates = vec![
        candidate("in the process", |_| ()),
        candidate("in a state file", move |breaker| {
            let path = directory.path().join(fastrand::u64(..).to_string());
            StateFile::open(path).unwrap().keep(breaker).unwrap();
        }),
        candidate("in a fleet", move |breaker| {
            let fleet = Fleet::join(&redis.url, "bench").unwrap();
            let synced = fleet.share(breaker).unwrap().synced();
            tokio::runtime::Handle::current().block_on(synced).unwrap();
        }),
    ];
    ("state of a closed breaker".into(), candidates)
}
