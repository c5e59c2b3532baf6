//! Provides the parts of the manual that are built into the program: each finding code's page, for `nvar explain CODE`
//! and SARIF rules, and the man pages, which are generated from the same definitions as `--help`.

use std::io;

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use nvar_check::Code;

const CODES: &str = include_str!("../../../docs/reference/codes.md");

/// Returns the code's section as Markdown, without its heading.
///
/// A section keeps its links in a final "See also" paragraph. That paragraph is dropped, because an installed nvar
/// may not have the pages that it names.
pub(crate) fn page(code: Code) -> String {
    let section = CODES.split("\n## ").find_map(|section| section.strip_prefix(code.name())?.strip_prefix('\n'));
    let section = section.unwrap_or_default();
    section.split_once("\nSee also:").map_or(section, |(text, _links)| text).trim().to_owned()
}

/// Returns the file name and contents of the man page of the program, and of each command.
pub(crate) fn man_pages(program: Command) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    std::iter::once(&program).chain(program.get_subcommands()).map(man_page).collect()
}

fn man_page(command: &Command) -> io::Result<(String, Vec<u8>)> {
    let (man, mut page) = (Man::new(command.clone()).source(concat!("nvar ", env!("CARGO_PKG_VERSION"))), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    // clap does not parse ar's command line, so its hand-written help is used as it is.
    if command.get_name() == "ar" {
        verbatim("DESCRIPTION", command.clone().render_help().to_string().lines()).to_writer(&mut page)?;
        return Ok((man.get_filename(), page));
    }
    let usage = command.clone().render_usage().to_string();
    verbatim("SYNOPSIS", usage.trim_start_matches("Usage:").lines().map(str::trim)).to_writer(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for (heading, body) in after_help.split("\n\n").filter_map(|section| section.split_once(":\n")) {
        verbatim(&heading.to_uppercase(), body.lines().map(str::trim)).to_writer(&mut page)?;
    }
    Ok((man.get_filename(), page))
}

/// Builds a section whose line breaks are preserved.
fn verbatim<'t>(heading: &str, lines: impl Iterator<Item = &'t str>) -> Roff {
    let mut section = Roff::new();
    section.control("SH", [heading]).control("nf", []);
    for line in lines {
        section.text([roman(line)]);
    }
    section.control("fi", []);
    section
}
