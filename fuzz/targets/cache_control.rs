//! Checks that well-formed `Cache-Control` directives are applied exactly, and that a prohibition
//! is applied even if the header is malformed.
//!
//! Line tags: `c` is the response's `Cache-Control`, `a` is its `Age`, `r` is the `Cache-Control`
//! of the later request, and `w` is the delay before that request, in seconds.
#![no_main]

use std::time::Duration;

use http::header::{AGE, CACHE_CONTROL};
use http::{HeaderMap, HeaderValue};
use tower_ballast::http::LastGood;
use tower_ballast_fuzz::*;

const TTL: u64 = 100_000;

struct Directives(Vec<(Vec<u8>, Vec<u8>)>);

impl Directives {
    /// Parses by the grammar of RFC 9111, except for escape sequences, which the crate does not
    /// interpret.
    fn parse(headers: &HeaderMap) -> Option<Self> {
        let token = |text: &[u8]| text.iter().take_while(|byte| is_token(byte)).count();
        let mut all = Vec::new();
        for field in headers.get_all(CACHE_CONTROL) {
            let mut rest =
                Some(field.as_bytes().trim_ascii()).filter(|bytes| !bytes.contains(&b'\\'))?;
            while !rest.is_empty() {
                let (name, mut value);
                ((name, rest), value) = (rest.split_at(token(rest)), &b""[..]);
                match rest {
                    _ if name.is_empty() => {}
                    [b'=', b'"', quoted @ ..] => {
                        let end = quoted.iter().position(|&byte| byte == b'"')?;
                        (value, rest) = (&quoted[..end], &quoted[end + 1..]);
                    }
                    [b'=', plain @ ..] if token(plain) > 0 => {
                        (value, rest) = plain.split_at(token(plain));
                    }
                    _ => {}
                }
                all.push((name.to_ascii_lowercase(), value.to_vec()));
                if !rest.is_empty() {
                    rest = rest.trim_ascii().strip_prefix(b",")?.trim_ascii();
                }
            }
        }
        Some(Self(all))
    }

    fn has(&self, names: &[&str]) -> bool {
        self.0.iter().any(|directive| names.iter().any(|name| directive.0 == name.as_bytes()))
    }

    fn seconds(&self, name: &str) -> Option<u64> {
        let named = self.0.iter().filter(|directive| directive.0 == name.as_bytes());
        named.map(|directive| parse_number(directive.1.trim_ascii()).unwrap_or(0)).min()
    }
}

fn may_serve(response: &Directives, request: &Directives, age: u64) -> bool {
    let fresh = response.seconds("s-maxage").or(response.seconds("max-age")).unwrap_or(0);
    let is_within = |grace: u64| age < fresh.saturating_add(grace);
    let suits_request = match request.seconds("stale-if-error") {
        Some(grace) => is_within(grace),
        None => request.seconds("max-age").is_none_or(|limit| age < limit),
    };
    suits_request
        && !request.has(&["no-store", "no-cache"])
        && !response.has(&["no-store", "no-cache", "private"])
        && (is_within(0) || !response.has(&["must-revalidate", "proxy-revalidate", "s-maxage"]))
        && is_within(response.seconds("stale-if-error").unwrap_or(u64::MAX))
}

/// Returns whether the text contains a prohibiting directive as a word, regardless of the grammar.
fn contains_prohibition(field: &HeaderValue, prohibitions: &[&str]) -> bool {
    let text = String::from_utf8_lossy(field.as_bytes()).to_ascii_lowercase();
    let words: Vec<_> = text.split([',', ';', ' ', '\t']).filter(|word| !word.is_empty()).collect();
    let is_value = |index: usize| index > 0 && words[index - 1].ends_with('=');
    !text.contains('"')
        && (0..words.len()).any(|index| prohibitions.contains(&words[index]) && !is_value(index))
}

async fn check(input: &[u8]) {
    let fields = |tag| -> HeaderMap {
        parse_tagged_lines(input)
            .filter(|line| line.0 == tag)
            .map(|(_, value)| (CACHE_CONTROL, value))
            .collect()
    };
    let (mut response, request) = (fields(b'c'), fields(b'r'));
    let seconds =
        |tag| find_line(input, tag).and_then(|value| parse_number(value.as_bytes())).unwrap_or(0);
    let (on_arrival, waited) = (seconds(b'a'), seconds(b'w') % TTL);
    response.insert(AGE, on_arrival.into());

    let cache = Cache::new(LastGood::public(Duration::from_secs(TTL)).allow_header(CACHE_CONTROL));
    cache.fetch(HeaderMap::new(), response.clone(), 0).await;
    tokio::time::advance(Duration::from_secs(waited)).await;
    let was_served = cache.fetch_stale(request.clone()).await.is_some();

    // An age that overflows cannot be ordered against an unbounded limit, so either result is
    // valid.
    let age = Some(on_arrival.saturating_add(waited)).filter(|&age| age < u64::MAX);
    if let (Some(response), Some(request), Some(age)) =
        (Directives::parse(&response), Directives::parse(&request), age)
    {
        assert_eq!(was_served, may_serve(&response, &request, age));
    }
    let forbids = |headers: &HeaderMap, words| {
        headers.get_all(CACHE_CONTROL).iter().any(|field| contains_prohibition(field, words))
    };
    assert!(!(was_served && forbids(&response, &["no-store", "no-cache", "private"])));
    assert!(!(was_served && forbids(&request, &["no-store", "no-cache"])));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run_with_paused_time(check(input)));
