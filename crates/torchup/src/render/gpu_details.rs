//! `gpus --details`: all that CUDA says of each card, its link, its ECC and its neighbours.

use torchup_core::hardware::{self, Crossing, Ecc, FEATURES, Pcie, Route};
use torchup_core::machine::Gpu;
use torchup_core::message::{Message, title};
use torchup_core::{msg, text};
use torchup_ops::gpus::{Detailed, Listing};

use super::{Console, DIM, styled};

fn shown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn show_attributes(console: &Console, card: &Detailed) {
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
    console.row(
        msg!("label-cores"),
        msg!(
            "details-cores",
            multiprocessors = count("multiprocessor_count"),
            cores = shown(card.cuda_cores),
            clock = megahertz("clock_rate"),
            rate = shown(card.fp32_teraflops.map(text::number)),
        ),
    );
    console.row(
        msg!("column-memory"),
        msg!(
            "details-memory",
            size = shown(card.details.memory_bytes.map(|bytes| bytes / text::MIB)),
            bits = count("global_memory_bus_width"),
            clock = megahertz("memory_clock_rate"),
            rate = shown(card.memory_gigabytes_per_second.map(text::number)),
            cache = size("l2_cache_size"),
            constant = size("total_constant_memory"),
        ),
    );
    console.subrow(msg!(
        "details-shared",
        block = size("max_shared_memory_per_block"),
        most = size("max_shared_memory_per_block_optin"),
        multiprocessor = size("max_shared_memory_per_multiprocessor"),
    ));
    console.subrow(msg!("details-copies", engines = count("async_engine_count"), pitch = count("max_pitch")));
    console.row(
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
    console.subrow(msg!(
        "details-shapes",
        block = shape("max_block_dim", &axes),
        grid = shape("max_grid_dim", &axes)
    ));
    let sides = ["width", "height", "depth"];
    let textures =
        (1..=3).map(|rank| format!("{rank}D {}", shape(&format!("maximum_texture{rank}d"), &sides[..rank])));
    console.row(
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
    console.subrow(text::join(layered, "; "));
    for (label, wanted) in [(msg!("label-has"), true), (msg!("label-lacks"), false)] {
        for (at, names) in features(wanted).chunks(4).enumerate() {
            if at == 0 { console.row(&label, text::list(names)) } else { console.subrow(text::list(names)) }
        }
    }
    let mode = match attributes.get("compute_mode") {
        Some(0) => msg!("details-mode-shared"),
        Some(2) => msg!("details-mode-prohibited"),
        Some(_) => msg!("details-mode-exclusive"),
        None => return,
    };
    console.row(msg!("label-mode"), mode);
}

fn show_link(console: &Console, bus_id: Option<&String>, pcie: Pcie) {
    console.row(
        msg!("label-link"),
        msg!("details-link", address = shown(bus_id), current = shown(pcie.current), best = shown(pcie.best)),
    );
    let Some((current, best)) = pcie.current.zip(pcie.best) else { return };
    if let Some(generation) = pcie.card_generation.filter(|generation| *generation > best.generation) {
        console.subrow(msg!("details-link-card", generation = generation));
    }
    if current != best {
        console.subrow(msg!("details-link-idle"));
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

fn show_topology(console: &Console, gpus: &[Gpu], cards: &[&Detailed]) {
    let mut others: Vec<u32> =
        cards.iter().flat_map(|card| card.details.routes.iter().map(|route| route.to)).collect();
    others.sort_unstable();
    others.dedup();
    if others.is_empty() {
        return;
    }
    let row = |(gpu, card): (&Gpu, &&Detailed)| {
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
    console.out("");
    console.table(&header.collect::<Vec<_>>(), &gpus.iter().zip(cards).map(row).collect::<Vec<_>>());
    console.out(styled(DIM, msg!("details-topology-key")));
}

pub fn show(console: &Console, listing: &Listing) {
    let gpus = &listing.gpus;
    let cards: Vec<&Detailed> = listing.report.gpus.iter().filter_map(|gpu| gpu.details.as_ref()).collect();
    for (gpu, card) in gpus.iter().zip(&cards).filter(|(gpu, _)| !gpu.is_lost()) {
        let (name, capability) = (text::printable(gpu.display_name()), shown(gpu.capability.get()));
        console.out("");
        console.row(
            format_args!("GPU {}", gpu.index),
            msg!("details-title", name = name, capability = capability),
        );
        console.subrow(shown(gpu.uuid.value()));
        if card.details.attributes != hardware::Attributes::default() {
            show_attributes(console, card);
        }
        show_link(console, card.bus_id.as_ref(), card.details.pcie);
        if !card.details.near_cpus.is_empty() {
            console.subrow(msg!("details-near-cpus", cpus = hardware::ranges(&card.details.near_cpus)));
        }
        console.row("ECC", text::join(ecc(card.details.ecc), "; "));
    }
    show_topology(console, gpus, &cards);
}
