//! Activation and completion in the real shells. `.ci/steps/52-shells.sh` installs them and runs this.

use std::collections::BTreeMap;

use fake_driver::Scenario;
use torchup_core::shell::Shell;
use torchup_host::env::activation::{self, Value};
use torchup_host::{env, places, store};

use crate::support::{Outcome, Run, Sandbox, wheels};

const SHELLS: [(&str, Shell, &str); 5] = [
    ("bash", Shell::Posix, "sh"),
    ("zsh", Shell::Posix, "sh"),
    ("fish", Shell::Fish, "fish"),
    ("tcsh", Shell::Csh, "csh"),
    ("pwsh", Shell::PowerShell, "ps1"),
];
const AWKWARD: &str = "/it's $HOME/测试 \"x\" `y`";

fn run_in(sandbox: &Sandbox, shell: &str, lines: &[&str]) -> Outcome {
    sandbox.write("script.ps1", lines.join("\n") + "\n");
    let mut command = sandbox.command(places::on_path(shell).expect(shell));
    let quiet =
        [("POWERSHELL_TELEMETRY_OPTOUT", "1"), ("POWERSHELL_UPDATECHECK", "Off"), ("LC_ALL", "C.UTF-8")];
    command.envs(quiet).env("PIP_CONSTRAINT", "mine").arg("script.ps1").run()
}

/// Checks the variables before, during and after, as a child of the shell gets them.
#[track_caller]
fn sets_and_restores(sandbox: &Sandbox, shell: &str, activate: &[&str], deactivate: &str) {
    let show = ["/usr/bin/env", "/bin/echo LISTED"];
    let outcome = run_in(sandbox, shell, &[&show, activate, &show, &[deactivate], &show].concat()).exits(0);
    assert_eq!(outcome.stderr, "", "{shell}");
    let ours = |listing: &str| -> BTreeMap<String, String> {
        let names = ["PATH", "PIP_CONSTRAINT", "UV_CONSTRAINT", "CUDA_HOME"];
        let all = listing.lines().filter_map(|line| line.split_once('='));
        all.filter(|(name, _)| names.contains(name))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    };
    let [before, during, after] = [0, 1, 2].map(|at| ours(outcome.stdout.split("LISTED\n").nth(at).unwrap()));
    assert_eq!(during["CUDA_HOME"], AWKWARD, "{shell}");
    assert_eq!(during["PIP_CONSTRAINT"], format!("{} mine", during["UV_CONSTRAINT"]), "{shell}");
    assert!(during["PATH"].starts_with(&format!("{AWKWARD}/bin:")), "{shell}: {during:?}");
    assert_eq!(after, before, "{shell}");
}

fn give_variables(env: &torchup_core::env::Env) {
    let value =
        |name: &str, text: &str, separator| (name.to_owned(), Value { text: text.to_owned(), separator });
    let path = value("PATH", &format!("{AWKWARD}/bin"), Some(':'));
    activation::set(env, [value("CUDA_HOME", AWKWARD, None), path]).unwrap();
}

#[test]
#[ignore = "needs zsh, fish, tcsh and PowerShell"]
fn each_shell_activates_an_env_and_undoes_it() {
    // uv's own script for csh cannot hold a quote.
    let sandbox = Sandbox::named("with 测试");
    sandbox.install_driver(&[]);
    sandbox.set_scenario(&Scenario::idle(1));
    wheels::write_usual(&sandbox.path("wheels"));
    sandbox.setup(&[]).run().exits(0);
    let venv = env::at(&sandbox.path("project/.venv")).unwrap();
    // As python.org's is.
    let script = venv.root.join("bin/activate.ps1");
    let signature = "# SIG # Begin signature block\n# AAAA\n# SIG # End signature block\n";
    store::replace(&script, std::fs::read_to_string(&script).unwrap() + signature).unwrap();
    give_variables(&venv);

    store::replace(&sandbox.path("project/conda/conda-meta/history"), "").unwrap();
    let conda = env::at(&sandbox.path("project/conda")).unwrap();
    activation::constrain(&conda, &[], &[], &torchup_core::source_url::UrlVariables::default()).unwrap();
    give_variables(&conda);

    for (name, shell, extension) in SHELLS {
        let activate = activation::command(&venv, shell);
        sets_and_restores(&sandbox, name, &[&activate, &activate], "deactivate");
        let source = if shell == Shell::PowerShell { "." } else { "source" };
        let hook = |folder| format!("{source} ./conda/etc/conda/{folder}/torchup.{extension}");
        sets_and_restores(&sandbox, name, &[&hook("activate.d")], &hook("deactivate.d"));
    }
}

#[test]
#[ignore = "needs zsh, fish, tcsh and PowerShell"]
fn each_shell_completes_with_its_script() {
    let sandbox = Sandbox::new();
    let trials: [(&str, &str, &[&str]); 4] = [
        (
            "bash",
            "bash",
            &[
                "source ./completion.ps1",
                "COMP_WORDS=(torchup doctor --fi); COMP_CWORD=2; _torchup torchup --fi doctor; echo \"${COMPREPLY[@]}\"",
            ],
        ),
        // zsh completes only at a prompt, so its helper is replaced by one that prints what it is offered.
        (
            "zsh",
            "zsh",
            &[
                "autoload -U compinit; compinit -u -D; source ./completion.ps1; [[ $_comps[torchup] == _torchup ]] || exit 1",
                "_arguments() { print -l -- \"$@\"; state=torchup; line=(doctor); }; CURRENT=1; _torchup",
            ],
        ),
        ("fish", "fish", &["source ./completion.ps1", "complete --do-complete 'torchup doctor --fi'"]),
        (
            "pwsh",
            "powershell",
            &[
                ". ./completion.ps1",
                "(TabExpansion2 'torchup doctor --fi' 19).CompletionMatches | % { $_.CompletionText; $_.ToolTip }",
            ],
        ),
    ];
    for (program, name, lines) in trials {
        let script = sandbox.torchup(&["completions", name, "--lang", "zh-CN"]).run().exits(0).stdout;
        sandbox.write("completion.ps1", script);
        let offered = run_in(&sandbox, program, lines).exits(0).says("--fix");
        assert_eq!(offered.stderr, "", "{name}");
        assert_eq!(offered.stdout.is_ascii(), name == "bash", "{name}: {}", offered.stdout);
    }
}
