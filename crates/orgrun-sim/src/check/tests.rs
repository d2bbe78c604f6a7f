//! The checkers must reject a modified log.

use orgrun::store::record::encode_record;
use orgrun::{
    Digest, Event, LogEntry, MailKind, Policy, Principal, ProblemKind, Stage, Time, TurnId,
};

use super::{ReferenceModel, Rule, SECRET, check_format_version, check_redaction};
use crate::{Scenario, Simulation};

/// One member fails every turn, while another completes a chain of tasks.
const SCENARIO: &str = "
    mend = false
    coordinator = {}
    member = [{ id = 'ada', behaviour = 'failing' }, { id = 'bob' }]
    task = [
        { id = 'stuck', subject = 'S', owner = 'ada' },
        { id = 'first', subject = 'F', owner = 'bob' },
        { id = 'second', subject = 'S', owner = 'bob', depends_on = ['first'] },
    ]";

type Mutation = fn(Event) -> Option<Event>;

fn find_violated_rule(log: &[LogEntry]) -> Option<Rule> {
    let mut model = ReferenceModel::default();
    log.iter().find_map(|entry| model.apply(entry).err()).map(|violation| violation.rule)
}

#[test]
fn each_log_mutation_violates_its_rule() {
    let cases: [(Rule, Mutation); 12] = [
        (Rule::MaxTasks, |mut event| {
            if let Event::RunLaunched { team, .. } = &mut event {
                team.policy.max_tasks = Some(2);
            }
            Some(event)
        }),
        (Rule::OneEffect, |event| Some(event).filter(|event| event.kind() != "call_answered")),
        (Rule::Notices, |event| Some(event).filter(|event| !event.kind().starts_with("problem"))),
        (Rule::Problems, |mut event| {
            if let Event::ProblemRaised { kind, .. } = &mut event {
                *kind = ProblemKind::NoRunner;
            }
            Some(event)
        }),
        (Rule::Budgets, |event| Some(event).filter(|event| event.kind() != "agent_delayed")),
        (Rule::Release, |event| Some(event).filter(|event| event.kind() != "task_released")),
        (Rule::Order, |event| Some(event).filter(|event| event.kind() != "task_queued")),
        (Rule::Mail, |event| Some(event).filter(|event| event.kind() != "mail_read")),
        (Rule::Lifecycle, |mut event| {
            if let Event::RunActivated { generation } = &mut event {
                *generation += 1;
            }
            Some(event)
        }),
        (Rule::OneHolder, |mut event| {
            if let Event::TaskCompleted { turn, .. } = &mut event {
                *turn = TurnId(turn.0 + 1);
            }
            Some(event)
        }),
        (Rule::NoCycle, |mut event| {
            if let Event::TaskCreated { task, depends_on, .. } = &mut event
                && task.as_str() == "second"
            {
                depends_on.push(task.clone());
            }
            Some(event)
        }),
        (Rule::RealInput, |mut event| {
            if let Event::MailSent { mail } = &mut event {
                mail.quiet = mail.kind == MailKind::OwnerFailed;
            }
            Some(event)
        }),
    ];
    assert_mutations_violate_rules(SCENARIO, &cases);
}

/// The reviewer rejects the task until it is held, and approves it in the repair phase.
const REJECTION_SCENARIO: &str = "
    verification = { workspace = true, check = 'test', reviewers = ['bob'], max_rounds = 2 }
    work.rejection_percent = 100
    member = [{ id = 'ada' }, { id = 'bob' }]
    graph.tasks = 1";

#[test]
fn each_mutation_of_a_log_with_gates_violates_its_rule() {
    let cases: [(Rule, Mutation); 5] = [
        (Rule::Gates, |event| Some(event).filter(|event| event.kind() != "task_staged")),
        (Rule::Budgets, |event| Some(event).filter(|event| event.kind() != "task_held")),
        (Rule::Gates, |mut event| {
            if let Event::TaskStaged { stage: stage @ Stage::Review, .. } = &mut event {
                *stage = Stage::Merging;
            }
            Some(event)
        }),
        (Rule::SavedWork, |mut event| {
            if let Event::WorkSaved { stale, .. } = &mut event {
                *stale = true;
            }
            Some(event)
        }),
        (Rule::MergedOnce, |mut event| {
            if let Event::TaskCompleted { commit, .. } = &mut event {
                *commit = None;
            }
            Some(event)
        }),
    ];
    assert_mutations_violate_rules(REJECTION_SCENARIO, &cases);
}

fn assert_mutations_violate_rules(scenario: &str, cases: &[(Rule, Mutation)]) {
    let log = Simulation::run(&Scenario::parse(scenario).unwrap(), 0).runs.remove(0).entries;
    assert_eq!(find_violated_rule(&log), None);
    for &(rule, mutate) in cases {
        let mut log = log.clone();
        for entry in &mut log {
            entry.events = entry.events.drain(..).filter_map(mutate).collect();
        }
        assert_eq!(find_violated_rule(&log), Some(rule));
    }
}

fn encode_event(event: Event) -> (Vec<u8>, LogEntry) {
    let entry = LogEntry { seq: 1, at: Time(0), events: vec![event] };
    (encode_record(&entry, Digest::default()).bytes, entry)
}

#[test]
fn format_2_is_rejected_before_the_upgrade_and_where_format_1_suffices() {
    let policy = Box::new(Policy { max_tasks: Some(7), ..Policy::default() });
    let (bytes, entry) = encode_event(Event::PolicyChanged { policy, declared: None });
    assert_eq!(check_format_version(&bytes, &entry, 2), Ok(()));
    assert_eq!(check_format_version(&bytes, &entry, 1).unwrap_err().rule, Rule::Format);
    let (_, format_1_entry) = encode_event(Event::RunResumed {});
    assert_eq!(check_format_version(&bytes, &format_1_entry, 2).unwrap_err().rule, Rule::Format);
}

#[test]
fn record_with_the_secret_is_rejected() {
    let text = format!("The key is {SECRET}.").into();
    let (bytes, entry) =
        encode_event(Event::TaskNoted { task: "api".into(), by: Principal::User, text });
    assert_eq!(check_redaction(&bytes, &entry).unwrap_err().rule, Rule::Redaction);
}
