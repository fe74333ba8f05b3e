# Lahar's image with Dask. docs/tune.md says how to build it.
FROM lahar
USER root
RUN python -m pip install --no-cache-dir --constraint /source/constraints.txt distributed
USER 65532:65532
ENTRYPOINT ["dask"]
CMD []
