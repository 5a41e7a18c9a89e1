//! `Deserialize` implementations for the settings of the HTTP and gRPC layers.

use http::HeaderName;
use http::request::Parts;
use serde::Deserialize;

use crate::component::values::{
    DurationSetting, ExpectedForms, TextOr, apply_setters, deserialize_via,
};
use crate::error::config::{ConfigError, require_nonzero_count, require_nonzero_duration};
use crate::http::{LastGood, Overrides, ReplayLimits};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `scope` and `ttl`")]
struct LastGoodTable {
    /// This field is required, like the choice of constructor in code.
    scope: TextOr<Public, Partitioned>,
    ttl: DurationSetting,
    #[serde(default)]
    allow_headers: Vec<String>,
    capacity: Option<usize>,
    max_answer_bytes: Option<usize>,
    max_total_bytes: Option<usize>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Public {
    Public,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Partitioned {
    header: String,
}

impl ExpectedForms for Partitioned {
    const EXPECTED_FORMS: &str =
        r#""public", or a table with the `header` that identifies the caller"#;
}

fn parse_header_name(field: &str, name: &str) -> Result<HeaderName, ConfigError> {
    name.parse().map_err(|_| ConfigError::new(field, format_args!("{name:?} is not a header name")))
}

/// Returns the value of the header `name`, or `None` if it is missing, empty or repeated.
fn get_partition_key(request: &Parts, name: &HeaderName) -> Option<http::HeaderValue> {
    let mut values = request.headers.get_all(name).iter();
    values.next().filter(|value| !value.is_empty() && values.next().is_none()).cloned()
}

deserialize_via!(LastGood, |table: LastGoodTable| {
    let mut last_good = match table.scope {
        TextOr::Text(Public::Public) => LastGood::public(table.ttl.0),
        TextOr::Table(scope) => {
            let name = parse_header_name("scope.header", &scope.header)?;
            LastGood::partitioned(table.ttl.0, move |request| get_partition_key(request, &name))
        }
    };
    for name in &table.allow_headers {
        last_good = last_good.allow_header(parse_header_name("allow_headers", name)?);
    }
    apply_setters!(last_good, table, {
        capacity: |capacity| (capacity),
        max_answer_bytes: |bytes| (bytes),
        max_total_bytes: |bytes| (bytes),
    });
    Ok(last_good)
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `per_request` or `total`")]
struct ReplayTable {
    per_request: Option<usize>,
    total: Option<usize>,
}

deserialize_via!(ReplayLimits, |table: ReplayTable| {
    let ReplayLimits { per_request, total } = ReplayLimits::default();
    Ok(ReplayLimits {
        per_request: table.per_request.unwrap_or(per_request),
        total: table.total.unwrap_or(total),
    })
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of overrides")]
struct OverridesTable {
    max_attempts: Option<u32>,
    deadline: Option<DurationSetting>,
    attempt_timeout: Option<DurationSetting>,
    repeatable: Option<bool>,
}

deserialize_via!(Overrides, |table: OverridesTable| {
    table
        .max_attempts
        .map_or(Ok(()), |attempts| require_nonzero_count("max_attempts", attempts))?;
    table.deadline.map_or(Ok(()), |deadline| require_nonzero_duration("deadline", deadline.0))?;
    table
        .attempt_timeout
        .map_or(Ok(()), |timeout| require_nonzero_duration("attempt_timeout", timeout.0))?;
    let mut overrides = Overrides::new();
    apply_setters!(overrides, table, {
        max_attempts: |attempts| (attempts),
        deadline: |deadline| (deadline.0),
        attempt_timeout: |timeout| (timeout.0),
        repeatable: |repeatable| (repeatable),
    });
    Ok(overrides)
});
