//! The scenarios and their targets.

use std::ops::Range;

use crate::scenario::FaultKind::{Dead, Failing, Hung, Slow, Throttling, WarmingUp};
use crate::scenario::{Cluster, Fault, Scenario};

pub const CLUSTERS: [Cluster; 7] = [
    Cluster { replica_count: 5, mean_service_time: 0.02, time_scale: 1.0 },
    Cluster { replica_count: 2, mean_service_time: 0.002, time_scale: 0.2 },
    Cluster { replica_count: 2, mean_service_time: 0.2, time_scale: 1.0 },
    Cluster { replica_count: 3, mean_service_time: 0.002, time_scale: 0.1 },
    Cluster { replica_count: 3, mean_service_time: 0.2, time_scale: 1.0 },
    Cluster { replica_count: 50, mean_service_time: 0.002, time_scale: 0.02 },
    Cluster { replica_count: 50, mean_service_time: 0.2, time_scale: 1.0 },
];

/// The load as a fraction of the capacity of all replicas.
const UTILIZATION: f64 = 0.3;
/// The maximum load as a fraction of the capacity of the replicas without a fault.
const MAX_REMAINING_UTILIZATION: f64 = 0.75;

pub struct Case {
    pub scenario: Scenario,
    pub max_lost_seconds: Option<f64>,
}

/// Returns the same ten scenarios for every `cluster`, with the load and the faults scaled to it.
pub fn create_cases(cluster: Cluster) -> Vec<Case> {
    let Cluster { replica_count, time_scale, .. } = cluster;
    let create_fault = |kind, replica_indices, interval: Range<f64>| Fault {
        kind,
        replica_indices,
        interval: interval.start * time_scale..interval.end * time_scale,
    };
    let create_case = |name: &str, faulty_count: usize, faults| {
        let remaining_fraction = 1.0 - faulty_count as f64 / replica_count as f64;
        let utilization = UTILIZATION.min(MAX_REMAINING_UTILIZATION * remaining_fraction);
        let scenario = Scenario {
            name: name.into(),
            cluster,
            duration: 30.0 * time_scale,
            rate: utilization * cluster.get_capacity(),
            client_count: 1,
            faults,
        };
        Case { scenario, max_lost_seconds: Some(0.02) }
    };
    let create_single_fault_case = |description: &str, count: usize, kind| {
        let faults = vec![create_fault(kind, 0..count, 5.0..25.0)];
        create_case(&format!("{count} {description}"), count, faults)
    };
    let group_size = replica_count.div_ceil(5);

    let mut healthy = create_case("healthy at 85% load", 0, vec![]);
    healthy.scenario.rate = 0.85 * cluster.get_capacity();

    let group_count = replica_count / group_size;
    let restart_faults = (0..group_count).flat_map(|group_index| {
        let indices = group_index * group_size..(group_index + 1) * group_size;
        let start = 5.0 + 6.0 * group_index as f64;
        [
            create_fault(Dead, indices.clone(), start..start + 2.0),
            create_fault(WarmingUp { initial_factor: 5.0 }, indices, start + 2.0..start + 6.0),
        ]
    });
    let mut restart = create_case("rolling restart", group_size, restart_faults.collect());
    restart.scenario.duration = (10.0 + 6.0 * group_count as f64) * time_scale;

    let majority_count = (replica_count * 3).div_ceil(5).min(replica_count - 1);
    let mut majority = create_single_fault_case("dead, the rest at 75% load", majority_count, Dead);
    majority.scenario.rate = MAX_REMAINING_UTILIZATION * cluster.get_capacity()
        / replica_count as f64
        * (replica_count - majority_count) as f64;
    majority.max_lost_seconds = Some(0.03);

    // At least one replica stays healthy.
    let dead_count = group_size.min(replica_count - 1 - group_size);
    let mut many_clients = create_case(
        &format!("20 clients; {dead_count} dead and {group_size} hung"),
        dead_count + group_size,
        vec![
            create_fault(Dead, 0..dead_count, 5.0..25.0),
            create_fault(Hung, dead_count..dead_count + group_size, 5.0..25.0),
        ],
    );
    many_clients.scenario.client_count = 20;

    let outage_faults = vec![create_fault(Dead, 0..replica_count, 5.0..15.0)];
    let mut outage = create_case("all dead", 0, outage_faults);
    outage.max_lost_seconds = None;

    let quota = 0.1 * cluster.get_capacity() / replica_count as f64;
    vec![
        healthy,
        create_single_fault_case("dead", group_size, Dead),
        create_single_fault_case("hung", group_size, Hung),
        create_single_fault_case("with 10 times the latency", group_size, Slow { factor: 10.0 }),
        create_single_fault_case("failing 30%", group_size, Failing { probability: 0.3 }),
        restart,
        majority,
        many_clients,
        outage,
        create_single_fault_case("throttling", group_size, Throttling { rate: quota }),
    ]
}
