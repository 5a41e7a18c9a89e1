//! The components that are attached to an event bus.

use std::sync::{Arc, Weak};

use crate::component::Component;
use crate::error::label::Label;

/// Components with the labels under which they were attached.
pub(crate) type LabeledComponents<C = dyn Component> = Vec<(Label, Arc<C>)>;

/// Lists components without keeping them alive.
#[derive(Default)]
pub(super) struct ComponentList(Vec<(Label, Weak<dyn Component>)>);

impl ComponentList {
    pub(super) fn insert(&mut self, label: Label, component: Weak<dyn Component>) {
        push_and_prune(&mut self.0, (label, component), |(_, component)| is_alive(component));
    }

    #[cfg(feature = "http")]
    pub(super) fn remove(&mut self, component: &dyn Component) {
        self.0.retain(|(_, known)| !std::ptr::addr_eq(known.as_ptr(), component));
    }

    /// Returns the live components. The result may hold the last reference to one, so drop it after
    /// releasing the lock of this list.
    pub(super) fn upgrade_all(&self) -> LabeledComponents {
        let upgrade = |(label, component): &(Label, Weak<dyn Component>)| {
            Some((label.clone(), component.upgrade()?))
        };
        self.0.iter().filter_map(upgrade).collect()
    }
}

/// Returns the `components` of type `C`.
pub(crate) fn filter_by_type<C: Component>(
    components: &[(Label, Arc<dyn Component>)],
) -> LabeledComponents<C> {
    let downcast = |(label, component): &(Label, Arc<dyn Component>)| {
        component.downcast().map(|component| (label.clone(), component))
    };
    components.iter().filter_map(downcast).collect()
}

pub(crate) fn is_alive<T: ?Sized>(reference: &Weak<T>) -> bool {
    reference.strong_count() > 0
}

/// Appends `item`. Whenever `list` would have to grow, it first removes the items that fail
/// `should_keep`, which costs constant time for each push on average.
pub(crate) fn push_and_prune<T>(list: &mut Vec<T>, item: T, should_keep: impl FnMut(&T) -> bool) {
    if list.len() == list.capacity() {
        list.retain(should_keep);
        list.reserve(list.len());
    }
    list.push(item);
}

#[cfg(test)]
mod tests {
    use super::push_and_prune;

    #[test]
    fn pruning_costs_a_constant_for_each_push() {
        let (mut list, mut visit_count) = (Vec::new(), 0);
        for item in 0..1_000 {
            push_and_prune(&mut list, item, |_| {
                visit_count += 1;
                true
            });
        }
        assert!(visit_count <= 2 * list.len(), "{visit_count}");
    }
}
