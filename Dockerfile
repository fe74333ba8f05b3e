FROM python:3.11-slim AS build
RUN python -m venv /opt/lahar
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
RUN /opt/lahar/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/lahar /opt/lahar
ENV PATH=/opt/lahar/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["lahar"]
CMD ["run"]
