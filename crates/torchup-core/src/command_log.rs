//! A command as the log shows it: quoted for a shell, with its secrets hidden.

use crate::shell::Shell;
use crate::text::{printable, without_credentials};

const HIDDEN: &str = "***";
/// The variables that steer the tools. Any other may hold anything, as those of an env's activation do.
const SHOWN_VARIABLES: [&str; 4] = ["UV_", "PIP_", "CONDA_", "CUDA_"];
/// What the name of an option or a variable ends in, if its value is a secret. An index's user name may be a token.
const SECRET_NAMES: [&str; 10] =
    ["token", "secret", "password", "passwd", "pass", "key", "apikey", "auth", "credentials", "username"];
/// How the tokens of Hugging Face, GitHub, GitLab, PyPI and OpenAI begin.
const TOKEN_PREFIXES: [&str; 7] = ["hf_", "ghp_", "gho_", "github_pat_", "glpat-", "pypi-", "sk-"];
const SHORTEST_TOKEN: usize = 24;

fn names_a_secret(name: &str) -> bool {
    let last_word = name.rsplit(['-', '_', '.']).next().unwrap_or(name);
    SECRET_NAMES.iter().any(|secret| last_word.eq_ignore_ascii_case(secret))
}

fn is_token(word: &str) -> bool {
    word.len() >= SHORTEST_TOKEN
        && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

/// `previous` is the word before it.
fn without_secret(previous: &str, word: &str) -> String {
    let follows_option = previous.starts_with("--") && !previous.contains('=') && names_a_secret(previous);
    if follows_option && !word.starts_with("--") || is_token(word) {
        return HIDDEN.to_owned();
    }
    match word.split_once('=') {
        Some((name, _)) if name.contains(' ') => word.to_owned(),
        Some((name, value)) if names_a_secret(name) || is_token(value) => format!("{name}={HIDDEN}"),
        _ => word.to_owned(),
    }
}

/// An argument may be a script for a shell, with words of its own.
fn argument_without_secrets(previous: &str, argument: &str) -> String {
    let argument = without_secret(previous, &without_credentials(argument));
    let words = argument.split(' ');
    let before = [""].into_iter().chain(words.clone());
    crate::text::join(before.zip(words).map(|(previous, word)| without_secret(previous, word)), " ")
}

/// A command's words, with the values of `--token` and its like hidden.
pub fn without_secrets(words: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut previous = String::new();
    let show = |word: String| {
        let shown = argument_without_secrets(&previous, &word);
        previous = word;
        shown
    };
    words.into_iter().map(show).collect()
}

/// `variables` are those that are set for this command alone.
pub fn line(
    shell: Shell,
    variables: impl IntoIterator<Item = (String, String)>,
    words: impl IntoIterator<Item = String>,
) -> String {
    let mut parts = Vec::new();
    for (name, value) in variables {
        if SHOWN_VARIABLES.iter().any(|prefix| name.starts_with(prefix)) {
            let value =
                if names_a_secret(&name) { HIDDEN.to_owned() } else { argument_without_secrets("", &value) };
            parts.push(format!("{name}={}", shell.quote(&value)));
        }
    }
    parts.push(shell.command(without_secrets(words)));
    printable(&parts.join(" "))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shown(variables: &[(&str, &str)], words: &[&str]) -> String {
        let variables = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
        line(Shell::Posix, variables, words.iter().map(|&word| word.to_owned()))
    }

    #[test]
    fn secrets_go_and_the_rest_is_quoted() {
        let variables = [
            ("UV_INDEX", "https://me:Q@a.test/simple https://b.test/?token=Q"),
            ("UV_INDEX_LAB_PASSWORD", "Q"),
            ("HTTP_PROXY", "http://torchup:Q@127.0.0.1:1"),
            ("DATABASE", "Q"),
        ];
        assert_eq!(
            shown(&variables, &["uv", "it's\n"]),
            r"UV_INDEX='https://a.test/simple https://b.test/' UV_INDEX_LAB_PASSWORD='***' uv 'it'\''s\n'"
        );
        for (words, expected) in [
            (&["a", "--hub-token", "Q Q", "--max-tokens", "8"][..], "a --hub-token '***' --max-tokens 8"),
            (&["a", "--api_key=Q", "wandb.key=Q", "lr=3"], "a '--api_key=***' 'wandb.key=***' lr=3"),
            (
                &["a", "--use-auth-token", "--tokenizer", "hf_small"],
                "a --use-auth-token --tokenizer hf_small",
            ),
            (&["a", "-x", "hf_QQQQQQQQQQQQQQQQQQQQQQQQ"], "a -x '***'"),
            (
                &["sh", "-c", "cd x; HF_TOKEN=Q a --password Q b"],
                "sh -c 'cd x; HF_TOKEN=*** a --password *** b'",
            ),
        ] {
            assert_eq!(shown(&[], words), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn a_command_with_no_secret_reads_back(words in proptest::collection::vec("[a-d '\"$*=\\\\测-]{0,8}", 1..5)) {
            prop_assert_eq!(shlex::split(&line(Shell::Posix, [], words.clone())), Some(words));
        }
    }
}
