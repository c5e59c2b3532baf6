//! `nvar graph` shows the device-code dependencies between libraries.

use std::path::PathBuf;

use anyhow::Result;
use nvar_check::{Dependencies, Dependency, dependencies, plain_list};
use nvar_formats::{GpuTarget, IndexSet};
use nvar_gpu::inspect::NamePatterns;
use nvar_input::{Symbol, demangle};
use serde::Serialize;

use crate::disk::Disk;
use crate::options::{Searching, TargetList};
use crate::render::counted;
use crate::terminal::{self, ERROR, printable, stdout};

/// Show the dependencies between libraries' relocatable device code, and which of them are missing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar graph plugin.cu.o static/*_nv.a --format dot | dot -Tsvg > graph.svg")]
pub(crate) struct Arguments {
    /// Objects, archives and libraries with relocatable device code
    #[arg(value_name = "FILE", required = true)]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    searching: Searching,
    /// Only code for these targets, such as sm_90, '8.0;9.0', H100 or gfx90a
    #[arg(long = "target", visible_alias = "arch", value_name = "LIST", value_parser = TargetList::parse)]
    targets: Vec<TargetList>,
    /// Only references to symbols whose mangled or demangled name contains this pattern; * matches any text
    #[arg(long = "name", value_name = "PATTERN")]
    names: Vec<String>,
    /// Output format
    #[arg(long, default_value = "human")]
    format: Format,
}

/// A value of `--format`.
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
    let targets =
        IndexSet::<GpuTarget>::from_iter(TargetList::join(&arguments.targets).into_iter().map(|(target, _)| target));
    let mut graph = dependencies(Disk::opened_once(), &arguments.inputs, &Vec::from_iter(targets), &path)?;
    let names = NamePatterns(arguments.names.clone());
    graph.edges.iter_mut().for_each(|edge| edge.symbols.retain(|symbol| names.match_symbol(symbol.as_bytes())));
    graph.edges.retain(|edge| !edge.symbols.is_empty());
    for error in &graph.skipped {
        terminal::warning(format_args!("skipped {error}"));
    }
    for location in &graph.unread {
        terminal::warning(format_args!("{location}: its device symbols cannot be read, so edges may be missing"));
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
    printable(plain_list(edge.symbols.iter().map(demangle)))
}

/// A deeper branch continues as a tree of its own, since its indentation would fill the screen, and grow with the square of
/// its depth.
const MAX_TREE_DEPTH: usize = 24;

/// Renders the graph as a tree. Each library's dependencies are shown only once.
fn tree(graph: &Dependencies) -> String {
    let count = graph.libraries.len();
    let (mut uses, mut is_used, mut is_shown) = (vec![Vec::new(); count], vec![false; count], vec![false; count]);
    for edge in &graph.edges {
        uses[edge.from].push(edge);
        if let Some(to) = edge.to {
            is_used[to] = true;
        }
    }
    let mut roots = Vec::from_iter((0..count).filter(|&library| !graph.libraries[library].is_missing));
    roots.sort_by_key(|&library| is_used[library]);
    roots.reverse();
    let mut text = String::new();
    while let Some(root) = roots.pop() {
        if std::mem::replace(&mut is_shown[root], true) {
            continue;
        }
        text += &format!("{}\n", name(graph, root));
        let mut stack = vec![uses[root].iter()];
        while let Some(edges) = stack.last_mut() {
            let Some(edge) = edges.next() else {
                stack.pop();
                continue;
            };
            let branch = if edges.len() == 0 { "└── " } else { "├── " };
            text.extend(stack[..stack.len() - 1].iter().map(|outer| if outer.len() == 0 { "    " } else { "│   " }));
            let mark = if is_missing(graph, edge) { format!("{ERROR}missing{ERROR:#} ") } else { String::new() };
            let target = edge.to.map_or("(not found)".to_owned(), |to| name(graph, to));
            let remark = match edge.to {
                Some(to) if is_shown[to] && !uses[to].is_empty() => " (see above)",
                Some(to) if stack.len() == MAX_TREE_DEPTH && !uses[to].is_empty() => {
                    roots.push(to);
                    " (see below)"
                }
                Some(to) => {
                    is_shown[to] = true;
                    stack.push(uses[to].iter());
                    ""
                }
                None => "",
            };
            text += &format!("{branch}{mark}{target}{remark}: {}\n", names(edge));
        }
    }
    text
}

/// A node or an edge of a dot or Mermaid drawing.
struct Shape {
    /// The id of the node, or of the node at which the edge starts.
    id: String,
    /// The id of the node at which an edge ends.
    to: Option<String>,
    label: String,
    is_missing: bool,
}

/// Returns the nodes, followed by the edges. A library's undefined symbols that were found nowhere share one node.
fn shapes(graph: &Dependencies) -> Vec<Shape> {
    let end = |edge: &Dependency| edge.to.map_or(format!("u{}", edge.from), |to| format!("n{to}"));
    let mut shapes = Vec::new();
    for (at, library) in graph.libraries.iter().enumerate() {
        shapes.push(Shape { id: format!("n{at}"), to: None, label: name(graph, at), is_missing: library.is_missing });
    }
    for edge in graph.edges.iter().filter(|edge| edge.to.is_none()) {
        shapes.push(Shape { id: end(edge), to: None, label: format!("not found: {}", names(edge)), is_missing: true });
    }
    for edge in &graph.edges {
        let is_missing = is_missing(graph, edge);
        let label = format!("{}{}", if is_missing { "missing: " } else { "" }, counted(edge.symbols.len(), "symbol"));
        shapes.push(Shape { id: format!("n{}", edge.from), to: Some(end(edge)), label, is_missing });
    }
    shapes
}

fn dot(graph: &Dependencies) -> String {
    let mut text = "digraph device {\n  node [shape=box];\n".to_owned();
    for Shape { id, to, label, is_missing } in shapes(graph) {
        let arrow = to.map(|to| format!(" -> {to}")).unwrap_or_default();
        let label = label.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
        let style = if is_missing { ", style=dashed, color=red" } else { "" };
        text += &format!("  {id}{arrow} [label=\"{label}\"{style}];\n");
    }
    text + "}\n"
}

fn mermaid(graph: &Dependencies) -> String {
    // Mermaid interprets HTML and Markdown in a label, so other punctuation is written as entity codes.
    let is_plain = |c: char| c.is_alphanumeric() || " ./_-:,()".contains(c);
    let escape = |c: char| if is_plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) };
    let mut text = "flowchart TD\n".to_owned();
    for Shape { id, to, label, is_missing } in shapes(graph) {
        let (arrow, class) = if is_missing { ("-.->", ":::missing") } else { ("-->", "") };
        text += &match to {
            Some(to) => format!("  {id} {arrow}|{label}| {to}\n"),
            None => format!("  {id}[\"{}\"]{class}\n", String::from_iter(label.chars().map(escape))),
        };
    }
    text + "  classDef missing stroke:red,stroke-dasharray:4\n"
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
