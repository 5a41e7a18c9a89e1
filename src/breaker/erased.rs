//! Breakers without their key type, with keys as text.

use std::any::Any;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;

use super::config::BreakerConfig;
#[cfg(feature = "serde")]
use super::dyn_group::OverrideSetter;
use super::dyn_group::{DynBreakerGroup, ErasedGroup};
use super::group::Group;
use super::snapshot::BreakerSnapshot;
use crate::error::label::format_key_unquoted;
use crate::event::Emitter;
use crate::sync::bounded_map::Key;
use crate::sync::sharded_arc::ShardedArc;

impl<K: Key> Group<K> {
    pub(super) fn shared(
        events: Emitter,
        config: BreakerConfig,
        capacity: Option<usize>,
    ) -> ShardedArc<Arc<Self>> {
        let group = Arc::new(Self::new(events, config, capacity));
        group.attach();
        ShardedArc::new(group)
    }

    /// Lets registries, state files and fleets find the group under its current name.
    fn attach(self: &Arc<Self>) {
        self.events.attach(Arc::downgrade(self.get_erased()));
        self.events.attach(Arc::downgrade(self));
    }

    fn get_erased(self: &Arc<Self>) -> &Arc<ErasedGroup> {
        self.erased.get_or_init(|| Arc::new(ErasedGroup(Arc::downgrade(self) as _)))
    }

    /// Returns the key that is displayed as `text`. Without `text`, it returns the key of a single
    /// breaker or of a whole gRPC channel.
    pub(super) fn resolve_key(&self, text: Option<&str>) -> Option<K> {
        let Some(text) = text else {
            return cast(()).or_else(|| self.sole_key.lock().clone());
        };
        self.table()?;
        // A key that is displayed escaped or truncated would parse as a different key.
        let is_displayed_as_text = |key: &K| format_key_unquoted(key).as_deref() == Some(text);
        let find_tracked =
            || self.snapshots().into_iter().map(|(key, _)| key).find(is_displayed_as_text);
        parse_key(text)
            .filter(is_displayed_as_text)
            .or_else(find_tracked)
            .or_else(|| parse_key(text))
    }

    /// Gives the group the name of `events`, and makes `config`, if any, the settings that it was
    /// built with. Its state and its handles stay valid.
    #[cfg(feature = "http")]
    pub(crate) fn reconfigure(self: &Arc<Self>, events: Emitter, config: Option<BreakerConfig>) {
        self.events.bus().detach(&**self.get_erased());
        self.events.bus().detach(&**self);
        self.events.replace(events);
        if let Some(config) = config {
            #[cfg(feature = "serde")]
            self.first_config.replace(Arc::new(config));
            Group::set_config(self, config);
        }
        self.attach();
    }
}

impl<K: Key> DynBreakerGroup for Group<K> {
    fn list_snapshots(&self) -> Vec<(Option<String>, BreakerSnapshot)> {
        let format_key =
            |(key, snapshot)| (self.table().and_then(|_| format_key_unquoted(&key)), snapshot);
        let mut snapshots: Vec<_> = self.snapshots().into_iter().map(format_key).collect();
        snapshots.resize_with(snapshots.len().max(1), Default::default);
        snapshots
    }

    #[cfg(feature = "serde")]
    fn prepare_override(self: Arc<Self>, key: &str) -> Option<OverrideSetter> {
        let key = self.resolve_key(Some(key))?;
        Some(Box::new(move |config| self.override_config(&key, config)))
    }

    #[cfg(feature = "serde")]
    fn get_original_config(&self) -> BreakerConfig {
        **self.first_config
    }

    #[cfg(feature = "serde")]
    fn set_config(&self, config: BreakerConfig) {
        Group::set_config(self, config);
    }
}

pub(super) fn cast<K: 'static>(value: impl Any) -> Option<K> {
    (Box::new(value) as Box<dyn Any>).downcast().ok().map(|key| *key)
}

fn parse_key<K: 'static>(text: &str) -> Option<K> {
    fn parse_as<T: FromStr + 'static, K: 'static>(text: &str) -> Option<K> {
        cast(text.parse::<T>().ok()?)
    }

    let parsers = [
        parse_as::<String, K>,
        parse_as::<SocketAddr, K>,
        parse_as::<usize, K>,
        parse_as::<u64, K>,
        parse_as::<u32, K>,
        parse_as::<u16, K>,
        parse_as::<u8, K>,
        parse_as::<i64, K>,
        parse_as::<i32, K>,
    ];
    parsers.iter().find_map(|parse| parse(text)).or_else(|| cast(Arc::<str>::from(text)))
}
