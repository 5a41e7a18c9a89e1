//! Passwords, users, TLS and wrong settings.

use std::time::Duration;

use tower_ballast::fleet::{Fleet, FleetBuilder};

use crate::common::wait_until;
use crate::server::Redis;
use crate::support::*;

pub async fn assert_shares_outage(builder: FleetBuilder) {
    let all =
        [(); 3].map(|()| Instance::new(builder.clone().join().unwrap(), short_cooldown_config()));
    open_all(sync_instances(&all).await).await;
    wait_until(|| all[2].succeed()).await;
    wait_until(|| format_states(&all) == "CCC").await;
    all[0].fleet.force_open(NAME, ()).await.unwrap();
    wait_until(|| format_states(&all) == "ooo").await;
    assert!(all.iter().all(|instance| instance.fleet_events().is_empty()));
}

async fn get_join_error(builder: FleetBuilder) -> String {
    builder.join().unwrap().synced().await.unwrap_err().to_string()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_password_is_percent_decoded() {
    let redis = Redis::start_with(&["--requirepass", "p@ss/w:é#?%"]).await;
    let with =
        |password| Fleet::builder(format!("redis://{password}{}/3", redis.address), NAMESPACE);
    assert_shares_outage(with(":p%40ss%2Fw%3A%C3%A9%23%3F%25@")).await;
    for password in ["", ":wrong@"] {
        let refusal = get_join_error(with(password)).await;
        assert!(
            refusal.to_lowercase().contains("auth") || refusal.contains("WRONGPASS"),
            "{refusal}"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn tls_takes_only_a_trusted_certificate_for_the_host() {
    let certify = |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    for (name, protocol) in
        [("127.0.0.1", "TLSv1.3"), ("127.0.0.1", "TLSv1.2"), ("a.test", "TLSv1.3")]
    {
        let (mut redis, own) = (Redis::reserve(), certify(name));
        let certificate = own.cert.pem();
        let file = certificate.clone() + &own.signing_key.serialize_pem();
        std::fs::write(redis.directory.path().join("tls.pem"), file).unwrap();
        let options = format!(
            "--port 0 --tls-port {} --tls-cert-file tls.pem --tls-key-file tls.pem \
             --tls-auth-clients no --tls-protocols {protocol} --requirepass sesame",
            redis.address.port()
        );
        redis.run(&options.split(' ').collect::<Vec<_>>()).await;

        let builder = Fleet::builder(format!("rediss://:sesame@{}", redis.address), NAMESPACE);
        let trusting = builder.clone().root_certificates(certificate);
        if name == "a.test" {
            assert!(get_join_error(trusting).await.contains("not valid for name"));
        } else {
            assert_shares_outage(trusting).await;
        }
        let other = builder.clone().root_certificates(certify(name).cert.pem());
        for builder in [builder, other] {
            let refusal = get_join_error(builder).await;
            assert!(refusal.contains("certificate"), "{refusal}");
        }
    }
}

#[tokio::test]
async fn a_tls_url_installs_no_process_wide_crypto_provider() {
    let redis = Redis::reserve();
    let error =
        get_join_error(Fleet::builder(format!("rediss://{}", redis.address), NAMESPACE)).await;
    assert!(error.contains("Connection refused"), "{error}");
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}

#[test]
fn wrong_settings_are_named() {
    let redis = Redis::reserve();
    let plain = || Fleet::builder(redis.url(), NAMESPACE);
    let tls = || Fleet::builder(format!("rediss://{}", redis.address), NAMESPACE);
    for (field, builder) in [
        ("url", Fleet::builder("", NAMESPACE)),
        ("url", Fleet::builder(format!("http://{}", redis.address), NAMESPACE)),
        ("namespace", Fleet::builder(redis.url(), "")),
        ("namespace", Fleet::builder(redis.url(), "a}b")),
        ("quorum", plain().quorum(0)),
        ("timeout", plain().timeout(Duration::ZERO)),
        ("sentinels", plain().sentinels(Vec::<String>::new())),
        ("sentinels", plain().sentinels([redis.address.to_string()])),
        ("cluster_nodes", plain().cluster_nodes([redis.url()])),
        (
            "cluster_nodes",
            plain().sentinels([redis.url()]).cluster_nodes([redis.address.to_string()]),
        ),
        ("root_certificates", plain().root_certificates("")),
        ("root_certificates", tls().root_certificates("/etc/ssl/ca.pem")),
    ] {
        let error = builder.join().expect_err(field);
        assert_eq!(error.field(), field, "{error}");
    }
}
