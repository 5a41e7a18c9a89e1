//! A parser for the `Cache-Control` directives that affect last-good (RFC 9111 and RFC 5861).

use std::time::Duration;

use http::HeaderMap;
use http::header::CACHE_CONTROL;

use crate::transport::retry_after::parse_seconds;

#[derive(Debug, Default, PartialEq)]
pub(super) struct CacheControl {
    /// True for `no-store` or `no-cache`, or for a malformed field that might contain either.
    pub(super) forbidden: bool,
    pub(super) private: bool,
    /// True if the response must not be served once it is stale.
    pub(super) revalidate: bool,
    pub(super) max_age: Option<Duration>,
    pub(super) s_maxage: Option<Duration>,
    pub(super) stale_if_error: Option<Duration>,
}

impl CacheControl {
    pub(super) fn parse(headers: &HeaderMap) -> Self {
        let mut control = Self::default();
        for field in headers.get_all(CACHE_CONTROL) {
            let mut quoted = false;
            let separates = |byte: &u8| {
                quoted ^= *byte == b'"';
                // Accept a semicolon as a separator, because servers often send one instead of a
                // comma.
                !quoted && matches!(byte, b',' | b';')
            };
            field
                .as_bytes()
                .split(separates)
                .for_each(|directive| control.apply_directive(directive));
            control.forbidden |= quoted || field.as_bytes().contains(&b'\\');
        }
        control
    }

    fn apply_directive(&mut self, directive: &[u8]) {
        let mut halves = directive.splitn(2, |&byte| byte == b'=');
        let name = halves.next().unwrap_or_default().trim_ascii().to_ascii_lowercase();
        let value = halves.next().unwrap_or_default().trim_ascii();
        let quoted = value.strip_circumfix(b"\"", b"\"");
        let value = quoted.unwrap_or(value);
        self.forbidden |= !is_token(&name) || (quoted.is_none() && !is_token(value));
        // If a directive is repeated, the shortest duration applies. An invalid value counts as
        // zero.
        let shorten = |time: &mut Option<Duration>| {
            *time =
                Some(parse_seconds(value).unwrap_or_default().min(time.unwrap_or(Duration::MAX)));
        };
        match &name[..] {
            b"no-store" | b"no-cache" => self.forbidden = true,
            b"private" => self.private = true,
            b"must-revalidate" | b"proxy-revalidate" => self.revalidate = true,
            b"max-age" => shorten(&mut self.max_age),
            b"stale-if-error" => shorten(&mut self.stale_if_error),
            b"s-maxage" => {
                self.revalidate = true;
                shorten(&mut self.s_maxage);
            }
            _ => {}
        }
    }
}

fn is_token(text: &[u8]) -> bool {
    text.iter().all(|&byte| byte.is_ascii_graphic() && byte != b'"')
}
