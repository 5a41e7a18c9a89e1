//! Measures the scheduler's overhead per node and tick.
//! `cargo bench -p tower-ballast-benches --bench cycle`

use std::time::Instant;

use tower_ballast::Tier;
use tower_ballast::cycle::{Key, Scheduler, node_fn};

const TIERS: [Tier; 5] =
    [Tier::Safety, Tier::Knowledge, Tier::Perception, Tier::Planning, Tier::Execution];
const ROUNDS: usize = 15;
const NODE_TICKS_PER_ROUND: usize = 300_000;

fn build_idle_scheduler(nodes: usize) -> Scheduler {
    let mut scheduler = Scheduler::new();
    for n in 0..nodes {
        let node = node_fn(format!("node.{n}"), |_| Ok(()));
        scheduler.add(node).tier(TIERS[n % TIERS.len()]).done().unwrap();
    }
    scheduler
}

/// Builds a scheduler in which each node reads a key of the preceding tier. A safety node reads its
/// own output from the previous tick.
fn build_dataflow_scheduler(nodes: usize) -> Scheduler {
    let mut scheduler = Scheduler::new();
    let key = |n| Key::<u64>::named(format!("key.{n}"));
    for n in 0..nodes {
        let tier = TIERS[n % TIERS.len()];
        let source = if tier == Tier::Safety { n } else { n - 1 };
        let (input, output) = (key(source), key(n));
        let node = node_fn(format!("node.{n}"), move |tick| {
            tick.write(&output, tick.get(&input).map_or(0, |count| *count + 1));
            Ok(())
        });
        scheduler.add(node).tier(tier).reads_optional(&key(source)).writes(&key(n)).done().unwrap();
    }
    scheduler
}

async fn measure_median_nanos(build: fn(usize) -> Scheduler, nodes: usize) -> f64 {
    let (mut scheduler, ticks) = (build(nodes), NODE_TICKS_PER_ROUND / nodes);
    // The first tick checks the wiring and initialises the nodes.
    scheduler.tick().await.unwrap();
    let mut rounds = [0.0; ROUNDS];
    for round in &mut rounds {
        let began = Instant::now();
        for _ in 0..ticks {
            assert!(scheduler.tick().await.unwrap().is_healthy());
        }
        *round = began.elapsed().as_secs_f64() * 1e9 / (ticks * nodes) as f64;
    }
    rounds.sort_by(f64::total_cmp);
    rounds[ROUNDS / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!("Nanoseconds per node and tick, in five tiers: the median of {ROUNDS} rounds.\n");
    println!("| Nodes | Idle | Read one key, write one |\n|--:|--:|--:|");
    for nodes in [29, 10_000] {
        let idle = measure_median_nanos(build_idle_scheduler, nodes).await;
        let busy = measure_median_nanos(build_dataflow_scheduler, nodes).await;
        println!("| {nodes} | {idle:.0} | {busy:.0} |");
    }
}
