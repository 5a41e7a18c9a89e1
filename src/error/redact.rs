//! Removes the parts of URLs that may hold secrets from the text of an error.

use std::fmt;

const PLACEHOLDER: &str = "***";
/// The separator after a URL's scheme, in its literal and its JSON-escaped form.
const SCHEME_SEPARATORS: [&str; 2] = ["://", r":\/\/"];
/// Characters that, at the end of a word, belong to the surrounding text and not to the URL.
const TRAILING_PUNCTUATION: &str = ")]}>\"'`\\,.;:";

/// Formats a value with the user info, path, query and fragment of each URL removed.
pub(crate) struct Redacted<T>(pub(crate) T);

impl<T: fmt::Display> fmt::Display for Redacted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact_text(&self.0.to_string()))
    }
}

impl<T: fmt::Debug> fmt::Debug for Redacted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact_text(&redact_url_structs(&format!("{:?}", self.0))))
    }
}

/// Replaces the `Debug` output of each `url::Url` in `text`. That output has a field for each URL
/// component, and `fragment` is the last field.
fn redact_url_structs(mut text: &str) -> String {
    let mut output = String::new();
    while let Some((before, fields)) = text.split_once("Url { scheme: ")
        && let Some((_, fragment)) = fields.split_once(", fragment: ")
        && let Some((_, after)) = fragment.split_once(" }")
    {
        output.extend([before, "Url { .. }"]);
        text = after;
    }
    output + text
}

/// Redacts each URL and query string in `text`. A URL is assumed to extend to the next whitespace,
/// because any other character may be part of it.
fn redact_text(text: &str) -> String {
    let is_trailing = |c: char| c.is_whitespace() || TRAILING_PUNCTUATION.contains(c);
    let mut output = String::new();
    for word in text.split_inclusive(char::is_whitespace) {
        let (word, trailer) = word.split_at(word.trim_end_matches(is_trailing).len());
        let (word, query_placeholder) = match find_query(word) {
            // A password may contain what looks like a query, so `redact_url` needs all of it.
            Some(index) if split_scheme(&word[..index]).is_none() => (&word[..=index], PLACEHOLDER),
            _ => (word, ""),
        };
        match split_scheme(word) {
            Some((scheme, rest)) => output.extend([scheme, &redact_url(rest)]),
            None => output.extend([word, query_placeholder]),
        }
        output.push_str(trailer);
    }
    output
}

/// Splits `word` after its first scheme separator.
fn split_scheme(word: &str) -> Option<(&str, &str)> {
    let find_end = |separator: &str| Some(word.find(separator)? + separator.len());
    SCHEME_SEPARATORS.into_iter().filter_map(find_end).min().map(|index| word.split_at(index))
}

/// Returns the index of the `?` or `&` before the first `name=`, as in `/prices?api_key=1`.
fn find_query(word: &str) -> Option<usize> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-.%[]$".contains(c);
    word.match_indices(['?', '&']).map(|(index, _)| index).find(|index| {
        let parameter = &word[index + 1..];
        parameter.starts_with(is_name) && parameter.trim_start_matches(is_name).starts_with('=')
    })
}

/// Redacts the part of a URL that follows its scheme separator.
fn redact_url(url: &str) -> String {
    let (authority, path) = url.split_at(url.find(['/', '\\', '?', '#']).unwrap_or(url.len()));
    let host = authority.rsplit('@').next().unwrap_or_default();
    // An unescaped `/`, `?` or `#` in a password makes its first part look like the host.
    let may_be_user_info = authority.contains(':') && path.contains('@');
    if may_be_user_info || !is_host_and_port(host) {
        PLACEHOLDER.to_owned()
    } else if matches!(path, "" | "/") {
        format!("{host}{path}")
    } else {
        format!("{host}/{PLACEHOLDER}")
    }
}

fn is_host_and_port(text: &str) -> bool {
    // The closing bracket of an IPv6 address may have been trimmed as trailing punctuation.
    if let Some(address) = text.strip_prefix('[') {
        return address.chars().all(|c| c.is_ascii_hexdigit() || ":.]".contains(c));
    }
    let (host, port) = text.split_once(':').unwrap_or((text, ""));
    host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c))
        && port.chars().all(|c| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_scheme_host_and_port_of_a_url_remain() {
        for (text, expected) in [
            ("for url (https://a.test/v1?key=s): reset", "for url (https://a.test/***): reset"),
            ("https://a.test:8443?key=s", "https://a.test:8443/***"),
            ("https://a.test#s", "https://a.test/***"),
            ("https://a.test/bot1:s/send\nnext", "https://a.test/***\nnext"),
            ("https://a.test/a(s)'s\"s?k=[s]s", "https://a.test/***"),
            ("https://a.test/?mail=s@s.test", "https://a.test/***"),
            (
                "\"http://[::1]:80/s\", wss://é.test/s.",
                "\"http://[::1]:80/***\", wss://é.test/***.",
            ),
            ("postgres://s:s@db.test:5432", "postgres://db.test:5432"),
            ("redis://:s@s@db.test/0", "redis://db.test/***"),
            ("redis://s:1/s@db.test", "redis://***"),
            ("redis://s:s@s?s=s@db.test", "redis://***"),
            ("redis://s:s", "redis://***"),
            ("http://a.test,http://s:s@b.test/s", "http://***"),
            (r#"{"url":"https:\/\/s:s@a.test\/s"}"#, r#"{"url":"https:\/\/a.test/***"}"#),
            ("GET /prices?api_key=s failed", "GET /prices?*** failed"),
            ("a.test/login?key=s&next=https://b.test", "a.test/login?***"),
            ("https://a.test/?q=new york&key=s", "https://a.test/*** york&***"),
        ] {
            assert_eq!(Redacted(text).to_string(), expected);
            assert_eq!(Redacted(expected).to_string(), expected);
        }
    }

    #[test]
    fn text_without_secrets_is_unchanged() {
        for text in [
            "",
            "is it up? a & b = c;  see /etc/hosts\r\n",
            "(https://a.test:8443/) http://[::1] http://[::1]:80, https://",
            "std::io::Error: mail root@a.test",
        ] {
            assert_eq!(Redacted(text).to_string(), text);
        }
    }

    #[test]
    fn debug_output_omits_the_fields_of_a_parsed_url() {
        let url = reqwest::Url::parse("https://s:s@a.test/s?key=s#s").unwrap();
        let output = format!("{:#?}", Redacted((&url, 503, url.as_str(), &url)));
        assert_eq!(output, r#"(Url { .. }, 503, "https://a.test/***", Url { .. })"#);
    }
}
