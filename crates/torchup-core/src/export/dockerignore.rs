//! What an image's build context leaves out, in the syntax of `.dockerignore`.

use std::collections::HashSet;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::MARK;

/// The names of files and folders that hold logins and keys, at any depth.
const SECRETS: &str = ".env .env.* *.env .envrc .netrc _netrc .pypirc pip.conf pip.ini uv.toml auth.toml .condarc .mambarc \
    .npmrc .git .git-credentials .ssh .gnupg .aws .azure .kube .docker .huggingface .s3cfg .boto .pgpass rclone.conf \
    kaggle.json id_rsa* id_dsa* id_ecdsa* id_ed25519* *.pem *.key *.p12 *.pfx *.ppk *.jks credentials.json \
    client_secret*.json service?account*.json secrets.json secrets.toml secrets.yaml secrets.yml .secrets";
/// These enclose the user's own lines in a file of ours.
const KEPT: [&str; 2] = ["# >>> yours", "# <<< yours"];
const BULK: [&str; 4] = [".venv", "**/__pycache__", "*-bundle", "*-bundle.tar"];

/// The lines of a `.dockerignore`. The last that matches a path, or a folder above it, decides.
pub struct Patterns {
    globs: GlobSet,
    is_exception: Vec<bool>,
}

impl Patterns {
    pub fn new(text: &str) -> Self {
        let (mut globs, mut is_exception) = (GlobSetBuilder::new(), Vec::new());
        for line in text.lines().filter(|line| !line.starts_with('#')).map(str::trim) {
            let pattern = line.strip_prefix('!').unwrap_or(line).trim_start_matches("./").trim_matches('/');
            // Braces are plain characters to Docker.
            let pattern = pattern.replace('{', r"\{").replace('}', r"\}");
            if let Ok(glob) =
                GlobBuilder::new(&pattern).literal_separator(true).backslash_escape(true).build()
            {
                globs.add(glob);
                is_exception.push(line.starts_with('!'));
            }
        }
        Self { globs: globs.build().unwrap_or_default(), is_exception }
    }

    /// `path` is from the project's folder, with `/`.
    pub fn leave_out(&self, path: &str) -> bool {
        let with_parents = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
        let last = with_parents.flat_map(|path| self.globs.matches(path)).max();
        last.is_some_and(|last| !self.is_exception[last])
    }
}

/// The pattern of one path.
pub fn literal(path: &str) -> String {
    let escape = |c: char| match c {
        '*' | '?' | '[' | ']' | '\\' => format!("\\{c}"),
        _ if c.is_control() => "?".to_owned(),
        plain => plain.to_string(),
    };
    let pattern = format!("/{}", path.chars().map(escape).collect::<String>());
    // Docker trims each line.
    pattern.strip_suffix(' ').map_or(pattern.clone(), |start| format!("{start}[ ]"))
}

/// The patterns of the .gitignore in `folder`, for Docker. They may leave out more than git does: an exception
/// is dropped, since Docker would let it reach into a folder that is ignored.
pub fn from_gitignore(folder: &str, gitignore: &str) -> Vec<String> {
    let base = if folder.is_empty() { String::new() } else { literal(folder) };
    let translate = |line: &str| {
        let pattern = line.trim_end_matches('/').replace("[!", "[^");
        // Docker refuses the whole file for one pattern that is not well formed.
        GlobBuilder::new(&pattern).backslash_escape(true).build().ok().filter(|_| !pattern.is_empty())?;
        let depth = if pattern.contains('/') { "" } else { "**/" };
        Some(format!("{base}/{depth}{}", pattern.trim_start_matches('/')))
    };
    gitignore
        .lines()
        .map(str::trim_end)
        .filter(|line| !line.starts_with(['#', '!']))
        .filter_map(translate)
        .collect()
}

/// The parts of the file, weakest first.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// Patterns for what git ignores.
    pub git_ignored: Vec<String>,
    /// Paths that those patterns cover, and git does not ignore.
    pub not_git_ignored: Vec<String>,
    /// The lines of the user's own file.
    pub users: Vec<String>,
    /// The user's lines in the file that this one replaces.
    pub kept: Vec<String>,
    /// Paths that the build installs from, and that the above would leave out.
    pub needed: Vec<String>,
    /// Paths that always stay out: envs, bundles, and files with a password in a URL.
    pub excluded: Vec<String>,
}

impl Rules {
    /// Takes over the user's lines from the file that is to be replaced, since they may keep a secret out.
    pub fn keep_from(&mut self, replaced: &str, is_edited: bool) {
        let ours = self.to_text();
        let ours: HashSet<&str> = ours.lines().collect();
        let mut is_within = false;
        for line in replaced.lines() {
            if KEPT.contains(&line) {
                is_within = line == KEPT[0];
            } else if is_within || is_edited && !ours.contains(line) {
                self.kept.push(line.to_owned());
            }
        }
    }

    pub fn to_text(&self) -> String {
        let exception = |path: &String| format!("!{}", literal(path));
        let mut lines =
            vec![format!("{MARK} dockerfile`: what git ignores, envs and secrets stay out of the image.")];
        lines.extend(self.git_ignored.iter().cloned());
        lines.extend(self.not_git_ignored.iter().map(exception));
        lines.extend(self.users.iter().cloned());
        if !self.kept.is_empty() {
            lines.push(format!("{}\n{}\n{}", KEPT[0], self.kept.join("\n"), KEPT[1]));
        }
        lines.extend(self.needed.iter().map(exception));
        lines.extend(BULK.map(String::from));
        lines.extend(self.excluded.iter().map(|path| literal(path)));
        lines.extend(SECRETS.split_whitespace().map(|name| format!("**/{name}")));
        lines.join("\n") + "\n"
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn no_exception_lets_a_secret_in() {
        let rules = Rules {
            users: ["*", "!src", "!.env"].map(String::from).into(),
            needed: vec!["wheels".into()],
            ..Rules::default()
        };
        let patterns = Patterns::new(&rules.to_text());
        for path in
            [".env", "src/.env.prod", "src/.aws/credentials", "wheels/pip.conf", "src/tls.key", "data"]
        {
            assert!(patterns.leave_out(path), "{path}");
        }
        for path in ["src/env.py", "src/secrets.py", "wheels/a.whl"] {
            assert!(!patterns.leave_out(path), "{path}");
        }
    }

    #[test]
    fn a_gitignore_keeps_its_anchors() {
        let patterns = from_gitignore("lib", "# why\n*.ckpt\n/runs/\ndocs/out \n!keep\n\n[\n");
        assert_eq!(patterns, ["/lib/**/*.ckpt", "/lib/runs", "/lib/docs/out"]);
    }

    proptest! {
        #![proptest_config(crate::seeded(32))]

        #[test]
        fn a_folder_of_any_name_is_left_out_on_one_line(name in "[a-z!#*{\\[\\n 环]{0,8}[x ]") {
            let line = literal(&name);
            prop_assert_eq!(line.lines().count(), 1);
            let inside = format!("{name}/bin");
            prop_assert!(Patterns::new(&line).leave_out(&inside), "{}", line);
            prop_assert!(!Patterns::new(&line).leave_out("src"), "{}", line);
        }
    }
}
