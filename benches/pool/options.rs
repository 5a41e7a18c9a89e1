//! The command-line options.

use crate::common_options::CommonOptions;

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Faults,
    Selection,
}

pub struct Options {
    pub sections: Vec<Section>,
    pub common: CommonOptions,
    pub prints_trace: bool,
}

impl Options {
    pub fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Self, String> {
        let mut options =
            Self { sections: Vec::new(), common: CommonOptions::default(), prints_trace: false };
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "faults" => options.sections.push(Section::Faults),
                "selection" => options.sections.push(Section::Selection),
                "--trace" => options.prints_trace = true,
                flag if options.common.apply_flag(flag, &mut arguments)? => {}
                _ => {
                    return Err(format!(
                        "unknown argument {argument:?}, expected faults, selection, \
                         --no-peers, --trace, --seed N or --index N"
                    ));
                }
            }
        }
        if options.prints_trace && options.common.selected_index.is_none() {
            return Err("--trace requires --index N".into());
        }
        if options.sections.is_empty() {
            options.sections.push(Section::Faults);
            if options.common.selected_index.is_none() {
                options.sections.push(Section::Selection);
            }
        }
        Ok(options)
    }
}
