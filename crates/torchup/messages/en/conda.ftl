help--conda = Make a conda env, with your conda, mamba or micromamba
help--venv = Make a venv, even from a conda file
help--name = The conda env's name; by default the conda file's, or the folder's
help--prefix = Make the conda env in this folder
help--torch-from = Where torch comes from: wheels, or conda-forge's build
help--allow-channel = Use this channel too, if the conda file names it. Repeatable
config-key-backend = The kind of env that `setup` makes: auto, venv or conda
config-key-conda-channels = Channels that conda files may use beside conda-forge
config-key-conda-forge-url = A mirror of conda-forge: the address that holds linux-64 and noarch
source-conda = from conda-forge
conda-no-build-hint = conda-forge has fewer builds than there are wheels: pass `--torch-from wheels`, or move the pin with `--torch`
conda-row = { $env }: Python{ $count ->
        [0] {""}
        [one] {" "}and one package
       *[other] {" "}and { $count } packages
    } from { $channels }
progress-conda = Installing conda packages for Python { $python }, with { $tool }
progress-conda-search = Looking for conda-forge's builds of torch
progress-micromamba = Downloading micromamba
confirm-micromamba = this needs conda, and none was found. torchup can download micromamba from { $url }, check its hash, and keep it in { $path }. Your shell's settings are not touched
confirm-foreign-conda = { $path } was not made by torchup. It would get a persistent constraint on torch, and: { $specs }. Replaced by wheels: { $replaced }
micromamba-unreachable = cannot download { $url }: { $reason }
micromamba-wrong-hash = { $url } has the SHA-256 { $found } and not { $expected }, so it was thrown away
conda-missing = this needs conda, mamba or micromamba, and none was found
conda-missing-hint = put one on PATH, or leave out `--offline` to be offered a private micromamba
conda-mirror-hint = if conda-forge is slow or out of reach, name a mirror: `torchup config set conda-forge-url URL`
conda-venv-hint = `--venv` makes a venv instead, with no conda
conda-so-venv = there is no conda, so the env is a venv. To get a conda env with a private micromamba, pass `--conda --yes`
conda-dropped-for-venv = only conda has these, so the venv goes without: { $specs }
conda-channels-unused = the conda file's other channels are not used: { $channels }. `--allow-channel NAME` allows one
conda-does-not-run = { $path } does not run
conda-failed = conda failed
conda-search-failed = conda cannot list the builds of { $name }
conda-no-envs-folder = none of conda's folders for envs can be written
conda-prefix-hint = name a folder of your own with `--prefix`
conda-name-wrong = `{ $name }` cannot name a conda env: use letters, digits, `-`, `_` and `.`, and not `base`. For a folder, use `--prefix`
conda-name-taken = a conda env named { $wished } exists and is not this project's, so this one is { $name }. `--name { $wished }` uses the existing one
conda-other-kind = { $path } is another kind of env than the options ask for; it was left untouched
conda-python-by-path = a conda env has its own Python, so `--python` cannot name an interpreter
conda-python-by-path-hint = give a version, such as `--python 3.11`, or pass `--venv`
conda-python-relaxed = Python { $exact } cannot be had with these packages, so another { $python } is used
conda-python-failed = Python { $python } could not be had from conda-forge, so uv is asked for it: { $reason }
conda-specs-from-wheels = conda cannot supply these here, so they come from wheels: { $specs }
conda-specs-loosened = conda cannot supply these versions, so it takes any: { $specs }
conda-specs-left-out = conda cannot supply these and no wheel stands for them, so the env goes without: { $specs }
conda-build-unconfirmed = the catalog does not list the cards that conda-forge builds for, so only the checks after the install can confirm this build
