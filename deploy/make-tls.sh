#!/usr/bin/env bash
# Make a key that the scheduler, the workers and the clients of one cluster share.
#   deploy/make-tls.sh FOLDER && export DASK_CONFIG=FOLDER/dask.yaml
# Whoever can read the folder can run code on the cluster, and nobody else can.
set -euo pipefail
umask 077
mkdir -- "${1:?name a new folder}"
cd -- "$1"

# Dask checks both ends against the authority and ignores host names, so one certificate that is
# its own authority does for all.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 \
    -subj /CN=dmvc -addext keyUsage=critical,digitalSignature,keyCertSign \
    -keyout key.pem -out cert.pem

here=${PWD//\'/\'\'}
cat >dask.yaml <<YAML
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: '$here/cert.pem'
      scheduler: &identity {cert: '$here/cert.pem', key: '$here/key.pem'}
      worker: *identity
      client: *identity
YAML
