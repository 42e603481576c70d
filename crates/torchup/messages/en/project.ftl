origin-default = the default
project-no-folder = { $path } is not a folder
project-malformed = cannot read { $origin }: { $reason }
project-malformed-hint = correct that line, or name another file with `-r`
url-login-unescaped = the URL's login holds `/`, `?` or `#`; write these as %2F, %3F and %23, and an `@` of the path as %40
url-unusable = cannot use { $url }
project-variable-unset = { $origin } uses { $variable }, which is not set; set it before anything is downloaded from there
requirements-is-command = this is a shell command, and the file takes one package on each line, as in `torch==2.5.1`
requirements-several = give each package a line of its own, and put `#` before a comment
requirement-too-nested = more than { $limit } brackets
requirement-not-ascii = `{ $character }` cannot be part of a requirement; use ASCII punctuation, and put a space before a comment's `#`
requirement-too-intricate = its marker has more than { $tests } tests, or more than { $open } different ones of `extra` or by `in`
project-too-many-trees = there are more than { $limit } paths and unnamed URLs to install
requirement-bad-name = `{ $name }` cannot be part of a package's name
requirements-option-unknown = `{ $option }` is no option of a requirements file, or lacks its value
project-row-default = no dependency file, so: torch, torchvision, torchaudio, numpy
project-row-no-torch = { $files }: { $count } { $count ->
        [one] requirement
       *[other] requirements
    }, torch not among them
project-row = { $files }: { $family }{ $count ->
        [0] {""}
       *[other] {" "}and { $count } more
    }
origin-through = through { $packages }
project-no-file = there is no file { $path }
project-needs-string = a quoted or plain line of text belongs here
project-include-cycle = these files include one another: { $chain }
project-too-many-files = the includes go more than { $depth } deep, or over more than { $files } files
project-include-hint = take out one of the `-r` or `-c` lines, or name another file with `-r`
project-yaml-too-large = with its aliases written out, it has more than { $nodes } entries or is more than { $depth } deep
project-conda-no-dependencies = it has no `dependencies:` list
project-lock-newer = its format, { $found }, is newer than this torchup knows
project-no-extra = the project has no extra named `{ $name }`
project-no-group = the project has no group named `{ $name }`
project-parts-hint = its extras: { $extras }; its groups: { $groups }
project-placeholder = { $origin }: `{ $name }` is an empty placeholder for `{ $real }`, which is installed instead
project-reissued = { $pin } was issued again as { $version }, which is installed instead
project-left-out = { $origin }: `{ $name }` is left out, since no index has it
project-frozen-paths = { $file } names files on its author's machine; those packages come from the index instead
project-setup-py-unread = what { $file } needs shows only when it runs, which happens after torch is installed
project-python-version-ignored = `{ $value }` in .python-version is no Python that the project allows, so it is passed over
project-won-usual = the usual file
project-won-nearest = the nearest dependency file
project-won-torch = it says most about torch
project-won-includes = it includes the other
project-won-conda = the conda file
project-row-won = { $file } won: { $reason }
project-row-won-over = { $file } won: { $reason }. Not read: { $others } (choose with `-r`)
project-other-hosts = the project's files also take packages from: { $hosts }
help--extra = Install this extra of the project too
help--group = Install this dependency group too
