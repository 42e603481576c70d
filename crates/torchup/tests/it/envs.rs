use fake_driver::Scenario;
use serde_json::{Value, json};
use torchup_host::store;

use crate::support::wheels;
use crate::support::{Run, Sandbox};

fn set_up() -> Sandbox {
    let sandbox = Sandbox::with_driver(&Scenario::idle(1));
    wheels::write_usual(&sandbox.path("wheels"));
    sandbox.write("requirements.txt", "torch\n");
    sandbox.setup(&[]).run().exits(0);
    sandbox
}

/// Only the files that say what a conda env holds.
fn conda_env(sandbox: &Sandbox, name: &str, torch: &str, cuda: &str) {
    let site = "lib/python3.10/site-packages";
    for (file, content) in [
        ("conda-meta/history".to_owned(), String::new()),
        (
            "conda-meta/all-1-0.json".to_owned(),
            json!({"files": ["bin/python", format!("{site}/torch/version.py")]}).to_string(),
        ),
        ("bin/python".to_owned(), String::new()),
        (format!("{site}/torch-{torch}.dist-info/METADATA"), String::new()),
        (format!("{site}/torch/version.py"), format!("cuda = {cuda}")),
    ] {
        store::replace(&sandbox.path("home/.conda/envs").join(name).join(file), content).unwrap();
    }
}

#[test]
fn each_env_is_listed_with_how_it_fits_the_cards() {
    let sandbox = set_up();
    conda_env(&sandbox, "old", "1.12.1", "'10.2'");
    conda_env(&sandbox, "cpu", "2.5.1", "None");
    conda_env(&sandbox, "good", "2.5.1", "'12.4'");
    let report =
        sandbox.torchup(&["env", "list", "--json"]).current_dir(sandbox.path("wheels")).run().exits(0).json();
    let listed = |name: &str| -> &Value {
        report["envs"]
            .as_array()
            .unwrap()
            .iter()
            .find(|env| env["path"].as_str().unwrap().ends_with(name))
            .unwrap()
    };
    let fits = [".venv", "old", "cpu", "good"].map(|name| listed(name)["fit"].clone());
    let record = sandbox.path("home/.conda/envs/good/conda-meta/all-1-0.json");
    assert_eq!(json!(fits), json!(["proven", "no-kernels", "cpu-build", "fits"]));
    assert_eq!(
        (&listed("good")["cuda"], &listed("good")["bytes"]),
        (&json!("12.4"), &json!("cuda = '12.4'".len() as u64 + record.metadata().unwrap().len()))
    );
    sandbox.torchup(&["env", "list"]).run().exits(0).says(".venv *");
}

#[test]
fn only_what_torchup_made_is_removed_unless_forced() {
    let sandbox = set_up();
    sandbox.write(".venv/src/mine/model.py", "edited");
    sandbox.torchup(&["env", "remove"]).run().exits(2).says("--yes");
    assert!(!sandbox.installed().is_empty());
    sandbox.torchup(&["env", "remove", "--yes"]).run().exits(0).says("were kept");
    assert!(
        !sandbox.path("project/.venv/lib").exists()
            && sandbox.path("project/.venv/src/mine/model.py").exists()
    );

    conda_env(&sandbox, "theirs", "2.5.1", "None");
    sandbox.torchup(&["env", "remove", "theirs", "--yes"]).run().exits(2).says("not made by torchup");
    sandbox.torchup(&["env", "remove", "theirs", "--yes", "--force"]).run().exits(0);
    assert!(!sandbox.path("home/.conda/envs/theirs").exists());

    // As after `python -m venv .`.
    sandbox.write("pyvenv.cfg", "");
    sandbox.write("lib/mine.py", "");
    sandbox.torchup(&["env", "remove", ".", "--yes", "--force"]).run().exits(0).says("were kept");
    assert!(sandbox.path("project/lib/mine.py").exists() && !sandbox.path("project/pyvenv.cfg").exists());
}

#[test]
fn a_folder_that_only_resembles_a_cache_is_not_cleaned() {
    let sandbox = Sandbox::new();
    sandbox.add_program("conda", "rm -r \"$CONDA_PKGS_DIRS\"");
    let files = ["big/uv/checkpoints-v2/model.pt", "big/conda/dataset.tar.bz2"];
    let clean = || sandbox.torchup(&["cache", "clean", "--cache-dir", "big"]).run().exits(0);
    for file in [files[0], files[1], "big/conda/urls.txt", "big/conda/six-1.17.0-pyhd8ed1ab_0.conda"] {
        sandbox.write(file, "mine");
    }
    clean().says("checkpoints-v2").says("dataset.tar.bz2");
    assert!(files.iter().all(|file| sandbox.path("project").join(file).exists()));
    std::fs::remove_file(sandbox.path("project").join(files[1])).unwrap();
    clean();
    assert!(!sandbox.path("project/big/conda").exists());
}

#[test]
fn an_env_that_another_is_built_on_or_that_is_a_neighbours_is_not_removed() {
    let sandbox = set_up();
    sandbox.write("inner/requirements.txt", "torch\n");
    let inner = sandbox.path("project/inner");
    sandbox.torchup(&["env", "remove", "--yes"]).current_dir(&inner).run().exits(2);

    let home = format!("home = {}\n", sandbox.path("project/.venv/bin").display());
    sandbox.write("inner/.venv/pyvenv.cfg", home);
    let mut remove = sandbox.torchup(&["env", "remove", "../.venv", "--yes"]);
    remove.current_dir(&inner).run().exits(1).says("inner/.venv");
    assert!(!sandbox.installed().is_empty());
}
