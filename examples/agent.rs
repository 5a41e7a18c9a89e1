//! An agent loop at 20 Hz. A simulated LLM takes 1.5 s to plan each payment, a guardrail vetoes one
//! that exceeds a limit, and an executor posts each of the others once. The LLM then goes down, and
//! no payment is repeated.
//!
//! `cargo run --example agent --features cycle`

use std::collections::VecDeque;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_ballast::cycle::{Key, Node, NodeResult, Scheduler, Tick, node_fn};
use tower_ballast::{BoxError, Tier};

const PERIOD: Duration = Duration::from_millis(50);
const LLM_LATENCY: Duration = Duration::from_millis(1500);
/// How long the loop continues after the planner's first failure.
const OUTAGE_DURATION: Duration = Duration::from_millis(1500);
const MAX_DOLLARS: u32 = 1000;
const MIN_TICK_RATIO: f64 = 0.9;

/// Each reader receives a command at most once. A `Key::new` value would be read in every tick.
const PAYMENT: Key<Payment> = Key::command("payment");

#[derive(Clone, Copy, Debug, PartialEq)]
struct Payment {
    invoice_id: u32,
    dollars: u32,
}

const INVOICES: [Payment; 3] = [
    Payment { invoice_id: 1, dollars: 40 },
    Payment { invoice_id: 2, dollars: 25_000 },
    Payment { invoice_id: 3, dollars: 75 },
];

/// Plans one payment in each run, and fails once `invoices` is empty.
struct Planner {
    invoices: VecDeque<Payment>,
}

impl Node for Planner {
    fn name(&self) -> &str {
        "planner"
    }

    async fn tick(&mut self, tick: &mut Tick) -> NodeResult {
        let payment = *self.invoices.front().ok_or("the LLM is unavailable")?;
        sleep(LLM_LATENCY).await;
        // A run can be cancelled at any `.await`, so the invoice is removed after the last one.
        self.invoices.pop_front();
        println!("planner proposed {payment:?} in the run that started in tick {}", tick.id());
        tick.write(&PAYMENT, payment);
        Ok(())
    }
}

fn build_agent(ledger: Sender<Payment>) -> Result<Scheduler, BoxError> {
    let guardrail = node_fn("guardrail", |tick| {
        let dollars = tick.read(&PAYMENT)?.dollars;
        if dollars > MAX_DOLLARS {
            tick.veto(format!("${dollars} exceeds the limit of ${MAX_DOLLARS}"));
        }
        Ok(())
    });
    let executor = node_fn("executor", move |tick| {
        let payment = *tick.read(&PAYMENT)?;
        ledger.send(payment)?;
        println!("tick {}: executor posted {payment:?}", tick.id());
        Ok(())
    });

    let mut agent = Scheduler::named("agent");
    // The planning tier's deadline of 100 ms would cancel every run, even in the background.
    agent
        .add(Planner { invoices: INVOICES.into() })
        .tier(Tier::Planning)
        .background()
        .deadline(Duration::from_secs(5))
        .writes(&PAYMENT)
        .done()?;
    // A gate runs before the other nodes of its order.
    agent.add(guardrail).tier(Tier::Execution).gate().reads(&PAYMENT).done()?;
    agent.add(executor).tier(Tier::Execution).reads(&PAYMENT).done()?;
    Ok(agent)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    println!("An agent at 20 Hz, whose planner takes {LLM_LATENCY:?} for each payment.\n");

    let (ledger, postings) = mpsc::channel();
    let mut agent = build_agent(ledger)?;
    let (control, mut outage_started_at) = (agent.control(), None::<Instant>);
    agent.on_tick(move |summary, _| {
        if outage_started_at.is_none() && !summary.is_healthy() {
            println!("{summary}");
            outage_started_at = summary.failed.contains_key("planner").then(Instant::now);
        }
        if outage_started_at.is_some_and(|start| start.elapsed() >= OUTAGE_DURATION) {
            println!("{summary}");
            control.stop();
        }
    });

    let started_at = Instant::now();
    agent.run(PERIOD).await?;
    let due_tick_count = started_at.elapsed().div_duration_f64(PERIOD).ceil();
    let tick_count = agent.control().summary().map_or(0, |summary| summary.tick_id);
    let posted: Vec<_> = postings.try_iter().collect();
    println!(
        "\n{} payments were posted. {tick_count} of {due_tick_count} ticks ran.",
        posted.len()
    );

    let expected = [INVOICES[0], INVOICES[2]];
    if posted != expected {
        return Err(format!("expected the payments {expected:?}, but found {posted:?}").into());
    }
    let tick_ratio = tick_count as f64 / due_tick_count;
    if tick_ratio < MIN_TICK_RATIO {
        return Err(format!("the tick ratio {tick_ratio:.2} is below {MIN_TICK_RATIO}").into());
    }
    Ok(())
}
