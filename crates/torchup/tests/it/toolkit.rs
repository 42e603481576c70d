//! `toolkit`, on scripts that stand in for NVIDIA's programs. `.ci/steps` compiles with the real ones.

use std::process::Command;

use fake_driver::Scenario;
use serde_json::{Value, json};
use torchup_host::store;

use crate::support::wheels::{self, Wheel};
use crate::support::{Run, Sandbox};

const NVCC: &str = r#"[ "$1" != --version ] || exec echo "Cuda compilation tools, release $RELEASE, V0"
[ -z "$REFUSE" ] || { echo "host_config.h:143: error: unsupported GNU version" >&2; exit 1; }
printf '#!/bin/sh\necho sums are right' > add; chmod +x add"#;
const SANITIZER: &str = r#""$1"; [ -z "$2" ] || [ -n "$BLIND" ] || exec echo "== Invalid __global__ write of size 4"
echo "ERROR SUMMARY: 0 errors""#;

pub fn add_toolkit(sandbox: &Sandbox) {
    sandbox.add_program("nvcc", NVCC);
    sandbox.add_program("compute-sanitizer", SANITIZER);
    sandbox.add_program("cuobjdump", "echo add.1.cubin");
    sandbox.add_program("nvdisasm", "echo FADD");
    sandbox.add_program("g++", "[ $1 = --version ] && echo Free Software Foundation || echo ${GCC-12}");
}

fn toolkit(sandbox: &Sandbox, arguments: &[&str]) -> Command {
    let mut command = sandbox.torchup(&["toolkit"]);
    command.args(arguments).env("RELEASE", "12.4");
    command
}

fn statuses(report: &Value) -> String {
    let checks = report["checks"].as_array().unwrap().iter();
    torchup_core::text::join(checks.map(|check| check["status"].as_str().unwrap()), " ")
}

#[test]
fn list_says_which_toolkit_a_build_takes_and_what_is_wrong_with_it() {
    let sandbox = Sandbox::with_driver(&Scenario::idle(1));
    wheels::write_usual(&sandbox.path("wheels"));
    let header = "#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 1\n#define CUDNN_PATCHLEVEL 0";
    Wheel::new("cudnn", "9.1")
        .file("nvidia/cudnn/include/cudnn_version.h", header)
        .write(&sandbox.path("wheels"));
    Wheel::torch("2.5.1", Some("12.4")).requires("cudnn").write(&sandbox.path("wheels"));
    sandbox.setup(&[]).run().exits(0);
    add_toolkit(&sandbox);
    toolkit(&sandbox, &["list"])
        .run()
        .exits(0)
        .says("a build takes this one")
        .says("suits")
        .says("9.1.0")
        .says("needs no toolkit");
    toolkit(&sandbox, &["list"])
        .env("RELEASE", "11.8")
        .run()
        .says("torch refuses")
        .says("accepts up to 11")
        .says("toolkit install");
    toolkit(&sandbox, &["list"]).env("CUDA_HOME", sandbox.path("home")).run().says("there is no nvcc in it");

    // CUDA 12 needs conda, and a refusal leaves the env alone.
    toolkit(&sandbox, &["install", "--from", "wheels"]).run().exits(3).says("--from conda");
    toolkit(&sandbox, &["install", "--offline"]).run().exits(1).says("none was found");
    assert!(!sandbox.path("project/.venv/.torchup/toolkit").exists());
    sandbox.setup(&[]).run().exits(0).says("Nothing to do");
}

#[test]
fn check_claims_only_the_steps_that_ran() {
    let sandbox = Sandbox::new();
    add_toolkit(&sandbox);
    store::replace(&sandbox.path("project/.venv/pyvenv.cfg"), "").unwrap();
    let check = || toolkit(&sandbox, &["check", "--json"]);
    let report = check().run().exits(0).json();
    assert_eq!(
        (statuses(&report).as_str(), &report["proven"]),
        ("passed passed not_run not_run not_run not_run", &json!(false))
    );
    check().arg("--require-gpu").run().exits(1);
    check().env("REFUSE", "1").run().exits(1).says("unsupported GNU version");

    sandbox.install_driver(&[]);
    sandbox.set_scenario(&Scenario::idle(1));
    assert_eq!(statuses(&check().run().exits(0).json()), "passed passed passed passed not_run not_run");
    let blind = check().env("BLIND", "1").run().exits(1).says("did not catch");
    assert_eq!(statuses(&blind.json()), "passed passed passed failed not_run not_run");
}

#[test]
fn system_prints_steps_and_runs_none() {
    let sandbox = Sandbox::new();
    for name in ["sudo", "apt", "dnf", "wget"] {
        sandbox.add_program(name, "touch ran");
    }
    let system = |arguments: &[&str]| toolkit(&sandbox, &["system", "--distro"]).args(arguments).run();
    system(&["ubuntu2404", "--gpu", "GTX 1080 Ti"])
        .exits(0)
        .says("nvidia-driver-pinning-580")
        .says("cuda-toolkit-12-9");
    assert!(!system(&["ubuntu2204", "--wsl"]).exits(0).says("wsl --update").stdout.contains("nvidia-open"));
    system(&["ubuntu2404", "--gpu", "V100", "--cuda", "13.0"]).says("cannot compile for these cards");
    system(&["ubuntu2404", "--gpu", "12.0", "--cuda", "12.4"]).says("`--cuda 12.8`").says("install 12.5");
    system(&["ubuntu2404", "--gpu", "8.6", "--cuda", "99.9"]).says("knows no CUDA 99.9");
    system(&["plan9"]).exits(2).says("rhel8");
    assert!(sandbox.project_files().is_empty());
}
