use super::Redactor;

const TOKEN: &str = "orgrun_aB3-x_9Qa1b2-3d4e5f6g_h8i9j0k1l2dQ";

fn create_redactor(name: &str, value: &str) -> Redactor {
    let mut redactor = Redactor::default();
    redactor.add_variables([(name, value)]);
    redactor
}

#[test]
fn variable_name_marks_whole_value_as_secret() {
    for (name, value, is_secret) in [
        ("ANTHROPIC_API_KEY", "sk-ant-1", true),
        ("github_token", "ghp_1234", true),
        ("AWS_SECRET_ACCESS_KEY", "a/b+c=", true),
        ("PGPASSWORD", "1234", true),
        ("DB_PASS", "hunter2", true),
        ("API_KEYS2", "one,two", true),
        ("MYSQL_PWD", "hunter2", true),
        ("GH_PAT", "hunter2", true),
        ("NPM_CONFIG__AUTH", "dXNlcjpwdw==", true),
        ("SLACK_WEBHOOK_URL", "https://hooks.example/T0/B0/x", true),
        ("ANYTHING", "ghp_0123456789abcdefghij", true),
        ("MAX_TOKENS", "4096", false),
        ("USE_KEY", "true", false),
        ("TOKENIZERS_MODE", "fast", false),
        ("KEYBOARD", "dvorak", false),
        ("PWD", "/home/ada", false),
        ("PATH", "/usr/bin:/bin", false),
        ("SSH_AUTH_SOCK", "/run/agent.sock", false),
        ("API_KEY", "", false),
    ] {
        let expected = format!("<{}>", if is_secret { "[masked]" } else { value });
        assert_eq!(create_redactor(name, value).redact(&format!("<{value}>")), expected, "{name}");
    }
}

#[test]
fn credentials_embedded_in_a_value_are_secrets() {
    for (value, expected) in [
        ("postgres://app:s3%40cret@db/app", "postgres://app:[masked]@db/app"),
        ("redis://:hunter2@cache:6379", "redis://:[masked]@cache:6379"),
        ("https://0123456789abcdef0123@errors.example/1", "https://[masked]@errors.example/1"),
        (
            "https://api.example/v1?a=b&api_key=hunter2",
            "https://api.example/v1?a=b&api_key=[masked]",
        ),
        ("host=db password='hunter2' user=app", "host=db password='[masked]' user=app"),
        ("Server=db;Uid=app;Pwd=hunter2;", "Server=db;Uid=app;Pwd=[masked];"),
        ("Authorization: Bearer abc.def1", "Authorization: Bearer [masked]"),
        ("x-api-key: hunter2", "x-api-key: [masked]"),
        (r#"{"user": "app", "password": "hunter2"}"#, r#"{"user": "app", "password": "[masked]"}"#),
        ("ssh://git@example.com/app.git", "ssh://git@example.com/app.git"),
    ] {
        assert_eq!(create_redactor("SETTING", value).redact(value), expected);
    }
    let redactor = create_redactor("DATABASE_URL", "postgres://app:s3%40cret@db/app");
    assert_eq!(redactor.redact("decoded: s3@cret"), "decoded: [masked]");
}

#[test]
fn escaped_forms_of_a_secret_are_redacted() {
    let redactor = create_redactor("DB_PASSWORD", "pä\"s/s\nword");
    for form in [
        r#"pä\"s/s\nword"#,
        r#"p\u00e4\"s/s\nword"#,
        r#"pä\"s\/s\nword"#,
        r#"pä\\\"s/s\\nword"#,
        "p%C3%A4%22s%2Fs%0Aword",
    ] {
        assert_eq!(redactor.redact(&format!("<{form}>")), "<[masked]>", "{form}");
    }
    let key = "-----BEGIN PRIVATE KEY-----\nMIIBVgIBADANBgkqhkiG9w0B\n-----END PRIVATE KEY-----";
    let indented = key.replace('\n', "\r\n  ");
    assert_eq!(
        create_redactor("DEPLOY", key).redact(&indented),
        indented.replace("MIIBVgIBADANBgkqhkiG9w0B", "[masked]")
    );
}

#[test]
fn plain_word_is_not_matched_inside_a_longer_name() {
    let redactor = create_redactor("POSTGRES_PASSWORD", "postgres");
    let names = "tokio-postgres postgresql postgres_user";
    assert_eq!(redactor.redact(names), names);
    assert_eq!(
        redactor.redact("PW=postgres, a\\npostgres \x1b[1;31mpostgres"),
        "PW=[masked], a\\n[masked] \x1b[1;31m[masked]"
    );
    assert_eq!(create_redactor("DB_PASS", "hunter2").redact("-phunter2"), "-p[masked]");
}

#[test]
fn access_tokens_are_redacted_and_similar_names_are_not() {
    let names = "orgrun_core::State mcp__orgrun__task_complete liborgrun_agents-0123456789abcdef0123456789.rlib";
    let text = format!("Bearer {TOKEN}. {names}");
    assert_eq!(Redactor::default().redact(&text), format!("Bearer [masked]. {names}"));
}

#[test]
fn secret_that_spans_the_truncation_point_is_redacted() {
    let redactor = create_redactor("API_KEY", "0123456789abcdefXYZ");
    let text = format!("0123456789abcdefXYZ{}{}", " ".repeat(40), ".");
    assert_eq!(redactor.redact_suffix(&text, 100), format!("[masked]{}.", " ".repeat(40)));
    assert!(!redactor.redact_suffix(&text, 44).contains("XYZ"));
}
