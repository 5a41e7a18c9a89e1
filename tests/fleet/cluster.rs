//! A fleet in a Redis Cluster of three primaries.

use std::time::Duration;

use tokio::net::TcpSocket;
use tower_ballast::EventKind::{FleetLost, FleetRejoined};
use tower_ballast::fleet::{Fleet, FleetBuilder};

use crate::access::assert_shares_outage;
use crate::common::{ms, reserve_reusable_port, secs, wait_until};
use crate::server::Redis;
use crate::support::*;

struct Cluster {
    nodes: Vec<Redis>,
    /// The slot of the namespace, which the first node owns at the start.
    slot: String,
    tls_ports: Vec<TcpSocket>,
    _bus_ports: Vec<TcpSocket>,
}

fn get_port(socket: &TcpSocket) -> String {
    socket.local_addr().unwrap().port().to_string()
}

impl Cluster {
    /// With `tls_pem`, a certificate and its key, the nodes redirect clients to their TLS ports.
    async fn start(tls_pem: Option<&str>) -> Self {
        let reserve_ports = || Vec::from([(); 3].map(|()| reserve_reusable_port()));
        let (bus_ports, tls_ports, mut nodes) = (reserve_ports(), reserve_ports(), Vec::new());
        for (bus_port, tls_port) in bus_ports.iter().zip(&tls_ports) {
            let mut node = Redis::reserve();
            let mut options = format!(
                "--cluster-enabled yes --cluster-port {} --cluster-require-full-coverage no",
                get_port(bus_port)
            );
            if let Some(pem) = tls_pem {
                std::fs::write(node.directory.path().join("tls.pem"), pem).unwrap();
                options += &format!(
                    " --tls-port {0} --cluster-announce-port {0} --tls-cert-file tls.pem \
                     --tls-key-file tls.pem --tls-auth-clients no",
                    get_port(tls_port)
                );
            }
            node.run(&options.split(' ').collect::<Vec<_>>()).await;
            nodes.push(node);
        }
        let slot: u16 = nodes[0].query(&["CLUSTER", "KEYSLOT", INDEX_KEY]);
        for (index, node) in nodes.iter().enumerate() {
            // Each node has two slots, because a primary that loses its last one becomes a replica.
            let slots = [0, 3].map(|offset| (usize::from(slot) + index + offset).to_string());
            node.execute(&["CLUSTER", "ADDSLOTS", &slots[0], &slots[1]]);
            node.execute(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        }
        for (index, other_index) in [(0, 1), (0, 2), (1, 2)] {
            let port = nodes[other_index].address.port().to_string();
            let bus_port = get_port(&bus_ports[other_index]);
            nodes[index].execute(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus_port]);
        }
        for node in &nodes {
            wait_until(|| {
                let info: String = node.query(&["CLUSTER", "INFO"]);
                info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:6")
            })
            .await;
        }
        Self { nodes, slot: slot.to_string(), tls_ports, _bus_ports: bus_ports }
    }

    fn set_slot_state(&self, index: usize, state: &str, other_index: usize) {
        let id: String = self.nodes[other_index].query(&["CLUSTER", "MYID"]);
        self.nodes[index].execute(&["CLUSTER", "SETSLOT", &self.slot, state, &id]);
    }

    fn begin_migration(&self, source: usize, target: usize) {
        self.set_slot_state(target, "IMPORTING", source);
        self.set_slot_state(source, "MIGRATING", target);
    }

    fn finish_migration(&self, source: usize, target: usize) {
        let port = self.nodes[target].address.port().to_string();
        let keys: Vec<String> =
            self.nodes[source].query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "100"]);
        for key in keys {
            self.nodes[source].execute(&["MIGRATE", "127.0.0.1", &port, &key, "0", "10000"]);
        }
        for index in [target, source, 3 - source - target] {
            self.set_slot_state(index, "NODE", target);
        }
    }

    /// Returns a builder whose URL names the last node.
    fn create_builder(&self, timeout: Duration) -> FleetBuilder {
        Fleet::builder(self.nodes[2].url(), NAMESPACE).timeout(timeout)
    }
}

async fn join_cluster(builder: FleetBuilder) -> [Instance; 3] {
    let all =
        [(); 3].map(|()| Instance::new(builder.clone().join().unwrap(), short_cooldown_config()));
    sync_instances(&all).await;
    all
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_fleet_follows_its_slot_with_no_event() {
    let cluster = Cluster::start(None).await;
    let all = join_cluster(cluster.create_builder(secs(10))).await;
    open_all(&all).await;

    cluster.begin_migration(0, 1);
    let finish_migration = async {
        wait_until(|| {
            let errors: String = cluster.nodes[0].query(&["INFO", "errorstats"]);
            errors.contains("TRYAGAIN") || errors.contains("ASK")
        })
        .await;
        cluster.finish_migration(0, 1);
    };
    let (result, ()) = tokio::join!(all[0].fleet.force_open("other", ()), finish_migration);
    result.unwrap();
    sync_instances(&all).await;
    assert_eq!(cluster.nodes[1].query::<u32>(&["ZCARD", INDEX_KEY]), 2);
    assert_fleet_works(&all).await;
    all.iter().for_each(|instance| assert_eq!(instance.fleet_events(), []));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_migration_that_exceeds_the_timeout_is_reported() {
    let cluster = Cluster::start(None).await;
    let all = join_cluster(cluster.create_builder(ms(2000))).await;
    open_all(&all).await;
    cluster.begin_migration(0, 1);
    wait_until(|| all.iter().all(|instance| instance.fleet_events() == [FleetLost])).await;
    cluster.finish_migration(0, 1);
    wait_until(|| all.iter().all(|instance| instance.fleet_events() == [FleetLost, FleetRejoined]))
        .await;
    assert_fleet_works(&all).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn other_nodes_are_used_when_the_node_in_the_url_is_down() {
    let mut cluster = Cluster::start(None).await;
    let builder = cluster.create_builder(secs(10));
    let member = builder.clone().join().unwrap();
    member.synced().await.unwrap();
    cluster.nodes[2].kill();
    // A command opens a new connection, to the node that last owned the slot.
    member.reset("other", ()).await.unwrap();
    assert_shares_outage(builder.cluster_nodes([cluster.nodes[1].address.to_string()])).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_node_that_announces_an_ip_address_is_verified_with_the_name_in_the_url() {
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let cluster = Cluster::start(Some(&(own.cert.pem() + &own.signing_key.serialize_pem()))).await;
    let url = format!("rediss://localhost:{}", get_port(&cluster.tls_ports[2]));
    let builder = Fleet::builder(url, NAMESPACE).root_certificates(own.cert.pem());
    assert_shares_outage(builder.timeout(secs(10))).await;
}
