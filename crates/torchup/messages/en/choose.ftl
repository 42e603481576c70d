machine-row = { $cards }, driver { $driver }
machine-row-described = { $machine } (described, { $platform })
machine-cards = a GPU of { $cards }
machine-with-driver = GPU { $cards } with driver { $driver }
machine-without-gpu = { $platform } with no GPU
build-row = { $build }, Python { $python }, { $source }
source-installed = already installed
source-find-links = from --find-links
source-pypi = from PyPI
source-torch-index = from the PyTorch index
rejected-line = { $builds }: { $reason }
rejected-more = and { $count } more { $count ->
        [one] reason
       *[other] reasons
    }; `-v` shows them
reason-backend = not a { $wanted } build
reason-keeps-cuda = the env has a GPU build, which is not replaced by another kind where no card can be seen
reason-pin = excluded by { $pin }
reason-no-kernels = no kernels for compute capability { $card }
reason-driver = needs driver { $driver } or later
reason-glibc = needs glibc { $glibc } or later
reason-no-glibc = needs glibc, which this system lacks
reason-macos = needs macOS { $macos } or later
reason-python-pin = the project asks for Python { $pin }
reason-python = no wheel for Python { $python }
reason-numpy = built for NumPy 1, against { $pin }
reason-index-off = only on the PyTorch index, which is turned off
reason-index-unreachable = only on the PyTorch index, which cannot be reached
reason-not-seen = not known to have been published, and offline that cannot be checked
reason-not-listed = the index has no such wheel
reason-too-new = published later than uv's `exclude-newer` allows
reason-no-companion = no matching { $name } can be had
reason-companion-pin = does not pair with { $pin }
choice-torch-unknown = torch { $build } is not in the catalog of { $date }, so it is taken to be like the nearest known build: unconfirmed until verified
choice-card-unknown = compute capability { $card } is newer than the catalog of { $date }, so the newest build is tried: unconfirmed until verified
choice-driver-unknown = driver { $driver } is newer than the catalog of { $date }, and is taken to run every known build: unconfirmed until verified
choice-defect = torch { $build } is known to fail on the { $card }: { $symptom }. A later torch, or another `--torch-backend`, avoids it
defect-cufft-ada = CUDA 11.7's cuFFT stops with CUFFT_INTERNAL_ERROR on Ada cards, in `torch.fft` and `torch.stft`
defect-cublas-h20 = CUDA 12.1's cuBLAS dies with a floating point exception on an H20, in some fp16 and bf16 matrix products
choice-replaces = the installed torch { $old } cannot stay: { $reason }
choice-cuda-for-cpu = no CPU-only build can be had from these sources, so torch { $build } is taken; it is larger, and runs on a CPU too
choice-hint-not-followed = { $origin } asks for the { $hint } build, but torch { $build } is chosen; `--torch-backend { $hint }` insists on it
choice-pin-moved = { $pin } gives way to `--torch`: using { $version }
choice-python-overridden = the project asks for Python { $pin }, and `--python` makes it { $python }
choice-default-left-out = no matching { $name } can be had, so it is left out
conflict = no build of torch fits { $machine }
conflict-pinned = no build that meets { $pin } fits { $machine }
conflict-no-wheels = with `--no-index`, there is no wheel of torch for this platform to choose from
conflict-no-such-release = no known release meets it; torchup knows torch { $oldest } to { $newest }
conflict-no-such-wheel = no wheel in `--find-links` meets it
remedy-torch = the nearest that works is torch { $build }: accept it with `--torch { $version }`
remedy-python = torch { $build } works on another Python: accept it with `--python { $python }`
remedy-torch-and-python = the nearest that works is torch { $build }: accept it with `--torch { $version } --python { $python }`
remedy-backend = torch { $build } works: accept it with `--torch-backend { $variant }`
remedy-index = torch { $build } works, from the PyTorch index: name it or a mirror of it with `--torch-index URL`
remedy-online = without `--offline`, the PyTorch index is asked what it really has
remedy-driver = with driver { $driver } or later, torch { $build } would work; an administrator can update it
remedy-device = the cards differ: choose for some of them only, with `--device` or `--gpu`
remedy-cpu = to run on the CPU instead, pass `--torch-backend cpu`
remedy-add-wheels = name a folder that has a suitable wheel with `--find-links DIR`, or relax the pin with `--torch`
torch-index-unreachable = the PyTorch index at { $url } cannot be reached ({ $reason }), so only PyPI's builds count
torch-index-denied = the PyTorch index at { $url } refuses every request ({ $reason }), so only PyPI's builds count; a filter or a proxy may block it, or it may want a login
links-missing = `--find-links { $path }` does not exist
links-unreachable = cannot read the links at { $url }: { $reason }
plan-caps-numpy = numpy<2, since torch { $torch } was built against NumPy 1
plan-caps-setuptools = { $cap }, since torch { $torch } imports what later ones removed
plan-requirement-count = { $count } { $count ->
        [one] requirement
       *[other] requirements
    }; `-v` lists them
python-option-unknown = `--python { $value }` is neither a version nor an interpreter
python-option-hint = give a version such as 3.11, or an interpreter's path
rejected-newer = { $count ->
        [one] A newer release
       *[other] Newer releases
    } ({ $builds }): { $reason }
rejected-newer-driver = { $count ->
        [one] A newer release ({ $builds }) needs
       *[other] Newer releases ({ $builds }) need
    } driver { $driver } or later
