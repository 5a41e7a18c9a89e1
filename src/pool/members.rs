//! The endpoints of a pool, and the selection of one of them.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::health::{CostContext, FAILING_PENALTY, Health};

/// The number of endpoints that are compared, so that a selection takes constant time.
const SAMPLE_SIZE: usize = 5;
/// The number of samples after which the best endpoint is taken although it is failing.
const MAX_SAMPLE_COUNT: usize = 4;
/// Each cost is multiplied by a random factor of up to this much more. That spreads calls over
/// similar endpoints, and lets an endpoint with a faded penalty win.
const COST_JITTER: f64 = 0.5;

/// One endpoint.
pub(crate) struct Member<E> {
    pub(crate) value: E,
    pub(super) name: String,
    /// Shared with the earlier and later members of the same name.
    pub(super) health: Arc<Mutex<Health>>,
}

/// The primary endpoints of a pool, or its backup endpoints.
pub(super) struct Group<E> {
    pub(super) all: Vec<Arc<Member<E>>>,
    /// The members that are not drained.
    pub(super) active: Vec<Arc<Member<E>>>,
}

/// The result of a selection.
pub(super) struct Candidate<'a, E> {
    pub(super) member: &'a Arc<Member<E>>,
    pub(super) cost: f64,
    pub(super) is_failing: bool,
}

impl<'a, E> Candidate<'a, E> {
    pub(super) fn evaluate(member: &'a Arc<Member<E>>, context: &CostContext) -> Self {
        let (cost, penalty) = member.health.lock().compute_cost(context);
        let cost = cost * (1.0 + COST_JITTER * fastrand::f64());
        Self { member, cost, is_failing: penalty >= FAILING_PENALTY }
    }

    pub(super) fn find_cheapest(candidates: impl IntoIterator<Item = Self>) -> Option<Self> {
        candidates.into_iter().min_by(|left, right| left.cost.total_cmp(&right.cost))
    }
}

impl<E> Group<E> {
    /// Creates the members of `endpoints`. A name in `previous` keeps its health.
    pub(super) fn new<'a>(
        endpoints: IndexMap<String, E>,
        previous: impl Iterator<Item = &'a Arc<Member<E>>>,
    ) -> Self
    where
        E: 'a,
    {
        let health_by_name: HashMap<_, _> =
            previous.map(|member| (&member.name, &member.health)).collect();
        let create_member = |(name, value)| {
            let health =
                health_by_name.get(&name).map_or_else(Arc::default, |health| Arc::clone(health));
            Arc::new(Member { value, name, health })
        };
        Self::from_members(endpoints.into_iter().map(create_member).collect())
    }

    pub(super) fn from_members(all: Vec<Arc<Member<E>>>) -> Self {
        let active =
            all.iter().filter(|member| !member.health.lock().is_drained).cloned().collect();
        Self { all, active }
    }

    /// Returns the cheapest member of a random sample of those that satisfy `is_eligible`.
    pub(super) fn select(
        &self,
        context: &CostContext,
        is_eligible: impl Fn(&Member<E>) -> bool,
    ) -> Option<Candidate<'_, E>> {
        let member_count = self.active.len();
        let evaluate = |index: usize| {
            let member = &self.active[index];
            is_eligible(member).then(|| Candidate::evaluate(member, context))
        };
        if member_count <= SAMPLE_SIZE {
            return Candidate::find_cheapest((0..member_count).filter_map(evaluate));
        }
        let mut best = None;
        for _ in 0..MAX_SAMPLE_COUNT {
            let sample = (0..SAMPLE_SIZE).filter_map(|_| evaluate(fastrand::usize(..member_count)));
            best = Candidate::find_cheapest(sample.chain(best));
            if best.as_ref().is_some_and(|best| !best.is_failing) {
                break;
            }
        }
        best.or_else(|| (0..member_count).find_map(evaluate))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::health::AttemptEnd;
    use crate::pool::test_support::create_context;

    #[test]
    fn jitter_raises_a_cost_by_up_to_half() {
        let member = Arc::new(Member { value: (), name: "a".into(), health: Arc::default() });
        let costs =
            Vec::from_iter((0..200).map(|_| Candidate::evaluate(&member, &create_context(0)).cost));
        assert!(costs.iter().all(|cost| (1.0..=1.5).contains(cost)), "{costs:?}");
        assert!(costs.iter().any(|cost| *cost > 1.25), "{costs:?}");
    }

    #[test]
    fn a_sample_of_failing_endpoints_is_repeated() {
        let endpoints = (0..10).map(|index| (index.to_string(), ())).collect();
        let (group, context) = (Group::new(endpoints, std::iter::empty()), create_context(0));
        for member in &group.all[1..] {
            let mut health = member.health.lock();
            health.begin_attempt(context.now);
            health.end_attempt(AttemptEnd::Failure, &context);
        }
        // One sample finds the working endpoint in 41% of the selections, and four samples in 88%.
        let working_count =
            (0..500).filter(|_| !group.select(&context, |_| true).unwrap().is_failing).count();
        assert!(working_count > 325, "{working_count}");
    }
}
