//! Envs that were moved or copied.

use torchup_host::env::lock::EnvLock;
use torchup_host::env::transaction::Transaction;
use torchup_host::env::{self, relocation};
use torchup_host::places;

use crate::ownership::{shell, with_project};
use crate::support::wheels::Wheel;
use crate::support::{Run, Sandbox};

const COPY: &str = "a \"copy\" of it";
const CHECK_RECORDS: &str = "import base64, hashlib, importlib.metadata as m
for file in m.files('tool'):
    if file.hash:
        digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_binary()).digest()).rstrip(b'=')
        assert (file.hash.value, file.size) == (digest.decode(), len(file.read_binary())), file";

fn write_tool(sandbox: &Sandbox) -> std::path::PathBuf {
    Wheel::new("tool", "1.0")
        .file("tool.py", "import sys\ndef main(): print(sys.prefix)\n")
        .file("tool-1.0.dist-info/entry_points.txt", "[console_scripts]\ntool = tool:main\n")
        .write(&sandbox.path("wheels"))
}

fn made_for(sandbox: &Sandbox, root: &str) -> Option<std::path::PathBuf> {
    relocation::made_for(&env::at(&sandbox.path(root)).unwrap())
}

fn repair(sandbox: &Sandbox, root: &str) {
    let env = env::at(&sandbox.path(root)).unwrap();
    let lock = EnvLock::acquire(&env.root, || ()).unwrap();
    let transaction = Transaction::begin(&lock).unwrap();
    relocation::repair(&env, &made_for(sandbox, root).unwrap()).unwrap();
    transaction.commit().unwrap();
}

#[test]
fn a_copy_is_refused_until_it_is_repaired_and_the_original_stays_as_it_is() {
    let sandbox = with_project();
    write_tool(&sandbox);
    sandbox.setup(&["--with", "tool"]).run().exits(0);
    // An editable install, in both of setuptools' forms.
    let site = env::at(&sandbox.path("project/.venv")).unwrap().site_packages.unwrap();
    sandbox.write("src/mine/__init__.py", "");
    let (source, url) = (sandbox.path("project/src"), places::file_url(&sandbox.path("project")));
    let files = [
        ("mine.pth", format!("{}\n", source.display())),
        ("__editable___mine_finder.py", format!("MAPPING = {{'mine': \"{}/mine\"}}", source.display())),
        (
            "mine-1.dist-info/direct_url.json",
            format!(r#"{{"url": "{url}", "dir_info": {{"editable": true}}}}"#),
        ),
        ("mine-1.dist-info/METADATA", "Name: mine\nVersion: 1".to_owned()),
        ("mine-1.dist-info/RECORD", "mine.pth,,\n__editable___mine_finder.py,,\n".to_owned()),
    ];
    for (name, content) in files {
        torchup_host::store::replace(&site.join(name), content).unwrap();
    }
    let original = || shell(&sandbox, "find . -type f -exec cksum {} + | sort");
    let before = original();
    shell(&sandbox, &format!("cp -al . '../{COPY}'"));
    let (copy, root) = (sandbox.path(COPY), format!("{COPY}/.venv"));
    let torchup = |words: &[&str]| sandbox.torchup(words).current_dir(&copy).run();

    assert_eq!(made_for(&sandbox, &root), Some(sandbox.path("project/.venv")));
    assert_eq!(torchup(&["doctor", "--json"]).exits(1).json()["root_cause"], "env-moved");
    torchup(&["run", "--", "tool"]).exits(1).says("moved or copied").says("`torchup setup`");

    repair(&sandbox, &root);
    assert_eq!(original(), before);
    let script = r#". .venv/bin/activate; tool; python -c "$0"; grep -h file: .venv/pip.conf; echo "$PIP_CONSTRAINT"
        python -c 'import mine, __editable___mine_finder as f; print(mine.__path__[0]); print(f.MAPPING["mine"])'
        cat .venv/lib/*/site-packages/mine-1.dist-info/direct_url.json"#;
    let said =
        sandbox.command("bash").args(["-ec", script, CHECK_RECORDS]).current_dir(&copy).run().exits(0).stdout;
    let names_the_copy =
        |line: &&str| line.contains(copy.to_str().unwrap()) || line.contains(&places::file_url(&copy));
    assert_eq!(said.lines().filter(names_the_copy).count(), 6, "{said}");
    torchup(&["run", "--", "tool"]).exits(0).says(&root);
}

#[test]
fn the_envs_of_other_makers_are_told_and_repaired_too() {
    let sandbox = with_project();
    write_tool(&sandbox);
    let install = "uv pip install -q --no-index -f ../wheels tool --python";
    shell(
        &sandbox,
        &format!("python3 -m venv --without-pip a; {install} a; uv venv -q --relocatable b; {install} b"),
    );
    shell(&sandbox, "ln -s a link; mv b moved-b");
    assert_eq!(
        ["project/a", "project/link", "project/moved-b"].map(|root| made_for(&sandbox, root)),
        [None, None, None]
    );

    shell(&sandbox, "mv a moved-a");
    assert_eq!(made_for(&sandbox, "project/moved-a"), Some(sandbox.path("project/a")));
    repair(&sandbox, "project/moved-a");
    assert!(shell(&sandbox, ". moved-a/bin/activate; tool").ends_with("/moved-a\n"));
}

#[test]
fn a_moved_conda_env_is_told() {
    let sandbox = crate::conda::with_conda();
    crate::conda::setup(&sandbox, &["--prefix", "env"]).run().exits(0);
    assert_eq!(made_for(&sandbox, "project/env"), None);
    shell(&sandbox, "mv env moved");
    assert_eq!(made_for(&sandbox, "project/moved"), Some(sandbox.path("project/env")));
}
