//! Redaction of secrets in the output that reaches the log.

use orgrun::limits;

use super::*;
use crate::output_redactor::OutputRedactor;

#[test]
fn truncation_never_exposes_part_of_a_secret() {
    let long = "Z".repeat(2000);
    let redactor = OutputRedactor::from_environment(&[("LONG_SECRET".into(), long.clone())].into());
    for secret in [TOKEN, &long] {
        for retained_length in [1, 2, secret.len() / 2, secret.len() - 1, secret.len()] {
            // Redaction shortens the later text, which must not expose more of the earlier text.
            let later = format!(" {long} ");
            let dots = ".".repeat(limits::TEXT_BYTES - retained_length - later.len());
            let mut tail = redactor.create_tail();
            let stream = format!("{long} {dots}{secret}{later}{dots}");
            stream.as_bytes().chunks(1000).for_each(|chunk| tail.push(chunk));
            let text = redactor.redact(&tail.into_bytes());
            assert_eq!(text.trim_end_matches('.'), "[earlier text cut]\n[masked] [masked] ");
        }
    }
}

#[tokio::test]
async fn stdout_and_stderr_are_redacted() {
    for (script, end) in [
        ("echo $ORGRUN_TOKEN $API_KEY", TurnEnd::completed("[masked] [masked]")),
        ("echo $API_KEY >&2; exit 1", TurnEnd::failed("[masked]")),
    ] {
        let team =
            format!("{}env = {{ API_KEY = 'sk-12345' }}\n{TASK}", format_member("ada", script));
        assert_eq!(TestDirectory::new().run_first_turn(&team).await, end, "{script}");
    }
}
