//! A training loop's three functions with some settings applied, in the API of one version of torch.
//! The same text is timed and printed.

use super::{Rig, Setting};
use crate::text;
use crate::version::MajorMinor;

const PREFETCH: u32 = 4;

struct Writer<'a> {
    rig: &'a Rig,
    settings: &'a [Setting],
    note: &'a dyn Fn(Setting) -> Option<String>,
    lines: Vec<String>,
}

impl Writer<'_> {
    fn has(&self, setting: Setting) -> bool {
        self.settings.contains(&setting)
    }

    fn since(&self, major: u32, minor: u32) -> bool {
        self.rig.torch >= MajorMinor::new(major, minor)
    }

    fn scales(&self) -> bool {
        self.has(Setting::MixedPrecision) && !self.rig.has_bfloat16()
    }

    fn add(&mut self, lines: &[&str]) {
        self.lines.extend(lines.iter().map(|line| (*line).to_owned()));
    }

    /// Writes `line` under the setting's note if the setting is on, and otherwise `plain`.
    fn choose(&mut self, setting: Setting, line: &str, plain: &[&str]) {
        if !self.has(setting) {
            return self.add(plain);
        }
        let indent = &line[..line.len() - line.trim_start().len()];
        self.lines.extend((self.note)(setting).map(|note| format!("{indent}# {note}")));
        self.add(&[line]);
    }

    fn head(&mut self) {
        if self.has(Setting::ExpandableSegments) {
            let name = if self.since(2, 10) { "PYTORCH_ALLOC_CONF" } else { "PYTORCH_CUDA_ALLOC_CONF" };
            self.add(&["import os", ""]);
            self.choose(
                Setting::ExpandableSegments,
                &format!(r#"os.environ["{name}"] = "expandable_segments:True""#),
                &[],
            );
        }
        self.add(&["import torch", ""]);
        // Not 2.9's `fp32_precision`: once that is set, libraries that read the older flags raise an error.
        let tf32 = if self.since(1, 12) {
            r#"torch.set_float32_matmul_precision("high")"#
        } else {
            "torch.backends.cuda.matmul.allow_tf32 = True"
        };
        self.choose(Setting::Tf32, tf32, &[]);
        self.choose(Setting::CudnnBenchmark, "torch.backends.cudnn.benchmark = True", &[]);
        if self.scales() {
            let scaler = if self.since(2, 3) {
                r#"torch.amp.GradScaler("cuda")"#
            } else {
                "torch.cuda.amp.GradScaler()"
            };
            self.lines.push(format!("scaler = {scaler}"));
        }
        if self.lines.last().is_some_and(|line| !line.is_empty()) {
            self.add(&[""]);
        }
    }

    fn prepare(&mut self) {
        self.add(&["def prepare(model, lr=1e-3):"]);
        self.choose(
            Setting::ChannelsLast,
            r#"    model = model.to("cuda", memory_format=torch.channels_last)"#,
            &[r#"    model = model.to("cuda")"#],
        );
        self.choose(
            Setting::FusedOptimizer,
            "    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, fused=True)",
            &["    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)"],
        );
        self.choose(Setting::Compile, "    model = torch.compile(model)", &[]);
        self.add(&["    return model, optimizer", ""]);
    }

    fn loader(&mut self) {
        self.add(&[
            "def make_loader(dataset, batch_size):",
            "    return torch.utils.data.DataLoader(",
            "        dataset, batch_size=batch_size, shuffle=True,",
        ]);
        let persistent = if self.since(1, 8) { " persistent_workers=True," } else { "" };
        self.choose(
            Setting::Workers,
            &format!("        num_workers={},{persistent}", self.rig.workers()),
            &[],
        );
        self.choose(Setting::Pinning, "        pin_memory=True,", &[]);
        if self.has(Setting::Workers) {
            self.choose(Setting::Prefetch, &format!("        prefetch_factor={PREFETCH},"), &[]);
        }
        self.add(&["    )", ""]);
    }

    fn train_step(&mut self) {
        self.add(&["def train_step(model, optimizer, loss_fn, inputs, targets):"]);
        let options = if self.has(Setting::Pinning) { ", non_blocking=True" } else { "" };
        self.lines.push(format!(
            r#"    inputs, targets = inputs.to("cuda"{options}), targets.to("cuda"{options})"#
        ));
        if self.has(Setting::ChannelsLast) {
            self.add(&[
                "    if inputs.dim() == 4:",
                "        inputs = inputs.contiguous(memory_format=torch.channels_last)",
            ]);
        }
        self.add(&["    optimizer.zero_grad()"]);
        let autocast = match (self.since(1, 10), self.rig.has_bfloat16()) {
            (false, _) => "    with torch.cuda.amp.autocast():",
            (true, true) => r#"    with torch.autocast("cuda", dtype=torch.bfloat16):"#,
            (true, false) => r#"    with torch.autocast("cuda", dtype=torch.float16):"#,
        };
        self.choose(Setting::MixedPrecision, autocast, &[]);
        let indent = if self.has(Setting::MixedPrecision) { "    " } else { "" };
        self.lines.push(format!("{indent}    loss = loss_fn(model(inputs), targets)"));
        if self.scales() {
            self.add(&[
                "    scaler.scale(loss).backward()",
                "    scaler.step(optimizer)",
                "    scaler.update()",
            ]);
        } else {
            self.add(&["    loss.backward()", "    optimizer.step()"]);
        }
        self.add(&["    return loss.detach()"]);
    }
}

/// `note` gives the comment over a setting's line, if it is to have one.
pub fn snippet(rig: &Rig, settings: &[Setting], note: &dyn Fn(Setting) -> Option<String>) -> String {
    let mut writer = Writer { rig, settings, note, lines: Vec::new() };
    writer.head();
    writer.prepare();
    writer.loader();
    writer.train_step();
    text::join(writer.lines, "\n") + "\n"
}

/// A snippet's statements up to its import of torch, on one line.
pub fn opening(snippet: &str) -> String {
    const IMPORT: &str = "import torch";
    let before = snippet.lines().take_while(|line| *line != IMPORT);
    text::join(before.filter(|line| !line.is_empty() && !line.starts_with('#')).chain([IMPORT]), "; ")
}
