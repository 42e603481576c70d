hashes-mismatch = the source's files of { $package } have none of the hashes that { $origin } gives
hashes-disagree = no file of { $package } can have the hashes of all of { $origin }
hashes-mismatch-hint = check the index that is in use. If you trust its files, write the hashes again with the tool that wrote them
hashes-lift-hint = `--torch` or `--torch-backend` lifts the hash of torch alone
hashes-missing = `--require-hashes` is set, and no hash is given for { $packages }
hashes-missing-hint = write the file again with all that it needs: `uv pip compile --generate-hashes`
hashes-need-pin = { $package } is built from source, so its hash can be checked only if it is pinned with `==`
hashes-lifted = The hashes of { $packages } in { $origin } give way to the build that was asked for
reason-not-hashed = not the hashed build, { $pin }
reason-other-platform = the project's own wheel is for another platform
remedy-unhashed = torch { $build } works, but the project has no hash for it: accept it with `--torch-backend { $variant }`
source-project = the project's own
choice-own-wheel = { $origin } names the project's own wheel of torch, of which the catalog knows nothing: unconfirmed until verified
choice-own-fork = { $origin } names the project's own source of torch, so its version and CUDA are a guess until it is built
choice-own-overruled = the project's own { $name } in { $origin } gives way to the build that was asked for
