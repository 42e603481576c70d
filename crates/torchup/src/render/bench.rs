//! `bench`'s report as text.

use std::time::Duration;

use torchup_core::bench::{Burn, Figure, Unit, Verdict, Work};
use torchup_core::lease::amounts::show_duration;
use torchup_core::message::title;
use torchup_core::{msg, text};
use torchup_host::places;
use torchup_ops::bench::{Measured, Report, Torch};

use super::{BAD, CAUTION, Console, GOOD, chart, styled};

fn row(figure: &Figure) -> Vec<String> {
    let mut name = title("bench-work", figure.work);
    name.extend(figure.peer.map(|peer| format!(" → GPU {peer}")));
    let unit = if figure.unit == Unit::Gigabytes { "GB/s" } else { "TFLOP/s" };
    let size = figure.size.map(|size| match figure.work {
        _ if figure.unit == Unit::Gigabytes => text::size(size),
        Work::Convolution => msg!("bench-batch", batch = size).to_string(),
        _ => format!("{size}²"),
    });
    let style = match figure.verdict {
        Verdict::Good => GOOD,
        Verdict::Slow => CAUTION,
        Verdict::HostBound | Verdict::Unknown => anstyle::Style::new(),
    };
    let rate = |rate: Option<f64>| rate.map_or_else(|| "-".to_owned(), text::number);
    vec![
        name,
        size.unwrap_or_default(),
        format!("{:>5} {unit}", text::number(figure.rate)),
        chart::noise(figure.spread),
        rate(figure.expected),
        rate(figure.theoretical),
        figure.theoretical.map_or_else(String::new, |limit| {
            let verdict = styled(style, title("bench-verdict", figure.verdict));
            format!("{} {verdict}", chart::bar(figure.rate / limit, style))
        }),
    ]
}

fn burn(console: &Console, burn: &Burn, celsius: Option<u32>) {
    let time = show_duration(Duration::try_from_secs_f64(burn.seconds).unwrap_or_default());
    let (checked, memory) = (format!("{:.1e}", burn.checked as f64), text::size(burn.memory_bytes));
    let counts = msg!("bench-burn", time = time, memory = memory, checked = checked, wrong = burn.wrong);
    console.row(msg!("label-burn"), if burn.wrong > 0 { styled(BAD, counts) } else { counts.to_string() });
    let (first, last) = (text::number(burn.first_rate), text::number(burn.last_rate));
    let celsius = celsius.map_or_else(|| "?".to_owned(), |celsius| celsius.to_string());
    console.subrow(msg!("bench-burn-rates", first = first, last = last, celsius = celsius));
}

fn card(console: &Console, card: &Measured, torch: Option<&Torch>, is_complete: bool) {
    let name = card.name.as_deref().map(|name| text::printable(name.trim_start_matches("NVIDIA ")));
    let slice = card.uuid.starts_with("MIG-").then(|| card.uuid.clone());
    console.row(
        format_args!("GPU {}", card.index),
        text::list(name.into_iter().chain(slice).chain(card.link.map(|link| link.to_string()))),
    );
    let titles = [
        msg!("column-size"),
        msg!("column-measured"),
        msg!("column-noise"),
        msg!("column-expected"),
        msg!("column-limit"),
    ];
    let header: Vec<String> = [String::new()]
        .into_iter()
        .chain(titles.map(|title| title.to_string()))
        .chain([String::new()])
        .collect();
    console.table(&header, &card.figures.iter().map(row).collect::<Vec<_>>());
    if let Some((torch, speedup)) = torch.zip(card.speedup_over_cpu) {
        let (path, factor) = (places::for_display(&torch.env), text::number(speedup));
        console.row("torch", format_args!("{}, {}", text::printable(&torch.version), path.display()));
        console.subrow(msg!("bench-over-cpu", factor = factor, threads = torch.cpu_threads));
    }
    card.burn.iter().for_each(|account| burn(console, account, card.celsius));
    let mut verdicts: Vec<String> =
        card.findings.iter().map(|finding| styled(CAUTION, &finding.message)).collect();
    if verdicts.is_empty() && is_complete {
        let is_judged =
            |figure: &Figure| figure.verdict != Verdict::Unknown || figure.work == Work::MatmulCpu;
        let verdict = if card.figures.iter().all(is_judged) {
            msg!("bench-healthy")
        } else {
            msg!("bench-partly-judged")
        };
        verdicts.push(styled(GOOD, verdict));
    }
    for (at, verdict) in verdicts.iter().enumerate() {
        if at == 0 { console.row(msg!("label-verdict"), verdict) } else { console.subrow(verdict) }
    }
}

/// No card is called healthy unless the run `is_complete`.
pub fn show(console: &Console, report: &Report, is_complete: bool) {
    for (at, measured) in report.gpus.iter().filter(|card| !card.figures.is_empty()).enumerate() {
        if at > 0 {
            console.out("");
        }
        card(console, measured, report.torch.as_ref(), is_complete);
    }
}
