//! A list of dependencies that stands where no installer looks for it.

use super::toml_file::Node;
use crate::msg;
use crate::problem::Result;

/// A key that is written below one of these headings belongs to it, whatever its author meant.
const TABLES: [&str; 16] = [
    "build-system",
    "project.urls",
    "project.scripts",
    "project.gui-scripts",
    "project.license",
    "project.readme",
    "tool.setuptools",
    "tool.setuptools.packages.find",
    "tool.setuptools.package-data",
    "tool.hatch.build.targets.wheel",
    "tool.uv",
    "tool.uv.sources",
    "tool.ruff",
    "tool.black",
    "tool.isort",
    "tool.pytest.ini_options",
];
/// Other tools' names for the list, and its usual misspellings.
const OTHER_NAMES: [&str; 7] = [
    "requires",
    "requirements",
    "install_requires",
    "install-requires",
    "dependency",
    "dependancies",
    "Dependencies",
];

/// `root` is the whole of a pyproject.toml.
pub(super) fn check_pyproject(root: Node) -> Result<()> {
    let mut lists: Vec<Node> = TABLES.iter().map(|table| root.get(table).get("dependencies")).collect();
    lists.extend([root.get("dependencies"), root.get("tool.poetry.dependencies")]);
    let is_dynamic = root.get("project.dynamic").strings().contains(&"dependencies");
    if !root.get("project.dependencies").exists() && !is_dynamic {
        lists.extend(OTHER_NAMES.iter().map(|name| root.get("project").get(name)));
        lists.push(root.get("project.optional-dependencies.dependencies"));
        let authors =
            ["project.authors", "project.maintainers", "tool.uv.index"].map(|key| root.get(key).items());
        lists.extend(authors.concat().into_iter().map(|table| table.get("dependencies")));
    }
    match lists.into_iter().find(|list| list.is_list() && !list.strings().is_empty()) {
        Some(list) => Err(list.malformed(msg!("project-list-misplaced", place = "[project] dependencies"))),
        None => Ok(()),
    }
}
