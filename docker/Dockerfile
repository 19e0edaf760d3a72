# Builds the GPU image, or the CPU image with --build-arg EXTRA=cpu. The CUDA libraries are installed
# as wheels, in the versions that torch and ONNX Runtime require, so the host needs only the driver.
FROM python:3.14.8-slim-bookworm AS base

FROM base AS build
ARG EXTRA=gpu
ARG PIP_EXTRA_INDEX_URL
ENV PIP_NO_CACHE_DIR=1
WORKDIR /src
# The dependencies come first, so that a change to the source reuses their layer.
COPY pyproject.toml constraints.txt ./
RUN python -m venv /opt/sigmaserve
RUN /opt/sigmaserve/bin/python -c "import sys, tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
    print(*project['dependencies'], *project['optional-dependencies'][sys.argv[1]], sep=chr(10))" "$EXTRA" > requirements.txt
RUN /opt/sigmaserve/bin/pip install --constraint constraints.txt --requirement requirements.txt
COPY README.md LICENSE ./
COPY models models
COPY service service
RUN /opt/sigmaserve/bin/pip install --no-deps .

FROM base
COPY --from=build /opt/sigmaserve /opt/sigmaserve
COPY docker/make-secrets.sh /usr/local/bin/
RUN install --directory --owner 65534 --group 65534 /cache /secrets
# The Prometheus image runs as the same user, so both can read the API key file with mode 0600.
USER 65534:65534
ENV PATH=/opt/sigmaserve/bin:$PATH
ENV HOME=/cache
ENV SIGMASERVE_HOST=0.0.0.0
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV NVIDIA_REQUIRE_CUDA="cuda>=13.0"
VOLUME /cache
EXPOSE 8000
# The first start downloads and exports the built-in model.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.getenv('SIGMASERVE_PORT', 8000))); c.request('GET', '/health/ready'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["sigmaserve"]
CMD ["serve"]
