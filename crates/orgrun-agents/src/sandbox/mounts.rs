//! A table of rules for paths, and its translation into bubblewrap's mount arguments.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

/// What a sandboxed process sees at a path and below it, unless a deeper rule applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    ReadOnly,
    Writable,
    /// The host's contents are absent.
    Hidden,
    /// An empty, writable directory, which is discarded with the sandbox.
    Temporary,
    /// A temporary directory that holds the host's entries, each read-only unless it has a rule.
    ///
    /// This is how a file is hidden. A mount on the file itself would disappear when a process
    /// outside the sandbox replaces the file by rename.
    Filtered {
        accepts_new_entries: bool,
    },
    /// Another directory of the host, writable.
    WritableFrom(PathBuf),
    /// A symbolic link. It is omitted unless its directory is a temporary one.
    Link(PathBuf),
}

impl Rule {
    fn is_temporary_mount(&self) -> bool {
        matches!(self, Self::Hidden | Self::Temporary | Self::Filtered { .. })
    }
}

/// Rules by canonical path. Iteration visits a directory before its contents.
#[derive(Default)]
pub(super) struct MountTable(BTreeMap<PathBuf, Rule>);

impl MountTable {
    /// Sets the rule for the target of `path`, replacing an earlier one. A missing path is skipped.
    pub fn set_rule(&mut self, path: &Path, rule: Rule) {
        if let Ok(canonical) = path.canonicalize() {
            self.add_link(path, &canonical);
            self.0.insert(canonical, rule);
        }
    }

    /// Sets the rule for exactly `path`, which need not exist on the host.
    pub fn set_exact_rule(&mut self, path: PathBuf, rule: Rule) {
        self.0.insert(path, rule);
    }

    /// Makes the target of `path` read-only if its current rule satisfies `is_replaced`.
    pub fn set_read_only_if(&mut self, path: &Path, is_replaced: impl Fn(&Rule) -> bool) {
        let Ok(canonical) = path.canonicalize() else { return };
        self.add_link(path, &canonical);
        if is_replaced(self.find_rule(&canonical)) {
            self.0.insert(canonical, Rule::ReadOnly);
        }
    }

    /// The rule of the nearest ancestor of the canonical `path`, or of `path` itself.
    pub fn find_rule(&self, path: &Path) -> &Rule {
        let rules = path.ancestors().filter_map(|ancestor| self.0.get(ancestor));
        rules.into_iter().next().unwrap_or(&Rule::ReadOnly)
    }

    /// Whether `path` or a path below it has a rule.
    pub fn has_rule_within(&self, path: &Path) -> bool {
        self.0.keys().any(|key| key.starts_with(path))
    }

    /// Keeps `path` resolvable if the symbolic link in it is inside a temporary directory.
    fn add_link(&mut self, path: &Path, canonical: &Path) {
        let has_parent_component = path.components().any(|part| part == Component::ParentDir);
        if path != canonical && !has_parent_component && self.find_rule(path) == &Rule::Temporary {
            self.0.entry(path.to_owned()).or_insert_with(|| Rule::Link(canonical.to_owned()));
        }
    }

    fn find_parent_rule(&self, path: &Path) -> &Rule {
        path.parent().map_or(&Rule::ReadOnly, |parent| self.find_rule(parent))
    }

    /// Returns the arguments that create this view of the file system.
    pub fn into_arguments(mut self) -> io::Result<Vec<OsString>> {
        self.filter_parents_of_hidden_files()?;
        self.pin_ancestors();
        let mut arguments = Vec::new();
        let mut append = |option: &str, paths: &[&Path]| {
            arguments.push(option.into());
            arguments.extend(paths.iter().map(OsString::from));
        };
        let root = Path::new("/");
        let is_root_writable = self.0.remove(root) == Some(Rule::Writable);
        append(if is_root_writable { "--bind" } else { "--ro-bind" }, &[root, root]);
        append("--dev", &[Path::new("/dev")]);
        append("--proc", &[Path::new("/proc")]);

        let mut read_only_directories = Vec::new();
        for (path, rule) in &self.0 {
            let parent_rule = self.find_parent_rule(path);
            let is_absent = parent_rule.is_temporary_mount();
            match rule {
                Rule::ReadOnly if parent_rule == &Rule::ReadOnly && !is_root_writable => {}
                // An entry of a filtered directory can be deleted before bubblewrap mounts it.
                Rule::ReadOnly => append("--ro-bind-try", &[path, path]),
                Rule::Writable => append("--bind", &[path, path]),
                Rule::WritableFrom(source) => append("--bind", &[source, path]),
                Rule::Hidden if is_absent => {}
                Rule::Hidden if !path.is_dir() => {
                    append("--ro-bind", &[Path::new("/dev/null"), path]);
                }
                Rule::Temporary | Rule::Filtered { accepts_new_entries: true } if is_absent => {
                    append("--dir", &[path]);
                }
                Rule::Hidden | Rule::Temporary | Rule::Filtered { accepts_new_entries: true } => {
                    append("--tmpfs", &[path]);
                }
                Rule::Filtered { accepts_new_entries: false } => {
                    append("--tmpfs", &[path]);
                    read_only_directories.push(path);
                }
                Rule::Link(target) if is_absent => append("--symlink", &[target, path]),
                Rule::Link(_) => {}
            }
        }
        read_only_directories.into_iter().for_each(|path| append("--remount-ro", &[path]));
        Ok(arguments)
    }

    /// Filters each read-only directory that has a hidden file, and lists every filtered directory.
    /// In a writable directory, new entries must reach the host, so the file gets a mount instead.
    fn filter_parents_of_hidden_files(&mut self) -> io::Result<()> {
        let paths: Vec<_> = self.0.keys().cloned().collect();
        for path in paths {
            match (&self.0[&path], path.parent()) {
                (Rule::Filtered { .. }, _) => self.add_entries(&path)?,
                (Rule::Hidden, Some(parent))
                    if self.find_rule(parent) == &Rule::ReadOnly
                        && parent != Path::new("/")
                        && !path.is_dir() =>
                {
                    self.0.insert(parent.into(), Rule::Filtered { accepts_new_entries: false });
                    self.add_entries(parent)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds a rule for each entry of `directory` that has none. Sockets and devices stay absent.
    fn add_entries(&mut self, directory: &Path) -> io::Result<()> {
        let entries = match fs::read_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entries => entries?,
        };
        for entry in entries {
            let (path, file_type) =
                entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
            let rule = match fs::read_link(&path) {
                Ok(target) => Rule::Link(target),
                Err(_) if file_type.is_dir() || file_type.is_file() => Rule::ReadOnly,
                Err(_) => continue,
            };
            self.0.entry(path).or_insert(rule);
        }
        Ok(())
    }

    /// Mounts each directory between a writable directory and a rule inside it. A mount point cannot
    /// be renamed, so a process cannot move a protected path away from its rule.
    fn pin_ancestors(&mut self) {
        let ancestors: Vec<_> = (self.0.keys())
            .flat_map(|path| {
                let has_no_rule = |ancestor: &&Path| !self.0.contains_key(*ancestor);
                path.ancestors().skip(1).take_while(has_no_rule)
            })
            .filter(|ancestor| self.find_rule(ancestor) == &Rule::Writable)
            .map(|ancestor| (ancestor.to_owned(), Rule::Writable))
            .collect();
        self.0.extend(ancestors);
    }
}
