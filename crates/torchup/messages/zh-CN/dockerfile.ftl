dockerfile-devel = 需要编译扩展，因此镜像中带有 nvcc。
dockerfile-slim = torch 所需的库都已包含在 wheel 中。
dockerfile-buildkit = 此步骤会拦住 Docker 的旧版构建器：它不读取 Dockerfile.dockerignore，会把机密文件复制进镜像。
dockerfile-cards = 构建时看不到 GPU，因此在此写明显卡架构。镜像自带的驱动检查比 torch 的实际要求更严。
dockerfile-torch-layer = torch 单独占一层，其余依赖变动时无需重装。
