//! Reads a plan's file or directory, and passes it to the reader of its format.

use std::path::Path;

use crate::file::{Document, Node, Result, Source};
use crate::format::{Format, KNOWN_FORMATS, TextSyntax};
use crate::import::markdown::{self, Outline};
use crate::import::{Import, backlog, beads, github, ralph, task_master};
use crate::native::get_task_nodes;
use crate::options::PlanOptions;

/// The text of a plan.
pub(crate) enum Input {
    File(Source),
    Backlog(backlog::Directory),
}

/// A plan with valid syntax.
pub(crate) enum ParsedInput<'a> {
    Document(Document<'a>),
    Checklist(&'a Source, Outline<'a>),
    Backlog(&'a backlog::Directory),
}

/// The tasks of a plan, before their dependencies are resolved.
pub(crate) enum Entries<'a> {
    Native(Vec<Node<'a>>),
    Imported(Import<'a>),
}

impl Input {
    pub fn read(path: &Path) -> Result<Self> {
        match path.is_dir() {
            true => backlog::Directory::read(path).map(Self::Backlog),
            false => Source::read(path).map(Self::File),
        }
    }

    pub fn parse(&self) -> Result<ParsedInput<'_>> {
        let source = match self {
            Self::File(source) => source,
            Self::Backlog(directory) => return Ok(ParsedInput::Backlog(directory)),
        };
        if let Some(offset) = source.text.find('\r')
            && !source.text.contains('\n')
            && !source.text.trim_start().starts_with(['{', '['])
        {
            return Err(source.make_error(offset, "The lines end in CR. Save it with LF or CRLF."));
        }
        let syntax = TextSyntax::detect(&source.text);
        if syntax != TextSyntax::Structured {
            let outline = Outline::parse(source)?;
            if !outline.is_empty() {
                return Ok(ParsedInput::Checklist(source, outline));
            }
            if syntax == TextSyntax::Prose {
                let message = format!("The file is in no known format. {KNOWN_FORMATS}");
                return Err(source.make_file_error(message));
            }
        }
        Document::parse(source).map(ParsedInput::Document)
    }
}

impl<'a> ParsedInput<'a> {
    pub fn read_entries(&'a self, options: &PlanOptions) -> Result<Entries<'a>> {
        let (source, entries) = match self {
            Self::Document(document) => (document.source, read_document(document, options)?),
            Self::Checklist(source, outline) => {
                (*source, Entries::Imported(markdown::read_checklist(source, outline, options)?))
            }
            Self::Backlog(directory) => {
                (&directory.root, Entries::Imported(directory.read_tasks(options)?))
            }
        };
        let has_tag = matches!(&entries, Entries::Imported(import) if import.tag.is_some());
        if options.tag.is_some() && !has_tag {
            let message = "Only Task Master files have tags, and this is not one. Omit --tag.";
            return Err(source.make_file_error(message));
        }
        Ok(entries)
    }
}

fn read_document<'a>(document: &'a Document<'a>, options: &PlanOptions) -> Result<Entries<'a>> {
    let source = document.source;
    let import = match Format::detect(document)? {
        Format::NativeList(nodes) => return Ok(Entries::Native(nodes)),
        Format::NativeTable(root) => return get_task_nodes(&root).map(Entries::Native),
        Format::BeadsExport => {
            beads::read_issues(document.iter_roots(), beads::Scope::Export, options)
        }
        Format::BeadsListing(nodes) => beads::read_issues(nodes, beads::Scope::Listing, options),
        Format::GitHub(nodes) => github::read_issues(&nodes, options),
        Format::Ralph(nodes) => ralph::read_stories(&nodes, options),
        Format::TaskMasterUntagged(list) => task_master::read_untagged(source, list, options),
        Format::TaskMaster(tags) => task_master::read_tagged(source, &tags, options),
    };
    import.map(Entries::Imported)
}
