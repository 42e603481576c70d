project-index-replaced = { $origin } names a mirror of PyPI, so your own index is used in its place
project-index-kept = { $origin } names an index that may have the project's own packages, so it is used and `--index-url` is not; take that line out to use yours
index-pin-overridden = an override would undo the pin of { $name } to its flat index ({ $origin }); make it a constraint, or give { $name } a `path` or `url` source
project-index-undeclared = this file declares no index named `{ $name }`
project-no-index = { $location } is neither an HTTP URL nor a folder
project-source-missing = { $origin }: { $location } is neither an HTTP URL nor a folder, so it is passed over
project-source-without-url = this source has no `url`
project-source-excludes = a source cannot leave out some packages only; write `exclude_packages = ["*"]`, and name the others in `include_packages`
project-no-member = the workspace has no member named `{ $name }`
project-needs-flag = `true` or `false` belongs here
project-list-misplaced = no installer reads a list of dependencies here; its place is `{ $place }`
requirements-setting-needs-name = `{ $option }` needs the package's name; write the line as `NAME @ URL`
project-fetching = Reading { $url } ({ $origin })
project-fetch-failed = cannot read { $url } ({ $origin }): { $reason }
project-fetch-hint = save a copy of that file, and name the copy in its place
constraints-missing-hint = `PIP_CONSTRAINT`, `UV_CONSTRAINT` or pip's `constraint` names it; correct or unset that
settings-mend-hint = correct that file; pip or uv would stop at it too
pip-config-no-section = a heading such as `[global]` must come first
pip-config-no-value = a setting is written as `key = value`
pip-config-twice = this key is already set under the same heading
source-passed-over = { $url } does not answer, so it is passed over: { $reason }
source-denied = { $url } asks for a login (HTTP 401), and without it another index's package of the same name could be installed
source-project-hint = the project takes packages from { $url }, so that must be within reach; if it has none of its own there, take that index out of its files
pip-config-not-flag = pip's setting `{ $key }` is `{ $value }`, which is neither yes nor no
pip-config-flag-hint = `pip config debug` shows where it is set; a comment needs a line of its own
