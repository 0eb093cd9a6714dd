#!/usr/bin/env bash
# Makes build/gptq-dist-bundle.tar.xz, which runs from any folder on an x86-64 node with no packages and no network.
# It holds the programs, Open MPI, every library but glibc and CUDA's, and a few real layers to check a GPU with, which
# are downloaded from the hub. See docs/gpu.md.
set -euo pipefail
cd "$(dirname "$0")/.."
source deploy/packages.sh
install_packages "${bundle_packages[@]}"
deploy/setup.sh

bundle=build/gptq-dist-bundle
rm -rf $bundle
mkdir -p $bundle/{bin,lib/openmpi,lib/pmix,share,etc,bench}
cp build/gptq-dist build/gptq-dist-random-model "$(command -v orterun)" "$(command -v orted)" $bundle/bin
find build -maxdepth 1 -name 'libgptq-dist-*.so' -exec cp {} $bundle/bin \;
cp deploy/bundle-mpirun.sh $bundle/bin/mpirun
cp -r bench/*.py bench/gpu_check.sh bench/shapes $bundle/bench
python3 bench/real_layers.py "$(build/gptq-dist fetch HuggingFaceTB/SmolLM2-135M-Instruct)" $bundle/bench/real/model
cat README.md docs/*.md >$bundle/bench/real/calibration.txt
cp LICENSE $bundle/bench/real/test.txt
echo "model/ is cut from HuggingFaceTB/SmolLM2-135M-Instruct, by Hugging Face. Its licence is Apache-2.0, as in test.txt." \
  >$bundle/bench/real/NOTICE

# Open MPI loads its parts as plug-ins. Those for special networks would bring more than the rest together.
libraries=/usr/lib/$(/usr/bin/gcc -print-multiarch)
find "$libraries/openmpi/lib/openmpi3" -name 'mca_*.so' -regextype egrep \
  ! -regex '.*(ucx|ofi|psm|openib|uct|verbs|mca_(io|fs|fbtl|fcoll|sharedfp|spml|sshmem|scoll|memheap|atomic)_).*' \
  -exec cp {} $bundle/lib/openmpi \;
cp "$libraries"/pmix2/lib/pmix/*.so $bundle/lib/pmix
cp -rL /usr/share/openmpi $bundle/share/openmpi
cp -rL "$libraries/pmix2/share/pmix" $bundle/share/pmix

glibc='libc|libm|libdl|libpthread|librt|libresolv|libutil|ld-linux-x86-64'
cuda='libcu(blas|blasLt|solver|sparse|dart|da)|libnccl|libnvJitLink'
# Debian's own runtime libraries, even where the compiler has put its newer ones first, or relinked libstdc++.so.6.
find $bundle -type f \( -path '*/bin/*' -o -name '*.so' \) ! -name mpirun -exec env LD_LIBRARY_PATH="$libraries" ldd {} + |
  awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u | grep -Ev "/($glibc|$cuda)\.so" | xargs cp -L -t $bundle/lib
cp "$(dpkg-query --listfiles libstdc++6 | grep -E '/libstdc\+\+\.so\.6\.[0-9.]+$')" $bundle/lib/libstdc++.so.6

# shellcheck disable=SC2016
find $bundle/bin $bundle/lib -type f ! -name mpirun -exec strip --strip-unneeded {} \; \
  -exec patchelf --set-rpath '$ORIGIN:$ORIGIN/..:$ORIGIN/../lib' {} \;
tar -C build -cf - gptq-dist-bundle | xz -T0 -3 >$bundle.tar.xz
rm -r $bundle
du -h $bundle.tar.xz
