# A tag such as v0.1.0 publishes REGISTRY/lahar:0.1.0 and the chart oci://REGISTRY/charts/lahar.
#
# The repository's variable REGISTRY is a host and a path, such as registry.example.com/team. The
# variable REGISTRY_USERNAME and the secret REGISTRY_PASSWORD may push there.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - name: Check that there is a registry, and that the tag is the version
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version=${GITHUB_REF_NAME#v}
          differs() { echo "$1 does not have the version $version"; exit 1; }
          grep -Fx "version = \"$version\"" pyproject.toml || differs pyproject.toml
          grep -Fx "version: $version" chart/Chart.yaml || differs chart/Chart.yaml
          grep -Fx "appVersion: $version" chart/Chart.yaml || differs chart/Chart.yaml
      - run: python3 dev.py test

  publish:
    needs: test
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: azure/setup-helm@v4
        with: {version: v4.2.0}
      - name: Build the image, and see that it runs
        run: |
          docker build --tag "$REGISTRY/lahar:${GITHUB_REF_NAME#v}" .
          docker run --rm --read-only "$REGISTRY/lahar:${GITHUB_REF_NAME#v}" run --help
      - name: Package the chart, with that image as its default
        run: |
          yq --inplace '.image.repository = strenv(REGISTRY) + "/lahar"' chart/values.yaml
          helm lint chart
          helm package chart --destination dist
      - name: Log in
        env:
          USERNAME: ${{ vars.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<< "$PASSWORD"
      - name: Push the image, and then the chart that names it
        run: |
          docker push "$REGISTRY/lahar:${GITHUB_REF_NAME#v}"
          helm push dist/lahar-*.tgz "oci://$REGISTRY/charts"
