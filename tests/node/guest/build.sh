# Builds the Dockerfile in /given/context, if there is one, and gives containerd the result and each
# image in /given/images. Both keep their stores on the disk at /var/lib, which outlasts this boot.
. /given/settings
step() { echo "== $(cut -d ' ' -f 1 /proc/uptime) s: $*"; "$@"; }
load() { tar -c -C "$1" . | ctr --namespace k8s.io images import -; }

build() {
  if [ -d /given/base ]; then
    step buildah pull --quiet oci:/given/base > /run/base
    buildah tag "$(tail -n 1 /run/base)" python:3.11-slim
  fi
  step buildah build --layers --pull-never --network host --volume /given/wheels:/wheels:ro \
    --tag "$IMAGE" ${STAGE:+--target "$STAGE"} /given/context
  step buildah push --disable-compression "$IMAGE" "oci:/var/lib/built:$IMAGE"
  step load /var/lib/built
}

main() {
  containerd --log-level fatal &
  until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
  if [ -d /given/context ]; then build; fi
  for image in $(find /given -path "/given/images/*" -prune); do step load "$image"; done
  step ctr --namespace k8s.io images list
  kill $!
  wait
}

(set -e; main)
status=$?
sync
mount -o remount,ro /var/lib
echo "== the build ended with status $status"
busybox poweroff -f
