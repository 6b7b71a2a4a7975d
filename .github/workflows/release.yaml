# Builds the wheel, the image and the chart for a version tag, and attaches them to a draft release.
# This workflow has not been run; actionlint checks it.
name: Release
on:
  push: {tags: ["v*"]}
permissions: {contents: write}

jobs:
  release:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.13"}
      - uses: azure/setup-helm@v4
      - name: Build the wheel, and check that the tag is its version
        run: |
          pip wheel --no-deps --wheel-dir dist .
          test -f "dist/samestream-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - name: Build the image
        run: |
          image="samestream:${GITHUB_REF_NAME#v}"
          docker build -f deploy/Dockerfile -t "$image" .
          docker run --rm "$image" demo --once
          docker save "$image" | gzip > "dist/samestream-image-${GITHUB_REF_NAME#v}.tar.gz"
      - name: Build the chart
        run: helm package k8s/chart --version "${GITHUB_REF_NAME#v}" --app-version "${GITHUB_REF_NAME#v}" -d dist
      - name: Make a draft release
        env: {GH_TOKEN: "${{ github.token }}"}
        run: gh release create "$GITHUB_REF_NAME" dist/* --draft --generate-notes
