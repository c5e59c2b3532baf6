//! Man pages, from the same definitions as `--help`.

use std::io;

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

/// Each with its file's name.
pub(crate) fn man_pages(program: Command) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    std::iter::once(&program).chain(program.get_subcommands()).map(page).collect()
}

fn page(command: &Command) -> io::Result<(String, Vec<u8>)> {
    let (man, mut page) = (Man::new(command.clone()).source(concat!("nvar ", env!("CARGO_PKG_VERSION"))), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    // ar's syntax is not clap's, and its help is written out.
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
    let closing = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for (heading, body) in closing.split("\n\n").filter_map(|section| section.split_once(":\n")) {
        verbatim(&heading.to_uppercase(), body.lines().map(str::trim)).to_writer(&mut page)?;
    }
    Ok((man.get_filename(), page))
}

/// A section whose lines are not filled.
fn verbatim<'t>(heading: &str, lines: impl Iterator<Item = &'t str>) -> Roff {
    let mut section = Roff::new();
    section.control("SH", [heading]).control("nf", []);
    for line in lines {
        section.text([roman(line)]);
    }
    section.control("fi", []);
    section
}
