name: Image

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read
  packages: write

jobs:
  publish:
    # Set the repository variable IMAGE to REGISTRY/NAME. GitHub's own registry needs nothing more.
    # For another, also set the secrets REGISTRY_USER and REGISTRY_PASSWORD.
    if: vars.IMAGE != ''
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          - { extras: s3, suffix: "" }
          - { extras: determined, suffix: -determined }
    env:
      TAG: ${{ vars.IMAGE }}:${{ github.ref_type == 'tag' && github.ref_name || github.sha }}${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v4
      - name: Build
        env:
          EXTRAS: ${{ matrix.extras }}
        run: docker build --build-arg "EXTRAS=$EXTRAS" --tag "$TAG" .
      - name: Train in it, as an unknown user
        run: docker run --rm --user 4321 "$TAG" trainbook run cnn_fashion_mnist -p max_steps 5 --workers 2
      - name: Push
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login "${TAG%%/*}" --username "$REGISTRY_USER" --password-stdin <<< "$REGISTRY_PASSWORD"
          docker push "$TAG"
