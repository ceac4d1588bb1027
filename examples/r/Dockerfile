# Adds R cells, by Debian's IRkernel. docs/cells.md has the command that builds it.
ARG BASE=python
FROM $BASE

# Add what your cells need, such as r-cran-ggplot2 or r-cran-data.table.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends r-cran-irkernel \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

RUN Rscript -e 'IRkernel::installspec(user = FALSE)'
