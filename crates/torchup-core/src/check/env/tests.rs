//! Causes that need a machine that the end-to-end tests cannot make.

use serde_json::{Value, json};

use super::*;
use crate::check::Severity::{self, Error, Warning};
use crate::machine::{Capability, Driver, Reading, System};

fn gpu(card: u32) -> Gpu {
    Gpu { capability: Reading::Value(Capability(card)), ..Gpu::default() }
}

fn findings(system: System, card: u32, edits: &[(&str, Value)]) -> Vec<(&'static str, Severity)> {
    findings_on(system, &gpu(card), edits)
}

/// The findings for a sound torch on a sound machine, after each edit has put its value at its JSON path.
fn findings_on(system: System, gpu: &Gpu, edits: &[(&str, Value)]) -> Vec<(&'static str, Severity)> {
    let mut snapshot = json!({
        "env": {"root": "/e", "kind": "venv", "interpreter": "/e/bin/python"},
        "interpreter": {"runs": {
            "version": "3.11", "can_run_torch": true, "base_prefix": "/usr", "path": [], "origins": {},
            "fixed_modules": ["select"], "include": "/usr/include", "has_headers": true, "externally_managed": false,
        }},
        "contents": {
            "modules": {"torch": {"folder": "/e/torch", "version": "2.5.1", "variant": "cu124"}},
            "kernels": {"sass": [80, 90], "ptx": [], "complete": true},
        },
        "compilers": {"c_compiler": "/usr/bin/gcc"},
    });
    for (path, value) in edits {
        *path.split('/').fold(&mut snapshot, |place, key| &mut place[key]) = value.clone();
    }
    let machine = Machine { system, driver: Driver::default(), gpus: vec![gpu.clone()] };
    let outcomes =
        diagnose(&serde_json::from_value(snapshot).unwrap(), &machine, &[gpu], Catalog::embedded());
    outcomes.iter().filter_map(Outcome::finding).map(|finding| (finding.code, finding.severity)).collect()
}

fn with(edits: &[(&str, Value)]) -> Vec<(&'static str, Severity)> {
    findings(System::default(), 80, edits)
}

#[test]
fn an_executable_stack_is_refused_from_glibc_2_41() {
    let edit = [(
        "contents/loading",
        json!({"libraries": [{"path": "/l.so", "route": "rpath", "executable_stack": true}]}),
    )];
    let on = |glibc: &str| findings(System { glibc: glibc.parse().ok(), ..System::default() }, 80, &edit);
    assert_eq!(on("2.41"), [("execstack-rejected", Error)]);
    assert_eq!(on("2.40"), []);
}

#[test]
fn a_jetson_needs_its_own_kernels() {
    let jetson = || System { jetson: true, ..System::default() };
    assert_eq!(findings(jetson(), 87, &[]), [("jetson-wrong-wheel", Error)]);
    assert_eq!(
        findings(jetson(), 87, &[("contents/modules/torch/variant", json!("cpu"))]),
        [("jetson-wrong-wheel", Error)]
    );
    assert_eq!(findings(jetson(), 87, &[("contents/kernels/sass", json!([87]))]), []);
}

#[test]
fn a_build_with_a_known_defect_on_the_card_is_named() {
    let cu117 = [("contents/modules/torch/variant", json!("cu117"))];
    assert_eq!(findings(System::default(), 89, &cu117), [("known-bad-build", Warning)]);
    assert_eq!(findings(System::default(), 86, &cu117), []);

    let on_h20 = |cublas: &str| {
        let gpu = Gpu { name: Reading::Value("NVIDIA H20".into()), ..gpu(90) };
        let edits = [
            ("contents/modules/torch/variant", json!("cu121")),
            ("contents/versions/nvidia-cublas-cu12", json!(cublas)),
        ];
        findings_on(System::default(), &gpu, &edits)
    };
    assert_eq!(on_h20("12.1.3.1"), [("known-bad-build", Warning)]);
    assert_eq!(on_h20("12.4.5.8"), []);
}

#[test]
fn the_page_file_must_hold_the_dlls() {
    let free =
        |bytes: Value| with(&[("contents/windows", json!({"commit_needed": 1000, "commit_free": bytes}))]);
    assert_eq!(free(json!(900)), [("windows-pagefile-too-small", Error)]);
    assert_eq!(free(json!(2000)), [("windows-pagefile-too-small", Warning)]);
    assert_eq!([free(json!(9000)), free(Value::Null)], [[], []]);
}

#[test]
fn a_managed_python_matters_only_outside_an_env_and_without_torch() {
    let managed = ("interpreter/runs/externally_managed", json!(true));
    let (system, bare) = (("env/kind", json!("system")), ("contents", json!({})));
    assert_eq!(
        with(&[managed.clone(), system.clone(), bare.clone()]),
        [("externally-managed-python", Warning)]
    );
    assert_eq!(with(&[managed.clone(), bare]), [("torch-not-installed", Error)]);
    assert_eq!(with(&[managed, system]), []);
}

#[test]
fn headers_matter_only_to_triton() {
    let none = ("interpreter/runs/has_headers", json!(false));
    assert_eq!(
        with(&[none.clone(), ("contents/versions/triton", json!("3.1"))]),
        [("python-headers-missing", Warning)]
    );
    assert_eq!(with(&[none]), []);
}

#[test]
fn an_unreadable_folder_is_not_taken_for_an_absent_torch() {
    assert_eq!(with(&[("contents", json!({"unreadable": ["/e/lib"]}))]), [("env-unreadable", Error)]);
}

#[test]
fn a_built_in_module_cannot_be_shadowed() {
    assert_eq!(with(&[("surroundings/local_modules/select", json!("select.py"))]), []);
    assert_eq!(
        with(&[("surroundings/local_modules/dis", json!("dis.py"))]),
        [("local-module-shadowing", Error)]
    );
}

#[test]
fn where_nothing_is_replayed_the_catalog_pairs_companions() {
    let vision = |version: &str| with(&[("contents/modules/torchvision", json!({"version": version}))]);
    assert_eq!(vision("0.17.2"), [("torch-companion-mismatch", Error)]);
    assert_eq!(vision("0.20.0"), [("torch-companion-mismatch", Warning)]);
    assert_eq!([vision("0.20.1"), vision("0.20.0a0")], [[], []]);
}
