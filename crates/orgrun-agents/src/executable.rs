//! Determines why a program cannot be spawned, without running it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use orgrun_plan::Program;
use rustix::fs::{Access, access};

/// The directories that `execvp` searches when `PATH` is unset.
const DEFAULT_SEARCH_PATH: &str = "/bin:/usr/bin";
/// Linux reads no more than this of a `#!` line.
const MAX_SHEBANG_BYTES: u64 = 256;

/// Creates the program's `cwd` if it was expanded from `{member}`.
pub(crate) fn create_working_directory(program: &Program) -> io::Result<()> {
    if program.creates_cwd { fs::create_dir_all(&program.cwd) } else { Ok(()) }
}

/// Returns the value that `command` gives the variable `name`, or else the host's.
pub(crate) fn get_command_variable(
    command: &std::process::Command,
    name: &str,
) -> Option<OsString> {
    match command.get_envs().find(|(set_name, _)| *set_name == name) {
        Some((_, value)) => value.map(OsStr::to_owned),
        None => std::env::var_os(name),
    }
}

/// Returns the path of `executable` if it can be spawned in `working_directory`. `search_path`
/// overrides the host's `PATH`. The error is a sentence that names the cause and the correction.
pub(crate) fn find_executable(
    executable: &Path,
    working_directory: &Path,
    search_path: Option<&OsStr>,
) -> Result<PathBuf, String> {
    let failure = |cause: &str| format_spawn_failure(executable, cause);
    if !working_directory.is_dir() {
        return Err(failure(&format!(
            "the working directory {} does not exist. Create it, or correct `cwd`",
            working_directory.display()
        )));
    }
    let path = resolve_executable(executable, working_directory, search_path).map_err(failure)?;
    match read_interpreter(&path) {
        Some(interpreter) if !is_executable(&working_directory.join(&interpreter)) => {
            Err(failure(&format!(
                "the interpreter {interpreter:?} on its #! line was not found. Check that line, \
                 and that the file does not have Windows line endings"
            )))
        }
        // The file name is kept, because a program may choose its behavior by the name of a link.
        Some(_) | None => Ok(match (path.with_file_name("").canonicalize(), path.file_name()) {
            (Ok(directory), Some(name)) => directory.join(name),
            _ => path,
        }),
    }
}

pub(crate) fn format_spawn_failure(executable: &Path, cause: &str) -> String {
    format!("{} cannot be started: {cause}.", executable.display())
}

fn resolve_executable(
    executable: &Path,
    working_directory: &Path,
    search_path: Option<&OsStr>,
) -> Result<PathBuf, &'static str> {
    if !executable.as_os_str().as_bytes().contains(&b'/') {
        let search_path = (search_path.map(OsStr::to_owned).or_else(|| std::env::var_os("PATH")))
            .unwrap_or_else(|| DEFAULT_SEARCH_PATH.into());
        return std::env::split_paths(&search_path)
            .map(|directory| working_directory.join(directory).join(executable))
            .find(|path| is_executable(path))
            .ok_or("it is not on the PATH. Install it, or give a path such as ./work.sh");
    }
    match working_directory.join(executable) {
        path if is_executable(&path) => Ok(path),
        path if path.is_file() => Err("it is not executable. Run chmod +x on it"),
        _ => Err("there is no such file. Correct `command` in the team file"),
    }
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// The interpreter on the `#!` line of the file at `path`, if it has one and is readable.
fn read_interpreter(path: &Path) -> Option<PathBuf> {
    let mut header = Vec::new();
    File::open(path).ok()?.take(MAX_SHEBANG_BYTES).read_to_end(&mut header).ok()?;
    let line = header.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let interpreter = line.split(|byte| b" \t".contains(byte)).find(|field| !field.is_empty())?;
    Some(OsStr::from_bytes(interpreter).into())
}
