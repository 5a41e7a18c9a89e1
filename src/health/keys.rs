//! Detects a mistyped breaker key in a command, which would create a breaker that no call uses.

use crate::breaker::ErasedGroup;
use crate::event::{EventBus, filter_by_type};
use crate::service::origin::parse_origin;

/// Returns why no call to the breakers `name` of `bus` can have `key`.
pub(super) fn validate_breaker_key(bus: &EventBus, name: &str, key: &str) -> Result<(), String> {
    let listed_keys: Vec<_> = filter_by_type::<ErasedGroup>(&bus.list_components())
        .into_iter()
        .filter(|(label, _)| label.name() == name)
        .filter_map(|(_, group)| group.upgrade())
        .flat_map(|group| group.list_snapshots())
        .filter_map(|(key, _)| key)
        .collect();
    if listed_keys.iter().any(|listed| listed == key) {
        return Ok(());
    }
    let schema = bus.list_schemas().into_iter().find(|(layer_name, _)| layer_name == name);
    let validator = schema.and_then(|(_, schema)| schema.breakers);
    let variants = list_origin_variants(key);
    // Breakers that the user created have no validator, so only a listed origin reveals the mistake.
    if let Some(origin) = listed_keys.iter().find(|listed| variants.contains(listed)) {
        Err(format!("has no key `{key}`; did you mean `{origin}`?"))
    } else if let Some(validator) = validator.filter(|validator| !(validator.fits)(key)) {
        Err(format!("has no key `{key}`: {}", validator.problem))
    } else {
        Ok(())
    }
}

/// Returns the origins that `key` may stand for, in another spelling or without the scheme.
fn list_origin_variants(key: &str) -> Vec<String> {
    let parse_variant = |scheme| parse_origin(&format!("{scheme}{key}")).ok();
    ["", "http://", "https://"].into_iter().filter_map(parse_variant).collect()
}
