//! `-vv`.

use fake_driver::Scenario;
use regex::Regex;

use crate::support::{Run, Sandbox};

/// Each command in the log, with how it ended.
fn commands(stderr: &str) -> Vec<(String, String)> {
    let starts = Regex::new(r"(?m)^\[(\d+)\] \$ (.*)$").unwrap();
    let with_end = |start: regex::Captures| {
        let end = Regex::new(&format!(r"(?m)^\[{}\] ([^$].*) \(\d+\.\d{{3}} s\)$", &start[1])).unwrap();
        let end = end.captures(stderr).unwrap_or_else(|| panic!("{} has no end in\n{stderr}", &start[0]));
        (start[2].to_owned(), end[1].to_owned())
    };
    starts.captures_iter(stderr).map(with_end).collect()
}

#[test]
fn each_command_is_shown_with_its_end() {
    let sandbox = Sandbox::new();
    sandbox.add_program("nvidia-smi", "exit 9");
    let logged = sandbox.torchup(&["gpus", "-vv", "--json"]).run().exits(0);
    let commands = commands(&logged.stderr);
    assert_eq!(commands.len(), 3, "{}", logged.stderr);
    assert!(commands[0].0.contains(r#" __driver '{"ListByNvml":"#), "{}", logged.stderr);
    assert!(commands[1].0.contains(r"it'\''s 测试") && commands[1].0.contains("nvidia-smi' '--query-gpu="));
    assert_eq!(commands[1].1, "it exited with code 9");
    assert!(commands[2].0.starts_with("CUDA_DEVICE_ORDER=PCI_BUS_ID "));

    let plain = sandbox.torchup(&["gpus", "-v", "--json"]).run().exits(0);
    assert_eq!((plain.json()["gpus"].clone(), &*plain.stderr), (logged.json()["gpus"].clone(), ""));
}

#[test]
fn a_job_is_shown_without_its_secrets() {
    let sandbox = Sandbox::with_driver(&Scenario::idle(1));
    let job = ["sh", "-c", "exit 7", "--token", "hunter2", "https://me:hunter2@hub.test/a"];
    let logged = sandbox.torchup(&["run", "-vv", "--"]).args(job).run().exits(7);
    assert!(!logged.stderr.contains("hunter2"), "{}", logged.stderr);
    let shown = r"\[(\d+)\] \$ CUDA.* sh -c 'exit 7' --token '\*\*\*' https://hub.test/a\n";
    let pid = &Regex::new(shown).unwrap().captures_iter(&logged.stderr).last().unwrap()[1];
    assert!(logged.stderr.contains(&format!("[{pid}] it exited with code 7 (")), "{}", logged.stderr);
}

#[test]
fn a_program_that_cannot_start_is_shown() {
    let sandbox = Sandbox::new();
    sandbox.add_program("nvidia-smi", "");
    std::fs::write(sandbox.path("bin/nvidia-smi"), "#!/no/such/shell\n").unwrap();
    let logged = sandbox.torchup(&["gpus", "-vv"]).run();
    assert!(
        Regex::new(r"(?m)^\[-\] cannot start .*nvidia-smi").unwrap().is_match(&logged.stderr),
        "{logged:?}"
    );
}
