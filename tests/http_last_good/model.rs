//! Random overlapping calls: whatever is served belongs to the requester, and has not been evicted.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use http::request::Builder;
use tokio::time::sleep;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Requester {
    page: u8,
    user: u8,
    language: u8,
}

impl Requester {
    fn request(self) -> Builder {
        let request = get_as_user(&self.user.to_string()).uri(format!("{URL}/{}", self.page));
        request.header("accept-language", self.language.to_string())
    }
}

/// Responses to calls that started before `step` must no longer be served to these requesters.
struct Eviction {
    page: u8,
    /// `None` for all users.
    user: Option<u8>,
    step: u32,
}

struct Model {
    client: Client,
    seed: u64,
    steps: Cell<u32>,
    evictions: RefCell<Vec<Eviction>>,
    served: Cell<u32>,
}

impl Model {
    fn step(&self) -> u32 {
        self.steps.replace(self.steps.get() + 1)
    }

    async fn act(&self, rng: &mut Rng) {
        let requester = Requester { page: rng.u8(..2), user: rng.u8(..2), language: rng.u8(..2) };
        let (request, page, start_time) = (requester.request(), requester.page, self.step());
        let delay = Duration::from_millis(rng.u64(..20));
        match rng.u8(..16) {
            0 => {
                self.client
                    .assert_passthrough(request.method("PUT"), status(204).after(delay))
                    .await;
                self.evictions.borrow_mut().push(Eviction { page, user: None, step: self.step() });
            }
            1..=2 => {
                let reply = if rng.bool() { status(403) } else { ok("").header("vary", "*") };
                self.client.assert_passthrough(request, reply.after(delay)).await;
                let eviction = Eviction { page, user: Some(requester.user), step: start_time };
                self.evictions.borrow_mut().push(eviction);
            }
            3..=9 => {
                let vary = if rng.u8(..8) > 0 { "accept-language" } else { "accept-language, te" };
                let reply = ok(format!("{requester:?}@{start_time}")).header("vary", vary);
                let response = self.client.send(request, reply).await.unwrap();
                sleep(delay).await;
                read_text(response).await;
            }
            _ => self.check(requester).await,
        }
    }

    async fn check(&self, requester: Requester) {
        let known = self.evictions.borrow().len();
        let Some(answer) = self.client.get_fallback(requester.request()).await else { return };
        let (owner, start_time) = answer.split_once('@').unwrap();
        assert_eq!(owner, format!("{requester:?}"), "seed {}", self.seed);
        let evicted = self.evictions.borrow()[..known].iter().any(|eviction| {
            eviction.page == requester.page
                && eviction.user.is_none_or(|user| user == requester.user)
                && eviction.step > start_time.parse().unwrap()
        });
        assert!(!evicted, "seed {}: {answer} came back", self.seed);
        self.served.set(self.served.get() + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn no_interleaving_serves_a_foreign_or_an_evicted_response() {
    let mut served = 0;
    for seed in 0..40 {
        let model = &Model {
            client: Client::new(partition_by_user().capacity([1, 2, 3, 5, 100][seed as usize % 5])),
            seed,
            steps: Cell::new(0),
            evictions: RefCell::default(),
            served: Cell::new(0),
        };
        let mut rng = Rng::with_seed(seed);
        join_all([(); 6].map(|()| rng.fork()).map(|mut rng| async move {
            for _ in 0..60 {
                model.act(&mut rng).await;
            }
        }))
        .await;
        served += model.served.get();
    }
    assert!(served > 500, "only {served} answers were checked");
}
