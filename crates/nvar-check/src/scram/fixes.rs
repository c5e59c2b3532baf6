//! Restates the fixes of findings in SCRAM's terms: a line for a BuildFile.xml, or a package to build.

use std::path::{Path, PathBuf};

use nvar_formats::{IndexMap, IndexSet};
use nvar_gpu::LaunchFix;
use nvar_input::conventions;

use super::product::{ScramProduct, name_of_product};
use super::{Areas, WorkDirectory};
use crate::wording::file_names;
use crate::{BuildSnippet, Code, Finding, FixAction, file_name};

const KEEP_STACK_NOTE: &str = "export CMD_objcopy='nvar objcopy -j .note.GNU-stack'";
const NO_EXECUTABLE_STACK: &str = "export USER_LDFLAGS=-Wl,-z,noexecstack";

/// Why a link needs a library that it does not have.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    DeviceCode,
    HostCode,
    /// The link needs none of its symbols, but the process needs its constructors.
    Constructors,
}

/// Writes the fixes of one finding.
struct Writer<'a> {
    areas: &'a Areas<'a>,
    /// The product whose link or load has the finding, unless that was linked by hand.
    product: Option<ScramProduct>,
    finding: &'a Finding,
}

impl Areas<'_> {
    /// Adds SCRAM's fixes to the findings of a link that writes `output`, or of a load. It removes the fixes that a user of
    /// SCRAM cannot apply, and those that would replace the code of an earlier area with that of a later one.
    pub(crate) fn restate(&self, findings: &mut [Finding], output: Option<&Path>) {
        if self.roots.is_empty() {
            return;
        }
        let of_output = output.and_then(WorkDirectory::of).map(|work| work.product);
        for finding in findings.iter_mut().filter(|finding| !finding.is_for_scram && finding.snippets.is_empty()) {
            if self.blame_leftover(finding) {
                finding.is_for_scram = true;
                continue;
            }
            for change in &mut finding.changes {
                if let FixAction::LinkDeviceCode(hidden) | FixAction::LinkHostCode(hidden) = change
                    && let Some(used) = self.hiding(hidden)
                {
                    *change = FixAction::UseHiddenCopy { used, hidden: hidden.clone() };
                }
            }
            let mut users =
                finding.subjects.iter().flat_map(|subject| &subject.referenced_by).map(|user| &user.location);
            // An archive member is only an input of the link, and so does not tell whose link it is.
            let user = users.find(|user| user.member.is_none() || WorkDirectory::of(&user.file).is_some());
            let of_user = || self.product_of(&user.filter(|_| !finding.changes.is_empty())?.file);
            let writer = Writer { areas: self, product: of_output.clone().or_else(of_user), finding };
            let snippets = joined(finding.changes.iter().filter_map(|change| writer.snippet(change)));
            let snippets =
                Vec::from_iter(snippets.chain(writer.for_missing_library()).chain(writer.for_missing_object()));
            let is_of_binary = |change: &FixAction| {
                matches!(change, FixAction::Relink(_) | FixAction::Rearrange(..) | FixAction::UseHiddenCopy { .. })
            };
            let has_product = writer.product.is_some();
            if !snippets.is_empty() && (has_product || finding.changes.iter().any(is_of_binary)) {
                finding.fixes.clear();
            } else if has_product {
                finding.fixes.retain(|fix| !has_link_flags(fix));
            }
            finding.is_for_scram = has_product;
            finding.snippets = snippets;
        }
    }
}

/// Joins the snippets that add lines to one place, since the link needs them all.
fn joined(snippets: impl Iterator<Item = BuildSnippet>) -> impl Iterator<Item = BuildSnippet> {
    let mut by_place: IndexMap<_, IndexSet<_>> = IndexMap::default();
    snippets.for_each(|snippet| by_place.entry(snippet.description).or_default().extend(snippet.lines));
    by_place.into_iter().map(|(description, lines)| BuildSnippet::for_scram(description, lines))
}

fn has_link_flags(fix: &str) -> bool {
    fix.split(' ').any(|word| ["-l", "-L", "-Wl,"].iter().any(|flag| word.starts_with(flag)))
}

impl Writer<'_> {
    fn snippet(&self, change: &FixAction) -> Option<BuildSnippet> {
        match change {
            FixAction::LinkDeviceCode(file) => self.use_library(file, Need::DeviceCode),
            FixAction::LinkHostCode(file) => self.use_library(file, Need::HostCode),
            FixAction::KeepLibrary(file) => self.use_library(file, Need::Constructors),
            FixAction::LinkRuntime(name) => self.use_tool(name),
            // An object with a stale device link is an input of a link, which SCRAM takes to be up to date.
            FixAction::Relink(file) if file.extension().is_some_and(|ending| ending == "o") => None,
            FixAction::Relink(file) => self.rebuild(file),
            FixAction::UseHiddenCopy { used, hidden } => self.restore(used, hidden),
            FixAction::Rearrange(LaunchFix::FinalLink { links, .. }, _) => {
                self.merge(Vec::from_iter(links.iter().map(|link| &link.file)))
            }
            FixAction::Rearrange(LaunchFix::OpenFirst(plugin), _) => self.areas.product_of(plugin).map(|_| {
                BuildSnippet::for_scram(format!("have the job load {} before the other plugins", file_name(plugin)), [])
            }),
            FixAction::KeepStackNote => Some(BuildSnippet::for_scram(
                format!(
                    "{KEEP_STACK_NOTE}, and build afresh; if an archive is the release's, {NO_EXECUTABLE_STACK} too"
                ),
                [],
            )),
            FixAction::Rearrange(..)
            | FixAction::CompileRelocatable(_)
            | FixAction::CompilePositionIndependent(_)
            | FixAction::CompileFor(..)
            | FixAction::AddDeviceLink { .. }
            | FixAction::AddOffloadLink(..)
            | FixAction::UseGccPlugin
            | FixAction::AddOption(_)
            | FixAction::ShareRuntime(_) => None,
        }
    }

    /// Returns the fix that gives the link a library of a package or of an external tool.
    fn use_library(&self, file: &Path, need: Need) -> Option<BuildSnippet> {
        let Some(provider) = self.areas.product_of(file) else {
            return self.use_tool(&name_of_product(file)).or_else(|| {
                self.areas.position_of(file).filter(|_| !conventions::is_plugin(file))?;
                let remark = format!(", with the package or the tool that has {}", file_name(file));
                Some(self.add_lines(&remark, [use_line(&name_of_product(file))]))
            });
        };
        let package = &provider.package;
        if !provider.is_library_of_package() {
            let advice = format!(
                "no product can use {}, which is built in {package}/{}; move the definition to {package}/src, and use {package}",
                file_name(file),
                provider.directory
            );
            return Some(BuildSnippet::for_scram(advice, []));
        }
        let is_in_release = self.areas.position_of(file).is_some_and(|area| area > 0);
        let Some(product) = &self.product else {
            let is_possible = is_in_release && need == Need::DeviceCode;
            let remark = format!("; if it is there already, check {package} out and build it in your own area");
            return Some(self.add_lines(if is_possible { &remark } else { "" }, [use_line(package)]));
        };
        if *product == provider {
            return None;
        }
        if !self.areas.used_by(product).contains(package) {
            return Some(self.add_use(package));
        }
        let is_direct = self.is_direct(package) == Some(true);
        let there = format!(
            "{} already uses {package}{}",
            self.build_file(product),
            if is_direct { "" } else { " indirectly" }
        );
        let is_exported = self.areas.build_file_of(&provider).is_none_or(|file| file.exports_library);
        Some(match need {
            Need::DeviceCode if is_in_release => BuildSnippet::for_scram(
                format!(
                    "{there}, but SCRAM left out the release's archive; run git cms-addpkg {package}, and then scram b"
                ),
                [],
            ),
            Need::HostCode | Need::Constructors if !is_exported => BuildSnippet::for_scram(
                format!("{there}, which exports no library; {}", self.where_to_add(&provider)),
                ["<export>", "  <lib name=\"1\"/>", "</export>"].map(str::to_owned),
            ),
            Need::Constructors => BuildSnippet::for_scram(
                format!("{there}, but --as-needed drops it; {}", self.where_to_add(product)),
                [r#"<flags CXXFLAGS="-Wl,--no-as-needed"/>"#, r#"<flags REM_LDFLAGS="-Wl,--as-needed"/>"#]
                    .map(str::to_owned),
            ),
            // A package in between may keep its own dependencies from its users.
            _ if !is_direct => self.add_use(package),
            _ => BuildSnippet::for_scram(format!("{there}, so this link is out of date; run scram b in src"), []),
        })
    }

    fn use_tool(&self, library: &str) -> Option<BuildSnippet> {
        let tool = self.areas.tool_of(library)?;
        Some(match &self.product {
            Some(product) if self.is_direct(&tool) == Some(true) => {
                let there = format!("{} already uses {tool}", self.build_file(product));
                BuildSnippet::for_scram(format!("{there}; check that `scram tool info {tool}` lists {library}"), [])
            }
            _ => self.add_use(&tool),
        })
    }

    /// Tells whether the product's own `<use>` of a name always applies, if it has one.
    fn is_direct(&self, name: &str) -> Option<bool> {
        let product = self.product.as_ref()?;
        let file = self.areas.build_file_of(product)?;
        file.uses_of(&product.name)
            .filter(|each| each.name.eq_ignore_ascii_case(name))
            .map(|each| !each.is_restricted)
            .max()
    }

    fn add_use(&self, name: &str) -> BuildSnippet {
        let is_restricted = self.is_direct(name) == Some(false);
        let remark =
            if is_restricted { "; the one that is there already is conditional, or only for headers" } else { "" };
        self.add_lines(remark, [use_line(name)])
    }

    fn add_lines(&self, remark: &str, lines: impl IntoIterator<Item = String>) -> BuildSnippet {
        let place = self.product.as_ref().map(|product| self.where_to_add(product));
        BuildSnippet::for_scram(
            place.unwrap_or_else(|| "add this to the package's BuildFile.xml".to_owned()) + remark,
            lines,
        )
    }

    fn where_to_add(&self, product: &ScramProduct) -> String {
        let is_elsewhere =
            !self.areas.is_checked_out(&product.package) && self.areas.sources_of(&product.package, 1).is_some();
        let first = if is_elsewhere { format!("check out {}, and ", product.package) } else { String::new() };
        let element = match self.areas.build_file_of(product) {
            _ if product.is_library_of_package() => None,
            Some(file) => file.declaration_of(&product.name).map(|declaration| format!(", inside {}", declaration.tag)),
            None => Some(format!(", for the product {}", product.name)),
        };
        format!("{first}add this to {}{}", self.build_file(product), element.unwrap_or_default())
    }

    fn build_file(&self, product: &ScramProduct) -> String {
        format!("src/{}/{}", product.package, product.build_file().display())
    }

    fn rebuild(&self, binary: &Path) -> Option<BuildSnippet> {
        let position = self.areas.position_of(binary)?;
        let advice = match self.areas.product_of(binary) {
            Some(ScramProduct { package, .. }) if position == 0 || self.areas.is_checked_out(&package) => {
                format!("build {package} again, by running scram b in src")
            }
            Some(ScramProduct { package, .. }) => format!("check out {package}, and build it in your own area"),
            None if conventions::is_big_plugin(binary) => {
                format!("check out and build the packages in {}, which makes SCRAM link it again", file_name(binary))
            }
            None => format!("check out the package of {}, and build it in your own area", file_name(binary)),
        };
        Some(BuildSnippet::for_scram(advice, []))
    }

    /// Returns the fix for a library that has lost a definition which a later area's copy still has.
    fn restore(&self, used: &Path, hidden: &Path) -> Option<BuildSnippet> {
        self.areas.position_of(used).zip(self.areas.position_of(hidden)).filter(|(used, hidden)| used < hidden)?;
        let name_of =
            |product: Option<&ScramProduct>, otherwise: String| product.map_or(otherwise, |own| own.package.clone());
        let provider = name_of(self.areas.product_of(used).as_ref(), file_name(used));
        let users = name_of(self.product.as_ref(), "its users".to_owned());
        let advice = format!("restore the definition in {provider}, or adapt {users} to the change and build that too");
        Some(BuildSnippet::for_scram(advice, []))
    }

    /// Returns the fix for device links that have modules in common.
    fn merge(&self, binaries: Vec<&PathBuf>) -> Option<BuildSnippet> {
        binaries.iter().try_for_each(|binary| self.areas.product_of(binary).map(drop))?;
        let advice = format!(
            "SCRAM gives a device link to each product with CUDA sources; move those of {} into one library",
            file_names(binaries)
        );
        Some(BuildSnippet::for_scram(advice, []))
    }

    /// Returns the fix for an object that is missing, because `scram b -k` runs a link even if its inputs have failed.
    fn for_missing_object(&self) -> Option<BuildSnippet> {
        let file = self.finding.facts.files.first().filter(|_| self.finding.code == Code::UnusableInput)?;
        WorkDirectory::of(file).filter(|_| !self.areas.exists(file))?;
        Some(BuildSnippet::for_scram(
            format!("fix the earlier error, which kept SCRAM from making {}", file_name(file)),
            [],
        ))
    }

    /// Returns the fix for a `-l` flag that finds nothing. SCRAM has written the flag, so the package is used.
    fn for_missing_library(&self) -> Option<BuildSnippet> {
        let subject = self.finding.subjects.first().filter(|_| self.finding.code == Code::MissingLibrary)?;
        let name = subject.library.as_ref().filter(|_| self.product.is_some())?.to_string();
        let file = self.areas.roots[0].join(format!("lib{}.a", name.strip_prefix("-l")?));
        let package = self.areas.product_of(&file).filter(ScramProduct::is_library_of_package)?.package;
        Some(BuildSnippet::for_scram(format!("build {package} first, and fix its errors if it has any"), []))
    }
}

fn use_line(name: &str) -> String {
    format!("<use name=\"{name}\"/>")
}
