//! The routes that an outage covers.
//!
//! Routes form a tree: the method, then each path segment, then the query. A leaf scores a point
//! for each of its failures. An inner node scores a point when a child fails for the first time,
//! and loses one when a child fails again. Its score therefore says whether a child that has not
//! been called yet is likely to fail:
//!
//! | Failures | Node with a high score | Covered |
//! |---|---|---|
//! | `/users/13`, repeatedly | `/users/13` | only that path |
//! | `/users/13`, `/users/14`, `/users/15`, ... | `/users` | each new path below `/users` |

use super::route::Route;
use crate::event::Coverage;
use crate::time::Timestamp;

/// The number of nodes at which the least recently used one is evicted.
const MAX_NODES: usize = 128;
const MAX_LABELS: usize = 3;
/// The score from which a node covers its routes.
const COVERING_SCORE: i8 = 3;
const MAX_SCORE: i8 = 8;
/// The score after a success. It is low, so that chance streaks do not cover a working route.
const HEALTHY_SCORE: i8 = -24;

#[derive(Debug, Default)]
pub(super) struct FailedRoutes {
    /// The nodes of the tree, with the most recently used one last.
    nodes: Vec<Node>,
    /// The labels of the latest routes to fail, each with the time of its last failure.
    labels: Vec<(String, Timestamp)>,
}

#[derive(Debug)]
struct Node {
    hash: u64,
    score: i8,
    failed_at: Timestamp,
}

impl FailedRoutes {
    /// Returns whether failures since `horizon` predict that a call to `route` fails.
    pub(super) fn covers(&self, route: Route<'_>, horizon: Timestamp) -> bool {
        let find_node = |&hash: &u64| self.nodes.iter().find(|node| node.hash == hash);
        let deepest_node = route.hash_levels().iter().map_while(find_node).last();
        deepest_node.is_some_and(|node| node.score >= COVERING_SCORE && node.failed_at >= horizon)
    }

    pub(super) fn record_failure(&mut self, route: Route<'_>, now: Timestamp) {
        // The loop starts at the leaf, which always scores.
        let mut is_child_new = true;
        for hash in route.hash_levels().into_iter().rev() {
            let known_node = self.remove_node(hash);
            let score = match known_node.as_ref().map(|node| node.score) {
                None => 0,
                Some(score) if is_child_new => (score + 1).min(MAX_SCORE),
                Some(score) => score - i8::from(score > 0),
            };
            is_child_new = known_node.is_none();
            self.insert_node(Node { hash, score, failed_at: now });
        }
        let label = route.to_label();
        match self.labels.iter_mut().find(|(known_label, _)| *known_label == label) {
            Some((_, failed_at)) => *failed_at = now,
            None => {
                self.labels.drain(..self.labels.len().saturating_sub(MAX_LABELS));
                self.labels.push((label, now));
            }
        }
    }

    /// Marks the known levels of `route` as healthy, and also its first unknown level.
    pub(super) fn record_success(&mut self, route: Route<'_>) {
        for hash in route.hash_levels() {
            let is_known = self.remove_node(hash).is_some();
            self.insert_node(Node { hash, score: HEALTHY_SCORE, failed_at: Timestamp::MIN });
            if !is_known {
                return;
            }
        }
    }

    /// Lists the routes that have failed since `horizon`.
    pub(super) fn to_coverage(&self, horizon: Timestamp) -> Coverage {
        let recent = self.labels.iter().filter(|(_, failed_at)| *failed_at >= horizon);
        let mut labels: Vec<&str> = recent.map(|(label, _)| label.as_str()).collect();
        if let Some(excess_label) = labels.get_mut(MAX_LABELS) {
            *excess_label = "...";
        }
        Coverage::from_routes(&labels.join(", "))
    }

    fn remove_node(&mut self, hash: u64) -> Option<Node> {
        let index = self.nodes.iter().position(|node| node.hash == hash)?;
        Some(self.nodes.remove(index))
    }

    /// At the limit, evicts the oldest node that covers nothing, or otherwise the oldest node.
    fn insert_node(&mut self, node: Node) {
        if self.nodes.len() == MAX_NODES {
            let index = self.nodes.iter().position(|node| node.score < COVERING_SCORE);
            self.nodes.remove(index.unwrap_or(0));
        }
        self.nodes.push(node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_route(path: &str) -> Route<'_> {
        Route { method: "GET", path, query: None, is_static: false }
    }

    /// Records a failure for each of `user_ids`, and returns true if a new user is then covered.
    fn fail_users(routes: &mut FailedRoutes, user_ids: impl IntoIterator<Item = u32>) -> bool {
        for id in user_ids {
            routes.record_failure(to_route(&format!("/users/{id}")), Timestamp::MIN);
        }
        routes.covers(to_route("/users/999"), Timestamp::MIN)
    }

    #[test]
    fn only_failures_of_new_paths_cover_their_parent() {
        assert!(!fail_users(&mut FailedRoutes::default(), [1, 2, 2, 2, 2, 2]));
        assert!(!fail_users(&mut FailedRoutes::default(), [1, 1, 1, 2, 3]));
        assert!(fail_users(&mut FailedRoutes::default(), [1, 1, 1, 2, 3, 4]));
    }

    #[test]
    fn after_a_success_a_parent_needs_many_failures_to_be_covered_again() {
        let mut routes = FailedRoutes::default();
        assert!(fail_users(&mut routes, 0..4));
        routes.record_success(to_route("/users/4"));
        assert!(!fail_users(&mut routes, 10..36));
        assert!(fail_users(&mut routes, [36]));
    }

    #[test]
    fn a_repeated_failure_lowers_the_score_of_the_parent() {
        assert!(!fail_users(&mut FailedRoutes::default(), [1, 2, 3, 3, 4]));
    }

    #[test]
    fn a_covering_node_is_evicted_last() {
        let mut routes = FailedRoutes::default();
        assert!(fail_users(&mut routes, 0..4));
        for id in 0..2 * MAX_NODES {
            routes.record_failure(to_route(&format!("/items/{id}")), Timestamp::MIN);
        }
        assert!(routes.nodes.len() == MAX_NODES && fail_users(&mut routes, []));
        assert!(!routes.covers(to_route("/orders/1"), Timestamp::MIN));
    }
}
