//! The commands around the main job.

use fake_driver::{Fault, Process};
use serde_json::{Value, json};

use super::Windows;
use crate::support::Run;

#[test]
#[ignore = "needs wine and a Windows build"]
fn the_commands_that_need_no_env_work() {
    let (windows, mut scenario) = (Windows::new(), Windows::scenario());
    windows.torchup("gpus --details").exits(0).says("multiprocessors");
    assert_eq!(windows.torchup("pick").exits(0).stdout.trim(), "0");
    windows.torchup("bench --size 1MiB").exits(0).says("the data was right");
    windows.torchup("toolkit system").exits(0).says("winget install");
    windows.torchup("config set retries 11").exits(0).says(r"AppData\Roaming\torchup");
    windows.torchup("config get retries").exits(0).says("11");
    windows.torchup("skill --install 技能").exits(0);
    assert!(windows.sandbox.path("project/技能/torchup/SKILL.md").is_file());
    assert!(windows.torchup("completions powershell --lang zh-CN").exits(0).stdout.is_ascii());
    // As a Chinese Windows saves it, in GBK.
    windows.sandbox.write("error.log", b"OSError: [WinError 1455] \xd2\xb3\xc3\xe6\r\n");
    windows.torchup("explain error.log").exits(0).says("windows-pagefile-too-small");

    // WDDM tells no memory for a process.
    scenario.cards[0].processes = vec![Process { pid: 999_996, mib: None, graphics: false }];
    windows.sandbox.set_scenario(&scenario);
    let process = &windows.torchup("gpus --json").exits(0).json()["gpus"][0]["processes"][0];
    assert_eq!((&process["pid"], &process["gpu_memory_usage"]), (&json!(999_996), &Value::Null));

    windows.sandbox.set_scenario(&scenario.with_fault("cuInit", Fault::Code(999)));
    let advice = windows.torchup("doctor").exits(1).says("wevtutil.exe").stdout;
    assert!(!advice.contains("sudo"), "{advice}");
}

#[test]
#[ignore = "needs wine and a Windows build"]
fn an_env_is_listed_carried_mended_and_removed() {
    let windows = Windows::new();
    windows.sandbox.write("requirements.txt", "torch==2.5.1");
    windows.cmd(&["torchup setup"]).run().exits(0).says(r"`.venv\Scripts\activate.bat`");

    let listed = windows.torchup("env list --json").exits(0);
    assert!(listed.stdout.is_ascii());
    assert!(listed.json()["envs"].as_array().unwrap().iter().any(|env| {
        env["fit"] == "proven" && env["path"] == super::on_z(&windows.sandbox.path("project/.venv"))
    }));
    windows.torchup("doctor -v").exits(0).says(r"system32\nvcuda.dll").says("free: ");
    windows.torchup("cache size").exits(0).says("测试");
    for kind in ["lock", "requirements", "conda"] {
        windows.torchup(&format!("export {kind} -o -")).exits(0).says("2.5.1");
    }
    windows.torchup("export bundle -o 包").exits(0).says("& '包/bin/torchup.exe'");
    windows.torchup("setup --bundle 包 --env carried --offline").exits(0).says("passed on GPU 0");
    windows.torchup("env remove carried --yes").exits(0);
    assert_eq!(windows.sandbox.command("find").arg("carried").run().stdout, "");

    let scripted = format!("{}os._exit(0)\n", include_str!("../support/scripted_python.py"));
    windows.sandbox.write("scripted/sitecustomize.py", scripted);
    let tuned = windows
        .torchup_command("tune --json")
        .env("PYTHONPATH", super::on_z(&windows.sandbox.path("project/scripted")))
        .run();
    assert!(tuned.exits(0).json()["snippet"].as_str().unwrap().contains("torch.bfloat16"));

    // The Python that it was made from has been uninstalled.
    let config = std::fs::read_to_string(windows.sandbox.path("project/.venv/pyvenv.cfg")).unwrap();
    windows.sandbox.write(".venv/pyvenv.cfg", config.replacen("home = Z:", r"home = Z:\gone", 1));
    windows.torchup("doctor").exits(1).says("wrong-interpreter").says(r"Z:\gone");
    windows.torchup("setup --yes").exits(0).says("passed on GPU 0");
    windows.torchup("cache clean --yes").exits(0);
}
