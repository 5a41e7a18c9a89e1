//! The parts of gRPC's service config that concern retries, as gRFC A6 defines them.

use std::time::Duration;

use serde_json::Value;
use tonic::Code;

use super::json::Field;
use super::methods::ByMethod;
use crate::backoff::Backoff;
use crate::error::config::ConfigError;
use crate::retry::Throttle;

const MAX_ATTEMPTS: u32 = 5;

/// The status code names, indexed by numeric code.
const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

#[derive(Clone, Debug, Default)]
pub(super) struct ServiceConfig {
    pub(super) methods: ByMethod<MethodConfig>,
    pub(super) throttle: Option<Throttle>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MethodConfig {
    pub(super) timeout: Option<Duration>,
    pub(super) policy: Option<Policy>,
}

/// A `retryPolicy` or a `hedgingPolicy`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) max_attempts: u32,
    pub(super) backoff: Backoff,
    pub(super) hedge_after: Option<Duration>,
    /// The status codes after which another attempt is made.
    pub(super) codes: Codes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Codes(u32);

impl Codes {
    pub(super) fn contains(self, code: Code) -> bool {
        self.0 & 1 << code as u32 != 0
    }

    fn parse(list: &Field<'_>) -> Result<Self, ConfigError> {
        let number = |value: &Value| match value.as_str() {
            Some(name) => CODE_NAMES.iter().position(|known| known.eq_ignore_ascii_case(name)),
            None => value.as_u64()?.try_into().ok().filter(|&number| number < CODE_NAMES.len()),
        };
        let add =
            |codes, item: &Field<'_>| Ok(codes | 1 << item.convert_value("a status code", number)?);
        list.parse_array()?.iter().try_fold(0, add).map(Self)
    }
}

impl ServiceConfig {
    pub(super) fn parse(json: &str) -> Result<Self, ConfigError> {
        let value = serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(|error| {
            ConfigError::new("service config", format_args!("not JSON: {error}"))
        })?;
        let root = Field::root(&value);
        let mut methods = ByMethod::default();
        for entry in root.get("methodConfig")?.parse_array()? {
            let config = parse_method_config(&entry)?;
            for name in entry.get("name")?.parse_array()? {
                if !methods.insert(parse_method_key(&name)?, config) {
                    return Err(name.create_error("names the same methods as an earlier entry"));
                }
            }
        }
        Ok(Self { methods, throttle: root.get("retryThrottling")?.parse_optional(parse_throttle)? })
    }
}

fn parse_method_key(name: &Field<'_>) -> Result<String, ConfigError> {
    let service = name.get("service")?;
    match (service.parse_string()?, name.get("method")?.parse_string()?) {
        ("", "") => Ok(String::new()),
        ("", _) => Err(service.create_error("is missing, although a method is named")),
        (service, method) => Ok(format!("/{service}/{method}")),
    }
}

fn parse_method_config(entry: &Field<'_>) -> Result<MethodConfig, ConfigError> {
    let hedging = entry.get("hedgingPolicy")?;
    let policy = match (
        entry.get("retryPolicy")?.parse_optional(parse_retry_policy)?,
        hedging.parse_optional(parse_hedging_policy)?,
    ) {
        (Some(_), Some(_)) => {
            return Err(hedging.create_error("is mutually exclusive with `retryPolicy`"));
        }
        (retry, hedging) => retry.or(hedging),
    };
    // The official gRPC clients treat a timeout of zero as no timeout.
    let timeout = entry
        .get("timeout")?
        .parse_optional(Field::parse_duration)?
        .filter(|timeout| !timeout.is_zero());
    Ok(MethodConfig { timeout, policy })
}

fn parse_max_attempts(policy: &Field<'_>) -> Result<u32, ConfigError> {
    let valid = |attempts: f64| attempts >= 2.0 && attempts.fract() == 0.0;
    Ok((policy.get("maxAttempts")?.parse_number("a whole number from 2 up", valid)? as u32)
        .min(MAX_ATTEMPTS))
}

fn parse_retry_policy(policy: &Field<'_>) -> Result<Policy, ConfigError> {
    let max_attempts = parse_max_attempts(policy)?;
    // gRFC A6 multiplies each delay by 0.8 to 1.2. That equals 1.2 times the delay, reduced by a
    // jitter of up to one third.
    let parse_max_delay =
        |name| Ok(policy.get(name)?.parse_positive_duration()?.saturating_mul(6) / 5);
    let first = parse_max_delay("initialBackoff")?;
    let cap = parse_max_delay("maxBackoff")?;
    let factor =
        policy.get("backoffMultiplier")?.parse_number("a number above 0", |factor| factor > 0.0)?;
    let backoff = Backoff::exponential(first, factor, cap).jitter(1.0 / 3.0);
    let list = policy.get("retryableStatusCodes")?;
    match Codes::parse(&list)? {
        Codes(0) => Err(list.create_error("must list at least one status code")),
        codes => Ok(Policy { max_attempts, backoff, hedge_after: None, codes }),
    }
}

fn parse_hedging_policy(policy: &Field<'_>) -> Result<Policy, ConfigError> {
    Ok(Policy {
        max_attempts: parse_max_attempts(policy)?,
        backoff: Backoff::fixed(Duration::ZERO),
        hedge_after: Some(
            policy.get("hedgingDelay")?.parse_optional(Field::parse_duration)?.unwrap_or_default(),
        ),
        codes: Codes::parse(&policy.get("nonFatalStatusCodes")?)?,
    })
}

fn parse_throttle(throttling: &Field<'_>) -> Result<Throttle, ConfigError> {
    let in_range = |tokens: f64| (1.0..=1000.0).contains(&tokens) && tokens.fract() == 0.0;
    let tokens =
        throttling.get("maxTokens")?.parse_number("a whole number from 1 to 1000", in_range)?;
    let ratio = throttling
        .get("tokenRatio")?
        .parse_number("a number from 0.001 up", |ratio| ratio >= 0.001)?;
    // gRFC A6 truncates the ratio to three decimal places. Round first, to remove the
    // floating-point representation error.
    let ratio = ((ratio * 1e9).round() / 1e6).floor() / 1e3;
    Ok(Throttle { counts_failures: true, ..Throttle::new(ratio, tokens as u32) })
}
