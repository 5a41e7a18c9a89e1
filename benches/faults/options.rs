//! The command-line options.

use crate::common_options::CommonOptions;

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Faults,
    Workloads,
    Generated,
}

pub struct Options {
    pub sections: Vec<Section>,
    pub common: CommonOptions,
    pub is_verbose: bool,
    pub is_quick: bool,
}

impl Options {
    pub fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Self, String> {
        let mut options = Self {
            sections: Vec::new(),
            common: CommonOptions::default(),
            is_verbose: false,
            is_quick: false,
        };
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "faults" => options.sections.push(Section::Faults),
                "workloads" => options.sections.push(Section::Workloads),
                "generated" => options.sections.push(Section::Generated),
                "--verbose" => options.is_verbose = true,
                "--quick" => options.is_quick = true,
                flag if options.common.apply_flag(flag, &mut arguments)? => {}
                _ => {
                    return Err(format!(
                        "unknown argument {argument:?}, expected faults, workloads, generated, \
                         --no-peers, --quick, --verbose, --seed N or --index N"
                    ));
                }
            }
        }
        if options.sections.is_empty() {
            options.sections = vec![Section::Faults, Section::Workloads, Section::Generated];
        }
        Ok(options)
    }

    /// Returns `default_count`, or 2 with `--quick`.
    pub fn select_seed_count(&self, default_count: u64) -> u64 {
        if self.is_quick { 2 } else { default_count }
    }
}
