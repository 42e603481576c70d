project-index-replaced = { $origin } 指定的是 PyPI 的镜像，因此改用你自己的索引
project-index-kept = { $origin } 指定的索引上可能有项目自己的包，因此使用它而不用 `--index-url`；要用你的索引，请删去那一行
index-pin-overridden = override 会使 { $name } 不再固定于它的平铺索引（{ $origin }）；请改用 constraint，或为 { $name } 指定 `path` 或 `url` 来源
project-index-undeclared = 这个文件没有声明名为 `{ $name }` 的索引
project-no-index = { $location } 既不是 HTTP 地址，也不是文件夹
project-source-missing = { $origin }：{ $location } 既不是 HTTP 地址，也不是文件夹，已跳过
project-source-without-url = 这个来源没有 `url`
project-source-excludes = 来源不能只排除一部分包；请写 `exclude_packages = ["*"]`，并把其余的包列入 `include_packages`
project-no-member = 工作区里没有名为 `{ $name }` 的成员
project-needs-flag = 这里应为 `true` 或 `false`
project-list-misplaced = 安装工具不会读取写在这里的依赖列表；它应写在 `{ $place }`
requirements-setting-needs-name = `{ $option }` 需要包名；请把这一行写成 `NAME @ URL`
project-fetching = 正在读取 { $url }（{ $origin }）
project-fetch-failed = 无法读取 { $url }（{ $origin }）：{ $reason }
project-fetch-hint = 请把该文件保存到本地，并改为指定这个副本
constraints-missing-hint = 它来自 `PIP_CONSTRAINT`、`UV_CONSTRAINT` 或 pip 的 `constraint`；请改正或取消该设置
settings-mend-hint = 请改正该文件；pip 或 uv 遇到它同样会报错
pip-config-no-section = 前面必须有 `[global]` 这样的节标题
pip-config-no-value = 设置应写成 `key = value`
pip-config-twice = 同一节里已经设置过这个键
source-passed-over = { $url } 没有响应，已跳过：{ $reason }
source-denied = { $url } 要求登录（HTTP 401）；不登录就可能装上别的索引里的同名包
source-project-hint = 项目要从 { $url } 取包，因此必须能访问它；如果那里没有项目自己的包，请从项目文件中删去这个索引
pip-config-not-flag = pip 的设置 `{ $key }` 的值是 `{ $value }`，既不表示开也不表示关
pip-config-flag-hint = `pip config debug` 会显示它在哪里设置；注释必须单独占一行
