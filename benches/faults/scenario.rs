//! The fault and traffic parameters of each scenario. Times are in seconds.

/// The behavior of the dependency during a fault.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// This fraction of the attempts fails after 2 ms.
    Errors(f64),
    /// No attempt receives a response.
    Hang,
    /// Responses are delayed until the fault ends.
    Pause,
    /// A FIFO server that also processes cancelled requests. Its capacity is 1.25 times the arrival
    /// rate, and 0.3 times during the fault.
    Overload,
    /// The FIFO server is down for the first half of the fault. In the second half, its capacity
    /// rises from 0.2 times the arrival rate.
    ColdStart,
}

/// The topology between the callers and the dependency.
#[derive(Clone, Copy, PartialEq)]
pub enum Topology {
    /// This number of clients, each with its own layers.
    Clients(u32),
    /// This number of origins behind one client. The fault affects only origin 0.
    Origins(u32),
    /// This number of services in series, each with its own layers.
    Chain(u32),
}

#[derive(Clone)]
pub struct Scenario {
    pub name: &'static str,
    pub fault: Fault,
    /// The start time and end time of each fault.
    pub windows: Vec<(f64, f64)>,
    pub run: f64,
    /// The mean number of Poisson arrivals per second.
    pub rate: f64,
    /// The mean latency of the healthy dependency. Each attempt takes 0.5 to 1.5 times this value.
    pub latency: f64,
    /// The timeout of one attempt, for every candidate except `HttpLayer`. The caller's timeout is
    /// five times this value.
    pub attempt_timeout: f64,
    pub topology: Topology,
    pub min_success_rate: Option<f64>,
    pub max_load: Option<f64>,
    /// Whether the targets apply only to `HttpLayer`, and not to the plain layers.
    pub has_http_only_targets: bool,
}

const FAULT_START: f64 = 30.0;
const DOWN: Fault = Fault::Errors(1.0);

impl Scenario {
    pub fn new(name: &'static str, fault: Fault, fault_duration: f64, run: f64) -> Self {
        Self {
            name,
            fault,
            windows: vec![(FAULT_START, FAULT_START + fault_duration)],
            run,
            rate: 200.0,
            latency: 0.02,
            attempt_timeout: 1.0,
            topology: Topology::Clients(1),
            min_success_rate: None,
            max_load: None,
            has_http_only_targets: false,
        }
    }

    fn repeated(self, times: u32, every: f64) -> Self {
        let (start_time, end_time) = self.windows[0];
        let shifts = (0..times).map(|time| f64::from(time) * every);
        Self {
            windows: shifts.map(|shift| (start_time + shift, end_time + shift)).collect(),
            ..self
        }
    }

    pub fn rate(self, rate: f64) -> Self {
        Self { rate, ..self }
    }

    fn latency(self, latency: f64, attempt_timeout: f64) -> Self {
        Self { latency, attempt_timeout, ..self }
    }

    fn topology(self, topology: Topology) -> Self {
        Self { topology, ..self }
    }

    fn with_min_success_rate(self, share: f64) -> Self {
        Self { min_success_rate: Some(share), ..self }
    }

    fn with_max_load(self, load: f64) -> Self {
        Self { max_load: Some(load), ..self }
    }

    fn with_http_only_targets(self) -> Self {
        Self { has_http_only_targets: true, ..self }
    }

    /// Returns the fault window that applies to `origin` at `time`.
    pub fn find_fault_window(&self, time: f64, origin: u32) -> Option<(f64, f64)> {
        self.windows
            .iter()
            .copied()
            .find(|&(start_time, end_time)| origin == 0 && (start_time..end_time).contains(&time))
    }
}

/// Returns the eight scenarios that have targets.
pub fn create_standard_scenarios() -> Vec<Scenario> {
    let new = Scenario::new;
    vec![
        new("blips", DOWN, 0.4, 240.0).repeated(4, 40.0).with_min_success_rate(0.95),
        new("outage", DOWN, 23.0, 180.0).with_max_load(0.10),
        new("hang", Fault::Hang, 127.0, 300.0).with_max_load(0.05),
        new("flapping", DOWN, 3.0, 180.0).repeated(8, 7.0).with_max_load(0.60),
        new("flaky", Fault::Errors(0.05), 60.0, 180.0).with_min_success_rate(0.999),
        new("brownout", Fault::Errors(0.6), 60.0, 180.0)
            .with_min_success_rate(0.44)
            .with_max_load(1.25),
        new("overload", Fault::Overload, 20.0, 180.0).with_max_load(0.40),
        new("quiet", DOWN, 67.0, 240.0).rate(2.0).with_max_load(0.60),
    ]
}

/// Returns scenarios with other rates, latencies and topologies, which detect overfitting to the
/// standard scenarios.
pub fn create_extended_scenarios() -> Vec<Scenario> {
    let new = Scenario::new;
    vec![
        new("outage, 0.1/s", DOWN, 600.0, 2000.0).rate(0.1),
        new("outage, 20/s", DOWN, 23.0, 180.0).rate(20.0),
        new("outage, 5,000/s", DOWN, 10.0, 50.0).rate(5000.0),
        new("blips, 5,000/s", DOWN, 0.4, 50.0).repeated(2, 10.0).rate(5000.0),
        new("blips, 5/s", DOWN, 0.4, 240.0).repeated(4, 40.0).rate(5.0),
        new("brownout, 2/s", Fault::Errors(0.6), 200.0, 300.0).rate(2.0),
        new("brownout of 90%", Fault::Errors(0.9), 60.0, 180.0),
        new("brownout of 97%, 80/s", Fault::Errors(0.97), 60.0, 180.0)
            .rate(80.0)
            .with_max_load(0.30)
            .with_http_only_targets(),
        new("brownout of 80%, 10/s", Fault::Errors(0.8), 150.0, 180.0).rate(10.0),
        new("brownout, 5 s latency", Fault::Errors(0.6), 150.0, 180.0).latency(5.0, 15.0),
        new("hang, 2/s", Fault::Hang, 67.0, 240.0).rate(2.0),
        new("hang, 1 ms latency", Fault::Hang, 23.0, 90.0).latency(0.001, 0.05),
        new("hang, 5 s latency", Fault::Hang, 120.0, 300.0).latency(5.0, 15.0).rate(20.0),
        new("outage, 5 s latency", DOWN, 60.0, 300.0).latency(5.0, 15.0).rate(20.0),
        new("pauses of 1 s", Fault::Pause, 1.0, 180.0).repeated(4, 30.0),
        new("pauses of 2 s", Fault::Pause, 2.0, 180.0).repeated(4, 30.0),
        new("overload, 10 s", Fault::Overload, 10.0, 180.0),
        new("overload, 45 s", Fault::Overload, 45.0, 180.0),
        new("overload, 20/s", Fault::Overload, 20.0, 180.0).rate(20.0),
        new("cold start", Fault::ColdStart, 30.0, 180.0),
        new("outage, 100 clients", DOWN, 23.0, 180.0).topology(Topology::Clients(100)),
        new("overload, 100 clients", Fault::Overload, 20.0, 180.0).topology(Topology::Clients(100)),
        new("one dead origin of ten", DOWN, 60.0, 180.0).topology(Topology::Origins(10)),
        new("outage, chain of three", DOWN, 23.0, 180.0).topology(Topology::Chain(3)),
        new("brownout, chain of three", Fault::Errors(0.6), 60.0, 180.0)
            .topology(Topology::Chain(3)),
    ]
}
