//! Fitting a conda file to the user's options and to the kind of env, or saying why it cannot be obeyed.

use super::{ChannelKind, CondaFile, CondaSpec, names, same_wheel};
use crate::catalog::FAMILY;
use crate::conda::CONDA_FORGE;
use crate::message::Message;
use crate::problem::{Problem, Result};
use crate::project::{Located, Project};
use crate::requirement::normalize;
use crate::{msg, text};

/// Where the user lets the env differ from the conda file.
#[derive(Debug, Clone, Default)]
pub struct Departures {
    /// Packages of which any version will do.
    pub unpinned: Vec<String>,
    pub left_out: Vec<String>,
    pub skipped_channels: Vec<String>,
}

fn is_among(channel: &str, channels: &[String]) -> bool {
    channels.iter().any(|other| other.trim_end_matches('/') == channel.trim_end_matches('/'))
}

fn is_named(spec: &CondaSpec, names: &[String]) -> bool {
    names.iter().any(|name| normalize(name) == normalize(&spec.name))
}

/// As the value of an option.
fn joined<'a>(values: impl IntoIterator<Item = &'a String>) -> String {
    let mut distinct = Vec::new();
    for value in values {
        if !distinct.contains(&value) {
            distinct.push(value);
        }
    }
    text::join(distinct, ",")
}

fn without_hint(specs: &[&Located<CondaSpec>]) -> Message {
    msg!("conda-without-hint", names = joined(specs.iter().map(|spec| &spec.value.name)))
}

/// The options that let these give way.
pub(crate) fn relaxing_hints(specs: &[&Located<CondaSpec>]) -> Vec<Message> {
    let pinned = specs.iter().map(|spec| &spec.value).filter(|spec| !spec.version.is_empty());
    let names = joined(pinned.map(|spec| &spec.name));
    let unpin = (!names.is_empty()).then(|| msg!("conda-unpin-hint", names = names));
    unpin.into_iter().chain([without_hint(specs)]).collect()
}

impl CondaFile {
    /// Its channels other than conda-forge: those that the user allows, and the rest.
    pub fn other_channels(&self, allowed: &[String]) -> (Vec<String>, Vec<String>) {
        let of_specs = self.specs.iter().filter_map(|spec| spec.value.channel.as_ref());
        let mut named: Vec<String> = Vec::new();
        for channel in self.channels.iter().chain(of_specs) {
            let is_other = ChannelKind::of(channel) != ChannelKind::Forge && channel != "nodefaults";
            if is_other && !is_among(channel, &named) {
                named.push(channel.trim_end_matches('/').to_owned());
            }
        }
        named
            .into_iter()
            .partition(|channel| is_among(channel, allowed) || is_among(channel, &self.users_channels))
    }

    /// conda looks in the channels of a `.condarc` after the file's own.
    pub fn add_users_channels(&mut self, of_condarc: &[String]) {
        if is_among("nodefaults", &self.channels) {
            return;
        }
        let mut added = of_condarc.to_vec();
        added.retain(|channel| ChannelKind::of(channel) != ChannelKind::General && channel != "nodefaults");
        self.channels.extend(added.iter().cloned());
        self.users_channels = added;
    }

    /// Those that conda would look in before conda-forge.
    pub fn channels_before_forge(&self) -> &[String] {
        let forge = self.channels.iter().position(|channel| ChannelKind::of(channel) == ChannelKind::Forge);
        &self.channels[..forge.unwrap_or(self.channels.len())]
    }

    /// Whether it has a package that any of its channels could supply. torch's build is ours to choose.
    fn has_untied_packages(&self) -> bool {
        let is_family =
            |spec: &CondaSpec| same_wheel(spec).is_some_and(|wheel| FAMILY.contains(&wheel.name()));
        let mut specs = self.specs.iter().chain(&self.wheels).map(|spec| &spec.value);
        specs.any(|spec| {
            spec.channel.is_none() && !spec.is_from_pip() && !is_family(spec) && !self.is_incidental(spec)
        })
    }

    /// For a conda env, whose conda is given all channels but `unused`.
    pub fn settle_channels(&mut self, unused: &[String]) -> Result<()> {
        self.unused_channels = unused.to_vec();
        for Located { value: spec, .. } in &mut self.specs {
            let Some(channel) = &spec.channel else { continue };
            let (kind, is_unused) = (ChannelKind::of(channel), is_among(channel, unused));
            if kind == ChannelKind::Forge || is_unused && kind.is_met_by_forge() {
                spec.channel = Some(CONDA_FORGE.to_owned());
            } else if is_unused && names::is_owners_wheel(spec) {
                spec.channel = None;
            }
        }
        let is_out_of_reach =
            |spec: &&Located<CondaSpec>| spec.value.channel.as_ref().is_some_and(|own| is_among(own, unused));
        let tied: Vec<_> = self.specs.iter().filter(is_out_of_reach).collect();
        if !tied.is_empty() {
            let channels = joined(tied.iter().filter_map(|spec| spec.value.channel.as_ref()));
            return Err(Problem::nothing_fits(msg!("conda-tied-to-channel", specs = text::list(&tied)))
                .hint(msg!("conda-allow-hint", channels = channels))
                .hint(without_hint(&tied)));
        }
        let preferred = self.channels_before_forge();
        let channels =
            joined(self.private_channels().filter(|own| is_among(own, unused) && is_among(own, preferred)));
        if channels.is_empty() || !self.has_untied_packages() {
            return Ok(());
        }
        Err(Problem::nothing_fits(msg!(
            "conda-channel-not-allowed",
            file = self.file.display(),
            channels = channels
        ))
        .hint(msg!("conda-allow-hint", channels = channels))
        .hint(msg!("conda-skip-hint", channels = channels)))
    }

    /// The way out, if an installer's error names wheels that stand for this file's packages.
    pub fn hints_for_wheels(&self, said: &[String]) -> Vec<Message> {
        let words = || said.iter().flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '-'));
        let is_blamed = |spec: &&Located<CondaSpec>| {
            let wheel = names::wheel_name(&spec.value).filter(|name| !FAMILY.contains(&name.as_str()));
            wheel.is_some_and(|name| words().any(|word| word == name))
        };
        let blamed: Vec<_> = self.wheels.iter().chain(&self.specs).filter(is_blamed).collect();
        if blamed.is_empty() { Vec::new() } else { relaxing_hints(&blamed) }
    }
}

impl Project {
    pub fn depart_from_conda_file(&mut self, asked: &Departures) -> Result<()> {
        let specs = || self.conda.iter().flat_map(|file| file.specs.iter().chain(&file.wheels));
        for name in asked.unpinned.iter().chain(&asked.left_out) {
            if !specs().any(|spec| is_named(&spec.value, std::slice::from_ref(name))) {
                return Err(Problem::bad_input(msg!("conda-package-unknown", name = name))
                    .hint(msg!("conda-package-unknown-hint")));
            }
        }
        let Some(file) = &mut self.conda else { return Ok(()) };
        for Located { value: spec, origin } in &file.wheels {
            let Some(wheel) = same_wheel(spec) else { continue };
            let is_it = |need: &Located<_>| need.origin == *origin && need.value == wheel;
            let Some(at) = self.requirements.iter().position(is_it) else { continue };
            if is_named(spec, &asked.left_out) {
                self.requirements.remove(at);
            } else if is_named(spec, &asked.unpinned) {
                self.requirements[at].value = crate::requirement::Requirement::own(wheel.name());
            }
        }
        file.channels.retain(|channel| !is_among(channel, &asked.skipped_channels));
        for specs in [&mut file.specs, &mut file.wheels] {
            specs.retain(|spec| !is_named(&spec.value, &asked.left_out));
            for Located { value: spec, .. } in specs {
                if is_named(spec, &asked.unpinned) {
                    (spec.version, spec.build) = (String::new(), None);
                }
                // What is tied to any other channel never comes from elsewhere.
                spec.channel.take_if(|channel| {
                    ChannelKind::of(channel).is_met_by_forge() && is_among(channel, &asked.skipped_channels)
                });
            }
        }
        Ok(())
    }

    /// For an env without conda: the conda file's packages become wheels.
    pub fn translate_for_venv(&mut self) -> Result<()> {
        let has_untied_packages = self.conda.as_ref().is_some_and(CondaFile::has_untied_packages);
        let left = self.translate_conda();
        let Some(file) = &self.conda else { return Ok(()) };
        let channels = joined(file.private_channels());
        if has_untied_packages && !channels.is_empty() {
            return Err(Problem::nothing_fits(msg!("conda-channel-in-venv", channels = channels))
                .hint(msg!("conda-env-allow-hint", channels = channels))
                .hint(msg!("conda-skip-hint", channels = channels)));
        }
        let (incidental, needed): (Vec<_>, Vec<_>) =
            left.iter().partition(|spec| file.is_incidental(&spec.value));
        if !incidental.is_empty() {
            let specs = text::some_of(incidental.iter().map(|spec| &spec.value));
            self.notes.push(msg!("conda-dropped-for-venv", specs = specs));
        }
        if needed.is_empty() {
            return Ok(());
        }
        let ties = || needed.iter().filter_map(|spec| spec.value.channel.as_ref());
        let general = joined(ties().filter(|channel| ChannelKind::of(channel).is_met_by_forge()));
        let others = joined(ties().filter(|channel| !ChannelKind::of(channel).is_met_by_forge()));
        let mut problem = Problem::nothing_fits(msg!("conda-only-packages", specs = text::list(&needed)));
        problem.hints.push(if others.is_empty() {
            msg!("conda-env-hint")
        } else {
            msg!("conda-env-allow-hint", channels = others)
        });
        if !general.is_empty() {
            problem.hints.push(msg!("conda-skip-hint", channels = general));
        }
        Err(problem.hint(without_hint(&needed)))
    }
}

#[cfg(test)]
mod tests {
    use super::super::project_of;
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    fn last_hint(outcome: Result<()>) -> String {
        outcome
            .err()
            .and_then(|mut problem| problem.hints.pop())
            .map(|hint| hint.to_string())
            .unwrap_or_default()
    }

    #[test]
    fn a_venv_goes_without_only_what_conda_itself_needed() {
        for (channels, specs, hint) in [
            ("", "ffmpeg=4.2 six", "conda-without-hint names=ffmpeg"),
            ("", "zlib=1.2.11", "conda-without-hint names=zlib"),
            ("", "lab::corp", "conda-without-hint names=corp"),
            ("conda-forge lab", "corp", "conda-skip-hint channels=lab"),
            ("lab", "pytorch=2.4.1", ""),
            ("pytorch defaults", "mkl=2024.0 cudnn", ""),
            ("", "ca-certificates=2021.5.25 zlib=1.2.11 vc=14.2 pip=21.1.2", ""),
            ("", "libffi=3.3=he6710b0_2 ffmpeg=4.3=hf484d3e_0", ""),
            ("", "libffi=3.3=he6710b0_2 ffmpeg=4.2.2=h20bf706_0", "conda-without-hint names=ffmpeg"),
        ] {
            assert_eq!(last_hint(project_of(channels, specs).translate_for_venv()), hint, "{specs}");
        }
    }

    #[test]
    fn a_channel_that_is_not_allowed_is_never_silently_replaced() {
        for (channels, specs, allowed, hint) in [
            ("", "lab::corp", "", "conda-without-hint names=corp"),
            ("", "lab::corp", "lab", ""),
            ("", "nvidia/label/cuda-11.8.0::cuda-toolkit", "", "conda-without-hint names=cuda-toolkit"),
            ("", "defaults::six huggingface::transformers", "", ""),
            ("lab conda-forge", "corp", "", "conda-skip-hint channels=lab"),
            ("conda-forge lab", "corp", "", ""),
            ("pyg bioconda defaults", "six", "", ""),
        ] {
            let mut file = project_of(channels, specs).conda.unwrap();
            let (_, unused) = file.other_channels(&words(allowed));
            assert_eq!(last_hint(file.settle_channels(&unused)), hint, "{channels} {specs}");
        }
    }

    #[test]
    fn the_users_own_channels_follow_the_files_and_need_no_leave() {
        let mut file = project_of("pytorch conda-forge bioconda", "").conda.unwrap();
        file.add_users_channels(&words("defaults https://lab.test/own/"));
        let expected = (words("bioconda https://lab.test/own"), words("pytorch"));
        assert_eq!(file.other_channels(&words("bioconda nvidia")), expected);

        let mut file = project_of("conda-forge nodefaults", "").conda.unwrap();
        file.add_users_channels(&words("lab"));
        assert_eq!(file.other_channels(&[]), Default::default());
    }

    #[test]
    fn the_options_change_only_what_they_name() {
        let mut project = project_of("lab", "torchmetrics=0.10 timm scipy=1.7 six=1.16 ffmpeg=4.2 own::corp");
        let asked = Departures {
            unpinned: words("torchmetrics SciPy"),
            left_out: words("ffmpeg timm"),
            skipped_channels: words("lab own"),
        };
        project.depart_from_conda_file(&asked).unwrap();
        assert_eq!(last_hint(project.translate_for_venv()), "conda-without-hint names=corp");
        assert_eq!(
            text::list(project.requirements.iter().map(|need| &need.value)),
            "torchmetrics, scipy, six==1.16.*"
        );
        assert_eq!(last_hint(project.depart_from_conda_file(&asked)), "conda-package-unknown-hint");
    }
}
