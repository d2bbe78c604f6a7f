use super::decide;
use crate::{
    Call, Caller, Code, Command, CommandResponse, Control, Machine, Redactor, Reply, State,
    TaskSpec, Team, Time,
};

fn import_tasks(state: &State, task_count: usize) -> Reply {
    let tasks = (0..task_count).map(|index| TaskSpec::new(format!("t{index}"), "s")).collect();
    let request = Control::Import { tasks }.into();
    let call = Call::new(Caller::User, None, request, &Redactor::default(), &[0; 32]).unwrap();
    match decide(state, Command::Call(Box::new(call)), Time(0)).1 {
        CommandResponse::Reply(reply) => reply,
        CommandResponse::Receipt(..) => panic!("a call without a call id has no receipt"),
    }
}

#[test]
fn import_above_max_tasks_is_refused_with_the_policy_key() {
    let mut team = Team::new("t").member("ada");
    team.policy.max_tasks = Some(2);
    let mut machine = Machine::new(State::default(), Time(0));
    machine.step(Command::Launch { team: Box::new(team), instance: "i".into() }, Time(0));
    machine.step(Command::Prepare(Ok(())), Time(0));

    let result = import_tasks(machine.state(), 2).result.unwrap();
    assert_eq!(result.as_str(), r#"{"added":2,"ignored":[]}"#);
    let refusal = import_tasks(machine.state(), 3).result.unwrap_err();
    assert_eq!(refusal.code, Code::LimitExceeded);
    assert!(refusal.message.contains("3 tasks, and its policy has max_tasks=2"), "{refusal}");
}
