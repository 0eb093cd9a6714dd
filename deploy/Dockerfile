# From the repository's root: docker build -f deploy/Dockerfile -t gptq-dist .
FROM condaforge/miniforge3
ARG CONDA_OVERRIDE_CUDA
COPY . /tmp/source
RUN /tmp/source/deploy/conda-install.sh /opt/gptq-dist && conda clean --all --yes && rm -r /tmp/source
ENV PATH=/opt/gptq-dist/bin:$PATH NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["gptq-dist", "--help"]
