//! Refuses sections and keys that would have no effect, such as a misspelled name.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::breaker::ErasedGroup;
use crate::component::Component;
use crate::error::config::ConfigError;
use crate::event::{LabeledComponents, SettingsSchema, filter_by_type};
use crate::last_good::StoreHandle;
use crate::policy::PolicyCore;
use crate::registry::RegistryInner;
use crate::registry::sections::Sections;
use crate::retry::RetryCore;

/// The number of known names that an error lists.
const MAX_LISTED_NAMES: usize = 20;

/// The registered names that accept each kind of section.
pub(super) struct KnownNames {
    pub(super) retry: BTreeSet<String>,
    pub(super) breaker: BTreeSet<String>,
    pub(super) policy: BTreeSet<String>,
    pub(super) last_good: BTreeSet<String>,
    pub(super) component: BTreeSet<String>,
    /// The nodes without a store. In their `last_good` section only `ttl` has an effect.
    ttl_only: BTreeSet<String>,
    schemas: HashMap<String, Vec<SettingsSchema>>,
}

impl KnownNames {
    pub(super) fn collect(registry: &RegistryInner, components: &LabeledComponents) -> Self {
        let mut breaker = list_names::<ErasedGroup>(components);
        let mut stores = list_names::<StoreHandle>(components);
        let mut schemas = HashMap::<_, Vec<_>>::new();
        for (name, schema) in registry.list_buses().iter().flat_map(|bus| bus.list_schemas()) {
            breaker.extend(schema.breakers.map(|_| name.clone()));
            stores.extend(schema.stores.then(|| name.clone()));
            schemas.entry(name).or_default().push(schema);
        }
        #[cfg(feature = "cycle")]
        let ttl_only = &list_names::<crate::cycle::NodeTtl>(components) - &stores;
        #[cfg(not(feature = "cycle"))]
        let ttl_only = BTreeSet::new();
        let configurable = components.iter().filter(|(_, component)| {
            matches!(component.clone().prepare_settings(None), Ok(Some(_)))
        });
        Self {
            retry: list_names::<RetryCore>(components),
            breaker,
            policy: list_names::<PolicyCore>(components),
            last_good: &stores | &ttl_only,
            component: configurable.map(|(label, _)| label.name().to_owned()).collect(),
            ttl_only,
            schemas,
        }
    }

    pub(super) fn check_sections(&self, sections: &Sections) -> Result<(), ConfigError> {
        check_known("retry", &sections.retry, &self.retry)?;
        check_known("breaker", &sections.breaker, &self.breaker)?;
        check_known("policy", &sections.policy, &self.policy)?;
        for (name, section) in &sections.last_good {
            if section.capacity.is_some() && self.ttl_only.contains(name) {
                let problem = "a node keeps one value for each output, and has only a `ttl`";
                return Err(ConfigError::new(format!("last_good.{name}.capacity"), problem));
            }
        }
        check_known("last_good", &sections.last_good, &self.last_good)?;
        check_known("component", &sections.component, &self.component)?;
        check_breaker_keys(sections, &self.schemas)
    }
}

pub(super) fn unknown_name(kind: &str, name: &str, known_names: &BTreeSet<String>) -> ConfigError {
    let examples: Vec<_> = known_names.iter().take(MAX_LISTED_NAMES).collect();
    let problem =
        format_args!("nothing registered has a `{kind}` of this name; there are {examples:?}");
    ConfigError::new(format!("{kind}.{name}"), problem)
}

pub(super) fn invalid_key(name: &str, key: &str, problem: &str) -> ConfigError {
    ConfigError::new(format!("breaker.{name}.keys.{key}"), problem)
}

fn list_names<C: Component>(components: &LabeledComponents) -> BTreeSet<String> {
    filter_by_type::<C>(components).into_iter().map(|(label, _)| label.name().to_owned()).collect()
}

fn check_known<S>(
    kind: &str,
    sections: &BTreeMap<String, S>,
    known_names: &BTreeSet<String>,
) -> Result<(), ConfigError> {
    let unknown = sections.keys().find(|name| !known_names.contains(*name));
    unknown.map_or(Ok(()), |name| Err(unknown_name(kind, name, known_names)))
}

fn check_breaker_keys(
    sections: &Sections,
    schemas: &HashMap<String, Vec<SettingsSchema>>,
) -> Result<(), ConfigError> {
    for (name, section) in &sections.breaker {
        let layers = schemas.get(name).into_iter().flatten();
        let validators: Vec<_> = layers.filter_map(|schema| schema.breakers).collect();
        let is_invalid = |key: &&String| !validators.iter().any(|validator| (validator.fits)(key));
        if let (Some(key), Some(validator)) =
            (section.keys.keys().find(is_invalid), validators.first())
        {
            return Err(invalid_key(name, key, validator.problem));
        }
    }
    Ok(())
}
