//! The value types of settings files, and deserialization errors that name their field.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{Error, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use crate::backoff::Backoff;
use crate::error::config::ConfigError;
use crate::tier::Tier;

/// The field name of an error that applies to the whole document.
pub(crate) const ROOT_FIELD: &str = "settings";

/// Deserializes a `T`. Tracks the field path, because some formats omit it from their errors.
pub(crate) fn deserialize_with_path<'de, T: Deserialize<'de>>(
    deserializer: impl Deserializer<'de>,
) -> Result<T, ConfigError> {
    serde_path_to_error::deserialize(deserializer).map_err(|error| convert_path_error(&error))
}

fn convert_path_error(error: &serde_path_to_error::Error<impl fmt::Display>) -> ConfigError {
    // `toml` appends the path on a second line.
    let reason = error.inner().to_string().trim_end().replace("\nin `", " in `");
    create_path_error(error.path(), reason)
}

pub(crate) fn create_path_error(path: &serde_path_to_error::Path, reason: String) -> ConfigError {
    // For a syntax error between two fields, the last path segment is unknown and printed as `?`.
    let path = path.to_string();
    let path = path.trim_end_matches(['.', '?']);
    ConfigError::new(if path.is_empty() { ROOT_FIELD } else { path }, reason)
}

/// Deserializes a `T` that is embedded in the application's own file, and passes it to `build`.
pub(crate) fn deserialize_and_build<'de, D: Deserializer<'de>, T: Deserialize<'de>, U>(
    deserializer: D,
    build: impl FnOnce(T) -> Result<U, ConfigError>,
) -> Result<U, D::Error> {
    match serde_path_to_error::deserialize(deserializer) {
        Ok(value) => build(value).map_err(Error::custom),
        Err(error) if error.path().iter().next().is_none() => Err(error.into_inner()),
        Err(error) => Err(Error::custom(convert_path_error(&error))),
    }
}

/// Rejects JSON's `null` in a field that accepts `off`, where it could mean `off` or "unchanged".
pub(crate) fn deserialize_non_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// Deserializes sections by name, and rejects duplicates. A plain map would keep the last one.
pub(crate) fn deserialize_sections<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, T>, D::Error> {
    struct SectionsVisitor<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for SectionsVisitor<T> {
        type Value = BTreeMap<String, T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table with a section for each name")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut sections = BTreeMap::new();
            while let Some((name, section)) = map.next_entry::<String, T>()? {
                if sections.insert(name.clone(), section).is_some() {
                    return Err(Error::custom(format_args!("`{name}` appears twice")));
                }
            }
            Ok(sections)
        }
    }

    deserializer.deserialize_map(SectionsVisitor(PhantomData))
}

/// Implements `Deserialize` for `$setting`. `$build` converts the file representation into it.
macro_rules! deserialize_via {
    ($setting:ty, $build:expr) => {
        impl<'de> serde::Deserialize<'de> for $setting {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::component::values::deserialize_and_build(deserializer, $build)
            }
        }
    };
}
pub(crate) use deserialize_via;

/// A duration that is written with a unit, such as `250ms`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DurationSetting(pub(crate) Duration);

/// A [`DurationSetting`], or `None` for `off`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DurationOrOff(pub(crate) Option<Duration>);

impl DurationOrOff {
    pub(crate) fn unwrap_or_max(self) -> Duration {
        self.0.unwrap_or(Duration::MAX)
    }
}

const EXPECTED_DURATION: &str = r#"a duration with a unit, such as "250ms" or "1.5s""#;

struct DurationVisitor {
    allows_off: bool,
}

impl Visitor<'_> for DurationVisitor {
    type Value = Option<Duration>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{EXPECTED_DURATION}{}", if self.allows_off { r#", or "off""# } else { "" })
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        match parse_duration(text) {
            None if self.allows_off && text.trim() == "off" => Ok(None),
            None => Err(E::invalid_value(Unexpected::Str(text), &self)),
            duration => Ok(duration),
        }
    }
}

pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    // Reject ambiguous input: `humantime` reads `M` as months, `1 30s` as 130 s, and accepts `0`
    // without a unit.
    let words: Vec<_> = text.split_whitespace().collect();
    let is_digit = |character: char| character.is_ascii_digit();
    let lacks_unit =
        words.windows(2).any(|pair| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit));
    let is_unambiguous = !text.contains('M') && !lacks_unit && !words.last()?.ends_with(is_digit);
    // `humantime` panics if the sum of the parts slightly overflows `Duration`.
    is_unambiguous
        .then(|| crate::sync::unwind::catch(|| humantime::parse_duration(text).ok()).ok()?)?
}

impl<'de> Deserialize<'de> for DurationSetting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_str(DurationVisitor { allows_off: false })
            .map(|duration| Self(duration.unwrap_or_default()))
    }
}

impl<'de> Deserialize<'de> for DurationOrOff {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(DurationVisitor { allows_off: true }).map(Self)
    }
}

/// A string or a table. Unlike an untagged enum, this type reports why a value is invalid.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TextOr<S, T> {
    Text(S),
    Table(T),
}

/// The table type of a [`TextOr`].
pub(crate) trait ExpectedForms {
    /// Describes the string form and the table form. Error messages print it after "expected".
    const EXPECTED_FORMS: &str;
}

impl<'de, S: Deserialize<'de>, T: Deserialize<'de> + ExpectedForms> Deserialize<'de>
    for TextOr<S, T>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrVisitor<S, T>(PhantomData<(S, T)>);

        impl<'de, S: Deserialize<'de>, T: Deserialize<'de> + ExpectedForms> Visitor<'de>
            for TextOrVisitor<S, T>
        {
            type Value = TextOr<S, T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(T::EXPECTED_FORMS)
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
                let to_invalid_value = |_: E| E::invalid_value(Unexpected::Str(text), &self);
                S::deserialize(StrDeserializer::new(text))
                    .map(TextOr::Text)
                    .map_err(to_invalid_value)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(TextOr::Table)
            }
        }

        deserializer.deserialize_any(TextOrVisitor(PhantomData))
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Preset {
    Default,
    Network,
    Safety,
    Knowledge,
    Perception,
    Planning,
    Execution,
}

impl Preset {
    pub(crate) fn create_config<T: Default>(
        self,
        network: fn() -> T,
        for_tier: fn(Tier) -> T,
    ) -> T {
        match self {
            Self::Default => T::default(),
            Self::Network => network(),
            Self::Safety => for_tier(Tier::Safety),
            Self::Knowledge => for_tier(Tier::Knowledge),
            Self::Perception => for_tier(Tier::Perception),
            Self::Planning => for_tier(Tier::Planning),
            Self::Execution => for_tier(Tier::Execution),
        }
    }
}

/// A fixed delay, or an exponential backoff.
pub(crate) type BackoffSetting = TextOr<DurationSetting, ExponentialBackoff>;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExponentialBackoff {
    first: DurationSetting,
    factor: Option<f64>,
    cap: DurationOrOff,
    jitter: Option<f64>,
}

impl ExpectedForms for ExponentialBackoff {
    const EXPECTED_FORMS: &str =
        r#"a duration with a unit, such as "250ms", or a table with `first` and `cap`"#;
}

impl From<BackoffSetting> for Backoff {
    fn from(backoff: BackoffSetting) -> Self {
        match backoff {
            TextOr::Text(DurationSetting(delay)) => Self::fixed(delay),
            TextOr::Table(ExponentialBackoff { first, factor, cap, jitter }) => {
                Self::exponential(first.0, factor.unwrap_or(2.0), cap.unwrap_or_max())
                    .jitter(jitter.unwrap_or(0.0))
            }
        }
    }
}

deserialize_via!(Backoff, |backoff: BackoffSetting| Backoff::from(backoff)
    .check()
    .map(|()| backoff.into()));

/// For each field that is `Some` in `$section`, calls the setter of that name on `$builder`.
macro_rules! apply_setters {
    ($builder:ident, $section:expr, { $($field:ident: |$value:pat_param| ($($argument:expr),+),)+ }) => {$(
        if let Some($value) = $section.$field {
            $builder = $builder.$field($($argument),+);
        }
    )+};
}
pub(crate) use apply_setters;

/// Replaces each listed field of `$section` that is `Some` in `$overrides`.
macro_rules! override_fields {
    ($section:expr, $overrides:expr, [$($field:ident),+ $(,)?]) => {$(
        $section.$field = $overrides.$field.or($section.$field);
    )+};
}
pub(crate) use override_fields;
