//! The command-line options that the faults, limits and pool benchmarks share.

pub struct CommonOptions {
    pub includes_peers: bool,
    pub seed: u64,
    pub selected_index: Option<usize>,
}

impl Default for CommonOptions {
    fn default() -> Self {
        Self { includes_peers: true, seed: 0, selected_index: None }
    }
}

impl CommonOptions {
    /// Applies `flag`, with its value from `arguments`. Returns false if `flag` is unknown.
    pub fn apply_flag(
        &mut self,
        flag: &str,
        arguments: &mut impl Iterator<Item = String>,
    ) -> Result<bool, String> {
        match flag {
            "--bench" => {}
            "--no-peers" => self.includes_peers = false,
            "--seed" => self.seed = parse_integer(flag, arguments.next())?.into(),
            "--index" => {
                self.selected_index = Some(parse_integer(flag, arguments.next())? as usize)
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Returns whether the scenario at `index` is selected.
    pub fn includes_index(&self, index: usize) -> bool {
        self.selected_index.is_none_or(|selected_index| selected_index == index)
    }
}

fn parse_integer(flag: &str, value: Option<String>) -> Result<u32, String> {
    let value = value.unwrap_or_default();
    value.parse().map_err(|_| format!("{flag} expects a 32-bit unsigned integer, got {value:?}"))
}
