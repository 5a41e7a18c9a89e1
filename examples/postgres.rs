//! Queries PostgreSQL through a `Pipeline` while the server restarts.
//!
//! It starts its own server, so PostgreSQL must be installed: `apt-get install postgresql`.

#[path = "support/postgres_server.rs"]
mod postgres_server;

use std::time::Duration;

use anyhow::{Result, ensure};
use postgres_server::PostgresServer;
use tokio_postgres::{Client, NoTls};
use tower_ballast::{CircuitState, Class, Pipeline, RetryBudget};

const RETRY_DELAY: Duration = Duration::from_millis(250);
const OUTAGE: Duration = Duration::from_secs(1);
const QUERY: &str =
    "SELECT name FROM (VALUES (1, 'Ada'), (2, 'Grace')) users (id, name) WHERE id = $1";

#[derive(Debug, thiserror::Error)]
#[error("no user has ID {0}")]
struct MissingRow(i32);

/// The application's database code, which does not depend on tower-ballast.
struct Database {
    url: String,
    client: Option<Client>,
    attempt_count: u32,
}

impl Database {
    /// Reconnects if the connection is closed.
    async fn get_name(&mut self, id: i32) -> Result<String> {
        self.attempt_count += 1;
        let client = match &mut self.client {
            Some(client) if !client.is_closed() => client,
            slot => {
                let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await?;
                tokio::spawn(connection);
                slot.insert(client)
            }
        };
        Ok(client.query_opt(QUERY, &[&id]).await?.ok_or(MissingRow(id))?.try_get(0)?)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut server = PostgresServer::create()?;
    server.start()?;
    let mut database = Database { url: server.get_url(), client: None, attempt_count: 0 };

    // These five lines protect the query. A restart can outlast the preset's retries.
    let budget = RetryBudget::network().to_builder().max_attempts(40).backoff(RETRY_DELAY);
    let pipeline = Pipeline::new("postgres").retry_budget(budget.build()?);
    let pipeline = pipeline.classify_error(|_: &MissingRow| Class::Declined);
    let get_name =
        async |db: &mut Database, id| pipeline.run_with(db, async |db| db.get_name(id).await).await;

    println!("before the restart: {}", get_name(&mut database, 1).await?);

    server.stop()?;
    database.attempt_count = 0;
    let restart = async {
        tokio::time::sleep(OUTAGE).await;
        server.start()
    };
    let (name, restarted) = tokio::join!(get_name(&mut database, 2), restart);
    restarted?;
    let name = name?;
    println!("during the restart: {name}, after {} attempts", database.attempt_count);
    ensure!(name == "Grace" && database.attempt_count > 1, "expected a retry to return Grace");

    database.attempt_count = 0;
    for id in 100..130 {
        let error = get_name(&mut database, id).await.expect_err("the row does not exist");
        ensure!(error.inner().is_some_and(|error| error.is::<MissingRow>()), error);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let state = pipeline.breaker().state();
    println!("30 missing rows: {} attempts, breaker {state:?}", database.attempt_count);
    ensure!(database.attempt_count == 30, "a missing row was retried");
    ensure!(state == CircuitState::Closed, "missing rows opened the breaker");
    server.stop()
}
