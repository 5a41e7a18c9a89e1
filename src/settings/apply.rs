//! Applies settings to a running stack, either completely or not at all.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::environment::EnvOverrides;
use super::names::{KnownNames, invalid_key};
#[cfg(feature = "cycle")]
use super::safety::SafetyRules;
use crate::breaker::ErasedGroup;
use crate::component::{Component, SettingsChange};
use crate::error::config::ConfigError;
use crate::error::label::Label;
use crate::event::{EventBus, LabeledComponents, filter_by_type};
use crate::last_good::StoreHandle;
use crate::policy::settings::build_policy;
use crate::policy::{FailureHandler, PolicyCore};
use crate::registry::sections::{Sections, in_section};
use crate::registry::{ActiveSettings, RegistryInner};
use crate::retry::RetryCore;

pub(super) fn apply_settings(
    file: &Sections,
    overrides: &[EnvOverrides],
    registry: &RegistryInner,
) -> Result<(), ConfigError> {
    let mut active = registry.settings.lock();
    let components = registry.list_components();
    let known_names = KnownNames::collect(registry, &components);
    let mut new = file.clone();
    overrides.iter().try_for_each(|overrides| overrides.merge_into(&mut new, &known_names))?;
    known_names.check_sections(&new)?;
    let previous = active.as_deref().map(ActiveSettings::get_sections);
    Planner::apply(&new, previous.unwrap_or(&Sections::default()), &components).map_err(
        |error| match overrides
            .iter()
            .rev()
            .find_map(|overrides| overrides.find_source(error.field()))
        {
            Some(variable) => error.at(variable),
            None => error,
        },
    )?;
    *active = Some(Box::new(new));
    Ok(())
}

impl ActiveSettings for Sections {
    fn get_sections(&self) -> &Sections {
        self
    }

    fn apply_to_bus(&self, bus: &EventBus) {
        apply_or_warn(self, &bus.list_components());
    }

    fn apply_to_component(&self, label: &Label, component: &Arc<dyn Component>) {
        // Wrapping a service does not create a new budget, and must not undo a `set_budget`.
        if component.downcast::<RetryCore>().is_none_or(|core| !core.budget.is_replaced()) {
            apply_or_warn(self, &[(label.clone(), component.clone())]);
        }
    }
}

/// A component that is created later has no caller to which an error could be returned.
fn apply_or_warn(settings: &Sections, components: &[(Label, Arc<dyn Component>)]) {
    if let Err(error) = Planner::apply(settings, &Sections::default(), components) {
        tracing::warn!(target: "tower_ballast", %error, "failed to apply settings to a new component");
    }
}

/// Validates every section and collects its change, before any change is made.
struct Planner<'a> {
    new: &'a Sections,
    previous: &'a Sections,
    components: &'a [(Label, Arc<dyn Component>)],
    #[cfg(feature = "cycle")]
    safety_rules: SafetyRules,
    changes: Vec<SettingsChange>,
}

impl<'a> Planner<'a> {
    fn apply(
        new: &'a Sections,
        previous: &'a Sections,
        components: &'a [(Label, Arc<dyn Component>)],
    ) -> Result<(), ConfigError> {
        let mut planner = Self {
            new,
            previous,
            components,
            #[cfg(feature = "cycle")]
            safety_rules: SafetyRules::new(filter_by_type(components), filter_by_type(components)),
            changes: Vec::new(),
        };
        planner.plan_retries()?;
        planner.plan_breakers()?;
        planner.plan_policies()?;
        planner.plan_last_good();
        planner.plan_components()?;
        planner.changes.into_iter().for_each(|change| change());
        Ok(())
    }

    fn plan_retries(&mut self) -> Result<(), ConfigError> {
        let mut planned_budgets = HashMap::new();
        for Target { label, component: core, default, section } in self
            .find_targets::<RetryCore, _>(|sections| {
                (sections.default.retry.as_ref(), &sections.retry)
            })
        {
            let (name, original) = (label.name(), core.budget.first);
            let base = default
                .map_or(Ok(original), |default| default.merge_onto(original))
                .map_err(in_section("default", "retry"))?;
            let budget = section
                .map_or(Ok(base), |section| section.merge_onto(base))
                .map_err(in_section("retry", name))?;
            #[cfg(feature = "cycle")]
            self.safety_rules.check_budget(name, &original, &budget)?;
            // The clones of one layer share its budget, whatever their names are.
            let earlier = section.and_then(|_| {
                planned_budgets.insert(Arc::as_ptr(&core.budget), (name.to_owned(), budget))
            });
            if let Some((other, _)) = earlier.filter(|(_, other_budget)| *other_budget != budget) {
                let problem =
                    format_args!("shares its budget with `{other}`, whose section differs");
                return Err(ConfigError::new(format!("retry.{name}"), problem));
            }
            self.changes.push(Box::new(move || core.budget.set(budget)));
        }
        Ok(())
    }

    fn plan_breakers(&mut self) -> Result<(), ConfigError> {
        for Target { label, component, default, section } in
            self.find_targets::<ErasedGroup, _>(|sections| {
                (sections.default.breaker.as_ref(), &sections.breaker)
            })
        {
            let Some(group) = component.upgrade() else { continue };
            let section = section.cloned().unwrap_or_default();
            let (name, original) = (label.name(), group.get_original_config());
            let base = default
                .map_or(Ok(original), |default| default.merge_without_keys(original))
                .map_err(in_section("default", "breaker"))?;
            let (config, overrides) =
                section.merge_with_keys(base).map_err(in_section("breaker", name))?;
            #[cfg(feature = "cycle")]
            self.safety_rules.check_breaker(name, &original, &config)?;

            let previous_section = self.previous.breaker.get(name);
            let previous_keys =
                previous_section.into_iter().flat_map(|section| section.keys.keys());
            let removed_keys = previous_keys.filter(|key| !section.keys.contains_key(*key));
            for set_override in removed_keys.filter_map(|key| group.clone().prepare_override(key)) {
                self.changes.push(Box::new(move || set_override(None)));
            }
            for (key, config) in overrides {
                let problem = "this breaker has no keys, or none that can be made from this text";
                let set_override = group
                    .clone()
                    .prepare_override(key)
                    .ok_or_else(|| invalid_key(name, key, problem))?;
                self.changes.push(Box::new(move || set_override(Some(config))));
            }
            self.changes.push(Box::new(move || group.set_config(config)));
        }
        Ok(())
    }

    fn plan_policies(&mut self) -> Result<(), ConfigError> {
        for target in self.find_targets::<PolicyCore, _>(|sections| {
            (sections.default.policy.as_ref(), &sections.policy)
        }) {
            let core = target.component;
            let policy =
                target.section.or(target.default).map_or(Ok(core.initial_policy), build_policy)?;
            #[cfg(feature = "cycle")]
            self.safety_rules.check_policy(target.label.name(), policy)?;
            self.changes.push(Box::new(move || {
                FailureHandler(core).set_policy(policy).expect("the policy has been validated");
            }));
        }
        Ok(())
    }

    fn plan_last_good(&mut self) {
        for Target { component: store, default, section, .. } in self
            .find_targets::<StoreHandle, _>(|sections| {
                (sections.default.last_good.as_ref(), &sections.last_good)
            })
        {
            let mut limits = default.cloned().unwrap_or_default();
            section.into_iter().for_each(|section| limits.override_with(section));
            self.changes
                .push(Box::new(move || store.set_limits(limits.get_ttl(), limits.capacity)));
        }
        // A default TTL for stored responses must not extend the validity of a sensor's output.
        #[cfg(feature = "cycle")]
        for Target { component: node_ttl, section, .. } in
            self.find_targets::<crate::cycle::NodeTtl, _>(|sections| (None, &sections.last_good))
        {
            let ttl = section.and_then(|section| section.get_ttl());
            self.changes.push(Box::new(move || node_ttl.set(ttl)));
        }
    }

    fn plan_components(&mut self) -> Result<(), ConfigError> {
        for Target { label, component, section, .. } in self
            .pair_with_sections(self.components.to_vec(), |sections| (None, &sections.component))
        {
            let change = component
                .prepare_settings(section)
                .map_err(in_section("component", label.name()))?;
            self.changes.extend(change);
        }
        Ok(())
    }

    /// Like [`pair_with_sections`](Self::pair_with_sections), for the components of type `C`.
    fn find_targets<C: Component, S>(&self, select: SelectSections<S>) -> Vec<Target<'a, C, S>> {
        self.pair_with_sections(filter_by_type(self.components), select)
    }

    /// Returns the `components` to which the new or the previous settings apply. Those with a named
    /// section are last, so that it takes precedence where two names share their settings.
    fn pair_with_sections<C: ?Sized, S>(
        &self,
        components: LabeledComponents<C>,
        select: SelectSections<S>,
    ) -> Vec<Target<'a, C, S>> {
        let ((default, named), (previous_default, previous_named)) =
            (select(self.new), select(self.previous));
        let create_target = |(label, component): (Label, _)| {
            let name = label.name();
            let has_default = default.is_some() || previous_default.is_some();
            #[cfg(feature = "cycle")]
            let has_default = has_default && !self.safety_rules.is_protected(name);
            let (default, section) = (default.filter(|_| has_default), named.get(name));
            (has_default || section.is_some() || previous_named.contains_key(name))
                .then_some(Target { label, component, default, section })
        };
        let mut targets: Vec<_> = components.into_iter().filter_map(create_target).collect();
        targets.sort_by(|left, right| left.get_sort_key().cmp(&right.get_sort_key()));
        targets
    }
}

/// Returns the default section and the named sections of one kind.
type SelectSections<S> = fn(&Sections) -> (Option<&S>, &BTreeMap<String, S>);

/// A component and its new sections. With neither section, it reverts to the settings in code.
struct Target<'a, C: ?Sized, S> {
    label: Label,
    component: Arc<C>,
    default: Option<&'a S>,
    section: Option<&'a S>,
}

impl<C: ?Sized, S> Target<'_, C, S> {
    fn get_sort_key(&self) -> (bool, &str) {
        (self.section.is_some(), self.label.name())
    }
}
