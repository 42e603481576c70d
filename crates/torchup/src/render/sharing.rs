//! Claims, the queue and leftover processes, as text.

use std::time::Duration;

use torchup_core::lease::Leftover;
use torchup_core::lease::amounts::show_duration;
use torchup_core::msg;
use torchup_core::text::{self, MIB, printable};
use torchup_ops::gpus::{LeaseJson, Sharing};

use super::{CAUTION, Console, styled};

/// A header, then a row for each claim and waiter; nothing if there are none.
pub fn rows(sharing: &Sharing) -> Vec<Vec<String>> {
    let row = |what: String, lease: &LeaseJson| {
        let share = lease.memory_mib.map(|mib| format!(" ({})", text::size(mib * MIB))).unwrap_or_default();
        let time = show_duration(Duration::from_secs(lease.seconds));
        vec![
            what + &share,
            lease.pid.to_string(),
            printable(&lease.username),
            time,
            printable(&lease.command),
        ]
    };
    let held = |claim: &LeaseJson| {
        row(msg!("sharing-holds", gpus = text::join(&claim.gpus, ",")).to_string(), claim)
    };
    let waits = |(waiter, place): (&LeaseJson, u32)| {
        row(msg!("sharing-waits", place = place, count = waiter.count).to_string(), waiter)
    };
    let rows: Vec<_> =
        sharing.claims.iter().map(held).chain(sharing.queue.iter().zip(1..).map(waits)).collect();
    let mut header =
        [msg!("column-claims"), msg!("column-user"), msg!("column-time"), msg!("column-command")]
            .map(|title| title.to_string())
            .to_vec();
    header.insert(1, "PID".to_owned());
    (!rows.is_empty()).then_some(header).into_iter().chain(rows).collect()
}

pub fn show(console: &Console, sharing: &Sharing) {
    if let Some((header, rows)) = rows(sharing).split_first() {
        console.out("");
        console.table(header, rows);
    }
    if sharing.leftovers.is_empty() {
        return;
    }
    console.out("");
    console.out(styled(CAUTION, msg!("leftover-heading")));
    for leftover in &sharing.leftovers {
        let memory = leftover.gpu_memory_usage.map_or_else(|| "?".to_owned(), |mib| text::size(mib * MIB));
        console.out(format_args!(
            "  {}",
            msg!(
                "leftover-line",
                pid = leftover.pid,
                gpu = leftover.gpu,
                memory = memory,
                why = leftover.why.describe()
            )
        ));
    }
    let pids = |stopped_only: bool| {
        let chosen =
            sharing.leftovers.iter().filter(|leftover| !stopped_only || leftover.why == Leftover::Stopped);
        text::join(chosen.map(|leftover| leftover.pid).collect::<std::collections::BTreeSet<_>>(), " ")
    };
    // A stopped process acts on the signal only when it runs again.
    let wake = Some(pids(true)).filter(|pids| !pids.is_empty()).map(|pids| format!("; kill -CONT {pids}"));
    console.out(format_args!(
        "  {}",
        msg!("leftover-hint", command = format!("kill {}{}", pids(false), wake.unwrap_or_default()))
    ));
}
