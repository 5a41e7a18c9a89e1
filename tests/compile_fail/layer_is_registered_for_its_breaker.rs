// The compiler says: register a breaker or a failure handler itself, not its layer

use tower_ballast::registry::Registry;
use tower_ballast::*;

fn main() {
    let layer = CircuitBreakerLayer::new(CircuitBreaker::new("prices", BreakerConfig::network()));
    Registry::new().register(&layer);
}
