# The dependencies have a layer of their own, which outlasts changes to the source.
FROM python:3.11-slim AS dependencies
COPY pyproject.toml constraints.txt /source/
# Left out: plotly, which only --report needs, and py-rattler, which only the sandbox needs.
RUN cd /source \
 && python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' > all.txt \
 && grep -Ev '^(plotly|py-rattler)\b' all.txt > requirements.txt \
 && python -m pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt

FROM dependencies
COPY . /source
RUN python -m pip install --no-cache-dir --no-deps /source
ENV PYTHONUNBUFFERED=1
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["lahar"]
CMD ["run"]
