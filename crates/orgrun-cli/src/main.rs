//! The `orgrun` binary.

fn main() -> std::process::ExitCode {
    orgrun_cli::main()
}
