//! The origin of a URI, which is the default key of an HTTP request.

use http::Uri;

use crate::error::config::{ConfigError, require};
use crate::error::redact::Redacted;

/// The maximum length of a DNS name. Longer hosts are truncated to bound the memory of a key.
const HOST_LIMIT: usize = 255;

/// Returns the default key of a request: `scheme://host:port` in lower case, without a default port
/// or user info. The key is empty if `uri` has no host.
///
/// ```
/// let uri = "HTTP://user:secret@Example.com:80/prices?q=1".parse().unwrap();
/// assert_eq!(tower_ballast::http::origin(&uri), "http://example.com");
/// ```
pub fn origin(uri: &Uri) -> String {
    let Some(authority) = uri.authority() else { return String::new() };
    let host = authority.host();
    let scheme = uri.scheme_str();
    let mut origin = String::with_capacity(host.len().min(HOST_LIMIT) + 16);
    if let Some(scheme) = scheme {
        origin.push_str(scheme);
        origin.push_str("://");
    }
    origin.push_str(&host[..host.floor_char_boundary(HOST_LIMIT)]);
    if let Some(port) = authority.port()
        && !matches!((scheme, port.as_u16()), (Some("http"), 80) | (Some("https"), 443))
    {
        let digits = port.as_str().trim_start_matches('0');
        origin.push(':');
        origin.push_str(if digits.is_empty() { "0" } else { digits });
    }
    origin.make_ascii_lowercase();
    origin
}

/// Returns the [`origin`] that a user has written as `text`.
pub(crate) fn parse_origin(text: &str) -> Result<String, ConfigError> {
    let is_origin = |uri: &Uri| {
        // `Uri` accepts any text as a port, and then reports that there is none.
        let has_only_host_and_port = uri.authority().is_some_and(|authority| {
            let port = authority.as_str().strip_prefix(authority.host());
            !authority.as_str().contains('@') && (port == Some("") || authority.port().is_some())
        });
        uri.scheme().is_some()
            && uri.path() == "/"
            && uri.query().is_none()
            && has_only_host_and_port
    };
    let uri = text.trim().parse().ok().filter(is_origin);
    let constraint = r#"only a scheme, a host and an optional port, such as "http://prices""#;
    require(uri.is_some(), "origin", constraint, Redacted(text))?;
    Ok(uri.as_ref().map(origin).unwrap_or_default())
}
