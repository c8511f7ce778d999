# One image for the scheduler, the workers and the command line. From the repository's root:
#   docker build -f deploy/Dockerfile -t dmvc .
FROM python:3.12-slim

COPY . /src
RUN pip install --no-cache-dir --constraint /src/requirements-dev.lock "/src[s3,parquet,mudata,r]" \
    && rm -r /src

# Any user id may run the image, so that results can belong to the user of the host.
RUN useradd --uid 10001 --no-create-home dmvc && install -d -m 1777 /work /store
USER 10001:10001
WORKDIR /work

# Tasks are the parallelism. The MALLOC values keep freed arrays for reuse, which Dask's do not.
ENV HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/numba \
    OMP_NUM_THREADS=1 \
    OPENBLAS_NUM_THREADS=1 \
    MALLOC_TRIM_THRESHOLD_=268435456 \
    MALLOC_MMAP_THRESHOLD_=33554432

CMD ["dmvc", "--help"]
