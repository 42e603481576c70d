use proptest::prelude::*;

use super::*;

fn rig(torch: &str, capability: u32) -> Rig {
    Rig {
        torch: torch.parse().unwrap(),
        capability: Some(Capability(capability)),
        cores: 16,
        windows: false,
        compile: true,
    }
}

fn timing(seconds: f64, spread: f64) -> Timing {
    let seconds = [-2.0, 0.0, 2.0].map(|times| seconds * (1.0 + times * spread)).to_vec();
    Timing { torch: String::new(), batch: 8, seconds, first_step: 1.0, memory: 1000, error: 1e-6 }
}

#[test]
fn a_gain_must_stand_clear_of_the_noise() {
    let steady = timing(1.0, 0.001);
    let verdict = |with: Timing, without: &[&Timing]| Gain::of(&with, without).verdict;
    assert_eq!(verdict(timing(0.9, 0.001), &[&steady]), Verdict::Faster);
    assert_eq!(verdict(timing(0.98, 0.001), &[&steady]), Verdict::NoGain);
    assert_eq!(verdict(timing(0.9, 0.08), &[&steady]), Verdict::NoGain);
    assert_eq!(verdict(timing(0.95, 0.001), &[&steady, &timing(1.2, 0.001)]), Verdict::NoGain);
    assert_eq!(verdict(timing(1.2, 0.001), &[&steady]), Verdict::Slower);
    assert_eq!(verdict(Timing { error: 0.5, ..timing(0.1, 0.0) }, &[&steady]), Verdict::Inaccurate);
}

#[test]
fn memory_pays_only_where_it_is_the_point_and_costs_no_time() {
    let verdict = |setting, seconds| {
        Gain::of_setting(setting, &Timing { memory: 800, ..timing(seconds, 0.0) }, &[&timing(1.0, 0.0)])
            .verdict
    };
    assert_eq!(verdict(ExpandableSegments, 1.01), Verdict::SavesMemory);
    assert_eq!(verdict(ExpandableSegments, 1.2), Verdict::Slower);
    assert_eq!(verdict(Prefetch, 1.0), Verdict::NoGain);
}

#[test]
fn a_setting_that_failed_anywhere_is_dropped_and_the_snippet_is_judged_by_itself() {
    let step = |trial: &Trial| match (trial.workload, trial.setting) {
        (Workload::Transformer, Some(Compile)) => Err("no compiler".to_owned()),
        (_, Some(Compile | Tf32)) => Ok(timing(0.5, 0.0)),
        _ => Ok(timing(1.0, 0.0)),
    };
    let mut results = Results::new(rig("2.5", 86));
    let run = |results: &mut Results, trials: Vec<Trial>| {
        let steps = trials.iter().map(step).collect();
        results.record(trials, steps);
    };
    assert!(results.accept_defaults(".venv".as_ref()).is_err());
    let defaults = results.trials_of_defaults();
    run(&mut results, defaults);
    results.accept_defaults(".venv".as_ref()).unwrap();
    for round in ROUNDS {
        let trials = results.trials_of_round(round);
        run(&mut results, trials);
    }
    let mut workloads = WORKLOADS.map(|workload| results.tuned(workload));
    assert_eq!(paid_alone(&workloads), [Tf32]);

    let count = results.trials_of_snippet(&workloads, "").len();
    for (step, fails, pays) in [
        (Ok(timing(0.5, 0.0)), false, true),
        (Ok(timing(1.0, 0.0)), false, false),
        (Err(String::new()), true, false),
    ] {
        results.judge_snippet(&mut workloads, &vec![step; count]);
        assert_eq!((fail_together(&workloads), pay_together(&workloads)), (fails, pays));
    }
}

#[test]
fn only_sound_settings_that_paid_are_kept() {
    let gain = |seconds, error| Gain::of(&Timing { error, ..timing(seconds, 0.0) }, &[&timing(1.0, 0.0)]);
    let (fast, same, wrong) = (gain(0.5, 0.0), gain(1.0, 0.0), gain(0.5, 1.0));
    let gains = [
        (Tf32, &same),
        (Tf32, &fast),
        (Compile, &fast),
        (Compile, &wrong),
        (Workers, &same),
        (Prefetch, &fast),
    ];
    assert_eq!(paying(&gains), [Tf32]);
}

#[test]
fn the_snippet_speaks_the_installed_version() {
    let cases = [
        (
            "2.11",
            90,
            &["PYTORCH_ALLOC_CONF", "torch.bfloat16", "set_float32_matmul_precision"][..],
            "GradScaler",
        ),
        (
            "2.5",
            70,
            &["PYTORCH_CUDA_ALLOC_CONF", r#"torch.amp.GradScaler("cuda")"#, "torch.float16"],
            "matmul",
        ),
        ("2.2", 75, &["torch.cuda.amp.GradScaler()"], "bfloat16"),
        ("1.8", 86, &["torch.cuda.amp.autocast()", "allow_tf32", "scaler.step"], "os.environ"),
    ];
    for (torch, capability, present, absent) in cases {
        let rig = rig(torch, capability);
        let mut settings = vec![Tf32, MixedPrecision, ExpandableSegments];
        settings.retain(|setting| rig.why_not(*setting).is_none());
        let text = snippet(&rig, &settings, &|_| None);
        assert!(present.iter().all(|part| text.contains(part)) && !text.contains(absent), "{torch}:\n{text}");
    }
}

#[test]
fn every_setting_is_in_one_round() {
    for setting in WORKLOADS.iter().flat_map(|workload| workload.settings()) {
        assert_eq!(ROUNDS.concat().iter().filter(|tried| **tried == Some(*setting)).count(), 1);
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn a_snippet_has_the_chosen_settings_and_no_others(chosen in proptest::collection::vec(any::<bool>(), 10)) {
        let marks = [
            (Tf32, "matmul_precision"), (MixedPrecision, "autocast"), (CudnnBenchmark, "benchmark"),
            (ChannelsLast, "channels_last"), (FusedOptimizer, "fused"), (Compile, "compile"),
            (ExpandableSegments, "expandable"), (Workers, "num_workers"), (Pinning, "pin_memory"), (Prefetch, "prefetch"),
        ];
        let settings: Vec<Setting> = marks.iter().zip(&chosen).filter(|(_, on)| **on).map(|(mark, _)| mark.0).collect();
        let text = snippet(&rig("2.7", 86), &settings, &|_| None);
        for (setting, mark) in marks {
            let wanted = settings.contains(&setting) && (setting != Prefetch || settings.contains(&Workers));
            prop_assert_eq!(text.contains(mark), wanted);
        }
    }
}

#[test]
fn an_opening_holds_what_must_come_before_the_import() {
    let of = |settings: &[Setting]| opening(&snippet(&rig("2.10", 86), settings, &|_| Some("a note".into())));
    assert_eq!(of(&[Tf32, CudnnBenchmark]), "import torch");
    let allocator =
        r#"import os; os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"; import torch"#;
    assert_eq!(of(&[Tf32, ExpandableSegments]), allocator);
}
