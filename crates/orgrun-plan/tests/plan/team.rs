use orgrun_core::{Cost, Span};
use orgrun_plan::{Executable, TeamFile};
use serde_json::json;
use tempfile::TempDir;

use crate::*;

const PRESETS: &[&str] = &["claude", "codex"];

/// Reads a team file called `docs` that has `plan` beside it.
fn read_team_file(team: &str, plan: &str) -> Result<(TeamFile, Plan), FileError> {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("team"), format!("name = 'docs'\n{team}")).unwrap();
    std::fs::write(directory.path().join("plan"), plan).unwrap();
    let file = TeamFile::read_with_presets(directory.path().join("team"), PRESETS)?;
    let plan = file.read_plan(None, &PlanOptions::default())?;
    Ok((file, plan))
}

#[test]
fn agents_are_expanded_and_paths_resolved() {
    let text = r#"
        on_escalation = ["./page.sh", "./me"]
        [coordinator]
        command = ["sh", "lead.sh"]
        [[member]]
        id = "dev"
        count = 2
        Preset = "Claude"
        args = ["--model", "m"]
        cwd = "work/{member}"
        env = { Who = "{member}", PORT = 80 }
        links = ["reviewer"]
        [[member]]
        id = "reviewer"
        writer = true
        [policy]
        Backoff = ["50ms"]
        max_cost = 5
    "#;
    let (file, _) = read_team_file(text, "").unwrap();
    let [_, dev, reviewer] = &file.team.members[..] else { panic!("{:?}", file.team) };
    assert_eq!(dev.id.as_str(), "dev-2");
    assert_eq!((dev.role.as_deref(), dev.provider.as_deref()), (Some("dev"), Some("claude")));
    assert!(reviewer.writer && !dev.writer && !file.programs.contains_key("reviewer"));
    let program = &file.programs["dev-2"];
    assert_eq!(program.executable, Executable::Preset("claude".into()));
    assert_eq!(program.cwd, file.directory.join("work/dev-2"));
    assert_eq!(program.args, ["--model", "m"]);
    assert_eq!(json!(program.env), json!({"Who": "dev-2", "PORT": "80"}));
    let coordinator = &file.programs["coordinator"];
    assert_eq!(coordinator.executable, Executable::Command(vec!["sh".into(), "lead.sh".into()]));
    assert_eq!(coordinator.cwd, file.directory);
    assert!(program.creates_cwd && !coordinator.creates_cwd);
    assert_eq!(
        file.on_escalation.unwrap(),
        [file.directory.join("page.sh").to_str().unwrap(), "./me"]
    );
    assert_eq!(file.team.policy.backoff, [Span(50)]);
    assert_eq!(file.team.policy.max_cost, Some(Cost(5_000_000)));
}

#[test]
fn preset_names_are_supplied_by_the_caller() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("team");
    std::fs::write(&path, "name = 'docs'\n[coordinator]\npreset = 'Custom'").unwrap();
    for file in [TeamFile::read(&path), TeamFile::read_with_presets(&path, &["custom"])] {
        let expected = Executable::Preset("custom".into());
        assert_eq!(file.unwrap().programs["coordinator"].executable, expected);
    }
    let error = TeamFile::read_with_presets(&path, &["one", "two"]).unwrap_err();
    assert_error(&error, 3, "Unknown preset \"Custom\". Use one of one, two, or give a `command`.");

    let schema = TeamFile::generate_schema(&["one", "two"]).to_value();
    for definition in ["Member", "Coordinator"] {
        let preset = &schema["$defs"][definition]["properties"]["preset"];
        assert_eq!(preset["enum"], json!(["one", "two", null]));
    }
}

#[test]
fn presets_share_a_directory_only_if_all_set_shared_cwd() {
    let team = "[[member]]\nid = 'a'\ncount = 2\npreset = 'codex'\nshared_cwd = true\n";
    assert_eq!(read_team_file(team, "").unwrap().0.programs.len(), 2);
    let error = read_team_file(&format!("{team}[coordinator]\npreset = 'claude'\ncwd = './'"), "");
    assert_error(&error.unwrap_err(), 8, "a-2 and coordinator would edit the same directory");
}

#[test]
fn team_tasks_and_plan_tasks_may_depend_on_each_other() {
    let build_team = |dependencies: &str| {
        format!(
            "plan = 'plan'\nplan_eligible = ['dev']\nmember = [{{id = 'dev', count = 1}}]\n\
             task = [{{id = 'first', subject = 'F', owner = 'dev-1'}},\n\
             {{id = 'last', subject = 'L', depends_on = [{dependencies}]}}]"
        )
    };
    let beads = build_issues("a <first; b <last; old closed; later deferred");
    let (file, plan) = read_team_file(&build_team("'a', 'old'"), &beads).unwrap();
    assert_eq!(format_graph(&plan), "first last<a a<first b<last");
    let eligible: Vec<_> = plan.tasks.iter().map(|t| t.eligible_member_ids.join(",")).collect();
    assert_eq!(eligible, ["", "dev", "dev", "dev"]);
    assert_error(&read_team_file(&build_team("'b'"), &beads).unwrap_err(), 6, "last -> b -> last");
    assert_error(&read_team_file(&build_team("'later'"), &beads).unwrap_err(), 6, "excludes");

    let other = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&other, build_issues("a; old")).unwrap();
    assert_eq!(
        format_graph(&file.read_plan(Some(other.path()), &INCLUDE_ALL).unwrap()),
        "first last<a,old a old"
    );

    let error =
        read_team_file(&build_team(""), "[[task]]\nsubject = 'S'\nowner = 'dev'").unwrap_err();
    assert_error(&error, 3, "put it in `eligible_member_ids`");
    assert!(error.path().ends_with("plan"));
}

#[test]
fn errors_are_reported_with_their_line() {
    for (rest, line, expected) in [
        ("comand = ['x']", 4, "Unknown key \"comand\""),
        ("command = './x.sh -v'", 4, "Give a list"),
        ("command = []", 4, "empty"),
        ("preset = 'other'", 4, "Unknown preset"),
        ("preset = 'codex'\ncommand = ['x']", 5, "both"),
        ("preset = 'codex'\nenv = { 'A=B' = 1 }", 5, "not a valid variable name"),
        ("cwd = 'x'", 4, "remote agent"),
        ("writer = 'yes'", 4, "boolean is expected"),
        ("count = 'two'", 4, "integer is expected"),
        ("links = [\n['a']]", 5, "string is expected"),
        ("count = 0", 4, "less than 1"),
        ("count = 9999999999999", 4, "the limit is 256"),
        ("role = 'a b'", 4, "only ASCII"),
        ("links = ['b']\n[[member]]\nid = 'b'\nlinks = ['c']\n[[member]]\nid = 'd'", 7, "\"c\""),
        ("[[member]]\nid = 'a'\n[[member]]\nid = 'b'", 5, "Two members"),
        ("[[member]]\nid = 'User'", 5, "reserved"),
        ("[policy]\nmax_turns = 1\nstale_after = 'soon'", 6, "not a duration"),
        ("[policy]\nturn_timeout = '1ms'", 5, "from 50ms"),
        ("[[task]]\nsubject = 'S'\nowner = 'coordinator'", 6, "Use one of: a."),
        ("[[task]]\nsubject = 'S'\neligible_member_ids = ['a',\n'b']", 7, "no member's id or role"),
    ] {
        assert_error(
            &read_team_file(&format!("[[member]]\nid = 'a'\n{rest}"), "").unwrap_err(),
            line,
            expected,
        );
    }
    assert_error(
        &read_team_file("plan_eligible = ['dev']", "").unwrap_err(),
        2,
        "no member's id or role",
    );
}

#[test]
fn request_with_a_command_or_path_is_rejected() {
    let parse_request =
        |body: &serde_json::Value| TeamFile::from_request(body.to_string().as_bytes());
    let body = json!({"name": "r", "coordinator": {}, "member": [{"id": "w", "count": 2}],
                      "task": [{"id": "a", "subject": "A"}]});
    let (team, tasks) = parse_request(&body).unwrap();
    assert_eq!((team.members.len(), team.coordinator.is_some()), (2, true));
    assert_eq!(tasks, [orgrun_core::TaskSpec::new("a", "A")]);

    let agent_keys = ["command", "Command", "preset", "args", "cwd", "ENV"];
    let top_keys = ["plan", "on_escalation"];
    for (pointer, keys) in
        [("", &top_keys[..]), ("/member/0", &agent_keys), ("/coordinator", &agent_keys)]
    {
        for key in keys {
            let mut body = body.clone();
            body.pointer_mut(pointer).unwrap()[key] = json!("x");
            assert_error(&parse_request(&body).unwrap_err(), 1, &format!("`{key}` can't be sent"));
        }
    }
}

#[test]
fn the_schema_has_exactly_the_keys_that_are_read() {
    let schema = TeamFile::generate_schema(PRESETS).to_value();
    for (header, pointer) in [
        ("", ""),
        ("[coordinator]", "/$defs/Coordinator"),
        ("[policy]", "/$defs/Policy"),
        ("[[member]]", "/$defs/Member"),
        ("[[task]]", "/$defs/Task"),
    ] {
        let error = read_team_file(&format!("{header}\nunknown = 1"), "").unwrap_err();
        let (_, accepted_keys) =
            error.message().trim_end_matches('.').split_once("one of: ").unwrap();
        let described = schema.pointer(pointer).unwrap()["properties"].as_object().unwrap();
        assert_eq!(
            accepted_keys.split(", ").collect::<std::collections::BTreeSet<_>>(),
            described.keys().map(String::as_str).collect()
        );
    }
}

#[test]
fn oversized_arguments_are_rejected_before_count_multiplies_them() {
    let argument = "x".repeat(2 << 20);
    let team = format!("[[member]]\nid = 'a'\ncount = 256\ncommand = ['{argument}']");
    assert_error(&read_team_file(&team, "").unwrap_err(), 2, "the limit is 2097152");
}
