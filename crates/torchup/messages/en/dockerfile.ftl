dockerfile-devel = Extensions are compiled, so the image has nvcc.
dockerfile-slim = The wheels carry all the libraries that torch needs.
dockerfile-buildkit = This stops Docker's legacy builder, which would not read Dockerfile.dockerignore and so would copy secrets.
dockerfile-cards = A build sees no GPU, so the cards are named. The image's own driver check is stricter than torch needs.
dockerfile-torch-layer = torch has a layer of its own, which outlasts changes to the rest.
