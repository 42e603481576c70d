//! uv's workspaces: a root whose sources, settings and lock hold for its members.

use std::path::{Path, PathBuf};

use super::reader::{Kind, Reader, Text, joined};
use super::toml_file::{self, Node};
use crate::requirement::normalize;

impl Reader<'_> {
    fn folders_matching(&self, root: &Path, pattern: &str) -> Vec<PathBuf> {
        let step = |folders: Vec<PathBuf>, part: &str| {
            let glob = globset::Glob::new(part).ok().filter(|_| part.contains(['*', '?', '[']));
            let Some(matcher) = glob.map(|glob| glob.compile_matcher()) else {
                return folders.iter().map(|folder| joined(folder, part)).collect();
            };
            let within = |folder: &PathBuf| {
                let mut entries = self.files.entries(folder);
                entries.retain(|(name, kind)| *kind == Kind::Folder && matcher.is_match(name));
                entries.into_iter().map(|(name, _)| folder.join(name)).collect::<Vec<_>>()
            };
            folders.iter().flat_map(within).collect()
        };
        pattern.split('/').fold(vec![root.to_owned()], step)
    }

    /// `root` is the whole of the workspace's pyproject.toml, which is a member too.
    fn members(&self, root: Node) -> Vec<PathBuf> {
        let matching = |key: &str| -> Vec<PathBuf> {
            let patterns = root.get("tool.uv.workspace").get(key).strings();
            patterns.iter().flat_map(|pattern| self.folders_matching(root.text.folder(), pattern)).collect()
        };
        let (mut members, excluded) = (matching("members"), matching("exclude"));
        members.retain(|member| !excluded.contains(member));
        members.push(root.text.folder().to_owned());
        members
    }

    /// The folder of the member that is this package.
    pub(super) fn workspace_member(&self, root: Node, name: &str) -> Option<PathBuf> {
        let name_of = |member: &Path| {
            let table: toml::Table = self.files.read(&member.join("pyproject.toml")).ok()?.parse().ok()?;
            Some(normalize(table.get("project")?.get("name")?.as_str()?))
        };
        self.members(root).into_iter().find(|member| name_of(member).as_deref() == Some(name))
    }

    /// The pyproject.toml of the workspace above this folder. As in uv, only the nearest one can be that.
    pub(super) fn workspace_above(&mut self, folder: &Path) -> Option<Text> {
        let mut files = folder.ancestors().skip(1).map(|above| above.join("pyproject.toml"));
        let nearest = files.find(|file| self.is_file(file))?;
        let text = self.load(&nearest).ok()?;
        let is_member = {
            let document = toml_file::parse(&text).ok()?;
            self.members(Node::root(&text, &document)).iter().any(|member| member == folder)
        };
        is_member.then_some(text)
    }
}
