//! Redaction of secrets, and rotation of tokens.

use crate::harness::{TestDirectory, wait_until};

#[test]
fn environment_secrets_are_redacted_from_the_export_and_the_report() {
    let directory = TestDirectory::new();
    directory.write(
        "agent.sh",
        r#"orgrun call task_note "$(jq -n '{text: env.DATABASE_URL}')" >/dev/null
           jq -n '{key: env.PEM_KEY, password: env.DB_PASSWORD, mysql: env.MYSQL_PWD}'"#,
    );
    directory.write(
        "team.toml",
        "name = 'r'\n[[member]]\nid = 'dev'\ncommand = ['sh', 'agent.sh']\n[[task]]\nid = 'a'\nsubject = 'a'\n",
    );
    directory.expect_success(
        r#"DATABASE_URL=postgres://app:leak1@db/app DB_PASSWORD='leak2"x' MYSQL_PWD=leak3 \
        PEM_KEY="$(printf 'BEGIN\nleak4\nEND')" orgrun run team.toml"#,
    );
    for command in ["orgrun export", "orgrun report", "orgrun report --json"] {
        let output = directory.expect_success(command);
        assert!(output.contains("[masked]") && !output.contains("leak"), "{command}: {output}");
    }
    assert!(directory.expect_success("orgrun export").contains("postgres://app:[masked]@db/app"));
}

#[test]
fn result_file_is_redacted() {
    let directory = TestDirectory::new();
    directory.write("agent.sh", r#"jq -n '{output: "key \(env.API_KEY)\n"}' >"$ORGRUN_RESULT""#);
    directory.write(
        "team.toml",
        "name = 'r'\n[[member]]\nid = 'dev'\ncommand = ['sh', 'agent.sh']\n[[task]]\nid = 'a'\nsubject = 'a'\n",
    );
    directory.expect_success("API_KEY=sk-12345 orgrun run team.toml");
    let export = directory.expect_success("orgrun export");
    assert!(export.contains(r#""key [masked]""#) && !export.contains("sk-12345"), "{export}");
}

#[test]
fn rotation_revokes_only_the_user_token_with_or_without_a_host() {
    let directory = TestDirectory::new();
    directory.write("team.toml", "name = 'r'\n[[member]]\nid = 'dev'\n");
    let start_host = || {
        let mut host = directory.spawn("orgrun serve team.toml 2>&1");
        host.wait_for_line("http://");
        wait_until("the launch", || directory.expect_success("orgrun list").contains("idle"));
        host
    };
    let is_accepted = |token: &str| {
        let url = directory.expect_json("cat .orgrun/host.json")["url"].clone();
        let output = directory
            .run_shell(&format!("ORGRUN_URL={url} ORGRUN_TOKEN={} orgrun list", token.trim()));
        assert!(output.status == Some(0) || output.stderr.contains("revoked"), "{output:?}");
        output.status == Some(0)
    };

    let host = start_host();
    let first = directory.expect_success("jq -r .token .orgrun/host.json");
    let member = directory.expect_success("orgrun token --member dev");
    let second = directory.expect_success("orgrun token --rotate");
    directory.expect_success("orgrun status");
    assert_eq!([&first, &second, &member].map(|token| is_accepted(token)), [false, true, true]);
    assert_eq!(directory.expect_success("jq -r .token .orgrun/host.json"), second);
    drop(host);

    let third = directory.expect_success("orgrun token --rotate");
    let _host = start_host();
    assert_eq!([&first, &second, &third].map(|token| is_accepted(token)), [false, false, true]);
}
