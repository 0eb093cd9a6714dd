#!/bin/sh
# The bundle's mpirun. It tells Open MPI and PMIx where their parts are now.
bundle=$(dirname "$(dirname "$(realpath "$0")")")
export PATH="$bundle/bin:$PATH"
export OPAL_PKGDATADIR="$bundle/share/openmpi" OPAL_SYSCONFDIR="$bundle/etc" OPAL_PKGLIBDIR="$bundle/lib/openmpi"
export PMIX_PKGDATADIR="$bundle/share/pmix" PMIX_SYSCONFDIR="$bundle/etc" PMIX_PKGLIBDIR="$bundle/lib/pmix"
export OMPI_MCA_mca_base_component_path="$OPAL_PKGLIBDIR" PMIX_MCA_mca_base_component_path="$PMIX_PKGLIBDIR"
command -v ssh >/dev/null || export OMPI_MCA_plm=isolated
exec "$bundle/bin/orterun" "$@"
