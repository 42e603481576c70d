hashes-mismatch = 来源中 { $package } 的文件与 { $origin } 给出的哈希都不符
hashes-disagree = { $package } 的任何文件都不可能同时符合 { $origin } 给出的哈希
hashes-mismatch-hint = 请检查正在使用的索引。如果信任其中的文件，请用生成这些哈希的工具重新生成
hashes-lift-hint = `--torch` 或 `--torch-backend` 只会取消对 torch 的哈希要求
hashes-missing = 已设置 `--require-hashes`，但没有给出 { $packages } 的哈希
hashes-missing-hint = 请重新生成包含全部依赖的文件：`uv pip compile --generate-hashes`
hashes-need-pin = { $package } 从源码构建，只有用 `==` 固定版本才能校验其哈希
hashes-lifted = { $origin } 中 { $packages } 的哈希让位于所要求的构建
reason-not-hashed = 不是带哈希的构建 { $pin }
reason-other-platform = 项目自带的 wheel 适用于其他平台
remedy-unhashed = torch { $build } 可用，但项目没有它的哈希：用 `--torch-backend { $variant }` 接受它
source-project = 项目自带
choice-own-wheel = { $origin } 指定了项目自带的 torch wheel，目录中没有它的资料：验证之前无法确认
choice-own-fork = { $origin } 指定了项目自己的 torch 源码，构建之前其版本和 CUDA 只是推测
choice-own-overruled = { $origin } 中项目自带的 { $name } 让位于所要求的构建
