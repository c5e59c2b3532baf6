//! `nvar graph`: the device dependencies between libraries.

use std::path::PathBuf;

use anyhow::Result;
use nvar_check::{Dependencies, Dependency, dependencies, list};
use nvar_formats::GpuTarget;
use nvar_gpu::inspect::NamePatterns;
use nvar_input::{Symbol, demangle};
use serde::Serialize;

use crate::disk::Disk;
use crate::options::Searching;
use crate::render::counted;
use crate::terminal::{self, ERROR, printable};
use crate::{filtering, stdout};

/// Show which libraries' relocatable device code uses which others', and what is missing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar graph plugin.cu.o static/*_nv.a --format dot | dot -Tsvg > graph.svg")]
pub(crate) struct Arguments {
    /// Objects, archives and libraries with relocatable device code
    #[arg(value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    searching: Searching,
    /// Only the code for this target, such as sm_90 or gfx90a; several with commas
    #[arg(long = "target", visible_alias = "arch", value_name = "TARGET", value_delimiter = ',')]
    #[arg(value_parser = |name: &str| filtering::target(name).map(|(target, _)| target))]
    targets: Vec<GpuTarget>,
    /// Only the uses of symbols with this in their names, mangled or not; * stands for any text
    #[arg(long = "name", value_name = "PATTERN")]
    names: Vec<String>,
    /// How to print the result
    #[arg(long, default_value = "human")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A tree
    #[value(alias = "tree")]
    Human,
    Json,
    Dot,
    Mermaid,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let path = arguments.searching.checker()?.path_around(&arguments.inputs);
    let mut graph = dependencies(Disk::opened_once(), &arguments.inputs, &arguments.targets, &path)?;
    let names = NamePatterns(arguments.names.clone());
    graph.edges.iter_mut().for_each(|edge| edge.symbols.retain(|symbol| names.admit_symbol(symbol.as_bytes())));
    graph.edges.retain(|edge| !edge.symbols.is_empty());
    graph.skipped.iter().for_each(|error| terminal::warning(format_args!("skipped {error}")));
    for location in &graph.unread {
        terminal::warning(format_args!("{location}: its device symbols cannot be read, so edges may be lacking"));
    }
    match arguments.format {
        Format::Human => stdout::text(&tree(&graph)),
        Format::Json => stdout::json(&json(&graph)),
        Format::Dot => stdout::text(&dot(&graph)),
        Format::Mermaid => stdout::text(&mermaid(&graph)),
    }
}

fn is_missing(graph: &Dependencies, edge: &Dependency) -> bool {
    edge.to.is_none_or(|to| graph.libraries[to].is_missing)
}

fn name(graph: &Dependencies, library: usize) -> String {
    printable(graph.libraries[library].path.display())
}

fn names(edge: &Dependency) -> String {
    printable(list(edge.symbols.iter().map(demangle)))
}

/// Each library's uses are shown once.
fn tree(graph: &Dependencies) -> String {
    let count = graph.libraries.len();
    let (mut uses, mut is_used, mut is_shown) = (vec![Vec::new(); count], vec![false; count], vec![false; count]);
    for edge in &graph.edges {
        uses[edge.from].push(edge);
        edge.to.into_iter().for_each(|to| is_used[to] = true);
    }
    let mut roots = Vec::from_iter((0..count).filter(|&library| !graph.libraries[library].is_missing));
    roots.sort_by_key(|&library| is_used[library]);
    let mut text = String::new();
    for root in roots {
        if std::mem::replace(&mut is_shown[root], true) {
            continue;
        }
        text += &format!("{}\n", name(graph, root));
        let mut open = vec![uses[root].iter()];
        while let Some(edges) = open.last_mut() {
            let Some(edge) = edges.next() else {
                open.pop();
                continue;
            };
            let branch = if edges.len() == 0 { "└── " } else { "├── " };
            text.extend(open[..open.len() - 1].iter().map(|outer| if outer.len() == 0 { "    " } else { "│   " }));
            let mark = if is_missing(graph, edge) { format!("{ERROR}missing{ERROR:#} ") } else { String::new() };
            let target = edge.to.map_or("(not found)".to_owned(), |to| name(graph, to));
            let is_new = edge.to.is_some_and(|to| !std::mem::replace(&mut is_shown[to], true));
            let below = edge.to.map_or(&[][..], |to| &uses[to]);
            let repeat = if is_new || below.is_empty() { "" } else { " (see above)" };
            text += &format!("{branch}{mark}{target}{repeat}: {}\n", names(edge));
            open.extend(is_new.then(|| below.iter()));
        }
    }
    text
}

/// The name of each node, its label, and whether it is missing; then each edge's ends, label and the same.
type Drawing = (Vec<(String, String, bool)>, Vec<(String, String, String, bool)>);

fn drawing(graph: &Dependencies) -> Drawing {
    let end = |edge: &Dependency| edge.to.map_or(format!("u{}", edge.from), |to| format!("n{to}"));
    let libraries =
        graph.libraries.iter().enumerate().map(|(at, library)| (format!("n{at}"), name(graph, at), library.is_missing));
    let unfound = graph.edges.iter().filter(|edge| edge.to.is_none());
    let nodes = libraries.chain(unfound.map(|edge| (end(edge), format!("not found: {}", names(edge)), true)));
    let edge = |edge: &Dependency| {
        let is_missing = is_missing(graph, edge);
        let label = format!("{}{}", if is_missing { "missing: " } else { "" }, counted(edge.symbols.len(), "symbol"));
        (format!("n{}", edge.from), end(edge), label, is_missing)
    };
    (nodes.collect(), graph.edges.iter().map(edge).collect())
}

fn dot(graph: &Dependencies) -> String {
    let attributes = |label: &str, is_missing| {
        let label = label.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        format!("[label=\"{label}\"{}]", if is_missing { ", style=dashed, color=red" } else { "" })
    };
    let (nodes, edges) = drawing(graph);
    let nodes = nodes.iter().map(|(node, label, is_missing)| format!("  {node} {};\n", attributes(label, *is_missing)));
    let edges = edges
        .iter()
        .map(|(from, to, label, is_missing)| format!("  {from} -> {to} {};\n", attributes(label, *is_missing)));
    format!("digraph device {{\n  node [shape=box];\n{}}}\n", String::from_iter(nodes.chain(edges)))
}

fn mermaid(graph: &Dependencies) -> String {
    // A label may hold HTML and Markdown.
    let letter = |letter: char| match letter.is_alphanumeric() || " ./_-:,()".contains(letter) {
        true => letter.to_string(),
        false => format!("#{};", u32::from(letter)),
    };
    let (nodes, edges) = drawing(graph);
    let nodes = nodes.iter().map(|(node, label, is_missing)| {
        format!(
            "  {node}[\"{}\"]{}\n",
            String::from_iter(label.chars().map(letter)),
            if *is_missing { ":::missing" } else { "" }
        )
    });
    let edges = edges.iter().map(|(from, to, label, is_missing)| {
        format!("  {from} {}|{label}| {to}\n", if *is_missing { "-.->" } else { "-->" })
    });
    format!("flowchart TD\n{}  classDef missing stroke:red,stroke-dasharray:4\n", String::from_iter(nodes.chain(edges)))
}

fn json(graph: &Dependencies) -> impl Serialize {
    #[derive(Serialize)]
    struct Graph {
        libraries: Vec<Library>,
        edges: Vec<Edge>,
    }
    #[derive(Serialize)]
    struct Library {
        file: String,
        missing: bool,
    }
    #[derive(Serialize)]
    struct Edge {
        from: String,
        to: Option<String>,
        missing: bool,
        symbols: Vec<String>,
    }
    let file = |library: usize| graph.libraries[library].path.display().to_string();
    let edge = |edge: &Dependency| Edge {
        from: file(edge.from),
        to: edge.to.map(file),
        missing: is_missing(graph, edge),
        symbols: edge.symbols.iter().map(Symbol::to_string).collect(),
    };
    let libraries =
        graph.libraries.iter().enumerate().map(|(at, library)| Library { file: file(at), missing: library.is_missing });
    Graph { libraries: libraries.collect(), edges: graph.edges.iter().map(edge).collect() }
}
