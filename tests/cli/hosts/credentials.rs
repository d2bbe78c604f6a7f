//! Command agents do not inherit the credentials of the store.

use super::database::{PASSWORD, Server};
use crate::harness::TestDirectory;

#[test]
fn agent_inherits_pgpassword_only_if_it_is_not_the_stores() {
    for (url_password, host_value, env, expected) in [
        ("", PASSWORD, "", "unset"),
        ("", PASSWORD, "env = { PGPASSWORD = 'of-the-member' }", "of-the-member"),
        (PASSWORD, "of-the-project", "", "of-the-project"),
    ] {
        let Some(database) = Server::get_shared().map(Server::create_database) else { return };
        let url = match url_password {
            "" => database.url().replace(&format!(":{PASSWORD}@"), "@"),
            _ => database.url(),
        };
        let directory = TestDirectory::new();
        directory.write("work.sh", "echo ${PGPASSWORD-unset} >password");
        let member = format!("[[member]]\nid = 'ada'\ncommand = ['sh', 'work.sh']\n{env}");
        let task = "[[task]]\nid = 'a'\nsubject = 'First'";
        directory.write("team.toml", format!("name = 'test'\n{member}\n{task}"));
        directory.expect_success(&format!(
            "PGPASSWORD={host_value} orgrun run team.toml --store '{url}'"
        ));
        assert_eq!(directory.read("password").trim_end(), expected);
    }
}
