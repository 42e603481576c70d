//! conda's order of versions, which unlike PEP 440 takes `1.1.1g` and `2021a`.

use std::cmp::Ordering;

/// In conda's order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Run<'a> {
    Dev,
    Letters(&'a [u8]),
    Number(u64),
    Post,
}

/// The epoch, then each field as its runs of digits and of letters.
fn fields(version: &str) -> Vec<Vec<Run<'_>>> {
    fn run(run: &[u8]) -> Run<'_> {
        match run {
            b"dev" => Run::Dev,
            b"post" => Run::Post,
            _ => String::from_utf8_lossy(run).parse().map_or(Run::Letters(run), Run::Number),
        }
    }
    fn runs(field: &str) -> Vec<Run<'_>> {
        let zero = field.starts_with(|c: char| !c.is_ascii_digit()).then_some(Run::Number(0));
        let chunks = field.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        zero.into_iter().chain(chunks.map(run)).collect()
    }
    let (epoch, rest) = version.split_once('!').unwrap_or(("0", version));
    [epoch].into_iter().chain(rest.split(['.', '_', '+'])).map(runs).collect()
}

/// What is missing counts as zero.
fn compare_fields(one: &[Vec<Run>], other: &[Vec<Run>]) -> Ordering {
    fn at<'a>(fields: &[Vec<Run<'a>>], field: usize, run: usize) -> Run<'a> {
        fields.get(field).and_then(|runs| runs.get(run)).copied().unwrap_or(Run::Number(0))
    }
    let widest = one.iter().chain(other).map(Vec::len).max().unwrap_or(0);
    let places = (0..one.len().max(other.len())).flat_map(|field| (0..widest).map(move |run| (field, run)));
    let mut orders = places.map(|(field, run)| at(one, field, run).cmp(&at(other, field, run)));
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

pub fn compare(one: &str, other: &str) -> Ordering {
    compare_fields(&fields(one), &fields(other))
}

fn starts_with(version: &str, series: &str) -> bool {
    let (mut version, series) = (fields(version), fields(series));
    version.resize(series.len(), Vec::new());
    if let Some((last, wanted)) = version.last_mut().zip(series.last()) {
        last.truncate(wanted.len());
    }
    compare_fields(&version, &series).is_eq()
}

fn meets_clause(version: &str, clause: &str) -> bool {
    let bare = clause.trim_start_matches(['<', '>', '=', '!', '~']);
    let (operator, stem) = (&clause[..clause.len() - bare.len()], bare.trim_end_matches(['*', '.']));
    let order = compare(version, stem);
    let is_same =
        if bare.ends_with('*') || operator == "=" { starts_with(version, stem) } else { order.is_eq() };
    match operator {
        _ if stem.is_empty() => true,
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        "!=" => !is_same,
        "~=" => {
            order.is_ge() && starts_with(version, stem.rsplit_once('.').map_or(stem, |(series, _)| series))
        }
        _ => is_same,
    }
}

/// `limits` are as in a spec: `1.2.*`, `>=1,<2|3`.
pub fn meets(version: &str, limits: &str) -> bool {
    let limits = limits.replace(['(', ')'], "");
    limits.split('|').any(|alternative| alternative.split(',').all(|clause| meets_clause(version, clause)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn limits_are_read_as_conda_reads_them() {
        for (version, limits, is_met) in [
            ("4.2.2", "4.2.*", true),
            ("4.20", "4.2.*", false),
            ("4", "4.0.*", true),
            ("1.1.1g", "1.1.1.*", true),
            ("1.1.1w", "==1.1.1g", false),
            ("2.8.0", ">=2.8,<2.9.0a0", true),
            ("2.9.0", ">=2.8,<2.9.0a0", false),
            ("1!161.3030", ">200", true),
            ("1.8.1", "1.7.*|1.8.*", true),
            ("1.5", "~=1.4.2", false),
            ("7.1", "", true),
        ] {
            assert_eq!(meets(version, limits), is_met, "{version} {limits}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_order_is_total(one in "[0-2]([.!_]?[0-2aé]){0,4}", other in "[0-2]([.!_]?[0-2aé]){0,4}") {
            prop_assert_eq!(compare(&one, &other), compare(&other, &one).reverse());
            let (series, at_least) = (format!("{one}.*"), format!(">={other}"));
            prop_assert!(meets(&one, &series));
            prop_assert_eq!(meets(&one, &at_least), compare(&one, &other).is_ge());
        }
    }
}
