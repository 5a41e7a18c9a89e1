//! Seeded random requests through random stacks, against faults at each point of the exchange.

mod server;
mod stack;

use fastrand::Rng;
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::ServiceExt;
use tower_ballast::http::Stale;

use self::server::Server;
use self::stack::{Client, CookieJar, User, create_client};
use crate::common::{ms, secs};
use crate::support::body::{delayed_frames, empty, full, with_trailers};
use crate::support::{MOCK_URL, get, request, with_header};

const USERS: [&str; 2] = ["alice", "bob"];

/// How often each invariant had something to check.
#[derive(Debug, Default)]
struct Coverage {
    applied_unrepeatable_count: u32,
    unknown_outcome_count: u32,
    stale_count: u32,
}

struct Scenario {
    seed: u64,
    rng: Rng,
    server: Server,
    jar: CookieJar,
    client: Client,
}

impl Scenario {
    fn new(seed: u64) -> Self {
        // The jitter of the backoff uses the thread's generator.
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let (server, jar) = (Server::new(rng.fork()), CookieJar::default());
        Self { seed, client: create_client(&mut rng, &server, &jar), rng, server, jar }
    }

    async fn check_write(&mut self, path: &str, coverage: &mut Coverage) {
        let method = self.rng.choice(["POST", "PATCH", "PUT", "DELETE"]).unwrap();
        let body = self
            .rng
            .choice([empty(), full("pay"), with_trailers(), delayed_frames(3, ms(80))])
            .unwrap();
        let (is_keyed, is_conditional) = (self.rng.u8(..3) == 0, self.rng.u8(..3) == 0);
        let mut write = request(method, &format!("{MOCK_URL}{path}"), body);
        if is_keyed {
            write = with_header(write, "idempotency-key", path);
        }
        if is_conditional {
            write = with_header(write, "if-match", "\"v0\"");
        }
        let outcome = self.client.clone().oneshot(write).await.map(|response| response.status());
        // An abandoned attempt may still reach its handler.
        sleep(secs(1)).await;

        let write = self.server.get_write(path);
        let context = format!(
            "seed {}: {method} {path}, keyed {is_keyed}, conditional {is_conditional}: {outcome:?}, {write:?}",
            self.seed
        );
        if is_conditional || (!is_keyed && matches!(method, "POST" | "PATCH")) {
            assert!(write.handler_count <= 1, "processed twice: {context}");
            coverage.applied_unrepeatable_count += write.handler_count;
        }
        match outcome {
            Ok(status) if write.is_applied && (is_keyed || is_conditional) => {
                assert!(!status.is_client_error(), "reported as refused: {context}");
            }
            Err(error) if write.is_applied => {
                assert!(error.is_outcome_unknown(), "reported as not sent: {context}");
                coverage.unknown_outcome_count += 1;
            }
            _ => {}
        }
    }

    async fn check_read(&mut self, coverage: &mut Coverage) {
        let user = self.rng.choice(USERS).unwrap();
        let mut read = get(&format!("{MOCK_URL}/me"));
        let expected = match self.rng.u8(..4) {
            0 => {
                read = with_header(read, "authorization", user);
                user.to_owned()
            }
            1 => {
                read.extensions_mut().insert(User(user));
                user.to_owned()
            }
            _ => self.jar.get_user(),
        };
        let Ok(response) = self.client.clone().oneshot(read).await else { return };
        coverage.stale_count += u32::from(response.extensions().get::<Stale>().is_some());
        if response.status() == 200
            && let Ok(body) = response.collect().await
        {
            assert_eq!(body.to_bytes(), expected, "seed {}", self.seed);
        }
    }

    async fn log_in(&mut self) {
        let url = format!("{MOCK_URL}/login/{}", self.rng.choice(USERS).unwrap());
        let _ = self.client.clone().oneshot(request("POST", &url, empty())).await;
    }
}

#[tokio::test(start_paused = true)]
async fn no_write_runs_twice_or_is_misreported_and_no_response_crosses_users() {
    let mut coverage = Coverage::default();
    for seed in 0..150 {
        let mut scenario = Scenario::new(seed);
        for index in 0..40 {
            match scenario.rng.u8(..10) {
                0 => scenario.log_in().await,
                1..=4 => scenario.check_write(&format!("/orders/{index}"), &mut coverage).await,
                _ => scenario.check_read(&mut coverage).await,
            }
        }
    }
    let counts =
        [coverage.applied_unrepeatable_count, coverage.unknown_outcome_count, coverage.stale_count];
    assert!(counts.iter().all(|&count| count > 100), "{coverage:?}");
}
