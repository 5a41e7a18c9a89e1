//! An agent with 29 nodes in five tiers recovers from a transient fault, a persistent fault and an
//! emergency.
//!
//! `cargo run --example cognitive_cycle --features cycle`

use std::time::Duration;

use tower_ballast::cycle::{Key, Node, NodeResult, Scheduler, Tick, transient};
use tower_ballast::{BoxError, Tier};

const PERIOD: Duration = Duration::from_millis(100);
const COOLDOWN: Duration = Duration::from_millis(750);
const LAST_TICK: u64 = 55;

const TIERS: [(Tier, &[&str]); 5] = [
    (Tier::Safety, &["watchdog", "guardrails", "permissions", "quota"]),
    (Tier::Knowledge, &["memory", "facts", "episodes", "skills", "beliefs", "calendar"]),
    (Tier::Perception, &["vision", "hearing", "language", "touch", "position", "faces", "novelty"]),
    (Tier::Planning, &["route", "goals", "forecast", "risk", "priorities", "dialogue", "critic"]),
    (Tier::Execution, &["wheels", "arm", "speech", "display", "notes"]),
];

/// Pairs of a reader node and the node whose output it requires.
const INPUTS: [(&str, &str); 6] = [
    ("goals", "memory"),
    ("route", "vision"),
    ("dialogue", "language"),
    ("wheels", "route"),
    ("arm", "goals"),
    ("speech", "dialogue"),
];

/// A simulated node that sums its inputs and fails in the scripted ticks.
struct Module {
    name: &'static str,
    input: Option<Key<u64>>,
    output: Key<u64>,
    has_glitched: bool,
}

impl Node for Module {
    fn name(&self) -> &str {
        self.name
    }

    async fn tick(&mut self, tick: &mut Tick) -> NodeResult {
        match (self.name, tick.id()) {
            ("memory", 3) if !self.has_glitched => {
                self.has_glitched = true;
                return Err(transient("the index is busy"));
            }
            ("vision", 6..=22) => return Err("the camera is unplugged".into()),
            ("watchdog", 34..=38) => return Err("no heartbeat".into()),
            _ => {}
        }
        let input = self.input.as_ref().map_or(Ok(&0), |key| tick.read(key))?;
        tick.write(&self.output, input + 1);
        Ok(())
    }

    async fn enter_safe_state(&mut self) -> NodeResult {
        if self.name == "wheels" {
            println!("         wheels: brakes on");
        }
        Ok(())
    }
}

fn build_agent() -> Result<Scheduler, BoxError> {
    let mut agent = Scheduler::named("agent");
    for (tier, names) in TIERS {
        let breaker = tier.breaker_config().to_builder().cooldown(COOLDOWN).build()?;
        for &name in names {
            let input = INPUTS.iter().find(|(reader, _)| *reader == name);
            let (input, output) = (input.map(|(_, writer)| Key::new(writer)), Key::new(name));
            let module =
                Module { name, input: input.clone(), output: output.clone(), has_glitched: false };
            let node = agent.add(module).tier(tier).breaker_config(breaker).writes(&output);
            input.iter().fold(node, |node, key| node.reads(key)).done()?;
        }
    }
    Ok(agent)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    for (tier, names) in TIERS {
        println!("{:<10}  {}", format!("{tier:?}"), names.join(" "));
    }
    println!("\nAt 10 Hz, with a line per change.");
    println!("The tiers' cooldowns of 10 to 60 s are shortened to {COOLDOWN:?} for this demo.\n");

    let mut agent = build_agent()?;
    let (control, mut previous) = (agent.control(), String::new());
    agent.on_tick(move |summary, _| {
        match summary.tick_id {
            3 => {
                println!("\nA transient fault: memory fails once, and is retried within the tick.")
            }
            6 => println!("\nA persistent fault: vision fails, and its last good output is used."),
            23 => println!("\nThe camera has recovered. The next probes detect that."),
            // The wheels print their safe state during tick 34, before this listener runs.
            33 => println!("\nAn emergency: the watchdog fails, and only safety nodes run."),
            39 => {
                println!("\nThe recovery: the watchdog passes again, and must pass three probes.")
            }
            _ => {}
        }
        let line = summary.to_string();
        let news = line.split_once(": ").map_or("", |(_tick, news)| news);
        if news != previous {
            println!("{line}");
            previous = news.to_owned();
        }
        if summary.tick_id >= LAST_TICK {
            println!("\nStopping on request.");
            control.stop();
        }
    });
    agent.run(PERIOD).await?;

    let recovered = agent.control().summary().is_some_and(|last| last.is_healthy());
    if recovered { Ok(()) } else { Err("the agent has not recovered".into()) }
}
