//! Components and subscriptions, as a crate that extends this one uses them.

use std::sync::Arc;
use std::sync::mpsc::channel;

use tower_ballast::component::{Component, Emitter, Status};
use tower_ballast::registry::{Register, Registry};
use tower_ballast::{BreakerConfig, CircuitBreaker};

#[test]
fn dropping_a_subscription_removes_only_its_listener() {
    let breaker = CircuitBreaker::new("prices", BreakerConfig::default());
    let [(first, first_events), (_second, second_events)] = [(); 2].map(|()| {
        let (sender, events) = channel();
        (breaker.subscribe_scoped(move |event| sender.send(event.kind.name()).unwrap()), events)
    });
    breaker.force_open();
    drop(first);
    breaker.reset();
    assert_eq!(first_events.iter().collect::<Vec<_>>(), ["opened"]);
    assert_eq!(second_events.try_iter().collect::<Vec<_>>(), ["opened", "closed"]);
}

#[cfg(feature = "serde")]
mod settings {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use tower_ballast::ConfigError;
    use tower_ballast::component::{Component, Emitter, Section, SettingsChange};
    use tower_ballast::registry::{Register, Registry};
    use tower_ballast::settings::Settings;

    const ORIGINAL_LIMIT: u32 = 1;

    struct Limit {
        value: AtomicU32,
        events: Emitter,
    }

    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct LimitSection {
        limit: u32,
    }

    impl Component for Limit {
        fn kind(&self) -> &'static str {
            "limit"
        }

        fn prepare_settings(
            self: Arc<Self>,
            section: Option<&Section>,
        ) -> Result<Option<SettingsChange>, ConfigError> {
            let section = section.map(Section::parse::<LimitSection>).transpose()?;
            let limit = section.map_or(ORIGINAL_LIMIT, |section| section.limit);
            Ok(Some(Box::new(move || self.value.store(limit, Relaxed))))
        }
    }

    impl Register for Limit {
        fn events(&self) -> &Emitter {
            &self.events
        }
    }

    fn register_limit(registry: &Registry, name: &str) -> Arc<Limit> {
        let limit = Arc::new(Limit { value: ORIGINAL_LIMIT.into(), events: Emitter::new(name) });
        limit.events.attach(Arc::downgrade(&limit));
        registry.register(&*limit);
        limit
    }

    fn apply_toml(registry: &Registry, toml: &str) -> Result<(), ConfigError> {
        Settings::from_toml(toml)?.apply(registry)
    }

    #[test]
    fn a_section_applies_to_current_and_later_components_until_it_is_removed() {
        let registry = Registry::new();
        let early = register_limit(&registry, "a");
        apply_toml(&registry, "component.a.limit = 7").unwrap();
        let limits = [early, register_limit(&registry, "a")];
        assert!(limits.iter().all(|limit| limit.value.load(Relaxed) == 7));
        apply_toml(&registry, "").unwrap();
        assert!(limits.iter().all(|limit| limit.value.load(Relaxed) == ORIGINAL_LIMIT));
    }

    #[test]
    fn an_invalid_section_is_named_and_nothing_changes() {
        let registry = Registry::new();
        let limits = ["a", "b"].map(|name| register_limit(&registry, name));
        for (toml, field) in [
            ("component.b.limit = 'many'", "component.b.limit"),
            ("component.b.limt = 2", "component.b.limt"),
            ("component.c.limit = 2", "component.c"),
        ] {
            let error = apply_toml(&registry, &format!("component.a.limit = 7\n{toml}"));
            assert_eq!(error.unwrap_err().field(), field);
        }
        assert_eq!(limits[0].value.load(Relaxed), ORIGINAL_LIMIT);
    }
}

#[test]
fn a_component_that_panics_is_left_out_of_the_snapshot() {
    struct Sensor(Option<&'static str>);

    impl Component for Sensor {
        fn kind(&self) -> &'static str {
            "sensor"
        }

        fn snapshot(&self) -> Option<Status> {
            Some(Status::healthy(self.0.unwrap()))
        }
    }

    struct SensorLayer(Emitter);

    impl Register for SensorLayer {
        fn events(&self) -> &Emitter {
            &self.0
        }
    }

    let (layer, registry) = (SensorLayer(Emitter::new("sensors")), Registry::new());
    let sensors = [None, Some("active")].map(|state| Arc::new(Sensor(state)));
    sensors.iter().for_each(|sensor| layer.0.attach(Arc::downgrade(sensor)));
    let components = registry.register(&layer).snapshot().components;
    let statuses = components.iter().map(|entry| (entry.status.kind, entry.status.state));
    assert_eq!(statuses.collect::<Vec<_>>(), [("sensor", "active")]);
}
