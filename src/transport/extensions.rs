//! Detection of request extensions that might identify a caller.

use http::Extensions;

/// Extensions that axum, hyper, reqwest and tonic add to a request, and that describe its route,
/// limits or encoding. Some of the types are private, so all are matched by name.
const FRAMEWORK_TYPES: [&str; 10] = [
    "axum::extract::matched_path::MatchedNestedPath",
    "axum::extract::matched_path::MatchedPath",
    "axum::extract::nested_path::NestedPath",
    "axum::extract::original_uri::OriginalUri",
    "axum::routing::url_params::UrlParams",
    "axum_core::extract::default_body_limit::DefaultBodyLimitKind",
    "hyper::ext::HeaderCaseMap",
    "hyper_util::client::legacy::connect::capture::CaptureConnectionExtension",
    "reqwest::config::RequestConfig<reqwest::config::TotalTimeout>",
    "tonic::extensions::GrpcMethod<'_>",
];

/// Returns whether every extension belongs to this crate, to `FRAMEWORK_TYPES` or to
/// `allowed_types`.
///
/// `Extensions` lists its types only in its `Debug` output. If that format changes, no name matches
/// and the request bypasses the store.
pub(crate) fn are_all_known(extensions: &Extensions, allowed_types: &[&str]) -> bool {
    let is_known = |name: &&str| {
        name.starts_with(concat!(env!("CARGO_CRATE_NAME"), "::"))
            || FRAMEWORK_TYPES.contains(name)
            || allowed_types.contains(name)
    };
    extensions.is_empty() || {
        let listing = format!("{extensions:#?}");
        let names = listing.lines().map(|line| line.trim_matches([' ', ',']));
        names.filter(is_known).count() == extensions.len()
    }
}
