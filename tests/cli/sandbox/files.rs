//! What a sandboxed agent can read and write.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use super::*;

const CREDENTIAL_FILES: [&str; 12] = [
    ".ssh/id_ed25519",
    ".gnupg/key",
    ".aws/credentials",
    ".config/gcloud/credentials.db",
    ".config/gh/hosts.yml",
    ".config/git/credentials",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".cargo/credentials.toml",
    ".pgpass",
];

#[test]
fn agent_writes_its_directory_and_caches_and_nothing_that_runs_outside() {
    let protected_files = [
        ".bashrc",
        ".gitconfig",
        ".cargo/bin/cargo",
        ".cargo/config.toml",
        ".cache/pip/wheel",
        ".local/bin/tool",
        "other/file",
        "project/.git/hooks/pre-commit",
        "project/.git/refs/heads/main",
    ];
    for user in create_users() {
        protected_files.iter().for_each(|name| user.write(name, "original"));
        user.write(".cargo/registry/crate", "original");
        let output = user.run_agent(
            "",
            &format!(
                r#"list_writable result /tmp/file team.toml agent.sh; mv .git moved 2>/dev/null
                mkdir -p "$XDG_CACHE_HOME"; echo cached >"$XDG_CACHE_HOME/entry"
                cd; list_writable {} .profile .cargo/registry/crate; cat .bashrc"#,
                protected_files.join(" ")
            ),
        );
        assert_eq!(output, "result\n/tmp/file\n.profile\n.cargo/registry/crate\noriginal");
        assert_eq!(user.read("project/result"), "changed\n");
        assert_eq!(user.read(".cache/orgrun/sandbox/xdg/entry"), "cached\n");
        assert_eq!(user.read(".cache/orgrun/sandbox/cargo-registry/crate"), "changed\n");
        assert_eq!(user.read(".profile"), "");
        for name in protected_files.iter().chain(&[".cargo/registry/crate"]) {
            assert_eq!(user.read(name), "original", "{name}");
        }
    }
}

#[test]
fn credentials_stay_hidden_when_they_are_replaced_or_created_during_the_turn() {
    for user in create_users() {
        CREDENTIAL_FILES.iter().for_each(|name| user.write(name, "secret"));
        user.write(".config/git/config", "secret");
        user.expect_success(
            "mkdir ~/dotfiles; mv ~/.netrc ~/dotfiles; ln -s dotfiles/.netrc ~/.netrc",
        );
        let names = CREDENTIAL_FILES.join(" ");
        let list = format!("(cd; list_readable {names} dotfiles .vault-token .config/git/config)");
        user.write_team("", &format!("{list}; : >started; wait_for_file replaced; {list}"));
        let host = user.spawn("exec orgrun run team.toml");
        user.wait_for_file("project/started");
        user.expect_success(&format!(
            "cd; for name in {names} .vault-token; do echo secret >new; mv new $name; done
            : >project/replaced"
        ));
        assert_eq!(host.wait_for_exit().0, Some(0));
        assert_eq!(user.read_output(), ".config/git/config\n.config/git/config");
    }
}

#[test]
fn team_file_adds_writable_hidden_and_readable_paths() {
    for user in create_users() {
        for name in ["private/notes", "project/.env", ".aws/credentials", ".npmrc", ".ssh/key"] {
            user.write(name, "secret");
        }
        let output = user.run_agent(
            "writable = ['~/.gradle']\nhidden = ['~/private', '.env']\nreadable = ['~/.aws', '~/.npmrc']",
            "cd; list_readable private project/.env .aws .npmrc .ssh
            list_writable .gradle/cache .aws/credentials project/new",
        );
        assert_eq!(output, ".aws\n.npmrc\n.gradle/cache\nproject/new");
        assert_eq!([user.read(".gradle/cache"), user.read("project/new")], ["changed\n"; 2]);
    }
}

#[test]
fn data_directory_is_hidden_so_an_agent_cannot_act_as_the_user() {
    for user in create_users() {
        user.write_team(
            "readable = ['state/data']",
            r#"mv state moved 2>/dev/null
            find state -type f | sed 's|.*/||'
            orgrun pause 2>/dev/null || echo refused with the token
            env -u ORGRUN_TOKEN orgrun pause 2>/dev/null || echo refused without it
            orgrun call task_note '{"text": "hello"}' >/dev/null && jq -r .task.id "$ORGRUN_INPUT""#,
        );
        user.expect_success("orgrun run team.toml --data state/data; mv state/data .orgrun");
        assert_eq!(user.read_output(), "input.json\nrefused with the token\nrefused without it\na");
    }
}

#[test]
fn sockets_of_credential_agents_are_absent() {
    for user in create_users() {
        let elsewhere = tempfile::tempdir().unwrap();
        std::fs::set_permissions(&elsewhere, PermissionsExt::from_mode(0o755)).unwrap();
        user.expect_success("mkdir ~/runtime ~/keys");
        let names = ["home/runtime/bus", "home/keys/agent", "home/socket"];
        let paths = names.map(|name| user.directory.path(name));
        let paths: Vec<_> = paths.into_iter().chain([elsewhere.path().join("socket")]).collect();
        let _listeners: Vec<_> =
            paths.iter().map(|path| UnixListener::bind(path).unwrap()).collect();
        let paths: Vec<_> = paths.iter().map(|path| path.to_str().unwrap()).collect();
        user.write_team(
            "",
            &format!(
                r#"for path in {}; do [ ! -S "$path" ] || echo "$path"; done; find /run -type s
                echo "agent=$SSH_AUTH_SOCK"; cat /etc/resolv.conf | cksum"#,
                paths.join(" ")
            ),
        );
        user.expect_success(
            "XDG_RUNTIME_DIR=~/runtime SSH_AUTH_SOCK=~/keys/agent orgrun run team.toml",
        );
        let resolver = user.expect_success("cat /etc/resolv.conf | cksum");
        assert_eq!(user.read_output(), format!("agent=\n{}", resolver.trim()));
    }
}
