//! Checks that a stored response is served only to requests that match the original request in
//! every header that `Vary` names.
//!
//! Line tags: `a`, `b` and `c` add a request header of that name, and `v` adds a `Vary` header to
//! the response. `.` sends the request, and `!` sends it while the origin is down.
#![no_main]

use std::mem::take;

use http::header::VARY;
use http::{HeaderMap, HeaderName};
use tower_ballast::http::LastGood;
use tower_ballast_fuzz::*;

struct Exchange {
    request: HeaderMap,
    response: HeaderMap,
}

impl Exchange {
    fn matches_vary(&self, request: &HeaderMap) -> bool {
        let lines = self.response.get_all(VARY).iter();
        let items = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
        items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty()).all(|item| {
            let name = &*String::from_utf8_lossy(item).to_ascii_lowercase();
            let is_name = item.iter().all(is_token) && name != "*";
            is_name && self.request.get_all(name).iter().eq(request.get_all(name))
        })
    }
}

async fn check(input: &[u8]) {
    let cache = Cache::new(LastGood::partitioned(DAY, |_| Some("one user")));
    let (mut request, mut response) = (HeaderMap::new(), HeaderMap::new());
    let mut history = Vec::new();
    for (tag, value) in parse_tagged_lines(input) {
        match tag {
            b'a'..=b'c' => _ = request.append(HeaderName::from_bytes(&[tag]).unwrap(), value),
            b'v' => _ = response.append(VARY, value),
            b'.' => {
                cache.fetch(request.clone(), response.clone(), history.len() as u8).await;
                history
                    .push(Exchange { request: take(&mut request), response: take(&mut response) });
            }
            b'!' => {
                let request = take(&mut request);
                let served = cache.fetch_stale(request.clone()).await.map(usize::from);
                assert!(served.is_none_or(|number| history[number].matches_vary(&request)));
                if history.last().is_some_and(|newest| newest.matches_vary(&request)) {
                    assert_eq!(served, Some(history.len() - 1));
                }
            }
            _ => {}
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run_with_paused_time(check(input)));
