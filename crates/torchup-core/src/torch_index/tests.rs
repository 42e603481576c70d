use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::listing::NoAnswer;
use crate::machine::Platform;
use crate::python::PythonVersion;
use crate::requirement::Requirement;
use crate::version::MajorMinor;
use crate::wheel::release_at;

const ROOT: &str = "http://index.test/whl/";
const TORCH: &str = "rocm7.14/torch-2.14.0+rocm7.14-cp312-cp312-manylinux_2_28_x86_64.whl";

/// Each file's path, and its requirements with `|` between them. `?` cannot be read.
struct Table(Vec<(String, String)>);

impl Table {
    fn new(rows: &[(&str, &str)]) -> Self {
        Self(rows.iter().map(|(path, needs)| (format!("{ROOT}{path}"), (*needs).to_owned())).collect())
    }

    /// The paths that follow from the first file. The other sources have the packages in `elsewhere`.
    fn follow(&self, elsewhere: &[&str], settled: &[&str]) -> Vec<String> {
        let follower = Follower {
            index: self,
            variant: &"rocm7.14".parse().unwrap(),
            platform: Platform::LinuxX86_64,
            glibc: Some(MajorMinor::new(2, 31)),
            python: PythonVersion::new(12),
            are_met_elsewhere: &|needs| needs.iter().all(|need| elsewhere.contains(&need.name())),
            is_settled: &|name| settled.contains(&name),
        };
        let links = follower.follow(&[self.0[0].0.clone()]).unwrap();
        links.iter().map(|link| link.replace(ROOT, "")).collect()
    }
}

impl Index for Table {
    fn files(&self, names: &[&str]) -> Result<Vec<String>, NoAnswer> {
        let urls = self.0.iter().map(|(url, _)| url.clone());
        Ok(urls.filter(|url| names.contains(&release_at(url).unwrap().0.as_str())).collect())
    }

    fn names(&self) -> Result<Vec<String>, NoAnswer> {
        Ok(self.0.iter().map(|(url, _)| release_at(url).unwrap().0).collect())
    }

    fn requirements(&self, urls: &[&str]) -> Vec<Option<Vec<Requirement>>> {
        let read = |url: &&str| {
            let (_, needs) = self.0.iter().find(|(own, needs)| own == url && needs != "?")?;
            Some(needs.split_terminator('|').map(Requirement::own).collect())
        };
        urls.iter().map(read).collect()
    }
}

#[test]
fn a_pinned_build_is_the_indexs_own_even_if_pypi_has_its_version() {
    let table = Table::new(&[
        (
            TORCH,
            "triton-rocm~=3.8.0|numpy|sympy==1.13.1|nvidia-nccl-cu12==2.21.5|winonly==1; os_name == 'nt'",
        ),
        ("triton_rocm-3.8.0-cp312-cp312-linux_x86_64.whl", ""),
        ("triton_rocm-3.8.1-cp312-cp312-manylinux_2_28_x86_64.whl", ""),
        ("triton_rocm-3.8.1-cp312-cp312-manylinux_2_39_x86_64.whl", ""),
        ("triton_rocm-3.8.2-cp311-cp311-linux_x86_64.whl", ""),
        ("triton_rocm-3.9.0-cp312-cp312-linux_x86_64.whl", ""),
        ("numpy-1.24.1-cp312-cp312-linux_x86_64.whl", ""),
        ("sympy-1.13.1-py3-none-any.whl", ""),
        ("nvidia_nccl_cu12-2.21.5-py3-none-linux_x86_64.whl", ""),
        ("winonly-1-py3-none-linux_x86_64.whl", ""),
    ]);
    let everything = ["triton-rocm", "numpy", "sympy", "nvidia-nccl-cu12"];
    let tritons = [
        "triton_rocm-3.8.1-cp312-cp312-manylinux_2_28_x86_64.whl",
        "triton_rocm-3.8.0-cp312-cp312-linux_x86_64.whl",
    ];
    assert_eq!(table.follow(&everything, &[]), tritons);
    assert_eq!(table.follow(&everything, &["triton-rocm"]), [""; 0]);
    assert_eq!(
        table.follow(&everything[..3], &["triton-rocm"]),
        ["nvidia_nccl_cu12-2.21.5-py3-none-linux_x86_64.whl"]
    );
}

#[test]
fn a_source_archive_brings_its_extras_and_its_parts() {
    let table = Table::new(&[
        (TORCH, "rocm[libraries]==7.14.*"),
        ("rocm7.14/rocm-7.14.0.tar.gz", "amd-blas; extra == 'libraries'|amd-tools; extra == 'devel'"),
        ("rocm7.14/rocm_sdk_core-7.14.0-py3-none-linux_x86_64.whl", ""),
        ("rocm7.14/rocm_sdk_core-7.13.0-py3-none-linux_x86_64.whl", ""),
        ("rocm7.14/amd_blas-1.0-py3-none-any.whl", ""),
        ("rocm7.14/amd_tools-1.0-py3-none-any.whl", ""),
    ]);
    let names = [
        "rocm-7.14.0.tar.gz",
        "rocm_sdk_core-7.14.0-py3-none-linux_x86_64.whl",
        "amd_blas-1.0-py3-none-any.whl",
    ];
    assert_eq!(table.follow(&["rocm"], &[]), names.map(|name| format!("rocm7.14/{name}")));
}

#[test]
fn a_torch_that_cannot_be_read_is_offered_every_triton() {
    let triton = "pytorch_triton_rocm-3.1.0-cp312-cp312-linux_x86_64.whl";
    assert_eq!(Table::new(&[(TORCH, "?"), (triton, "?")]).follow(&[], &[]), [triton]);
}

#[test]
fn a_companion_at_the_root_serves_a_variant_that_has_none_of_its_own() {
    let paths = [
        "cu111/torch-1.8.1+cu111",
        "cu111/torchvision-0.9.1+cu111",
        "cu111/torchvision-0.9.0",
        "torchaudio-0.8.1",
        "torch-1.8.1",
        "torchvision-0.9.1",
        "cu102/torchaudio-0.9.0",
        "cpu/torchaudio-0.10.0+cpu",
        "numpy-1.19.0",
    ];
    let urls = paths.map(|path| format!("{ROOT}{path}-cp38-cp38-linux_x86_64.whl"));
    let kept =
        of_variant(urls.iter().filter_map(|url| Wheel::at_url(url)).collect(), &"cu111".parse().unwrap());
    assert_eq!(kept.into_iter().map(|wheel| wheel.location).collect::<Vec<_>>(), urls[..4]);
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    /// Requirements go round in circles too.
    #[test]
    fn what_is_unpinned_is_taken_exactly_where_no_other_source_has_it(
        needs in prop::collection::vec(prop::collection::btree_set(1..6usize, 0..4), 6),
        elsewhere in prop::collection::btree_set(1..6usize, 0..5),
    ) {
        let path = |number: usize| {
            if number == 0 { TORCH.to_owned() } else { format!("p{number}-1-py3-none-linux_x86_64.whl") }
        };
        let row = |(number, needs): (usize, &BTreeSet<usize>)| {
            (format!("{ROOT}{}", path(number)), crate::text::join(needs.iter().map(|need| format!("p{need}")), "|"))
        };
        let (mut expected, mut next) = (BTreeSet::new(), vec![0]);
        while let Some(number) = next.pop() {
            next.extend(needs[number].difference(&elsewhere).filter(|need| expected.insert(path(**need))));
        }
        let names: Vec<String> = elsewhere.iter().map(|number| format!("p{number}")).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let taken = Table(needs.iter().enumerate().map(row).collect()).follow(&names, &[]);
        prop_assert_eq!(BTreeSet::from_iter(taken), expected);
    }
}
