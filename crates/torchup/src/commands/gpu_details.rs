//! `torchup gpus --details`: all that CUDA says of each card, its link, its ECC and its neighbours.

use schemars::JsonSchema;
use serde::Serialize;
use torchup_core::hardware::peaks::Chip;
use torchup_core::hardware::{self, Crossing, Details, Ecc, FEATURES, Pcie, Route};
use torchup_core::machine::{Gpu, Interface};
use torchup_core::message::Message;
use torchup_core::{msg, text};
use torchup_host::driver;

use crate::measure::title;
use crate::render::{self, chart, table};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Detailed {
    bus_id: Option<String>,
    cuda_cores: Option<u32>,
    /// Theoretical, at the rated clock.
    fp32_teraflops: Option<f64>,
    /// Theoretical.
    memory_gigabytes_per_second: Option<f64>,
    #[serde(flatten)]
    details: Details,
}

/// For each of `shown`. The routes lead to `all`.
pub fn observe(all: &[Gpu], shown: &[&Gpu]) -> Vec<Detailed> {
    if shown.is_empty() {
        return Vec::new();
    }
    let (details, failure) = driver::details::observe(all);
    if let Some(failure) = failure {
        render::warn(msg!("details-no-cuda", reason = failure.describe(Interface::Cuda)));
    }
    let detail = |gpu: &&Gpu| {
        let known = all.iter().zip(&details).find(|(other, _)| other.index == gpu.index);
        let details = known.map(|(_, details)| details.clone()).unwrap_or_default();
        let chip = Chip {
            name: gpu.display_name(),
            capability: gpu.capability.get(),
            attributes: &details.attributes,
        };
        let cores = chip.cores_per_multiprocessor().zip(details.attributes.get("multiprocessor_count"));
        Detailed {
            bus_id: gpu.bus_id.value().cloned(),
            cuda_cores: cores.map(|(each, count)| each.saturating_mul(count)),
            fp32_teraflops: chip.fp32(),
            memory_gigabytes_per_second: chip.memory(),
            details,
        }
    };
    shown.iter().map(detail).collect()
}

fn shown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn show_attributes(card: &Detailed) {
    let attributes = &card.details.attributes;
    let count = |name: &str| shown(attributes.get(name));
    let size = |name: &str| shown(attributes.get(name).map(|bytes| text::size(bytes.into())));
    let megahertz = |name: &str| shown(attributes.get(name).map(|kilohertz| kilohertz / 1000));
    let shape = |stem: &str, sides: &[&str]| {
        text::join(sides.iter().map(|side| count(&format!("{stem}_{side}"))), " x ")
    };
    let features = |wanted: bool| {
        let names =
            FEATURES.iter().filter(|(name, _)| attributes.get(name).map(|value| value != 0) == Some(wanted));
        names.map(|(name, _)| title("details-feature", name)).collect::<Vec<_>>()
    };
    render::row(
        msg!("label-cores"),
        msg!(
            "details-cores",
            multiprocessors = count("multiprocessor_count"),
            cores = shown(card.cuda_cores),
            clock = megahertz("clock_rate"),
            rate = shown(card.fp32_teraflops.map(chart::number)),
        ),
    );
    render::row(
        msg!("column-memory"),
        msg!(
            "details-memory",
            size = shown(card.details.memory_bytes.map(|bytes| bytes / text::MIB)),
            bits = count("global_memory_bus_width"),
            clock = megahertz("memory_clock_rate"),
            rate = shown(card.memory_gigabytes_per_second.map(chart::number)),
            cache = size("l2_cache_size"),
            constant = size("total_constant_memory"),
        ),
    );
    render::subrow(msg!(
        "details-shared",
        block = size("max_shared_memory_per_block"),
        most = size("max_shared_memory_per_block_optin"),
        multiprocessor = size("max_shared_memory_per_multiprocessor"),
    ));
    render::subrow(msg!("details-copies", engines = count("async_engine_count"), pitch = count("max_pitch")));
    render::row(
        msg!("label-threads"),
        msg!(
            "details-threads",
            warp = count("warp_size"),
            block = count("max_threads_per_block"),
            multiprocessor = count("max_threads_per_multiprocessor"),
            registers = count("max_registers_per_block"),
        ),
    );
    let axes = ["x", "y", "z"];
    render::subrow(msg!(
        "details-shapes",
        block = shape("max_block_dim", &axes),
        grid = shape("max_grid_dim", &axes)
    ));
    let sides = ["width", "height", "depth"];
    let textures =
        (1..=3).map(|rank| format!("{rank}D {}", shape(&format!("maximum_texture{rank}d"), &sides[..rank])));
    render::row(
        msg!("label-textures"),
        msg!("details-textures", sizes = text::list(textures), alignment = count("texture_alignment")),
    );
    let layered = (1..=2).map(|rank| {
        let stem = format!("maximum_texture{rank}d_layered");
        msg!(
            "details-layered",
            rank = rank,
            size = shape(&stem, &sides[..rank]),
            layers = shape(&stem, &["layers"])
        )
    });
    render::subrow(text::join(layered, "; "));
    for (label, wanted) in [(msg!("label-has"), true), (msg!("label-lacks"), false)] {
        for (at, names) in features(wanted).chunks(4).enumerate() {
            if at == 0 { render::row(&label, text::list(names)) } else { render::subrow(text::list(names)) }
        }
    }
    let mode = match attributes.get("compute_mode") {
        Some(0) => msg!("details-mode-shared"),
        Some(2) => msg!("details-mode-prohibited"),
        Some(_) => msg!("details-mode-exclusive"),
        None => return,
    };
    render::row(msg!("label-mode"), mode);
}

fn show_link(bus_id: Option<&String>, pcie: Pcie) {
    render::row(
        msg!("label-link"),
        msg!("details-link", address = shown(bus_id), current = shown(pcie.current), best = shown(pcie.best)),
    );
    let Some((current, best)) = pcie.current.zip(pcie.best) else { return };
    if let Some(generation) = pcie.card_generation.filter(|generation| *generation > best.generation) {
        render::subrow(msg!("details-link-card", generation = generation));
    }
    if current != best {
        render::subrow(msg!("details-link-idle"));
    }
}

fn ecc(ecc: Option<Ecc>) -> Vec<Message> {
    let Some(ecc) = ecc else { return vec![msg!("details-ecc-none")] };
    let (corrected, uncorrected) = (shown(ecc.corrected_errors), shown(ecc.uncorrected_errors));
    let on = msg!("details-ecc-on", corrected = corrected, uncorrected = uncorrected);
    let pending = (ecc.enabled != ecc.enabled_after_restart).then(|| msg!("details-ecc-pending"));
    [if ecc.enabled { on } else { msg!("details-ecc-off") }].into_iter().chain(pending).collect()
}

/// nvidia-smi's abbreviations, which people know from `topo -m`.
fn route_code(route: &Route) -> String {
    let code = match route.crossing {
        _ if route.nvlinks > 0 => return format!("NV{}", route.nvlinks),
        None => "-",
        Some(Crossing::Board | Crossing::Switch) => "PIX",
        Some(Crossing::Switches) => "PXB",
        Some(Crossing::HostBridge) => "PHB",
        Some(Crossing::NumaNode) => "NODE",
        Some(Crossing::Sockets) => "SYS",
    };
    code.to_owned()
}

fn show_topology(gpus: &[&Gpu], cards: &[Detailed]) {
    let mut others: Vec<u32> =
        cards.iter().flat_map(|card| card.details.routes.iter().map(|route| route.to)).collect();
    others.sort_unstable();
    others.dedup();
    if others.is_empty() {
        return;
    }
    let row = |(gpu, card): (&&Gpu, &Detailed)| {
        let cell = |to: &u32| {
            let route = card.details.routes.iter().find(|route| route.to == *to);
            shown(
                route.map(|route| route_code(route) + if route.peer_access == Some(true) { "*" } else { "" }),
            )
        };
        [format!("GPU {}", gpu.index)].into_iter().chain(others.iter().map(cell)).collect()
    };
    let header =
        [msg!("label-topology").to_string()].into_iter().chain(others.iter().map(|to| format!("GPU {to}")));
    render::out("");
    table::print(&header.collect::<Vec<_>>(), &gpus.iter().zip(cards).map(row).collect::<Vec<_>>());
    render::out(render::styled(render::DIM, msg!("details-topology-key")));
}

pub fn show(gpus: &[&Gpu], cards: &[Detailed]) {
    for (gpu, card) in gpus.iter().zip(cards).filter(|(gpu, _)| !gpu.is_lost()) {
        let (name, capability) = (text::printable(gpu.display_name()), shown(gpu.capability.get()));
        render::out("");
        render::row(
            format_args!("GPU {}", gpu.index),
            msg!("details-title", name = name, capability = capability),
        );
        render::subrow(shown(gpu.uuid.value()));
        if card.details.attributes != hardware::Attributes::default() {
            show_attributes(card);
        }
        show_link(card.bus_id.as_ref(), card.details.pcie);
        if !card.details.near_cpus.is_empty() {
            render::subrow(msg!("details-near-cpus", cpus = hardware::ranges(&card.details.near_cpus)));
        }
        render::row("ECC", text::join(ecc(card.details.ecc), "; "));
        if let Some(count @ 1..) = card.details.ecc.and_then(|ecc| ecc.uncorrected_errors) {
            render::warn(msg!("details-ecc-errors", index = gpu.index, count = count));
        }
    }
    show_topology(gpus, cards);
}
