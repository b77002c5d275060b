# It needs glibc, libstdc++, and Python 3.11 or later with venv. The extra brings CUDA.
# With Python 3.14 it needs a C compiler too, because posix_ipc has no wheel for that.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS build
# cuda13 needs driver 580 and a Turing card or newer. Otherwise cuda12, or empty for the CPU alone.
ARG CUDA_EXTRA=cuda13
COPY . /source
RUN python3 -m venv /opt/ipcpipe \
    && /opt/ipcpipe/bin/pip install --no-cache-dir "/source[plot,view,zmq${CUDA_EXTRA:+,$CUDA_EXTRA}]"

FROM ${BASE_IMAGE}
# CuPy and Matplotlib keep caches in the home folder. A new volume takes the owner of /data.
RUN install -d -o 10001 -g 10001 /home/ipcpipe /data \
    && echo 'ipcpipe:x:10001:10001::/home/ipcpipe:/bin/false' >> /etc/passwd \
    && echo 'ipcpipe:x:10001:' >> /etc/group
COPY --from=build /opt/ipcpipe /opt/ipcpipe
ENV PATH=/opt/ipcpipe/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /data
CMD ["ipcpipe", "--help"]
