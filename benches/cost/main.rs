//! Measures the per-call overhead of the layers.
//! `cargo bench -p tower-ballast-benches --bench cost [-- FILTER]`

mod ballast;
mod cases;
mod harness;
mod interfaces;
mod leaf;
mod metered;
mod mix;
mod stateful;
mod suites;

use cases::Case;
use harness::{Mode, Runtimes};
use tower_ballast::{BreakerConfig, CircuitBreakers, Class};

/// Returns the heap bytes per key after each of 100,000 keys has recorded one call of `class`.
fn measure_bytes_per_key(class: Class) -> i64 {
    let breakers =
        CircuitBreakers::with_capacity("bench", BreakerConfig::default(), 100_000).unwrap();
    let fill = || (0..100_000_u64).for_each(|key| breakers.try_acquire(key).unwrap().record(class));
    allocation_counter::measure(fill).bytes_current / 100_000
}

/// How a table presents its cases.
struct Table {
    title: &'static str,
    modes: &'static [Mode],
    /// True if the last candidate is the bare service, and the others show what they add to it.
    subtracts_last: bool,
}

const INTERFACES: Table = Table {
    title: "Nanoseconds added to the bare service, `none`.",
    modes: &[Mode::Pending, Mode::Server],
    subtracts_last: true,
};

const LAYERS: Table = Table {
    title: "Nanoseconds per call, the bare service included.",
    modes: &[Mode::Ready, Mode::Pending, Mode::Server],
    subtracts_last: false,
};

impl Table {
    fn print_cases(&self, runtimes: &Runtimes, cases: Vec<Case>, filter: &str) {
        println!("{} In brackets: as a multiple of ours.\n", self.title);
        let headings: Vec<_> = self.modes.iter().map(|mode| format!("{mode:?}")).collect();
        println!("| Case | Candidate | {} | Allocations |", headings.join(" | "));
        println!("|---|---|{}--:|", "--:|".repeat(self.modes.len()));
        for case in cases.into_iter().filter(|(name, _)| name.contains(filter)) {
            self.print_case(runtimes, case);
        }
        println!();
    }

    fn print_case(&self, runtimes: &Runtimes, (name, candidates): Case) {
        let compared_count = candidates.len() - usize::from(self.subtracts_last);
        let subtract_bare = |mut values: Vec<f64>| {
            let bare = values.get(compared_count).copied().unwrap_or_default();
            values[..compared_count].iter_mut().for_each(|value| *value -= bare);
            values
        };
        let measure_times = |&mode| harness::measure_call_times(runtimes, &candidates, mode);
        let columns: Vec<_> = self.modes.iter().map(measure_times).map(subtract_bare).collect();
        let count_allocations = |candidate| harness::count_allocations(runtimes, candidate);
        let allocations = subtract_bare(candidates.iter().map(count_allocations).collect());
        for (index, candidate) in candidates.iter().enumerate() {
            let format_cell = |times: &Vec<f64>| match (1..compared_count).contains(&index) {
                true => format!("{:.0} ({:.2}x)", times[index], times[index] / times[0]),
                false => format!("{:.0}", times[index]),
            };
            let cells = columns.iter().map(format_cell).collect::<Vec<_>>().join(" | ");
            let name = if index == 0 { &*name } else { "" };
            println!("| {name} | {} | {cells} | {:.1} |", candidate.name, allocations[index]);
        }
    }
}

fn main() {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with("--")).unwrap_or_default();
    let runtimes = Runtimes::new();
    INTERFACES.print_cases(&runtimes, interfaces::create_cases(), &filter);
    let mut layer_cases = cases::create_target_cases();
    layer_cases.extend(cases::create_extended_cases());
    LAYERS.print_cases(&runtimes, layer_cases, &filter);
    let [healthy, failed] = [Class::Success, Class::Transient].map(measure_bytes_per_key);
    println!("Bytes for each of 100,000 keys: {healthy} while healthy, {failed} after a failure.");
}
